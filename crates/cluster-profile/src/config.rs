use crate::address::{self, Listen};
use crate::error::{ConfigError, Location, RequestError};
use crate::profile::{self, Profile};
use crate::public::PublicView;
use crate::table::{Document, Entry, Schema, Table};
use crate::{suggest, text};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

const LARGEST_FILE: usize = 4 << 20;
const LONGEST_INTERVAL_S: u32 = 30 * 86_400;

const ROOT: Schema = Schema { header: "the top level", keys: &["cluster", "profiles"] };
pub(crate) const SCHEMA: Schema = Schema {
    header: "[cluster]",
    keys: &[
        "name",
        "job_name_prefix",
        "default_profile",
        "account",
        "work_dir",
        "listen",
        "advertise",
        "poll_interval_s",
        "gang_timeout_s",
        "controller_grace_s",
        "allow_env",
    ],
};

/// A whole `cluster.toml`: the settings of `[cluster]`, and the profiles.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    name: String,
    job_name_prefix: String,
    default_profile: Option<String>,
    work_dir: Option<PathBuf>,
    listen: Option<Listen>,
    advertise: Option<String>,
    poll_interval: Duration,
    gang_timeout: Duration,
    controller_grace: Duration,
    allow_env: Vec<String>,
    profiles: Vec<Profile>,
    built_in: bool,
}

impl Config {
    /// The file's name in a data folder.
    pub const FILE_NAME: &str = "cluster.toml";

    /// The configuration for when there is no file: one profile, `local`, for up to 256 workers on
    /// this machine, with no time limit.
    #[must_use]
    pub fn local() -> Self {
        Self {
            name: String::new(),
            job_name_prefix: "openai4s".to_owned(),
            default_profile: None,
            work_dir: None,
            listen: None,
            advertise: None,
            poll_interval: Duration::from_secs(10),
            gang_timeout: Duration::from_secs(300),
            controller_grace: Duration::from_secs(120),
            allow_env: Vec::new(),
            profiles: vec![Profile::built_in()],
            built_in: true,
        }
    }

