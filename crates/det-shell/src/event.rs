use crate::det::list::Snapshot;
use serde::Serialize;
use std::fmt;
use std::path::PathBuf;

/// A step of a launch. As JSON, `event` holds the variant's name in snake case, which never changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The inputs are verified, the lock is held and the watchdog runs.
    #[non_exhaustive]
    Started {
        /// The status file.
        status_path: PathBuf,
    },
    /// det described the shell. This comes with every poll of the wait.
    #[non_exhaustive]
    Scheduler {
        /// What it said.
        snapshot: Snapshot,
    },
    /// det or ssh failed, and will be tried again.
    #[non_exhaustive]
    PollFailed {
        /// Why.
        cause: String,
    },
    /// The shell is ready and the inputs are verified again, so ssh starts.
    #[non_exhaustive]
    WorkerStart {
        /// The file that gets all that the node's commands print.
        log_path: PathBuf,
    },
    /// The node starts the verify command.
    Verify,
    /// The node has checked and unpacked the inputs.
    #[non_exhaustive]
    Staged {
        /// The node's name for itself.
        hostname: String,
        /// The record of what runs.
        record_path: PathBuf,
    },
    /// The node starts the preflight.
    Preflight,
    /// The node starts the payload.
    #[non_exhaustive]
    Payload {
        /// Whether it gets the resume argument.
        resumed: bool,
    },
    /// The payload exited with code 0.
    #[non_exhaustive]
    Completed {
        /// Zero.
        remote_exit_code: u8,
    },
    /// The payload failed, or did not get to its end.
    #[non_exhaustive]
    Failed {
        /// `payload_failed`, `launcher_lost`, or an [`Error::code`](crate::Error::code).
        error_code: &'static str,
        /// The same for people.
        message: String,
        /// The payload's exit code, or 128 plus its signal, if it ended by itself.
        remote_exit_code: Option<u8>,
    },
    /// The launch was interrupted.
    #[non_exhaustive]
    Interrupted {
        /// Whether the shell had not yet been seen active, and so is left alone.
        before_allocation: bool,
    },
    /// det is about to be told to kill the shell.
    #[non_exhaustive]
    AllocationReleaseAttempt {
        /// The count, from one.
        attempt: u32,
    },
    /// The release is over. This is the last event if the shell was seen active.
    #[non_exhaustive]
    AllocationRelease {
        /// Whether the master accepted a kill.
        release_acknowledged: bool,
        /// Whether the shell was then seen TERMINATED.
        release_confirmed: bool,
        /// Why not.
        release_error: Option<String>,
    },
    /// The shell was not killed. This is the last event if it was never seen active.
    QueuePreserved,
    /// The status file or the record could not be written. The launch goes on.
    #[non_exhaustive]
    WriteFailed {
        /// The file and the reason.
        cause: String,
    },
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started { status_path } => write!(f, "status file: {}", status_path.display()),
            Self::Scheduler { snapshot } => write!(f, "the shell is {}", snapshot.state),
            Self::PollFailed { cause } => write!(f, "will try again: {cause}"),
            Self::WorkerStart { log_path } => write!(f, "connecting; log: {}", log_path.display()),
            Self::Verify => write!(f, "running the verify command"),
            Self::Staged { hostname, .. } => write!(f, "staged on {hostname}"),
            Self::Preflight => write!(f, "running the preflight"),
            Self::Payload { resumed: false } => write!(f, "running the payload"),
            Self::Payload { resumed: true } => write!(f, "resuming the payload"),
            Self::Completed { .. } => write!(f, "the payload completed"),
            Self::Failed { message, .. } => write!(f, "{message}"),
            Self::Interrupted { .. } => write!(f, "interrupted"),
            Self::AllocationReleaseAttempt { .. } => write!(f, "releasing the shell"),
            Self::AllocationRelease { release_error: Some(cause), .. } => {
                write!(f, "the shell was not seen TERMINATED: {cause}")
            }
            Self::AllocationRelease { .. } => write!(f, "the shell is TERMINATED"),
            Self::QueuePreserved => write!(f, "the shell was left as it is"),
            Self::WriteFailed { cause } => write!(f, "cannot write {cause}"),
        }
    }
}
