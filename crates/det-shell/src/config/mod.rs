mod error;
mod locate;
pub(crate) mod schema;
pub(crate) mod values;

pub use error::{ConfigError, Location};
use locate::Keys;
use schema::Settings;
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_FILE_LEN: usize = 1 << 20;

/// A validated launch configuration: what to run, in which workspace and pool, and for how long.
///
/// ```
/// let config = det_shell::Config::parse(det_shell::Config::EXAMPLE, "/project/launch.toml")?;
/// assert!(config.output_dir().is_absolute());
///
/// let error = det_shell::Config::parse("budget = 1", "launch.toml").unwrap_err();
/// assert_eq!(error.code(), "config_invalid");
/// # Ok::<(), det_shell::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub(crate) settings: Settings,
    /// Absolute and UTF-8, with its symbolic links kept: a node may mount their targets elsewhere.
    pub(crate) root: PathBuf,
    pub(crate) sha256: String,
}

impl Config {
    /// A commented configuration that shows every key.
    pub const EXAMPLE: &str = include_str!("../../examples/launch.toml");

    /// Reads and validates the configuration file at `path`.
    ///
    /// # Errors
    /// Fails if the file cannot be read, or in the same cases as [`parse`](Self::parse).
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let mut text = String::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_LEN as u64 + 1).read_to_string(&mut text))
            .map_err(|cause| ConfigError::Unreadable { file: path.to_owned(), cause })?;
        Self::parse(&text, path)
    }

    /// Parses `text` as if it had been read from `path`. Relative paths start from the folder of
    /// `path`.
    ///
    /// # Errors
    /// Fails if the text is larger than 1 MiB, is not TOML, or does not match the schema.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = path.as_ref();
        let unreadable = |cause| ConfigError::Unreadable { file: file.to_owned(), cause };
        if text.len() > MAX_FILE_LEN {
            return Err(unreadable(io::Error::other("it is larger than 1 MiB")));
        }
        let sha256 = hex::encode(Sha256::digest(text));
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|&b| b == b'\n').count();
        let invalid = |line, key, problem| ConfigError::Invalid {
            at: Location { file: file.to_owned(), line, key },
            problem,
        };

        let settings: Settings = toml::from_str(&text).map_err(|error| {
            let span = error.span().unwrap_or_default();
            let line = line_at(span.start);
            let written = text.lines().nth(line - 1).unwrap_or_default();
            let key = match Keys::of(&text).at(span.start) {
                _ if span == (0..0) => None,
                Some(key) => Some(key.to_owned()),
                None => key_as_written(written),
            };
            let mut problem = in_toml_terms(error.message());
            if toml::de::DeTable::parse(&text).is_err() {
                problem = format!("not valid TOML: {problem}{}", pasting_hint(written));
            }
            invalid(line, key, problem)
        })?;
        if let Some((key, problem)) = settings.conflict() {
            return Err(invalid(line_at(Keys::of(&text).offset(&key)), Some(key), problem));
        }

        let root = anchor(&file.with_file_name("."), settings.root.as_deref().unwrap_or("."));
        let root: PathBuf = std::path::absolute(root).map_err(unreadable)?.components().collect();
        if root.to_str().is_none() {
            return Err(unreadable(io::Error::other("the name of its folder is not UTF-8")));
        }
        Ok(Self { settings, root, sha256 })
    }

    /// The absolute form of a path in the file.
    pub(crate) fn path(&self, written: &str) -> PathBuf {
        anchor(&self.root, written).components().collect()
    }

    /// A bare name as it is, for a search of `PATH`, and any other as a path.
    pub(crate) fn program(&self, written: &str) -> PathBuf {
        if written.contains('/') { self.path(written) } else { written.into() }
    }

    pub(crate) fn plan(&self) -> PathBuf {
        self.path(&self.settings.plan.path)
    }

    /// Returns the folder for the status file, the log and the record of what ran.
    #[must_use]
    pub fn output_dir(&self) -> PathBuf {
        match &self.settings.output_dir {
            Some(folder) => self.path(folder),
            None => self.plan().parent().unwrap_or(&self.root).to_owned(),
        }
    }
}

fn anchor(base: &Path, written: &str) -> PathBuf {
    let home = || std::env::home_dir().filter(|home| home.to_str().is_some());
    let at_home = written.strip_prefix("~/").and_then(|rest| Some(home()?.join(rest)));
    at_home.unwrap_or_else(|| base.join(written))
}

/// The key on a line that could not be parsed.
fn key_as_written(line: &str) -> Option<String> {
    line.split_once('=').map(|(key, _)| key.trim().escape_debug().take(80).collect())
}

/// The remedy for what comes along when a line is pasted from a web page.
fn pasting_hint(line: &str) -> &'static str {
    if line.contains(['\u{2018}', '\u{2019}', '\u{201c}', '\u{201d}']) {
        "; use straight quotes"
    } else if line.contains(['\u{a0}', '\u{200b}', '\u{feff}']) {
        "; retype the line, which holds an invisible character"
    } else {
        ""
    }
}

fn in_toml_terms(message: &str) -> String {
    let terms = [
        ("unknown field", "unknown key"),
        ("missing field", "missing key"),
        ("expected a sequence", "expected a list, such as [\"a\", \"b\"], or [[double brackets]]"),
        ("expected a map", "expected a table, such as { NAME = \"value\" }"),
        ("expected a string", "expected text in quotes"),
        ("expected f64", "expected a number of seconds"),
        ("expected u64", "expected a whole number"),
    ];
    let short: String = message.chars().filter(|c| !c.is_control()).take(500).collect();
    terms.iter().fold(short, |message, (theirs, ours)| message.replace(theirs, ours))
}
