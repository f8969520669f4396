use crate::det::list::Snapshot;
use serde::Serialize;
use std::fmt;
use std::path::PathBuf;

/// A progress event of a launch. In JSON, the `event` key holds the variant's name in snake case.
/// These names are stable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The inputs have been verified, the shell is locked and the watchdog is running.
    #[non_exhaustive]
    Started {
        /// The status file.
        status_path: PathBuf,
    },
    /// det reported the shell's state. This is sent on every poll while waiting for the shell.
    #[non_exhaustive]
    Scheduler {
        /// What det reported.
        snapshot: Snapshot,
    },
    /// det or ssh failed, and will be tried again.
    #[non_exhaustive]
    PollFailed {
        /// The reason for the failure.
        cause: String,
    },
    /// The shell is ready and the inputs are verified again, so ssh starts.
    #[non_exhaustive]
    WorkerStart {
        /// The log file, which receives all output of the commands on the node.
        log_path: PathBuf,
    },
    /// The node starts the verify command.
    Verify,
    /// The node has checked and unpacked the inputs.
    #[non_exhaustive]
    Staged {
        /// The node's host name.
        hostname: String,
        /// The JSON file that records what is run.
        record_path: PathBuf,
    },
    /// The node starts the preflight.
    Preflight,
    /// The node starts the payload.
    #[non_exhaustive]
    Payload {
        /// Whether the payload is given the resume argument.
        resumed: bool,
    },
    /// The payload exited with code 0.
    #[non_exhaustive]
    Completed {
        /// The exit code, which is always 0.
        remote_exit_code: u8,
    },
    /// The payload failed, or did not run to completion.
    #[non_exhaustive]
    Failed {
        /// `payload_failed`, `launcher_lost`, or an [`Error::code`](crate::Error::code).
        error_code: &'static str,
        /// A message for people to read.
        message: String,
        /// The payload's exit code, or 128 plus its signal, if it ended by itself.
        remote_exit_code: Option<u8>,
    },
    /// The launch was interrupted.
    #[non_exhaustive]
    Interrupted {
        /// Whether the shell had not been seen active yet. If so, it is not killed.
        before_allocation: bool,
    },
    /// The launcher is about to ask det to kill the shell.
    #[non_exhaustive]
    AllocationReleaseAttempt {
        /// The number of this try, counted from 1.
        attempt: u32,
    },
    /// The launcher has finished trying to release the shell. This is the last event if the shell
    /// was seen active.
    #[non_exhaustive]
    AllocationRelease {
        /// Whether the master accepted a kill.
        release_acknowledged: bool,
        /// Whether the shell was then seen TERMINATED.
        release_confirmed: bool,
        /// The reason, if the release was not confirmed.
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
