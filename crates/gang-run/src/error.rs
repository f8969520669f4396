use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// Why a plan, a pin or a file was refused, or a gang could not begin. How a gang ended is an
/// [`Outcome`](crate::Outcome), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The command has no program. Code `empty_command`.
    #[error("the command is empty; name a program to run")]
    EmptyCommand,
    /// The folder is empty, or is relative to a current folder that is gone. Code `no_folder`.
    #[error("there is no folder {path:?} to run in; name one by its whole path")]
    #[non_exhaustive]
    NoFolder {
        /// The folder, as it was given.
        path: PathBuf,
    },
    /// A text that no program can be given. Code `nul_byte`.
    #[error("{what} holds a NUL byte, which no program can be given; remove it")]
    #[non_exhaustive]
    Nul {
        /// Which text it is.
        what: &'static str,
    },
    /// A variable's name is empty or holds `=`. Code `invalid_env_name`.
    #[error("a variable's name ({name:?}) is empty or goes on with `=`; give the name alone")]
    #[non_exhaustive]
    InvalidName {
        /// The part before the `=`.
        name: OsString,
    },
    /// A variable is one that each rank is given anyway. Code `env_reserved`.
    #[error("the variable {name} is set for each rank, and cannot be passed; leave it out")]
    #[non_exhaustive]
    ReservedName {
        /// Its name.
        name: &'static str,
    },
    /// There are too many ranks on each node. Code `invalid_procs_per_node`.
    #[error("cannot run {count} ranks on a node; ask for 1 to {max}", max = crate::limits::MAX_PROCS)]
    #[non_exhaustive]
    TooManyProcs {
        /// How many were asked for.
        count: u32,
    },
    /// Something is over its limit. Code `too_large`.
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
    /// The text is not a digest. Code `invalid_digest`.
    #[error("the digest for {path:?} is not a SHA-256; give 64 hexadecimal digits")]
    #[non_exhaustive]
    InvalidDigest {
        /// The file that it was given for.
        path: PathBuf,
    },
    /// A file to be pinned cannot be read. Code `pin_unreadable`.
    #[error("cannot pin {path:?}: {cause}; name a regular file that you can read")]
    #[non_exhaustive]
    PinUnreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A file does not have the digest that was expected. Code `pin_mismatch`.
    #[error(
        "{path:?} has SHA-256 {found}, not {expected}; restore the file, or pin its new digest"
    )]
    #[non_exhaustive]
    PinMismatch {
        /// The file.
        path: PathBuf,
        /// The digest that was given.
        expected: String,
        /// The digest that it has.
        found: String,
    },
    /// A ticket or a secrets file cannot be read or written. Code `file_unusable`.
    #[error("cannot use {path:?}: {cause}; check that its folder exists and is open to this user")]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A ticket or a secrets file is not in a format that this release reads. Code `file_damaged`.
    #[error("{path:?} is damaged, or was written by a later release; start the run again")]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
    },
    /// The text cannot be the name of a network interface. Code `invalid_interface`.
    #[error("{name:?} is not the name of a network interface; give a name such as \"ib0\"")]
    #[non_exhaustive]
    InvalidInterface {
        /// The name, as it was given.
        name: String,
    },
    /// The network interface is missing, is down or has no address. Code `no_interface`.
    #[error(
        "the network interface {name:?} is missing, is down or has no address; \
         choose one of {available:?}"
    )]
    #[non_exhaustive]
    NoInterface {
        /// The interface that was asked for.
        name: String,
        /// The interfaces of this host that have an address.
        available: Vec<String>,
    },
    /// The system refused a thread or a file. Code `gang_io`.
    #[error("cannot start the gang's controller: {cause}; check this process's limits")]
    #[non_exhaustive]
    Io {
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::EmptyCommand => "empty_command",
            Self::NoFolder { .. } => "no_folder",
            Self::Nul { .. } => "nul_byte",
            Self::InvalidName { .. } => "invalid_env_name",
            Self::ReservedName { .. } => "env_reserved",
            Self::TooManyProcs { .. } => "invalid_procs_per_node",
            Self::TooLarge { .. } => "too_large",
            Self::InvalidDigest { .. } => "invalid_digest",
            Self::PinUnreadable { .. } => "pin_unreadable",
            Self::PinMismatch { .. } => "pin_mismatch",
            Self::File { .. } => "file_unusable",
            Self::Damaged { .. } => "file_damaged",
            Self::InvalidInterface { .. } => "invalid_interface",
            Self::NoInterface { .. } => "no_interface",
            Self::Io { .. } => "gang_io",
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
