//! What callers are told about a run.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};
use task_sweep::TaskCounts;

use crate::id::{JobId, Key, RunId, RunName};

/// The stage of its life that a run is in. `Completed`, `Failed`, `Cancelled` and `Lost` are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// The run is in the journal, but no job has been seen for it yet.
    Submitting,
    /// The run is waiting for its nodes, or for another run.
    Pending,
    /// The run's job holds its nodes.
    Active,
    /// The run is ending, but not all of its jobs have been seen to end.
    Releasing,
    /// Every rank exited with 0.
    Completed,
    /// The command failed, or could not start.
    Failed,
    /// Somebody cancelled the run, or the run that it waited for did not complete.
    Cancelled,
    /// The run lost its nodes, a worker or its controller.
    Lost,
}

impl Phase {
    /// Returns `true` if the run has ended and its allocation has been given back.
    #[must_use]
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled | Self::Lost)
    }

    /// Returns the name that is used in JSON.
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

/// Why a run ended, if it was not simply that the command exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// The run was cancelled, through a supervisor or at the scheduler.
    UserCancelled,
    /// The scheduler revoked the job. A job that an administrator cancels is `UserCancelled`.
    AdminCancelled,
    /// The run that this one waited for did not complete.
    DependencyFailed,
    /// The ranks' output could not be written.
    OutputClosed,
    /// The run reached its time limit.
    TimeLimitExceeded,
    /// The scheduler ended the job because it used too much memory.
    OutOfMemory,
    /// The job or its workers could not be started.
    BootstrapFailed,
    /// A check before the start failed on some node, for example because a pinned file changed.
    PreflightFailed,
    /// The scheduler did not accept the job.
    Rejected,
    /// The job can never start, or was blocked for longer than the run allows.
    Unschedulable,
    /// A node failed.
    NodeFailed,
    /// The scheduler gave the run's nodes to another job.
    Preempted,
    /// A worker or the whole job disappeared.
    WorkerLost,
    /// The process that the run was attached to died.
    ControllerLost,
    /// No rank showed any activity for the run's hang timeout.
    Hung,
}

impl Reason {
    /// Returns the name that is used in JSON.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        self.table_row().0
    }

    pub(crate) fn phase(self) -> Phase {
        self.table_row().1
    }

    pub(crate) fn explanation(self) -> &'static str {
        self.table_row().2
    }

    #[rustfmt::skip]
    fn table_row(self) -> (&'static str, Phase, &'static str) {
        use Phase::{Cancelled, Failed, Lost};
        match self {
            Self::UserCancelled => ("user_cancelled", Cancelled, "the run was cancelled"),
            Self::AdminCancelled => ("admin_cancelled", Cancelled, "the scheduler revoked the job"),
            Self::DependencyFailed => ("dependency_failed", Cancelled, "the run that it waited for did not complete"),
            Self::OutputClosed => ("output_closed", Cancelled, "the output could not be written"),
            Self::TimeLimitExceeded => ("time_limit_exceeded", Failed, "the run reached its time limit; ask for more time"),
            Self::OutOfMemory => ("out_of_memory", Failed, "the job ran out of memory; ask for more"),
            Self::BootstrapFailed => ("bootstrap_failed", Failed, "the job did not start properly; check that the nodes can read the work folder and run the worker program"),
            Self::PreflightFailed => ("preflight_failed", Failed, "the ranks did not agree to start"),
            Self::Rejected => ("rejected", Failed, "the scheduler did not accept the job"),
            Self::Unschedulable => ("unschedulable", Failed, "the job can never start; ask for less, or correct the profile"),
            Self::Hung => ("hung", Failed, "no rank printed anything or touched its heartbeat file in time"),
            Self::NodeFailed => ("node_failed", Lost, "a node failed; allow retries to have such a run started again"),
            Self::Preempted => ("preempted", Lost, "the job was preempted; allow retries to have such a run started again"),
            Self::WorkerLost => ("worker_lost", Lost, "the job is gone, and left no result"),
            Self::ControllerLost => ("controller_lost", Lost, "the process that it was attached to died; a detached run needs no such process"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The state of one run, as it was last seen.
///
/// It serializes with the keys `run`, `key`, `profile`, `phase`, `reason`, `epoch`, `exit_code`,
/// `stale`, `name` and `created` (in seconds since 1970). [`verbose`](Self::verbose) adds two more.
/// It can be deserialized from either form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The run's id.
    pub run: RunId,
    /// The idempotency key that the run was submitted with.
    pub key: Option<Key>,
    /// The name of the run's profile.
    pub profile: String,
    /// The stage of its life that the run is in.
    pub phase: Phase,
    /// Why the run ended. It is `None` if the command itself succeeded or failed.
    pub reason: Option<Reason>,
    /// The number of the current attempt, starting from 0.
    pub epoch: u64,
    /// The command's exit code: 0, or that of the first rank to fail. For a rank that was killed,
    /// it is 128 plus the signal's number.
    pub exit_code: Option<u8>,
    /// `true` if this status may be out of date, as when the scheduler could not be asked.
    /// [`message`](Self::message) then says why.
    pub stale: bool,
    /// The scheduler's id for the run's job.
    #[serde(skip_serializing, default)]
    pub backend_id: Option<JobId>,
    /// A message for people that says why the run waits, is stale or ended. Do not parse it.
    #[serde(skip_serializing, default)]
    pub message: Option<String>,
    /// The label that the run was given.
    pub name: Option<RunName>,
    /// When the run was submitted.
    #[serde(serialize_with = "unix_seconds", deserialize_with = "crate::seconds::time")]
    pub created: SystemTime,
    /// If the command itself failed, the names given to
    /// [`OrderBuilder::withheld_env`](crate::OrderBuilder::withheld_env). Otherwise it is empty.
    #[serde(skip_serializing, default)]
    pub withheld_env: Vec<String>,
    /// For a [sweep](crate::OrderBuilder::sweep), how many of its tasks are in each state. Other
    /// runs serialize without this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<TaskCounts>,
    /// `true` while the job is back in the queue after the attempt [`epoch`](Self::epoch) has
    /// ended. That number rises only when the job starts again.
    #[serde(skip_serializing, default)]
    pub requeued: bool,
}

fn unix_seconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    serializer.serialize_u64(since_1970.as_secs())
}

#[derive(Serialize)]
struct VerboseStatus<'a> {
    #[serde(flatten)]
    status: &'a Status,
    backend_id: Option<&'a JobId>,
    message: Option<&'a str>,
}

