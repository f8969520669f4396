//! What really happened, against which users' answers are checked.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::id::RunId;
use crate::status::Status;

#[derive(Debug, Default)]
pub(super) struct RunTruth {
    /// The attempts in which the command started.
    pub(super) started: Vec<u64>,
    /// Whether the last attempt asked to be resumed, as opposed to losing its nodes.
    pub(super) wants_resume: bool,
    pub(super) retries: u32,
    pub(super) resumes: u32,
    /// Somebody cancelled its job at the scheduler.
    pub(super) was_scancelled: bool,
    pub(super) running: bool,
    pub(super) own_exit: Option<u8>,
    pub(super) cancel_asked: bool,
    pub(super) attached: bool,
    pub(super) controller: Weak<()>,
    /// The final answer that a user was given.
    pub(super) told: Option<Status>,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    pub(super) runs: BTreeMap<RunId, RunTruth>,
    /// The run that each key was answered with.
    pub(super) keys: BTreeMap<u8, RunId>,
}

impl Ledger {
    pub(super) fn of(&mut self, run: &RunId) -> &mut RunTruth {
        self.runs.entry(run.clone()).or_default()
    }

    pub(super) fn attach(&mut self, run: &RunId, alive: &Arc<()>) {
        let truth = self.of(run);
        (truth.attached, truth.controller) = (true, Arc::downgrade(alive));
    }
}

impl RunTruth {
    pub(super) fn has_controller(&self) -> bool {
        self.controller.strong_count() > 0
    }

    /// Returns `true` if somebody has a reason to end the run's command.
    pub(super) fn may_be_stopped(&self) -> bool {
        self.cancel_asked || (self.attached && !self.has_controller())
    }
}
