//! The error type, and the reasons for which a stream ends.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use run_supervisor::{ErrorKind, RunId, Status};

/// An error from a session, its stream or its server.
///
/// A stream returns these inside an [`io::Error`]. Use [`Error::from_io`] to get them out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The worker was lost with all its state, and the run has a new attempt. Code `state_lost`.
    #[error(
        "the worker and its state are gone, and attempt {attempt} replaces it; connect to the \
         session again"
    )]
    #[non_exhaustive]
    StateLost {
        /// The number of the new attempt.
        attempt: u64,
    },
    /// The session's run has ended. Code `session_ended`.
    #[error("the session has ended as {}; start a new one", describe(status))]
    #[non_exhaustive]
    Ended {
        /// The run's final status, with the worker's exit code.
        status: Box<Status>,
    },
    /// The session was closed by the service. Code `session_closed`.
    #[error("the session was closed; start a new one")]
    Closed,
    /// The session was closed because it was idle. Code `session_idle`.
    #[error(
        "the session was closed after it had been idle for {timeout:?}; start a new one, or raise \
         the idle timeout"
    )]
    #[non_exhaustive]
    Idle {
        /// The idle timeout.
        timeout: Duration,
    },
    /// The server was shut down. The session goes on. Code `server_stopped`.
    #[error("the session server was shut down; build a new one, and attach to the session")]
    ServerStopped,
    /// The other end broke the protocol, or the run cannot be watched. Code `session_broken`.
    #[error("the session cannot go on: {cause}; start a new one")]
    #[non_exhaustive]
    Broken {
        /// What went wrong.
        cause: String,
    },
    /// The run is live, but is not a session of this server. Code `unknown_session`.
    #[error("{run} is not a session; check the id, or repeat the call that started it")]
    #[non_exhaustive]
    UnknownSession {
        /// The id that was given.
        run: RunId,
    },
    /// A request or a setting cannot be used for a session. Code `invalid_request`.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidRequest {
        /// What is wrong, and what would do.
        problem: &'static str,
    },
    /// Another server has the same folder. Code `sessions_in_use`.
    #[error(
        "another server has the sessions in {}; stop it first, or use another data folder",
        path.display()
    )]
    #[non_exhaustive]
    InUse {
        /// The folder.
        path: PathBuf,
    },
    /// A stored file cannot be understood. Code `session_damaged`.
    #[error(
        "{} is damaged, or was written by a later release: {cause}; use that release, or delete \
         the file",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The deadline or the timeout passed. Nothing is lost. Code `timed_out`.
    #[error("the other end of the session did not answer in time; try again, or wait longer")]
    TimedOut,
    /// The caller's token was cancelled. The session goes on. Code `interrupted`.
    #[error("the wait for the session's worker was cancelled")]
    Interrupted,
    /// This process is not the worker of a session. Code `not_a_worker`.
    #[error(
        "this process is not the worker of a session; have a service start it with \
         `WorkerIo::Direct`, and connect only from rank 0"
    )]
    NotAWorker,
    /// The service no longer accepts this worker. Code `refused`.
    #[error(
        "the service refused this worker, because its session has ended or has another worker; \
         the service's log has the cause"
    )]
    Refused,
    /// The worker could not reach its service for the service timeout. Code `service_lost`.
    #[error("the service could not be reached for {timeout:?}, so the session ends: {cause}")]
    #[non_exhaustive]
    ServiceLost {
        /// The service timeout.
        timeout: Duration,
        /// Why the last try failed.
        cause: String,
    },
    /// A file cannot be used. Code `io`.
    #[error("cannot use {}: {cause}; check its permissions and the disk's space", path.display())]
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The system could not provide a thread, a file descriptor or random bytes. Code `session_io`.
    #[error("cannot set up sessions: {cause}; check this process's resource limits")]
    #[non_exhaustive]
    System {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The session's run could not be submitted, found or cancelled.
    #[error(transparent)]
    Run(#[from] run_supervisor::Error),
    /// The port could not be opened, or the limit on open files is too low.
    #[error(transparent)]
    Gate(#[from] worker_gate::Error),
    /// A credential could not be issued or read.
    #[error(transparent)]
    Credential(#[from] bootstrap_cred::Error),
}

impl Error {
    /// Returns the session's error that a read or a write of a stream failed with, if it was one.
    ///
    /// ```
    /// use worker_session::Error;
    ///
    /// let failure = std::io::Error::from(Error::Closed);
    /// assert_eq!(Error::from_io(&failure).map(Error::code), Some("session_closed"));
    /// ```
    #[must_use]
    pub fn from_io(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::StateLost { .. } => "state_lost",
            Self::Ended { .. } => "session_ended",
            Self::Closed => "session_closed",
            Self::Idle { .. } => "session_idle",
            Self::ServerStopped => "server_stopped",
            Self::Broken { .. } => "session_broken",
            Self::UnknownSession { .. } => "unknown_session",
            Self::InvalidRequest { .. } => "invalid_request",
            Self::InUse { .. } => "sessions_in_use",
            Self::Damaged { .. } => "session_damaged",
            Self::TimedOut => "timed_out",
            Self::Interrupted => "interrupted",
            Self::NotAWorker => "not_a_worker",
            Self::Refused => "refused",
            Self::ServiceLost { .. } => "service_lost",
            Self::Io { .. } => "io",
            Self::System { .. } => "session_io",
            Self::Run(error) => error.code(),
            Self::Gate(error) => error.code(),
            Self::Credential(error) => error.code(),
        }
    }

    /// Returns the class of the error, from which a service can choose its response.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidRequest { .. } => ErrorKind::InvalidInput,
            Self::UnknownSession { .. } => ErrorKind::NotFound,
            Self::StateLost { .. }
            | Self::Ended { .. }
            | Self::Closed
            | Self::Idle { .. }
            | Self::Refused => ErrorKind::Conflict,
            Self::ServerStopped | Self::TimedOut | Self::Interrupted | Self::ServiceLost { .. } => {
                ErrorKind::Unavailable
            }
            Self::Broken { .. }
            | Self::InUse { .. }
            | Self::Damaged { .. }
            | Self::NotAWorker
            | Self::Io { .. }
            | Self::System { .. }
            | Self::Gate(_)
            | Self::Credential(_) => ErrorKind::Internal,
            Self::Run(error) => error.kind(),
        }
    }

    pub(crate) fn system(cause: impl Into<io::Error>) -> Self {
        Self::System { cause: cause.into() }
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::TimedOut => io::ErrorKind::TimedOut,
            Error::StateLost { .. } => io::ErrorKind::ConnectionReset,
            _ => io::ErrorKind::ConnectionAborted,
        };
        Self::new(kind, error)
    }
}

