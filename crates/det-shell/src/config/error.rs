use std::path::PathBuf;
use std::{fmt, io};

/// The position of an error in a configuration file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The file, as it was named.
    pub file: PathBuf,
    /// The line, counted from one.
    pub line: usize,
    /// The key, such as `plan.sha256`, escaped so that it is safe to print. It is `None` if the
    /// error belongs to no key.
    pub key: Option<String>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)?;
        self.key.iter().try_for_each(|key| write!(f, ": {key}"))
    }
}

/// An error from reading a launch configuration.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The file cannot be read, is not UTF-8, or is over 1 MiB. Code `config_unreadable`.
    #[error("cannot read {}: {cause}; give the path of a TOML file in UTF-8", file.display())]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        file: PathBuf,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The file is not TOML, or does not fit the schema. Code `config_invalid`.
    #[error("{at}: {problem}")]
    #[non_exhaustive]
    Invalid {
        /// The position of the error.
        at: Location,
        /// What is wrong.
        problem: String,
    },
}

impl ConfigError {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Unreadable { .. } => "config_unreadable",
            Self::Invalid { .. } => "config_invalid",
        }
    }

    /// Returns the position of the error, or `None` if it concerns the whole file.
    #[must_use]
    pub fn location(&self) -> Option<&Location> {
        match self {
            Self::Unreadable { .. } => None,
            Self::Invalid { at, .. } => Some(at),
        }
    }
}
