//! The error type.

use std::io;
use std::path::{Path, PathBuf};

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::backend::BackendError;
use crate::error_kind::ErrorKind;
use crate::id::{Key, RunId};
use crate::status::Phase;

/// An error from a supervisor: a request was refused, or could not be carried out.
///
/// A run whose command fails is not an error. Its [`Status`](crate::Status) says how it ended.
///
/// An error serializes as `{"error": CODE, "message": TEXT}`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An id, a key or a name is not valid. Code `invalid_name`.
    #[error("{what} must be {rule}")]
    #[non_exhaustive]
    InvalidName {
        /// Which kind of name it is.
        what: &'static str,
        /// What it must look like.
        rule: &'static str,
    },
    /// The request cannot be carried out as it is. Code `invalid_request`.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidRequest {
        /// What is wrong, and what would do.
        problem: String,
    },
    /// The folder to run in does not exist here. Code `no_folder`.
    #[error("there is no folder {} to run in; create it, or name another", path.display())]
    #[non_exhaustive]
    NoFolder {
        /// The folder.
        path: PathBuf,
    },
    /// Jobs would run this program, but it has not called [`worker_entry`](crate::worker_entry).
    /// Code `no_worker_entry`.
    #[error(
        "this program has not called `worker_entry`, so its jobs would run its `main` again; \
         call that first in `main`, or name another `worker_program`"
    )]
    NoWorkerEntry,
    /// The journal has no such run. Code `unknown_run`.
    #[error("there is no run {run}; check the id, and that this is the right data folder")]
    #[non_exhaustive]
    UnknownRun {
        /// The id that was given.
        run: RunId,
    },
    /// The key belongs to a run with another request. Code `key_conflict`.
    #[error("the key {:?} belongs to {run}, which differs in its command, folder, variables, secrets, \
         pins, resources, tasks, retries or dependency; use a new key to make a second run", key.as_str())]
    #[non_exhaustive]
    KeyConflict {
        /// The key.
        key: Key,
        /// The run that has it.
        run: RunId,
    },
    /// A file of the journal cannot be trusted. Other runs are not affected.
    /// Code `journal_damaged`.
    #[error(
        "{} is damaged ({cause}); restore it, or delete it and cancel any job of that run by hand",
        path.display()
    )]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// A later release wrote this entry. Code `journal_too_new`.
    #[error("{} has format {version}, from a later release; upgrade this program", path.display())]
    #[non_exhaustive]
    TooNew {
        /// The entry's file.
        path: PathBuf,
        /// Its format's version.
        version: u32,
    },
    /// A file could not be read or written. Code `io`.
    #[error("cannot use {}: {cause}; check that it exists, that you may write to its folder, and that the disk has room", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The error from the operating system.
        #[source]
        cause: io::Error,
    },
    /// The backend refused, or could not be asked.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The workers would have no way to reach the gate. Code `gate_unreachable`.
    #[error("{cause}; set `listen` or `advertise` to an address that the nodes can reach")]
    #[non_exhaustive]
    NoRoute {
        /// Why they could not reach it.
        cause: String,
    },
    /// The gate could not be opened.
    #[error(transparent)]
    Gate(#[from] worker_gate::Error),
    /// The plan was refused, or the gang could not be set up.
    #[error(transparent)]
    Gang(#[from] gang_run::Error),
    /// Credentials could not be issued.
    #[error(transparent)]
    Credential(#[from] bootstrap_cred::Error),
    /// The run is recorded as `releasing`, and the next reconciliation goes on with it.
    /// Code `not_released`.
    #[error(
        "the allocation of {run} is not yet given back: {cause}; \
         the release is finished when the run is next checked"
    )]
    #[non_exhaustive]
    NotReleased {
        /// The run.
        run: RunId,
        /// Why the release could not be finished.
        cause: String,
    },
    /// A command can only be run inside an active run. Code `not_running`.
    #[error("{run} is {phase}; a command can only be run inside a run that is active")]
    #[non_exhaustive]
    NotRunning {
        /// The run.
        run: RunId,
        /// The run's phase.
        phase: Phase,
    },
    /// An attached run's output went to its caller. Code `no_logs`.
    #[error("{run} was attached, so its output was not kept; only a detached run has logs")]
    #[non_exhaustive]
    NoLogs {
        /// The run.
        run: RunId,
    },
    /// The output could not be passed on. Code `output_closed`.
    #[error("cannot write the output: {cause}; check that its reader stays open")]
    #[non_exhaustive]
    Output {
        /// The error from the writer.
        #[source]
        cause: io::Error,
    },
    /// The deadline passed. No run was changed by that. Code `timed_out`.
    #[error("the deadline passed while waiting; the runs go on")]
    TimedOut,
    /// The call was cancelled. No run was changed by that. Code `interrupted`.
    #[error("the call was interrupted, and no run was started or ended by that")]
    Interrupted,
    /// The state folder or the work folder is on a file system without hard links.
    /// Code `no_hard_links`.
    #[error(
        "cannot make a hard link in {}: {cause}; hard links are needed so that no job runs twice, \
         so choose a folder on a file system that has them",
        path.display()
    )]
    #[non_exhaustive]
    NoHardLinks {
        /// The folder.
        path: PathBuf,
        /// The error from the operating system.
        #[source]
        cause: io::Error,
    },
    /// Several runs' ids start with the text that was given. Code `ambiguous_run`.
    #[error("{prefix} could mean {}; give more of the id", name_some(candidates))]
    #[non_exhaustive]
    AmbiguousRun {
        /// The text.
        prefix: String,
        /// The runs that it could mean.
        candidates: Vec<RunId>,
    },
    /// The folder of a snapshot is past a limit. Code `snapshot_too_large`.
    #[error(
        "{} is too large for a snapshot, which takes at most {limit}; the largest part found is \
         {largest:?}, so name that in a .gitignore, or copy a smaller folder",
        folder.display()
    )]
    #[non_exhaustive]
    SnapshotTooLarge {
        /// The folder.
        folder: PathBuf,
        /// The limit that it passed, in words.
        limit: String,
        /// The file or folder in it that counted most before the search was stopped.
        largest: PathBuf,
    },
    /// The sweep was refused, or its files cannot be used.
    #[error(transparent)]
    Sweep(task_sweep::Error),
    /// Only a sweep has tasks. Code `not_a_sweep`.
    #[error("{run} is not a sweep, so it has no tasks; name a sweep")]
    #[non_exhaustive]
    NotASweep {
        /// The run.
        run: RunId,
    },
}

