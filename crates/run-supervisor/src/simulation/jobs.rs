//! The simulated scheduler's jobs.

use crate::backend::JobEnd;
use crate::id::{JobId, RunId};
use crate::model::manifest::JobManifest;
use crate::model::paths::AttemptFolder;
use crate::model::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JobStage {
    Landing,
    Pending,
    Running,
    Completing(JobEnd),
    Ended(JobEnd),
}

#[derive(Debug)]
pub(super) struct SimulatedJob {
    pub(super) id: JobId,
    pub(super) token: String,
    pub(super) run: RunId,
    pub(super) folder: AttemptFolder,
    /// The attempt that it runs, or ran last.
    pub(super) manifest: Option<JobManifest>,
    pub(super) after: Vec<JobId>,
    pub(super) life: JobStage,
    /// When its life next changes, or when it ended.
    pub(super) due: Millis,
    /// It lands after any lookup could be expected to wait for it, so only the claim can stop it.
    pub(super) late: bool,
    pub(super) hopeless: bool,
    pub(super) killed: bool,
}

impl SimulatedJob {
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.life, JobStage::Ended(_))
    }

    /// Whether it holds nodes, or a place in the queue that a lookup should have found.
    pub(super) fn is_held(&self) -> bool {
        self.life == JobStage::Running || !(self.has_ended() || self.late)
    }
}

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    pub(super) jobs: Vec<SimulatedJob>,
    pub(super) down_until: Millis,
    pub(super) accounting_down_until: Millis,
    pub(super) forgets: bool,
}

impl Scheduler {
    pub(super) fn is_idle(&self) -> bool {
        self.jobs.iter().all(|job| job.has_ended() || job.late && job.hopeless)
    }
}
