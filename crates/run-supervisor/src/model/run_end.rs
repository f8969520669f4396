//! Says how an attempt ended, from the gang's result and the scheduler's final state.

use gang_run::Outcome;

use super::record::{AttemptRecord, RunRecord};
use super::result::{
    AttemptFiles, AttemptResult, EXIT_INTERNAL, Interruption, NewAttemptCause, RunEnd,
};
use crate::backend::JobEnd;
use crate::status::Reason;

/// The exit code of a shell whose child was killed, which may have been the job and not a rank.
const EXIT_KILLED: u8 = 137;

/// Returns `true` if the scheduler may have caused this result, so that its final state is needed.
pub(crate) fn needs_scheduler(result: Option<&AttemptResult>) -> bool {
    matches!(
        result,
        None | Some(AttemptResult::Gang(
            Outcome::RankFailed { signal: Some(_), .. }
                | Outcome::WorkerLost { .. }
                | Outcome::Terminated { .. }
        ))
    )
}

/// Returns `true` if the job has ended and files that would explain its end may still appear.
pub(crate) fn may_lack_files(record: &RunRecord, files: &AttemptFiles) -> bool {
    let attempt = &record.attempt;
    let Some(end) = job_end(attempt) else { return false };
    if attempt.result.is_some() || !files.has_manifest || files.unclaimed {
        return false;
    }
    let is_unclear = match end {
        JobEnd::ExitedWith(EXIT_INTERNAL | EXIT_KILLED) => files.interruption.is_none(),
        JobEnd::ExitedWith(_) => record.allowance().resumes > 0,
        _ => false,
    };
    // The release has tried to take the claim, so somebody's claim exists.
    attempt.winner.is_none() || is_unclear
}

/// Returns `true` if the cluster failed to start the job, and no rank can have run.
pub(crate) fn failed_to_launch(attempt: &AttemptRecord, files: &AttemptFiles) -> bool {
    let is_launch_failure = matches!(
        job_end(attempt),
        Some(JobEnd::LaunchFailed | JobEnd::Because(Reason::NodeFailed | Reason::BootstrapFailed))
    );
    // A scheduler that may requeue the job does that instead of ending it.
    let was_sent_back =
        attempt.was_requeued && matches!(files.interruption, None | Some(Interruption::Cancelled));
    (is_launch_failure || was_sent_back) && (files.unclaimed || files.no_rank_started)
}

/// Returns the job's final state, unless that only reflects our own cancellation.
pub(crate) fn job_end(attempt: &AttemptRecord) -> Option<JobEnd> {
    attempt.main_job().and_then(|job| match job.end? {
        JobEnd::Because(Reason::UserCancelled) if job.cancelled_by_us => Some(JobEnd::Exited),
        end => Some(end),
    })
}

/// Returns why the scheduler ended the attempt, if it did. A job that was requeued has no final
/// state for that attempt, so the job's own record of it comes first.
pub(crate) fn interruption(record: &RunRecord, files: &AttemptFiles) -> Option<Interruption> {
    let attempt = &record.attempt;
    let from_state = match job_end(attempt) {
        Some(JobEnd::Because(Reason::Preempted)) => Some(Interruption::Preempted),
        Some(JobEnd::Because(Reason::NodeFailed)) => Some(Interruption::NodeFailed),
        Some(JobEnd::Because(Reason::TimeLimitExceeded)) => Some(Interruption::TimeLimit),
        _ => None,
    };
    let lost_its_node = attempt.was_requeued
        && record.allowance().has_any()
        && matches!(attempt.result, None | Some(AttemptResult::Gang(Outcome::WorkerLost { .. })));
    match files.interruption {
        Some(Interruption::Cancelled) => from_state.or(files.interruption),
        recorded => recorded.or(from_state).or(lost_its_node.then_some(Interruption::NodeFailed)),
    }
}