impl Status {
    /// Returns a value that serializes as the status does, with `backend_id` and `message` added.
    /// The message may quote paths and the job's own log, so consider who will read it.
    #[must_use]
    pub fn verbose(&self) -> impl Serialize {
        let (backend_id, message) = (self.backend_id.as_ref(), self.message.as_deref());
        VerboseStatus { status: self, backend_id, message }
    }

    /// Returns the code that a program which wraps this run should exit with. That is the command's
    /// own code, 124 at the time limit or after a hang, and 125 in any other case, including a run
    /// that is live.
    #[must_use]
    pub fn process_exit_code(&self) -> u8 {
        let timed_out = matches!(self.reason, Some(Reason::TimeLimitExceeded | Reason::Hung));
        let otherwise = if timed_out { 124 } else { 125 };
        self.exit_code.unwrap_or(otherwise)
    }
}

/// The result of [`Supervisor::submit`](crate::Supervisor::submit).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Submitted {
    /// The run's id.
    pub run: RunId,
    /// Whether this call created the run.
    pub outcome: SubmitOutcome,
    /// If a new run has no job yet, a message for people that says why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What a detached submission did. In each case there is exactly one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SubmitOutcome {
    /// The call created the run.
    Created,
    /// The key already had this run.
    Existing,
    /// The call created the run, but the scheduler gave no answer. The next request for its status
    /// finds the job, or submits it again.
    Unknown,
}

/// Something that happened to a run.
///
/// It serializes as one object, whose key `event` names the variant beside the variant's own keys:
/// `{"event": "started", "world_size": 8}`, or `{"event": "status", "run": ...}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "a box would break programs that match on it")]
pub enum Event {
    /// A run's status is known for the first time, or has changed.
    Status(Status),
    /// The workers of an attached run passed their checks, and are starting the ranks.
    #[non_exhaustive]
    Started {
        /// The number of ranks.
        world_size: u32,
    },
    /// The ranks of an attached run were ended, and are starting again in the same allocation. A
    /// line on the run's stderr says the same.
    #[non_exhaustive]
    Restarted {
        /// The number of this restart within the attempt, starting from 1.
        count: u32,
        /// The failure or hang that caused it.
        cause: gang_run::Outcome,
    },
    /// A worker lost its connection. The run goes on if the worker reconnects in time.
    #[non_exhaustive]
    Disconnected {
        /// The rank of the worker's node.
        node: u32,
    },
    /// A worker that had lost its connection has reconnected.
    #[non_exhaustive]
    Reconnected {
        /// The rank of the worker's node.
        node: u32,
    },
}
