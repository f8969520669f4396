//! Decides whether an attempt that has ended is followed by another, and what that uses up.
//!
//! Both a job and a supervisor ask this. A job that is requeued starts the next attempt by itself,
//! so that nobody has to poll. A supervisor starts it if the job has ended instead.

use gang_run::Outcome;
use serde::{Deserialize, Serialize};

use super::result::{AttemptFiles, AttemptResult, Interruption, NewAttemptCause};

/// The exit code with which a program asks to be resumed. It is `EX_TEMPFAIL` in `sysexits.h`.
pub(crate) const EXIT_RESUME: u8 = 75;
/// How many attempts that never started are replaced without using up a retry.
pub(crate) const MAX_RELAUNCHES: u32 = 3;

/// How many more attempts a run may have, for each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    pub(crate) retries: u32,
    pub(crate) resumes: u32,
    pub(crate) relaunches: u32,
    /// A sweep's job runs none of the user's code in its own rank, so almost any end of it is the
    /// cluster's doing. Its relaunches count only while they follow one another.
    #[serde(default)]
    pub(crate) is_sweep_job: bool,
}

impl Allowance {
    /// Returns `true` if an attempt whose ranks have started can be followed by another.
    pub(crate) fn has_any(self) -> bool {
        self.retries > 0 || self.resumes > 0
    }

    /// Returns what is left after an attempt for this cause, or `None` if none is allowed.
    pub(crate) fn after(self, cause: NewAttemptCause) -> Option<Self> {
        let started =
            if self.is_sweep_job { Self { relaunches: MAX_RELAUNCHES, ..self } } else { self };
        Some(match cause {
            NewAttemptCause::Retry => Self { retries: self.retries.checked_sub(1)?, ..started },
            NewAttemptCause::Resume => Self { resumes: self.resumes.checked_sub(1)?, ..started },
            NewAttemptCause::Relaunch => {
                Self { relaunches: self.relaunches.checked_sub(1)?, ..self }
            }
            NewAttemptCause::TooEarly => self,
        })
    }

    /// Returns the cause of the attempt that follows one which ended like this, if any may.
    pub(crate) fn next_attempt(
        self,
        result: Option<&AttemptResult>,
        interruption: Option<Interruption>,
        files: &AttemptFiles,
    ) -> Option<NewAttemptCause> {
        use Interruption::{Cancelled, NodeFailed, Preempted, Requeued, TimeLimit};
        use NewAttemptCause::{Relaunch, Resume, Retry};
        let outcome = match result {
            Some(AttemptResult::Gang(outcome)) => Some(outcome),
            _ => None,
        };
        let causes: &[_] = match (outcome, interruption) {
            (
                Some(Outcome::Completed | Outcome::PreflightFailed { .. } | Outcome::OutputClosed),
                _,
            ) => &[],
            (_, Some(Cancelled)) => &[],
            (_, None | Some(TimeLimit)) if self.is_sweep_job => after_sweep_job(result, files),
            (Some(Outcome::TimeLimit), _) | (_, Some(TimeLimit | Requeued)) => &[Resume],
            (_, Some(NodeFailed)) if files.no_rank_started || files.unclaimed => &[Relaunch, Retry],
            // The rank may have failed only because a peer had lost its node.
            (Some(outcome), Some(_)) if asks_to_resume(outcome, files) => &[Retry, Resume],
            (_, Some(Preempted | NodeFailed)) => &[Retry],
            (Some(outcome), None) if asks_to_resume(outcome, files) => &[Resume],
            (_, None) => &[],
        };
        causes.iter().copied().find(|cause| self.after(*cause).is_some())
    }
}

/// Returns what may follow an attempt of a sweep's job that kept its nodes to its end.
fn after_sweep_job(
    result: Option<&AttemptResult>,
    files: &AttemptFiles,
) -> &'static [NewAttemptCause] {
    use NewAttemptCause::{Relaunch, Resume, Retry};
    match result {
        Some(AttemptResult::TooEarly | AttemptResult::Broken(_)) => &[],
        _ if files.winner.is_none() || files.stop_requested => &[],
        _ if files.no_rank_started => &[Relaunch],
        Some(AttemptResult::Gang(
            Outcome::TimeLimit | Outcome::RankFailed { exit_code: EXIT_RESUME, .. },
        )) => &[Resume],
        // The rank has reported an error, which it would meet again.
        Some(AttemptResult::Gang(Outcome::RankFailed { signal: None, .. })) => &[],
        _ => &[Retry],
    }
}

fn asks_to_resume(outcome: &Outcome, files: &AttemptFiles) -> bool {
    match outcome {
        Outcome::RankFailed { exit_code: EXIT_RESUME, .. } => true,
        Outcome::Stopped | Outcome::Terminated { .. } | Outcome::WorkerLost { .. } => false,
        _ => files.was_warned,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::tests::rank_failed;

    #[test]
    fn each_end_uses_up_its_own_count_and_no_other() {
        use Interruption::{NodeFailed, Preempted, Requeued, TimeLimit};
        use NewAttemptCause::{Resume, Retry};
        let failed = |code| Some(rank_failed(code, None));
        let table = [
            (Some(Outcome::Completed), Some(Preempted), true, None),
            (failed(1), None, false, None),
            (failed(1), None, true, Some(Resume)),
            (failed(75), None, false, Some(Resume)),
            (Some(Outcome::TimeLimit), Some(Preempted), false, Some(Resume)),
            (None, Some(TimeLimit), false, Some(Resume)),
            (failed(1), Some(Requeued), false, Some(Resume)),
            (failed(1), Some(Preempted), false, Some(Retry)),
            (None, Some(NodeFailed), true, Some(Retry)),
            (Some(Outcome::Stopped), None, true, None),
            (None, None, true, None),
            (Some(Outcome::TimeLimit), Some(Interruption::Cancelled), true, None),
        ];
        for (outcome, interruption, was_warned, cause) in table {
            let (result, files) = (
                outcome.map(AttemptResult::Gang),
                AttemptFiles { was_warned, ..AttemptFiles::default() },
            );
            let next = |allowance: Allowance| {
                allowance.next_attempt(result.as_ref(), interruption, &files)
            };
            let both = Allowance { retries: 1, resumes: 1, relaunches: 1, is_sweep_job: false };
            assert_eq!(next(both), cause, "{result:?} {interruption:?}");
            assert_eq!(cause.and_then(|cause| next(both.after(cause)?)), None, "{result:?}");
        }
    }
}
