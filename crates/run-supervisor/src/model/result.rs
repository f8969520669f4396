//! What a job leaves behind, and how a run ended.

use std::fmt::Display;

use bounded_command::Stream;
use gang_run::Outcome;
use serde::{Deserialize, Serialize};

use crate::id::JobId;
use crate::status::{Phase, Reason};

/// The exit code of a job that ran no command, or that cannot say how the command ended.
pub(crate) const EXIT_INTERNAL: u8 = 125;

/// How an attempt ended, according to the process that hosted its gang.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AttemptResult {
    Gang(Outcome),
    /// The job started although the run that it waits for had not completed.
    TooEarly,
    /// The gang could not be set up.
    Broken(String),
}

/// Why the scheduler ended a job that was running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Interruption {
    Preempted,
    NodeFailed,
    /// The program, a person or the job itself asked for a requeue.
    Requeued,
    TimeLimit,
    Cancelled,
}

impl Interruption {
    /// Reads the last line that a backend's requeue command printed.
    pub(crate) fn parse(output: &str) -> Option<Self> {
        serde_json::from_value(output.trim().lines().last()?.trim().into()).ok()
    }
}

/// Why a run gets another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NewAttemptCause {
    /// The cluster took the nodes away.
    Retry,
    /// The program ran out of time, or asked to go on in a new allocation.
    Resume,
    /// The cluster could not start the job.
    Relaunch,
    /// The job started before the runs that it waits for had completed.
    TooEarly,
}

/// What follows an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NextAttempt {
    /// The same job has gone on to the next attempt.
    SameJob(NewAttemptCause),
    /// A supervisor is releasing the attempt, so its job must not go on.
    Closed,
}

/// What an attempt's folder shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AttemptFiles {
    /// The job that holds the claim.
    pub(crate) winner: Option<JobId>,
    pub(crate) result: Option<AttemptResult>,
    /// Whether the manifest is there. If it is not, the site may have purged the other files too.
    pub(crate) has_manifest: bool,
    /// The winner has no process left, and is exiting.
    pub(crate) exited: bool,
    /// The release found the claim free, so no job ever ran the command.
    pub(crate) unclaimed: bool,
    /// The gang ended before any rank had started.
    pub(crate) no_rank_started: bool,
    pub(crate) stop_requested: bool,
    /// The ranks were warned that the time limit is near.
    pub(crate) was_warned: bool,
    pub(crate) interruption: Option<Interruption>,
    pub(crate) next: Option<NextAttempt>,
    /// Whether the job has recorded the scheduler's time limit.
    pub(crate) has_time_limit: bool,
}

/// The sizes of a run's logs when an attempt ended, so that a reader on another host can tell
/// whether it has seen all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LogSizes {
    pub(crate) stdout: u64,
    pub(crate) stderr: u64,
}

impl LogSizes {
    pub(crate) fn of(self, stream: Stream) -> u64 {
        match stream {
            Stream::Stdout => self.stdout,
            Stream::Stderr => self.stderr,
        }
    }
}

/// How a run or an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunEnd {
    pub(crate) reason: Option<Reason>,
    pub(crate) exit_code: Option<u8>,
    pub(crate) message: Option<String>,
}

impl RunEnd {
    pub(crate) const COMPLETED: Self = Self { reason: None, exit_code: Some(0), message: None };

    /// An end for this reason, with the reason's usual message.
    pub(crate) fn because(reason: Reason) -> Self {
        Self::with_message(reason, reason.explanation())
    }

    pub(crate) fn with_message(reason: Reason, message: impl Display) -> Self {
        Self { reason: Some(reason), exit_code: None, message: Some(message.to_string()) }
    }

    pub(crate) fn command_failed(exit_code: u8, message: impl Display) -> Self {
        Self { reason: None, exit_code: Some(exit_code), message: Some(message.to_string()) }
    }

    pub(crate) fn phase(&self) -> Phase {
        match (self.reason, self.exit_code) {
            (Some(reason), _) => reason.phase(),
            (None, Some(0)) => Phase::Completed,
            (None, _) => Phase::Failed,
        }
    }
}
