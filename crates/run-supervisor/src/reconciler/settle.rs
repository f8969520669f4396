//! Chooses the runs to look at again while a test's clock stands still.
//!
//! With a real clock, the next step of a release comes a few milliseconds after the last. With a
//! test's clock it would never come, so the driver repeats its lookups until nothing changes.

use std::collections::{HashMap, HashSet};

use super::engine::Engine;
use super::update::Update;
use crate::id::RunId;
use crate::status::Status;

/// How often in a row a run is looked at again although its status stays the same.
const MAX_REPEATS: u32 = 4;

#[derive(Default)]
pub(super) struct Settler {
    /// Each run's last status, and how many lookups have repeated it.
    last: HashMap<RunId, (Status, u32)>,
    /// The runs that wait for another, and so may move whenever any run does.
    pub(super) dependents: HashSet<RunId>,
}

impl Settler {
    pub(super) fn add(&mut self, engine: &Engine, run: &RunId) {
        if engine.journal.load(run).is_ok_and(|record| record.spec.after.is_some()) {
            self.dependents.insert(run.clone());
        }
    }

    pub(super) fn remove(&mut self, run: &RunId) {
        self.last.remove(run);
        self.dependents.remove(run);
    }

    /// Returns the runs that may have more to do after these updates.
    pub(super) fn unsettled(&mut self, updates: &[Update]) -> Vec<RunId> {
        let mut runs = Vec::new();
        for Update { run, result } in updates {
            let Ok(view) = result else { continue };
            let last = self.last.get(run).filter(|(status, _)| *status == view.status);
            let repeats = last.map_or(0, |(_, repeats)| repeats.saturating_add(1));
            self.last.insert(run.clone(), (view.status.clone(), repeats));
            if repeats == 0 || (view.is_settling && repeats < MAX_REPEATS) {
                runs.push(run.clone());
            }
        }
        runs
    }
}
