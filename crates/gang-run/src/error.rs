use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

/// An error from building a plan, using a file, or starting a controller. A gang that has started
/// ends with an [`Outcome`](crate::Outcome) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The command has no program. Code `empty_command`.
    #[error("the command is empty; name a program to run")]
    EmptyCommand,
    /// The folder is empty, or is relative to a current folder that is gone. Code `no_folder`.
    #[error("cannot use {path:?} as the working directory; give an absolute path")]
    #[non_exhaustive]
    NoFolder {
        /// The folder, as it was given.
        path: PathBuf,
    },
    /// An argument, variable or path contains a NUL byte. Code `nul_byte`.
    #[error("{what} contains a NUL byte, which cannot be passed to a program; remove it")]
    #[non_exhaustive]
    Nul {
        /// Which text it is.
        what: &'static str,
    },
    /// A variable's name is empty or holds `=`. Code `invalid_env_name`.
    #[error("a variable's name ({name:?}) is empty or contains `=`; give the name alone")]
    #[non_exhaustive]
    InvalidName {
        /// The part before the `=`.
        name: OsString,
    },
    /// The variable is one that the gang sets for each rank. Code `env_reserved`.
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
    /// The text is not a SHA-256 digest. Code `invalid_digest`.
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
        /// The operating system's error.
        #[source]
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
    #[error(
        "cannot use {path:?}: {cause}; check that its folder exists and that this user may access it"
    )]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        #[source]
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
    /// The system could not create a thread, a file or a socket. Code `gang_io`.
    #[error("cannot start the gang's controller: {cause}; check this process's limits")]
    #[non_exhaustive]
    Io {
        /// The operating system's error.
        #[source]
        cause: io::Error,
    },
    /// The gang has both restarts and an input. Code `input_not_repeatable`.
    #[error(
        "a command that is started again could not read its input again; \
         run it only once, or have it read a file"
    )]
    InputNotRepeatable,
}

impl Error {
    /// Returns an identifier for programs to match on. Messages may change; codes never do.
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
            Self::InputNotRepeatable => "input_not_repeatable",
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
