//! What callers are told about tasks.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The stage of its life that a task is in. All but `Pending` and `Running` are final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// The task has yet to start, or waits for a retry.
    #[default]
    Pending,
    /// The task has started, and has not been seen to end.
    Running,
    /// The task exited with 0.
    Completed,
    /// The task exited with another code, was killed by itself, or could not be started.
    Failed,
    /// The task's job ended while the task ran, and no retry was left.
    Lost,
    /// The sweep was stopped before the task had ended.
    Cancelled,
}

impl TaskState {
    /// Every state.
    pub const ALL: &[Self] =
        &[Self::Pending, Self::Running, Self::Completed, Self::Failed, Self::Lost, Self::Cancelled];

    /// Returns `true` if the task will not run any more.
    #[must_use]
    pub fn is_terminal(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }

    /// Returns the name that is used in JSON.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One task of a sweep, as it was last seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// The task's index, which it also finds in `OPENAI4S_TASK`.
    pub index: u64,
    /// The program and its arguments. In JSON, text that is not UTF-8 gets replacement characters.
    #[serde(with = "lossy_words")]
    pub command: Vec<OsString>,
    /// The stage of its life that the task is in.
    pub state: TaskState,
    /// The exit code of a task that completed or failed. It is 128 plus the number of a fatal
    /// signal, and 127 or 126 for a command that could not be started.
    pub exit_code: Option<u8>,
    /// How many times the task has been started.
    pub attempts: u32,
    /// The node of its latest attempt.
    pub node: Option<String>,
    /// How long the task took, or has been running. It serializes as `elapsed_s`.
    #[serde(rename = "elapsed_s", with = "seconds")]
    pub elapsed: Option<Duration>,
}

/// How many of a sweep's tasks are in each state.
///
/// `Display` names the counts that are not zero, as in `97 completed, 3 failed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskCounts {
    /// The tasks that have yet to start.
    pub pending: u64,
    /// The tasks that are running.
    pub running: u64,
    /// The tasks that exited with 0.
    pub completed: u64,
    /// The tasks that ended in another way by themselves.
    pub failed: u64,
    /// The tasks that lost their job, and had no retry left.
    pub lost: u64,
    /// The tasks that had not ended when the sweep was stopped.
    pub cancelled: u64,
}

impl TaskCounts {
    /// Returns the number of tasks in the sweep.
    #[must_use]
    pub fn total(&self) -> u64 {
        self.pending + self.running + self.ended()
    }

    /// Returns the number of tasks that will not run any more.
    #[must_use]
    pub fn ended(&self) -> u64 {
        self.completed + self.failed + self.lost + self.cancelled
    }
}

impl fmt::Display for TaskCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            (self.completed, TaskState::Completed),
            (self.failed, TaskState::Failed),
            (self.lost, TaskState::Lost),
            (self.cancelled, TaskState::Cancelled),
            (self.running, TaskState::Running),
            (self.pending, TaskState::Pending),
        ];
        let named = counts.iter().filter(|it| it.0 > 0).map(|(n, state)| format!("{n} {state}"));
        f.pad(&Vec::from_iter(named).join(", "))
    }
}

mod lossy_words {
    use std::ffi::OsString;

    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(words: &[OsString], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(words.iter().map(|word| word.to_string_lossy()))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<OsString>, D::Error> {
        Ok(Vec::<String>::deserialize(from)?.into_iter().map(Into::into).collect())
    }
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<S: Serializer>(
        span: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        span.map(|span| span.as_millis() as f64 / 1000.0).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        let seconds = Option::<f64>::deserialize(from)?;
        Ok(seconds.map(|seconds| Duration::from_millis((seconds * 1000.0).round() as u64)))
    }
}