/// Returns how the attempt ended, or `None` if it started before the run that it waits for had
/// completed, and so did not count.
pub(crate) fn of_attempt(
    record: &RunRecord,
    cut_short: Option<&RunEnd>,
    files: &AttemptFiles,
) -> Option<RunEnd> {
    let attempt = &record.attempt;
    // A command that completed has completed, whatever was asked in its last moments.
    if attempt.result == Some(AttemptResult::Gang(Outcome::Completed)) {
        return Some(RunEnd::COMPLETED);
    }
    if let Some(end) = cut_short {
        return Some(end.clone());
    }
    let job_end = match (job_end(attempt), interruption(record, files)) {
        (end @ Some(JobEnd::Because(Reason::UserCancelled)), _) => end,
        (_, Some(Interruption::Preempted)) => Some(JobEnd::Because(Reason::Preempted)),
        (_, Some(Interruption::NodeFailed)) => Some(JobEnd::Because(Reason::NodeFailed)),
        (_, Some(Interruption::TimeLimit)) => Some(JobEnd::Because(Reason::TimeLimitExceeded)),
        (end, _) => end,
    };
    // An attached gang that no job joined can only report that its workers are missing.
    let own = attempt.result.as_ref().filter(|_| !files.unclaimed).map(of_result);
    Some(match (own, job_end) {
        // No preemption can cause these, so one that follows them must not start a retry.
        (Some(Some(own)), _) if is_certain(&own) => own,
        (_, Some(JobEnd::Because(Reason::UserCancelled))) => RunEnd::with_message(
            Reason::UserCancelled,
            "the job was cancelled at the scheduler; if that was not you, ask the site's administrators",
        ),
        (_, Some(JobEnd::LaunchFailed)) => RunEnd::with_message(
            Reason::BootstrapFailed,
            "the scheduler could not prepare a node for the job; ask the site's administrators",
        ),
        // A rank can fail with any exit code because a peer was preempted.
        (own, Some(JobEnd::Because(reason))) => {
            let killed = own.flatten().filter(|_| reason == Reason::OutOfMemory);
            RunEnd { exit_code: killed.and_then(|own| own.exit_code), ..RunEnd::because(reason) }
        }
        (Some(own), _) => own?,
        (None, Some(job_end)) => without_result(record, job_end, files),
        (None, None) => RunEnd::because(Reason::WorkerLost),
    })
}

/// Returns the reason to show for an attempt that another follows.
pub(crate) fn reason_of_past_attempt(
    record: &RunRecord,
    cause: NewAttemptCause,
    files: &AttemptFiles,
) -> Option<Reason> {
    let reason = of_attempt(record, None, files).and_then(|end| end.reason);
    // The gang of a program that had itself requeued only saw a signal.
    reason.filter(|reason| cause != NewAttemptCause::Resume || *reason != Reason::WorkerLost)
}

/// Explains a job whose program ended and left no result.
fn without_result(record: &RunRecord, job_end: JobEnd, files: &AttemptFiles) -> RunEnd {
    match job_end {
        JobEnd::Succeeded if files.unclaimed => RunEnd::with_message(
            Reason::BootstrapFailed,
            "the job exited without running the command; the worker program must call `worker_entry`",
        ),
        JobEnd::Succeeded => RunEnd::COMPLETED,
        _ if record.attempt.winner.is_none() => RunEnd::because(Reason::BootstrapFailed),
        _ if record.attached => RunEnd::with_message(
            Reason::WorkerLost,
            "the job ended while its workers were still needed; see the job's log",
        ),
        // The job exits with its command's code, in case the result is late or cannot be written.
        JobEnd::ExitedWith(code) if ![EXIT_INTERNAL, EXIT_KILLED].contains(&code) => {
            RunEnd::command_failed(code, format!("a rank exited with code {code}; see its output"))
        }
        _ if files.exited => RunEnd {
            reason: None,
            ..RunEnd::with_message(
                Reason::WorkerLost,
                "the job ended and could not store its result; check that the work folder has room",
            )
        },
        _ => RunEnd::with_message(
            Reason::WorkerLost,
            "the job's own process was killed before it could store a result; run it again",
        ),
    }
}

fn is_certain(own: &RunEnd) -> bool {
    use Reason::{Hung, OutputClosed, PreflightFailed, TimeLimitExceeded};
    matches!(own.reason, Some(TimeLimitExceeded | Hung | OutputClosed | PreflightFailed))
}

/// Returns the end that the result shows by itself.
pub(crate) fn of_result(result: &AttemptResult) -> Option<RunEnd> {
    let outcome = match result {
        AttemptResult::TooEarly => return None,
        AttemptResult::Broken(cause) => {
            return Some(RunEnd::with_message(Reason::BootstrapFailed, cause));
        }
        AttemptResult::Gang(outcome) => outcome,
    };
    let reason = match outcome {
        Outcome::Completed => return Some(RunEnd::COMPLETED),
        Outcome::RankFailed { exit_code, .. } => {
            // Only a damaged file gives a failure the code 0, which would count as a success.
            return Some(RunEnd::command_failed((*exit_code).max(1), outcome));
        }
        Outcome::TimeLimit => Reason::TimeLimitExceeded,
        Outcome::Hung { .. } => Reason::Hung,
        Outcome::OutputClosed => Reason::OutputClosed,
        Outcome::GangTimeout { .. } => Reason::BootstrapFailed,
        Outcome::PreflightFailed { .. } => Reason::PreflightFailed,
        _ => Reason::WorkerLost,
    };
    Some(RunEnd::with_message(reason, outcome))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::tests::rank_failed;
    use crate::status::Phase;

    #[test]
    fn a_failure_whose_exit_code_was_damaged_is_no_success() {
        let end = of_result(&AttemptResult::Gang(rank_failed(0, None))).unwrap();
        assert_eq!((end.phase(), end.exit_code), (Phase::Failed, Some(1)));
    }
}
