//! What goes into the reconciler, and what comes out.

use std::sync::Arc;

use task_sweep::TaskCounts;

use crate::backend::Submission;
use crate::error::Error;
use crate::id::{JobId, RunId};
use crate::model::result::{AttemptResult, RunEnd};
use crate::status::Status;
use crate::store::work_folder::AttemptProgress;

/// Why a run is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interest {
    /// The caller wants to hear of each change, and the first lookup may wait for others.
    Changes,
    /// As `Changes`, starting with a lookup that is made at once.
    FreshStatus,
    /// As `FreshStatus`, and the caller wants to hear if the release takes too long.
    Release,
}

/// What an attached run's controller tells the reconciler.
#[derive(Debug)]
pub(crate) enum GangReport {
    /// The gate of the current attempt is open, so its job may be submitted.
    Opened,
    WorkerArrived,
    /// Only the scheduler can tell whether the job was suspended or the link was cut.
    WorkerDisconnected,
    /// The run is to end, for this reason.
    Stop(RunEnd),
    Ended(Option<AttemptResult>),
}

/// What one pass of the engine did with a run.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    /// The answer, if a job was requested.
    pub(crate) submission: Option<Submission>,
    /// The jobs that must now be cancelled. The caller cancels those of many runs in one call.
    pub(crate) jobs_to_cancel: Vec<JobId>,
    /// The ranks have been asked to end, and have their grace.
    pub(crate) is_stopping: bool,
    /// Another process holds the run, so nothing was done.
    pub(crate) is_held_elsewhere: bool,
    /// Another process has changed the run, so the lookup was about an older record.
    pub(crate) was_outdated: bool,
    /// Why an answer that is needed is missing.
    pub(crate) stale_reason: Option<String>,
    /// What the attempt's folder showed, if it was read.
    pub(crate) progress: Option<AttemptProgress>,
    pub(crate) sweep: Option<SweepEffects>,
}

/// What one pass of the engine did with a sweep.
#[derive(Debug, Default)]
pub(crate) struct SweepEffects {
    pub(crate) tasks: Option<TaskCounts>,
    /// The jobs that have just been registered, or asked to end.
    pub(crate) woken_jobs: Vec<RunId>,
    /// Some jobs have been asked to end, and have yet to.
    pub(crate) is_ending_jobs: bool,
}

/// A run as the reconciler last saw it.
#[derive(Clone, Debug)]
pub(crate) struct RunView {
    pub(crate) status: Status,
    pub(crate) submission: Option<Submission>,
    /// Something was set in motion, so another lookup will soon have news.
    pub(crate) is_settling: bool,
    /// Whether the job is suspended, if the scheduler said.
    pub(crate) is_suspended: Option<bool>,
    /// Whether we are ending the attempt, rather than it having ended by itself.
    pub(crate) is_cut_short: bool,
    /// Whether the last news of an attached run's gang was that it is open.
    pub(crate) gang_is_open: bool,
    /// Why the wait for the release should be given up.
    pub(crate) release_overdue: Option<String>,
}

impl From<Status> for RunView {
    fn from(status: Status) -> Self {
        Self {
            status,
            submission: None,
            is_settling: false,
            is_suspended: None,
            is_cut_short: false,
            gang_is_open: false,
            release_overdue: None,
        }
    }
}

impl RunView {
    /// Returns the status, or the error for a release that is overdue.
    pub(crate) fn unless_overdue(self) -> Result<Status, Error> {
        match self.release_overdue {
            Some(cause) => Err(Error::NotReleased { run: self.status.run, cause }),
            None => Ok(self.status),
        }
    }
}

/// The result of reconciling one run. An error does not end the watch.
#[derive(Clone, Debug)]
pub(crate) struct Update {
    pub(crate) run: RunId,
    pub(crate) result: Result<RunView, Arc<Error>>,
}

impl Update {
    pub(crate) fn into_result(self) -> Result<RunView, Error> {
        self.result.map_err(|error| error.duplicate())
    }
}
