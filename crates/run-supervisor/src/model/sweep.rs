//! What the journal knows about sweeps.
//!
//! A sweep is a run that has no job of its own. Each of its jobs is another run, of one rank, which
//! takes tasks from the sweep's folder. So its jobs are submitted, requeued and released as any are.

use serde::{Deserialize, Serialize};
use task_sweep::{Sweep, SweepFolder, TaskCounts};

use crate::id::RunId;

/// The first argument of a rank that is to run a sweep's tasks.
pub(crate) const TASKS_MARKER: &str = "__openai4s-tasks";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    #[default]
    Gang,
    Sweep(StoredSweep),
    SweepJob(SweepJob),
}

impl Role {
    /// Returns the role of a new sweep, whose jobs are named after `run`.
    pub(crate) fn new_sweep(sweep: &Sweep, run: &RunId) -> Self {
        let mut tasks = TaskCounts::default();
        tasks.pending = sweep.task_count();
        let jobs = (0..sweep.job_count()).map(|number| run.of_sweep_job(number)).collect();
        Self::Sweep(StoredSweep { jobs, tasks })
    }

    pub(crate) fn is_gang(&self) -> bool {
        *self == Self::Gang
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredSweep {
    /// The runs that are its jobs. All are in the journal once the sweep is past `Submitting`.
    pub(crate) jobs: Vec<RunId>,
    /// The counts at the sweep's start or, once it has ended, at its end.
    pub(crate) tasks: TaskCounts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SweepJob {
    pub(crate) sweep: RunId,
    pub(crate) folder: SweepFolder,
    pub(crate) number: u32,
}
