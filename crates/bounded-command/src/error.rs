use std::io;
use std::path::PathBuf;

/// Why a command could not be run or followed. A command that fails is an
/// [`Ending`](crate::Ending), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program does not exist. Nothing ran. Code `program_not_found`.
    #[error("{program:?} was not found; install it, or add its folder to PATH")]
    #[non_exhaustive]
    NotFound {
        /// The program, as it was named.
        program: PathBuf,
    },
    /// The program could not be started. Nothing ran. Code `spawn_failed`.
    #[error("cannot start {program:?}: {cause}; check its permissions, and the folder to run in")]
    #[non_exhaustive]
    Spawn {
        /// The program, as it was named.
        program: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The program started, but could not be followed, and was killed. Code `child_io`.
    #[error(
        "lost track of a child process: {cause}; check that nothing ignores SIGCHLD or reaps it"
    )]
    #[non_exhaustive]
    Io {
        /// What the system said.
        cause: io::Error,
    },
    /// The output callback failed, and the program was ended. Code `output_closed`.
    #[error("cannot pass on the output: {cause}")]
    #[non_exhaustive]
    Sink {
        /// What the callback returned.
        cause: io::Error,
    },
    /// This process cannot be made a `Reaper`. Code `reaper_failed`.
    #[error("cannot adopt orphaned processes: {cause}; check that /proc is mounted")]
    #[non_exhaustive]
    Reaper {
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotFound { .. } => "program_not_found",
            Self::Spawn { .. } => "spawn_failed",
            Self::Io { .. } => "child_io",
            Self::Sink { .. } => "output_closed",
            Self::Reaper { .. } => "reaper_failed",
        }
    }
}
