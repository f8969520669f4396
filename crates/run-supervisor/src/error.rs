use std::io;
use std::path::{Path, PathBuf};

use crate::{BackendError, Key, Phase, RunId};

/// Why a request could not be carried out. A run that fails is a [`Status`](crate::Status).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is explained by its variant's message")]
pub enum Error {
    /// An id or a key breaks its rule.
    #[error("{what} must be {rule}")]
    InvalidName { what: &'static str, rule: &'static str },
    /// The order cannot be carried out as it is.
    #[error("{0}")]
    InvalidOrder(String),
    /// The journal has no such run.
    #[error("there is no run {run}; `status` lists the runs of this data folder")]
    UnknownRun { run: RunId },
    /// The key belongs to a run with another request.
    #[error("the key {:?} belongs to {run}, which differs in its command, folder, variables, pinned \
         files or resources; `status {run}` shows it, and a new key makes a second run", key.as_str())]
    KeyConflict { key: Key, run: RunId },
    /// A file of the journal cannot be trusted. Other runs are not affected.
    #[error(
        "{} is damaged ({cause}); restore it, or delete it and cancel any job of that run by hand",
        path.display()
    )]
    Damaged { path: PathBuf, cause: String },
    /// A later release wrote this entry.
    #[error("{} has format {version}, from a later release; upgrade this program", path.display())]
    TooNew { path: PathBuf, version: u32 },
    /// A file could not be read or written.
    #[error("cannot use {}: {source}; check that it is there, may be written, and has room", path.display())]
    Io { path: PathBuf, source: io::Error },
    /// The backend refused, or could not be asked.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The workers would have no way to reach the gate.
    #[error("{0}; set `listen` or `advertise` to an address that the nodes can reach")]
    NoRoute(String),
    /// The gate could not be opened.
    #[error(transparent)]
    Gate(#[from] worker_gate::Error),
    /// The gang could not be set up.
    #[error(transparent)]
    Gang(#[from] gang_run::Error),
    /// Credentials could not be issued.
    #[error(transparent)]
    Credential(#[from] bootstrap_cred::Error),
    /// The run is recorded as `releasing`, and the next reconciliation goes on with it.
    #[error(
        "the allocation of {run} is not yet given back: {cause}; \
         `status {run}` finishes the release once that is mended"
    )]
    NotReleased { run: RunId, cause: String },
    /// A step needs a run that is active.
    #[error("{run} is {phase}; a step can only start in a run that is active")]
    NotRunning { run: RunId, phase: Phase },
    /// An attached run's output went to its caller.
    #[error("{run} was attached, so its output was not kept; `submit` keeps logs")]
    NoLogs { run: RunId },
    /// The output could not be passed on.
    #[error("cannot write the output: {0}")]
    Output(#[source] io::Error),
    /// The deadline passed. No run was changed by that.
    #[error("the deadline passed while waiting; the runs go on")]
    TimedOut,
    /// The wait was cancelled. No run was changed by that.
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidName { .. } => "invalid_name",
            Self::InvalidOrder(_) => "invalid_request",
            Self::UnknownRun { .. } => "unknown_run",
            Self::KeyConflict { .. } => "key_conflict",
            Self::Damaged { .. } => "journal_damaged",
            Self::TooNew { .. } => "journal_too_new",
            Self::Io { .. } => "io",
            Self::Backend(error) => error.code(),
            Self::NoRoute(_) => "gate_unreachable",
            Self::Gate(error) => error.code(),
            Self::Gang(error) => error.code(),
            Self::Credential(error) => error.code(),
            Self::NotReleased { .. } => "not_released",
            Self::NotRunning { .. } => "not_running",
            Self::NoLogs { .. } => "no_logs",
            Self::Output(_) => "output_closed",
            Self::TimedOut => "timed_out",
            Self::Interrupted => "interrupted",
        }
    }
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io { path: path.to_owned(), source: source.into() })
    }
}
