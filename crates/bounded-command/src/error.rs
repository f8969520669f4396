use std::io;
use std::path::PathBuf;

/// An error from starting or monitoring a command. A command that runs and fails is reported as an
/// [`Ending`](crate::Ending) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program does not exist. Nothing ran. Code `program_not_found`.
    #[error("{program:?} was not found; install it, or add its directory to PATH")]
    #[non_exhaustive]
    NotFound {
        /// The program, as it was named.
        program: PathBuf,
    },
    /// The program could not be started. Nothing ran. Code `spawn_failed`.
    #[error("cannot start {program:?}: {cause}; check its permissions and the working directory")]
    #[non_exhaustive]
    Spawn {
        /// The program, as it was named.
        program: PathBuf,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The program started, but monitoring it failed, so it was killed. Code `child_io`.
    #[error(
        "cannot monitor a child process: {cause}; check that nothing else ignores SIGCHLD or \
         reaps the child"
    )]
    #[non_exhaustive]
    Io {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The output callback failed, so the program was terminated. Code `output_closed`.
    #[error("cannot forward the program's output: {cause}")]
    #[non_exhaustive]
    Sink {
        /// What the callback returned.
        #[source]
        cause: io::Error,
    },
    /// This process could not become a child subreaper. Code `reaper_failed`.
    #[error("cannot adopt orphaned processes: {cause}; check that /proc is mounted")]
    #[non_exhaustive]
    Reaper {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
}

impl Error {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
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