impl Error {
    /// Returns a stable identifier for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidName { .. } => "invalid_name",
            Self::InvalidRequest { .. } => "invalid_request",
            Self::NoFolder { .. } => "no_folder",
            Self::NoWorkerEntry => "no_worker_entry",
            Self::UnknownRun { .. } => "unknown_run",
            Self::KeyConflict { .. } => "key_conflict",
            Self::Damaged { .. } => "journal_damaged",
            Self::TooNew { .. } => "journal_too_new",
            Self::Io { .. } => "io",
            Self::Backend(error) => error.code(),
            Self::NoRoute { .. } => "gate_unreachable",
            Self::Gate(error) => error.code(),
            Self::Gang(error) => error.code(),
            Self::Credential(error) => error.code(),
            Self::NotReleased { .. } => "not_released",
            Self::NotRunning { .. } => "not_running",
            Self::NoLogs { .. } => "no_logs",
            Self::Output { .. } => "output_closed",
            Self::AmbiguousRun { .. } => "ambiguous_run",
            Self::SnapshotTooLarge { .. } => "snapshot_too_large",
            Self::Sweep(error) => error.code(),
            Self::NotASweep { .. } => "not_a_sweep",
            Self::TimedOut => "timed_out",
            Self::Interrupted => "interrupted",
            Self::NoHardLinks { .. } => "no_hard_links",
        }
    }

    /// Returns the class of the error, from which a service can choose its response.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidName { .. }
            | Self::InvalidRequest { .. }
            | Self::NoFolder { .. }
            | Self::AmbiguousRun { .. }
            | Self::SnapshotTooLarge { .. } => ErrorKind::InvalidInput,
            Self::UnknownRun { .. } => ErrorKind::NotFound,
            Self::KeyConflict { .. } | Self::NotRunning { .. } | Self::NoLogs { .. } => {
                ErrorKind::Conflict
            }
            Self::NotReleased { .. } | Self::TimedOut | Self::Interrupted => ErrorKind::Unavailable,
            Self::NoWorkerEntry
            | Self::Damaged { .. }
            | Self::TooNew { .. }
            | Self::Io { .. }
            | Self::NoRoute { .. }
            | Self::Output { .. }
            | Self::NoHardLinks { .. } => ErrorKind::Internal,
            Self::NotASweep { .. } => ErrorKind::Conflict,
            Self::Sweep(error) => ErrorKind::of_code(error.code()),
            Self::Backend(error) => error.kind(),
            Self::Gate(_) | Self::Gang(_) | Self::Credential(_) => ErrorKind::of_code(self.code()),
        }
    }

    /// Returns `true` if a file could not be written because we may only read it.
    pub(crate) fn is_read_only(&self) -> bool {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), PermissionDenied | ReadOnlyFilesystem))
    }

    /// Returns a copy of an error from reconciling, which several callers may be waiting to hear.
    pub(crate) fn duplicate(&self) -> Self {
        let copy = |cause: &io::Error| match cause.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(cause.kind(), cause.to_string()),
        };
        match self {
            Self::UnknownRun { run } => Self::UnknownRun { run: run.clone() },
            Self::Damaged { path, cause } => {
                Self::Damaged { path: path.clone(), cause: cause.clone() }
            }
            Self::TooNew { path, version } => {
                Self::TooNew { path: path.clone(), version: *version }
            }
            Self::Io { path, cause } => Self::Io { path: path.clone(), cause: copy(cause) },
            Self::NoHardLinks { path, cause } => {
                Self::NoHardLinks { path: path.clone(), cause: copy(cause) }
            }
            Self::NotReleased { run, cause } => {
                Self::NotReleased { run: run.clone(), cause: cause.clone() }
            }
            Self::Backend(error) => error.clone().into(),
            other => BackendError::new(other.code(), other).with_kind(other.kind()).into(),
        }
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self::InvalidRequest { problem: problem.into() }
    }
}

impl From<task_sweep::Error> for Error {
    fn from(error: task_sweep::Error) -> Self {
        match error {
            task_sweep::Error::Io { path, cause, .. } => Self::Io { path, cause },
            task_sweep::Error::Output { cause, .. } => Self::Output { cause },
            error => Self::Sweep(error),
        }
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Error", 2)?;
        fields.serialize_field("error", self.code())?;
        fields.serialize_field("message", &self.to_string())?;
        fields.end()
    }
}

fn name_some(runs: &[RunId]) -> String {
    let named: Vec<_> = runs.iter().take(10).map(RunId::as_str).collect();
    match runs.len() - named.len() {
        0 => named.join(" or "),
        more => format!("{} or {more} more", named.join(", ")),
    }
}

/// Names the file that an I/O error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
