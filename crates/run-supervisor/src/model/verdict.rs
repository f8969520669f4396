//! Weighs the gang's report against the scheduler's word, to say how an attempt ended.

use std::fmt::Display;

use gang_run::Outcome;
use serde::{Deserialize, Serialize};

use crate::model::record::AttemptRecord;
use crate::store::work_folder::AttemptResult;
use crate::{JobEnd, Phase, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunEnd {
    pub(crate) reason: Option<Reason>,
    pub(crate) exit_code: Option<u8>,
    pub(crate) message: Option<String>,
}

impl RunEnd {
    const COMPLETED: Self = Self { reason: None, exit_code: Some(0), message: None };

    pub(crate) fn because(reason: Reason) -> Self {
        Self::saying(reason, reason.explanation())
    }

    pub(crate) fn saying(reason: Reason, message: impl Display) -> Self {
        Self { reason: Some(reason), exit_code: None, message: Some(message.to_string()) }
    }

    pub(crate) fn phase(&self) -> Phase {
        match (self.reason, self.exit_code) {
            (Some(reason), _) => reason.phase(),
            (None, Some(0)) => Phase::Completed,
            (None, _) => Phase::Failed,
        }
    }

    /// Whether the cluster was at fault, so that the same command may well succeed next time.
    pub(crate) fn allows_retry(&self) -> bool {
        matches!(self.reason, Some(Reason::Preempted | Reason::NodeFailed))
    }
}

/// Whether the report could be the scheduler's doing, so that it cannot stand alone.
pub(crate) fn needs_scheduler(report: Option<&AttemptResult>) -> bool {
    matches!(
        report,
        None | Some(AttemptResult::Gang(
            Outcome::RankFailed { signal: Some(_), .. }
                | Outcome::WorkerLost { .. }
                | Outcome::Terminated { .. }
        ))
    )
}

/// How the attempt ended, or `None` if it started too early and the run still has its turn.
pub(crate) fn judge(
    epoch: &AttemptRecord,
    cut_short: Option<&RunEnd>,
    unclaimed: bool,
) -> Option<RunEnd> {
    // A command that completed has completed, whatever was asked in its last moments.
    if epoch.report == Some(AttemptResult::Gang(Outcome::Completed)) {
        return Some(RunEnd::COMPLETED);
    }
    if let Some(verdict) = cut_short {
        return Some(verdict.clone());
    }
    let end = epoch.main_job().and_then(|job| match job.end? {
        JobEnd::Because(Reason::UserCancelled) if job.cancelled_by_us => Some(JobEnd::Exited),
        JobEnd::LaunchFailed => Some(JobEnd::Because(Reason::BootstrapFailed)),
        end => Some(end),
    });
    let own = epoch.report.as_ref().map(reported);
    Some(match (own, end) {
        // No preemption can cause these, so one that follows them must not start a retry.
        (Some(Some(own)), _) if is_certain(&own) => own,
        (_, Some(JobEnd::Because(Reason::UserCancelled))) => RunEnd::saying(
            Reason::UserCancelled,
            "the job was cancelled at the scheduler, by a person or because a node could not be \
             prepared for it; if that was not you, ask the site's administrators",
        ),
        // A rank's failure can be the echo of a peer's preemption, whatever its exit code.
        (own, Some(JobEnd::Because(reason))) => {
            let killed = own.flatten().filter(|_| reason == Reason::OutOfMemory);
            RunEnd { exit_code: killed.and_then(|own| own.exit_code), ..RunEnd::because(reason) }
        }
        (Some(own), _) => own?,
        (None, Some(JobEnd::Succeeded)) if unclaimed => RunEnd::saying(
            Reason::BootstrapFailed,
            "the job exited without running the command; the worker program must call `worker_entry`",
        ),
        (None, Some(JobEnd::Succeeded)) => RunEnd::COMPLETED,
        (None, Some(_)) if epoch.winner.is_none() => RunEnd::because(Reason::BootstrapFailed),
        (None, Some(_)) => RunEnd {
            reason: None,
            ..RunEnd::saying(
                Reason::WorkerLost,
                "the job ended, and left no result; check that the work folder has room",
            )
        },
        (None, None) => RunEnd::because(Reason::WorkerLost),
    })
}

fn is_certain(own: &RunEnd) -> bool {
    use Reason::{OutputClosed, PreflightFailed, TimeLimitExceeded};
    matches!(own.reason, Some(TimeLimitExceeded | OutputClosed | PreflightFailed))
}

/// The verdict that the report gives by itself.
pub(crate) fn reported(report: &AttemptResult) -> Option<RunEnd> {
    let outcome = match report {
        AttemptResult::TooEarly => return None,
        AttemptResult::Broken(cause) => {
            return Some(RunEnd::saying(Reason::BootstrapFailed, cause));
        }
        AttemptResult::Gang(outcome) => outcome,
    };
    let reason = match outcome {
        Outcome::Completed => return Some(RunEnd::COMPLETED),
        Outcome::RankFailed { exit_code, .. } => {
            let message = Some(outcome.to_string());
            return Some(RunEnd { reason: None, exit_code: Some(*exit_code), message });
        }
        Outcome::TimeLimit => Reason::TimeLimitExceeded,
        Outcome::OutputClosed => Reason::OutputClosed,
        Outcome::GangTimeout { .. } => Reason::BootstrapFailed,
        Outcome::PreflightFailed { .. } => Reason::PreflightFailed,
        _ => Reason::WorkerLost,
    };
    Some(RunEnd::saying(reason, outcome))
}
