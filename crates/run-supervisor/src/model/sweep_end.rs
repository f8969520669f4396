//! Says what a sweep's jobs and tasks mean for the sweep.

use task_sweep::{Task, TaskCounts, TaskState};

use super::record::{Lifecycle, RunRecord};
use super::result::RunEnd;
use crate::status::{Phase, Reason};

/// Returns the stage of a sweep that has not ended, and is not being cancelled.
pub(crate) fn lifecycle(live_jobs: &[&RunRecord]) -> Lifecycle {
    let holds_nodes =
        |job: &&RunRecord| !matches!(job.lifecycle, Lifecycle::Submitting | Lifecycle::Pending);
    let is_active = live_jobs.is_empty() || live_jobs.iter().any(holds_nodes);
    if is_active { Lifecycle::Active } else { Lifecycle::Pending }
}

/// Returns `true` if a job would only wait in the queue for nothing. One that runs ends by itself.
pub(crate) fn is_surplus(job: &RunRecord, counts: &TaskCounts) -> bool {
    counts.pending + counts.running == 0
        && (job.attempt.winner.is_none() || job.attempt.was_requeued)
}

/// If a job waits in the queue for a further attempt, returns its number and its last attempt's.
pub(crate) fn ended_attempt(job: &RunRecord) -> Option<(u32, u64)> {
    let epoch = match job.lifecycle {
        Lifecycle::Pending if job.attempt.was_requeued => job.attempt.number,
        Lifecycle::Pending | Lifecycle::Submitting => job.attempt.number.checked_sub(1)?,
        _ => return None,
    };
    Some((job.as_sweep_job()?.number, epoch))
}

/// Returns the job that explains why tasks were left when all jobs had ended.
pub(crate) fn failed_job(jobs: &[RunRecord]) -> Option<&RunRecord> {
    let failed =
        jobs.iter().filter(|job| job.end().is_some_and(|it| it.phase() != Phase::Completed));
    // A job that was refused because of a quota says less than one that ran.
    failed.min_by_key(|job| job.end().is_some_and(|end| end.reason == Some(Reason::Rejected)))
}

/// Returns the end of a sweep whose jobs have all ended. `first` is its first task that did not
/// complete, and `cause` is why it was stopped, if it was.
pub(crate) fn of_sweep(counts: &TaskCounts, first: Option<&Task>, cause: Option<RunEnd>) -> RunEnd {
    let Some(first) = first else { return RunEnd::COMPLETED };
    let index = first.index;
    let (reason, what) = match (cause.filter(|_| counts.cancelled > 0), first.exit_code) {
        (Some(cause), _) => {
            (cause.reason.or(Some(Reason::BootstrapFailed)), cause.message.unwrap_or_default())
        }
        (None, Some(code)) => (None, format!("task {index} exited with code {code}")),
        (None, None) if first.state == TaskState::Lost => (
            Some(Reason::WorkerLost),
            format!("task {index} lost its job; allow retries to have such a task started again"),
        ),
        (None, None) => (Some(Reason::WorkerLost), format!("no job was left to run task {index}")),
    };
    let total = counts.total();
    let message = format!("of {total} tasks, {counts}; {what}");
    RunEnd { reason, exit_code: first.exit_code, message: Some(message) }
}