    /// Reads the file at `path`, or returns `None` if nothing is there. `work_dir` is made
    /// absolute: from the home folder if it starts with `~`, else from the file's folder.
    ///
    /// # Errors
    /// The file cannot be read, is a dangling link, or is refused by [`parse`](Self::parse).
    pub fn load(path: impl AsRef<Path>) -> Result<Option<Self>, ConfigError> {
        let path = path.as_ref();
        let unreadable = |cause| ConfigError::Unreadable { file: path.to_owned(), cause };
        let mut bytes = Vec::new();
        match File::open(path) {
            Ok(open) => open.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes),
            // A link into a file system that is not mounted must not send work to this machine.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !crosses_dead_link(path) => {
                return Ok(None);
            }
            Err(error) => Err(error),
        }
        .map_err(unreadable)?;
        if bytes.len() > LARGEST_FILE {
            return Err(ConfigError::TooLarge { file: path.to_owned() });
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|&b| b == b'\n').count();
            let at = Location { file: path.to_owned(), line, key: None };
            ConfigError::Syntax { at, problem: "not UTF-8; save the file as UTF-8".to_owned() }
        })?;
        let mut config = Self::parse(text, path)?;
        config.work_dir =
            config.work_dir.map(|folder| anchor(&folder, path)).transpose().map_err(unreadable)?;
        Ok(Some(config))
    }

    /// Reads the text of a file, whose `path` serves only to name it in errors. `work_dir` is kept
    /// as written.
    ///
    /// # Errors
    /// The text is too large, is not TOML, or does not fit the schema.
    pub fn parse(text: &str, path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let file = path.as_ref();
        if text.len() > LARGEST_FILE {
            return Err(ConfigError::TooLarge { file: file.to_owned() });
        }
        // Line ends inside a multi-line `setup` would otherwise reach the shell as CRLF.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let document = Document { file, text: &text };
        let root = document.parse()?;
        let root = Table::new(document, "", &root).close(&ROOT, &[&SCHEMA, &profile::SCHEMA])?;
        let section = |key| Ok(root.read(key, Entry::table)?.unwrap_or_else(Table::empty));
        let cluster = section("cluster")?.close(&SCHEMA, &[&profile::SCHEMA])?;

        let account = cluster.text("account", text::name)?;
        let profiles = section("profiles")?
            .entries()
            .iter()
            .map(|entry| Profile::read(entry, account.as_deref()))
            .collect::<Result<Vec<_>, _>>()?;
        let default_profile = cluster.read("default_profile", |entry| {
            entry.parsed(|name| match find(&profiles, name) {
                Ok(profile) => Ok(profile.name().to_owned()),
                Err(hint) => Err(format!("names no profile; {hint}")),
            })
        })?;
        let defaults = Self::local();
        let interval = |key, default| {
            Ok(cluster.read(key, |entry| entry.interval(LONGEST_INTERVAL_S))?.unwrap_or(default))
        };
        Ok(Self {
            name: cluster.text("name", text::label)?.unwrap_or(defaults.name),
            job_name_prefix: cluster
                .text("job_name_prefix", text::job_name_prefix)?
                .unwrap_or(defaults.job_name_prefix),
            default_profile,
            work_dir: cluster.text("work_dir", text::folder)?.map(PathBuf::from),
            listen: cluster.read("listen", |entry| entry.parsed(Listen::parse))?,
            advertise: cluster.read("advertise", |entry| entry.parsed(address::advertised))?,
            poll_interval: interval("poll_interval_s", defaults.poll_interval)?,
            gang_timeout: interval("gang_timeout_s", defaults.gang_timeout)?,
            controller_grace: interval("controller_grace_s", defaults.controller_grace)?,
            allow_env: cluster
                .read("allow_env", |entry| entry.texts(text::variable_name))?
                .unwrap_or_default(),
            profiles,
            built_in: false,
        })
    }

    /// The profile called `name`; without a name, `default_profile`, or else the only one.
    ///
    /// # Errors
    /// There is no such profile, or there is no name and nothing to default to.
    pub fn profile<'a>(&self, name: impl Into<Option<&'a str>>) -> Result<&Profile, RequestError> {
        match (name.into().or(self.default_profile.as_deref()), self.profiles.as_slice()) {
            (Some(name), profiles) => find(profiles, name).map_err(|mut hint| {
                if self.built_in {
                    hint = "there is no cluster.toml, so the only profile is `local`".to_owned();
                }
                RequestError::UnknownProfile { name: name.to_owned(), hint }
            }),
            (None, [only]) => Ok(only),
            (None, []) => Err(RequestError::ProfileRequired { hint: NO_PROFILES.to_owned() }),
            (None, profiles) => {
                let names = suggest::list(profiles.iter().map(Profile::name));
                let hint = format!("name one of {names}, or set `default_profile` under [cluster]");
                Err(RequestError::ProfileRequired { hint })
            }
        }
    }

    /// What anyone may be shown. It leaves out the built-in profile, which no site configured.
    #[must_use]
    pub fn public(&self) -> PublicView {
        PublicView::new(&self.name, if self.built_in { &[] } else { &self.profiles })
    }

    /// Every profile, in the file's order.
    #[must_use]
    pub fn profiles(&self) -> &[Profile] {
        &self.profiles
    }

    /// The cluster's name, for people; may be empty.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How every job's name starts.
    #[must_use]
    pub fn job_name_prefix(&self) -> &str {
        &self.job_name_prefix
    }

    /// The name of the profile for a run that names none.
    #[must_use]
    pub fn default_profile(&self) -> Option<&str> {
        self.default_profile.as_deref()
    }

    /// The folder that the compute nodes share with this host.
    #[must_use]
    pub fn work_dir(&self) -> Option<&Path> {
        self.work_dir.as_deref()
    }

    /// Where the controller listens for its workers.
    #[must_use]
    pub fn listen(&self) -> Option<&Listen> {
        self.listen.as_ref()
    }

    /// The host that nodes dial: a name, or an IP address without brackets.
    #[must_use]
    pub fn advertise(&self) -> Option<&str> {
        self.advertise.as_deref()
    }

    /// How often to ask the scheduler about a job.
    #[must_use]
    pub fn poll_interval(&self) -> Duration {
        self.poll_interval
    }

    /// How long after a job starts all of its workers may take to connect.
    #[must_use]
    pub fn gang_timeout(&self) -> Duration {
        self.gang_timeout
    }

    /// How long a worker that lost its controller keeps its command running.
    #[must_use]
    pub fn controller_grace(&self) -> Duration {
        self.controller_grace
    }

    /// Variables that may be passed to a command although their names look unsafe.
    #[must_use]
    pub fn allow_env(&self) -> &[String] {
        &self.allow_env
    }
}

const NO_PROFILES: &str = "the file has no profiles, so add a [profiles.NAME] table";

/// The profile called `name`, or a hint.
fn find<'a>(profiles: &'a [Profile], name: &str) -> Result<&'a Profile, String> {
    let names = || profiles.iter().map(Profile::name);
    profiles.iter().find(|profile| profile.name() == name).ok_or_else(|| {
        match suggest::nearest(name, names()) {
            _ if profiles.is_empty() => NO_PROFILES.to_owned(),
            Some(near) => {
                format!("did you mean `{near}`? The profiles are {}", suggest::list(names()))
            }
            None => format!("the profiles are {}", suggest::list(names())),
        }
    })
}

fn crosses_dead_link(path: &Path) -> bool {
    path.ancestors().any(|step| step.is_symlink() && !step.exists())
}

fn anchor(folder: &Path, file: &Path) -> io::Result<PathBuf> {
    std::path::absolute(match folder.strip_prefix("~") {
        Ok(rest) => std::env::home_dir()
            .ok_or_else(|| io::Error::other("`work_dir` starts with `~`, but HOME is not set"))?
            .join(rest),
        Err(_) => file.with_file_name("").join(folder),
    })
}
