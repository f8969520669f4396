//! What callers are told about a run.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{JobId, Key, RunId, RunName};

/// Where a run stands. The last four are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// It is in the journal, and no job of it has been seen.
    Submitting,
    /// It waits for its nodes, or for another run.
    Pending,
    /// Its job holds its nodes.
    Active,
    /// It is over, and its jobs have not all been seen to end.
    Releasing,
    /// Every rank exited with 0.
    Completed,
    /// The command failed, or could not start.
    Failed,
    /// Somebody ended it.
    Cancelled,
    /// It lost its nodes, a worker or its controller.
    Lost,
}

impl Phase {
    /// Whether the run has ended, and its allocation is given back.
    #[must_use]
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled | Self::Lost)
    }

    /// The name that JSON carries.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Submitting => "submitting",
            Self::Pending => "pending",
            Self::Active => "active",
            Self::Releasing => "releasing",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Lost => "lost",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Why a run ended, when that was not the command's own doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// It was cancelled, through us or through the scheduler.
    UserCancelled,
    /// The scheduler revoked it.
    AdminCancelled,
    /// The run that it waited for did not complete.
    DependencyFailed,
    /// Its output could not be written.
    OutputClosed,
    /// It reached its time limit.
    TimeLimitExceeded,
    /// The scheduler ended it for the memory that it used.
    OutOfMemory,
    /// The job or its workers did not come up.
    BootstrapFailed,
    /// The ranks did not agree to start, as when a pinned file has changed.
    PreflightFailed,
    /// The scheduler did not accept the job.
    Rejected,
    /// The job could never start.
    Unschedulable,
    /// A node failed.
    NodeFailed,
    /// The scheduler gave its nodes to another job.
    Preempted,
    /// A worker or the whole job disappeared.
    WorkerLost,
    /// The process that it was attached to died.
    ControllerLost,
}

impl Reason {
    /// The name that JSON carries.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        self.facts().0
    }

    pub(crate) fn phase(self) -> Phase {
        self.facts().1
    }

    pub(crate) fn explanation(self) -> &'static str {
        self.facts().2
    }

    #[rustfmt::skip]
    fn facts(self) -> (&'static str, Phase, &'static str) {
        use Phase::{Cancelled, Failed, Lost};
        match self {
            Self::UserCancelled => ("user_cancelled", Cancelled, "the run was cancelled"),
            Self::AdminCancelled => ("admin_cancelled", Cancelled, "the scheduler revoked the job"),
            Self::DependencyFailed => ("dependency_failed", Cancelled, "the run that it waited for did not complete"),
            Self::OutputClosed => ("output_closed", Cancelled, "the output could not be written"),
            Self::TimeLimitExceeded => ("time_limit_exceeded", Failed, "the run reached its time limit; ask for more with --time"),
            Self::OutOfMemory => ("out_of_memory", Failed, "the job ran out of memory; use a profile with more"),
            Self::BootstrapFailed => ("bootstrap_failed", Failed, "the job did not come up; check that the nodes can read the work folder and run the worker program"),
            Self::PreflightFailed => ("preflight_failed", Failed, "the ranks did not agree to start"),
            Self::Rejected => ("rejected", Failed, "the scheduler did not accept the job"),
            Self::Unschedulable => ("unschedulable", Failed, "the job can never start; ask for less, or correct the profile"),
            Self::NodeFailed => ("node_failed", Lost, "a node failed; --retries starts such a run again"),
            Self::Preempted => ("preempted", Lost, "the job was preempted; --retries starts such a run again"),
            Self::WorkerLost => ("worker_lost", Lost, "the job is gone, and left no result"),
            Self::ControllerLost => ("controller_lost", Lost, "the process that ran it died; `submit` needs no such process"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One run, as last seen.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its id.
    pub run: RunId,
    /// The key that it was submitted with.
    pub key: Option<Key>,
    /// The name of its profile.
    pub profile: String,
    /// Where it stands.
    pub phase: Phase,
    /// Why it ended, unless the command itself succeeded or failed.
    pub reason: Option<Reason>,
    /// Which attempt this is, from 0.
    pub epoch: u64,
    /// The command's own exit code: 0, or that of the first rank to fail (128+signal).
    pub exit_code: Option<u8>,
    /// Whether the scheduler could not be asked, so that this may be out of date.
    pub stale: bool,
    /// The scheduler's id for its job.
    pub backend_id: Option<JobId>,
    /// For people: why it waits, why it is stale, or why it ended and what to do.
    pub message: Option<String>,
    /// When it was submitted.
    pub created: SystemTime,
    /// The label that the run was given.
    pub name: Option<RunName>,
    /// If the command itself failed, the names given to
    /// [`OrderBuilder::withheld_env`](crate::OrderBuilder::withheld_env). Otherwise it is empty.
    pub withheld_env: Vec<String>,
}

impl Status {
    /// What a program that ran this should exit with: the command's own code, 124 at the time
    /// limit, and 125 for anything else, a run that has not ended too.
    #[must_use]
    pub fn process_exit_code(&self) -> u8 {
        let otherwise = if self.reason == Some(Reason::TimeLimitExceeded) { 124 } else { 125 };
        self.exit_code.unwrap_or(otherwise)
    }
}

/// The answer to a detached submission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Submitted {
    /// The run.
    pub run: RunId,
    /// What this call did.
    pub outcome: SubmitOutcome,
    /// For people: why a new run has no job yet, and so needs to be reconciled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What a detached submission did. In each case there is exactly one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SubmitOutcome {
    /// It made the run.
    Created,
    /// The key already had this run.
    Existing,
    /// It made the run, and the scheduler gave no answer. Reconciling the run settles that.
    Unknown,
}

/// Progress, as it happens.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A run's status is known for the first time, or has changed.
    Status(Status),
    /// The workers of an attached run agreed to start.
    #[non_exhaustive]
    Started {
        /// The number of ranks.
        world_size: u32,
    },
    /// A worker lost its connection, and has its grace to return.
    #[non_exhaustive]
    Disconnected {
        /// Its node's rank.
        node: u32,
    },
    /// It is back.
    #[non_exhaustive]
    Reconnected {
        /// Its node's rank.
        node: u32,
    },
}