fn describe(status: &Status) -> String {
    match (&status.message, status.exit_code) {
        (Some(message), _) => format!("{} ({message})", status.phase),
        (None, Some(code)) => format!("{} (exit code {code})", status.phase),
        (None, None) => status.phase.to_string(),
    }
}

/// Why a stream has ended. Each later call gets an error that is made from it.
#[derive(Clone, Debug)]
pub(crate) enum StreamEnd {
    StateLost { attempt: u64 },
    RunEnded(Box<Status>),
    Closed,
    Idle(Duration),
    ServerStopped,
    Broken(String),
    Refused,
    ServiceLost { timeout: Duration, cause: String },
}

impl From<&StreamEnd> for Error {
    fn from(end: &StreamEnd) -> Self {
        match end.clone() {
            StreamEnd::StateLost { attempt } => Self::StateLost { attempt },
            StreamEnd::RunEnded(status) => Self::Ended { status },
            StreamEnd::Closed => Self::Closed,
            StreamEnd::Idle(timeout) => Self::Idle { timeout },
            StreamEnd::ServerStopped => Self::ServerStopped,
            StreamEnd::Broken(cause) => Self::Broken { cause },
            StreamEnd::Refused => Self::Refused,
            StreamEnd::ServiceLost { timeout, cause } => Self::ServiceLost { timeout, cause },
        }
    }
}
