//! Batch scripts, in which no text is an option.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::error::{SpecError, require};
use crate::text::{MAX_TOTAL, MAX_WORD, Text, impl_validated_serde, quote};

/// Slurm's default limit is 4 MiB, and the line that enters the job's folder needs room too.
const MAX_SCRIPT: usize = 4_000_000;

/// One word of a [`Script::command`]. Strings and paths convert into it, so you need to name this
/// type only for the job's id.
///
/// ```
/// use slurm_argv::{Script, Word};
///
/// let script = Script::command([Word::from("echo"), "$HOME".into(), Word::JobId])?;
/// assert!(script.as_bytes().ends_with(b"exec 'echo' '$HOME' \"$SLURM_JOB_ID\"\n"));
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Word {
    /// These exact bytes.
    Literal(OsString),
    /// The job's id, from `SLURM_JOB_ID`.
    JobId,
}

impl<T: AsRef<OsStr>> From<T> for Word {
    fn from(text: T) -> Self {
        Self::Literal(text.as_ref().to_owned())
    }
}

impl Word {
    pub(crate) fn literal(&self) -> Option<&OsStr> {
        match self {
            Self::Literal(text) => Some(text),
            Self::JobId => None,
        }
    }
}

/// Checks that `exec` can take these words. `None` is a word that is not known yet.
pub(crate) fn check_command<'a>(
    words: impl Iterator<Item = Option<&'a OsStr>> + Clone,
) -> Result<(), SpecError> {
    // bash's `exec` would take a dash for its own option, and dash's does not know `--`.
    let program = words.clone().next().flatten().and_then(|word| word.as_bytes().first());
    let rule = "name a program first, and write ./ before a name that starts with a dash";
    require(program.is_some_and(|first| *first != b'-'), "command", rule)?;
    let mut total = 0;
    for word in words.map(|word| word.unwrap_or_default().as_bytes()) {
        total += word.len() + 1;
        let fits = word.len() < MAX_WORD && total <= MAX_TOTAL && !word.contains(&0);
        require(
            fits,
            "command",
            "each word must have no NUL byte and be under 128 KiB, and the whole command must be under 1 MiB",
        )?;
    }
    Ok(())
}

/// A batch script that sbatch accepts, and that has no `#SBATCH` directives. See [`Word`] for an
/// example.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script(Text);
impl_validated_serde!(Script, Text, |script| &script.0, |text| Self::new(text.0.into_vec()));

impl Script {
    /// Creates a script from your own text, in any language.
    ///
    /// # Errors
    /// If it does not start with `#!`, has a NUL or CRLF, is too long, or has an `#SBATCH` or
    /// `#SLURM` line before its first command. `#PBS` and `#BSUB` lines stay comments.
    pub fn new(text: impl Into<Vec<u8>>) -> Result<Self, SpecError> {
        let text = text.into();
        require(text.len() <= MAX_SCRIPT, "script", "keep it within 4,000,000 bytes")?;
        let rule = "start it with a line such as #!/bin/sh, with nothing before, not even a BOM";
        let interpreter = lines(&text).next().and_then(|line| line.strip_prefix(b"#!"));
        require(interpreter.is_some_and(|line| !line.trim_ascii().is_empty()), "script", rule)?;
        require(!text.contains(&0), "script", "remove its NUL bytes")?;
        let has_crlf = text.windows(2).any(|pair| pair == b"\r\n");
        require(!has_crlf, "script", "end its lines with LF, not CRLF")?;
        let is_directive =
            |line: &[u8]| line.starts_with(b"#SBATCH") || line.starts_with(b"#SLURM");
        if let Some(at) = lines(&text).take_while(|line| !is_command(line)).position(is_directive) {
            return Err(SpecError::Directive { line: at + 1 });
        }
        Ok(Self(Text(OsString::from_vec(text))))
    }

    /// Creates a shell script that executes this command. Each word arrives byte for byte.
    ///
    /// # Errors
    /// If there is no program, or a word has a NUL or is too long.
    pub fn command(words: impl IntoIterator<Item = impl Into<Word>>) -> Result<Self, SpecError> {
        let words: Vec<Word> = words.into_iter().map(Into::into).collect();
        check_command(words.iter().map(Word::literal))?;
        // sbatch looks for directives only up to the first command, which is this one.
        let mut script = b"#!/bin/sh\nexec".to_vec();
        for word in &words {
            script.push(b' ');
            match word {
                Word::Literal(text) => quote(text.as_bytes(), &mut script),
                Word::JobId => script.extend(br#""$SLURM_JOB_ID""#),
            }
        }
        script.push(b'\n');
        Self::new(script)
    }

    /// Returns the script's text.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// Returns `true` if a POSIX shell runs the script, so that lines can be added to it.
    pub(crate) fn is_shell(&self) -> bool {
        names_shell(self.shebang())
    }

    fn shebang(&self) -> &[u8] {
        lines(self.as_bytes()).next().unwrap_or_default()
    }

    /// Returns the text with the lines of `header` after the shebang, and then a line that fails
    /// if `folder` cannot be entered, since Slurm would run the script in `/tmp`. A script that is
    /// not for a shell is returned unchanged.
    pub(crate) fn with_header(&self, header: &[u8], folder: Option<&Text>) -> Vec<u8> {
        let (text, shebang) = (self.as_bytes(), self.shebang());
        if !self.is_shell() || header.is_empty() && folder.is_none() {
            return text.to_vec();
        }
        let mut script = [shebang, b"\n", header].concat();
        if let Some(folder) = folder {
            script.extend(b"cd -P ");
            quote(folder.bytes(), &mut script);
            script.extend(b" || exit 125\n");
        }
        script.extend(text.get(shebang.len() + 1..).unwrap_or_default());
        script
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
}

/// Whether the line ends sbatch's search for directives. C's `isspace` counts the vertical tab,
/// and in some locales bytes above ASCII.
fn is_command(line: &[u8]) -> bool {
    line.iter().find(|byte| byte.is_ascii_graphic()).is_some_and(|byte| *byte != b'#')
}

fn names_shell(shebang: &[u8]) -> bool {
    let shebang = String::from_utf8_lossy(shebang);
    let words = shebang.trim_start_matches("#!").split_ascii_whitespace();
    let mut names =
        words.filter(|word| !word.starts_with('-')).filter_map(|w| w.rsplit('/').next());
    matches!(names.find(|name| *name != "env"), Some("sh" | "bash" | "dash" | "ksh" | "zsh"))
}
