use std::path::PathBuf;
use std::{fmt, io};

/// A place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file, as it was named.
    pub file: PathBuf,
    /// The line, counted from one.
    pub line: usize,
    /// The key, such as `plan.sha256`, safe to print. A fault may be in none.
    pub key: Option<String>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)?;
        self.key.iter().try_for_each(|key| write!(f, ": {key}"))
    }
}

/// Why a configuration cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The file cannot be read, is not UTF-8, or is over 1 MiB. Code `config_unreadable`.
    #[error("cannot read {}: {cause}; name a launch configuration in UTF-8 TOML", file.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        file: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The file is not TOML, or does not fit the schema. Code `config_invalid`.
    #[error("{at}: {problem}")]
    #[non_exhaustive]
    Invalid {
        /// Where the fault is.
        at: Location,
        /// What is wrong.
        problem: String,
    },
}

impl ConfigError {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreadable { .. } => "config_unreadable",
            Self::Invalid { .. } => "config_invalid",
        }
    }

    /// Where the fault is, unless it concerns the whole file.
    #[must_use]
    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Unreadable { .. } => None,
            Self::Invalid { at, .. } => Some(at),
        }
    }
}
