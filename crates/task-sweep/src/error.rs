//! The error type.

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::MAX_TASKS;

/// An error from a sweep that was refused, or whose files cannot be used.
///
/// A task that fails is not an error. Its [`Task`](crate::Task) says how it ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A range, a line or a grid is not valid. Code `invalid_tasks`.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidTasks {
        /// What is wrong, and what would do.
        problem: String,
    },
    /// The list has no task. Code `no_tasks`.
    #[error("the list of tasks is empty; give at least one")]
    NoTasks,
    /// The list has more than ten million tasks. Code `too_many_tasks`.
    #[error("a sweep has at most {MAX_TASKS} tasks; split the list, or give each task more work")]
    TooManyTasks,
    /// The number of jobs or slots is past its limit. Code `invalid_sweep`.
    #[error("{problem}")]
    #[non_exhaustive]
    InvalidSweep {
        /// What is wrong, and what would do.
        problem: String,
    },
    /// The sweep has no task with this index. Code `unknown_task`.
    #[error("the sweep has no task {index}; its tasks have indexes between {first} and {last}")]
    #[non_exhaustive]
    UnknownTask {
        /// The index that was given.
        index: u64,
        /// The sweep's lowest index.
        first: u64,
        /// The sweep's highest index.
        last: u64,
    },
    /// A file of the sweep cannot be trusted. Code `sweep_damaged`.
    #[error("{} is damaged ({cause}); restore it, or start the sweep again", path.display())]
    #[non_exhaustive]
    Damaged {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: &'static str,
    },
    /// A later release wrote this file. Code `sweep_too_new`.
    #[error("{} has format {version}, from a later release; upgrade this program", path.display())]
    #[non_exhaustive]
    TooNew {
        /// The file.
        path: PathBuf,
        /// Its format's version.
        version: u32,
    },
    /// A file could not be read or written. Code `io`.
    #[error(
        "cannot use {}: {cause}; check that it exists, that you may write to its folder, and that the disk has room",
        path.display()
    )]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The error from the operating system.
        #[source]
        cause: io::Error,
    },
    /// The lines of a list could not be read. Code `tasks_unreadable`.
    #[error("cannot read the list of tasks: {cause}; check that it is a text file")]
    #[non_exhaustive]
    Input {
        /// The error from the reader.
        #[source]
        cause: io::Error,
    },
    /// A task's output could not be passed on. Code `output_closed`.
    #[error("cannot write the output: {cause}; check that its reader stays open")]
    #[non_exhaustive]
    Output {
        /// The error from the writer.
        #[source]
        cause: io::Error,
    },
    /// A job cannot watch its tasks' processes. Code `process_error`.
    #[error("cannot watch the tasks' processes: {cause}; ask for fewer slots")]
    #[non_exhaustive]
    Process {
        /// The error from the operating system.
        #[source]
        cause: io::Error,
    },
}

impl Error {
    /// Returns a stable identifier for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidTasks { .. } => "invalid_tasks",
            Self::NoTasks => "no_tasks",
            Self::TooManyTasks => "too_many_tasks",
            Self::InvalidSweep { .. } => "invalid_sweep",
            Self::UnknownTask { .. } => "unknown_task",
            Self::Damaged { .. } => "sweep_damaged",
            Self::TooNew { .. } => "sweep_too_new",
            Self::Io { .. } => "io",
            Self::Input { .. } => "tasks_unreadable",
            Self::Output { .. } => "output_closed",
            Self::Process { .. } => "process_error",
        }
    }

    pub(crate) fn invalid_tasks(problem: impl Into<String>) -> Self {
        Self::InvalidTasks { problem: problem.into() }
    }

    pub(crate) fn damaged(path: &Path, cause: &'static str) -> Self {
        Self::Damaged { path: path.to_owned(), cause }
    }

    pub(crate) fn process(cause: impl Into<io::Error>) -> Self {
        Self::Process { cause: cause.into() }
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
