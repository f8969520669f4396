use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// Why a plan, a pin or a file was refused, or a gang could not begin. How a gang ended is an
/// [`Outcome`](crate::Outcome), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The command has no program.
    #[error("the command is empty; name a program to run")]
    EmptyCommand,
    /// The folder is relative, so it would mean something else on each node.
    #[error("the folder {0:?} is not absolute; give its whole path")]
    RelativeFolder(PathBuf),
    /// A text that no program can be given.
    #[error("{0} holds a NUL byte, which no program can be given; remove it")]
    Nul(&'static str),
    /// A variable's name is empty or holds `=`. Only the part before the `=` is kept here.
    #[error("a variable's name ({0:?}) is empty or goes on with `=`; give the name alone")]
    InvalidName(OsString),
    /// The number of ranks on each node is out of range.
    #[error("cannot run {0} ranks on a node; ask for 1 to {max}", max = crate::plan::MAX_PROCS)]
    InvalidProcs(u32),
    /// Something is over its limit.
    #[error("{what} is over the limit of {limit}; {remedy}")]
    #[non_exhaustive]
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// The most that is allowed.
        limit: usize,
        /// What to do about it.
        remedy: &'static str,
    },
    /// The text is not a digest.
    #[error("the digest for {0:?} is not a SHA-256; give 64 hexadecimal digits")]
    InvalidDigest(PathBuf),
    /// A file to be pinned cannot be read.
    #[error("cannot pin {path:?}: {source}; name a regular file that you can read")]
    PinUnreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A file does not have the digest that was expected.
    #[error(
        "{path:?} has SHA-256 {found}, not {expected}; restore the file, or pin its new digest"
    )]
    PinMismatch {
        /// The file.
        path: PathBuf,
        /// The digest that was given.
        expected: String,
        /// The digest that it has.
        found: String,
    },
    /// A ticket or a secrets file cannot be read or written.
    #[error("cannot use {path:?}: {source}; check that its folder exists and is open to this user")]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// A ticket or a secrets file is not in a format that this release reads.
    #[error("{0:?} is damaged, or was written by a later release; start the run again")]
    Damaged(PathBuf),
    /// The system refused a thread or a file.
    #[error("cannot start the gang's controller: {0}; check this process's limits")]
    Io(#[from] io::Error),
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::EmptyCommand => "empty_command",
            Self::RelativeFolder(_) => "relative_folder",
            Self::Nul(_) => "nul_byte",
            Self::InvalidName(_) => "invalid_env_name",
            Self::InvalidProcs(_) => "invalid_procs_per_node",
            Self::TooLarge { .. } => "too_large",
            Self::InvalidDigest(_) => "invalid_digest",
            Self::PinUnreadable { .. } => "pin_unreadable",
            Self::PinMismatch { .. } => "pin_mismatch",
            Self::File { .. } => "file_unusable",
            Self::Damaged(_) => "file_damaged",
            Self::Io(_) => "gang_io",
        }
    }

    pub(crate) fn at_most(
        count: usize,
        limit: usize,
        what: &'static str,
        remedy: &'static str,
    ) -> Result<(), Self> {
        if count > limit { Err(Self::TooLarge { what, limit, remedy }) } else { Ok(()) }
    }
}
