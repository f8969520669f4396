//! Asks the backends about many attempts at once.

use std::collections::BTreeMap;

use bounded_command::Cancel;

use super::engine::Engine;
use crate::backend::{Attempt, BackendError, PendingLookup, Placement, Sighting};
use crate::local;
use crate::model::decide::Observation;
use crate::model::record::RunRecord;
use crate::model::time::Millis;

/// A lookup that began before the records that it is for were read.
pub(super) struct EarlyLookup<'a> {
    backend: String,
    began: Millis,
    finish: PendingLookup<'a>,
}

impl Engine {
    /// Begins a lookup on the cluster of this placement, if its backend can do that.
    pub(super) fn begin_lookup(
        &self,
        placement: &Placement,
        cancel: &Cancel,
    ) -> Option<EarlyLookup<'_>> {
        let began = self.system.now();
        let finish = self.backend(placement).ok()?.begin_lookup(placement, cancel)?;
        Some(EarlyLookup { backend: placement.backend.clone(), began, finish })
    }

    /// Returns one observation for each record, in order, from one call to each backend.
    pub(super) fn observe(&self, records: &[&RunRecord], cancel: &Cancel) -> Vec<Observation> {
        self.observe_attempts(records.iter().map(|it| submitted_attempt(it)), None, cancel)
    }

    /// Does the same for attempts, each of which is `None` if it was never submitted.
    pub(super) fn observe_attempts<'a>(
        &self,
        attempts: impl Iterator<Item = Option<Attempt<'a>>>,
        mut early: Option<EarlyLookup<'_>>,
        cancel: &Cancel,
    ) -> Vec<Observation> {
        let (now, mut observations) = (self.system.now(), Vec::new());
        let mut groups = BTreeMap::<&str, (Vec<usize>, Vec<Attempt<'_>>)>::new();
        for (index, attempt) in attempts.enumerate() {
            observations.push(Observation::empty(now));
            let Some(attempt) = attempt else { continue };
            let (indexes, group) = groups.entry(&attempt.placement.backend).or_default();
            indexes.push(index);
            group.push(attempt);
        }
        for (name, (indexes, attempts)) in groups {
            let early = early.take_if(|early| early.backend == name);
            let began = early.as_ref().map_or(now, |early| early.began);
            let (sightings, otherwise) = match (early, self.backend(attempts[0].placement)) {
                (Some(early), _) => ((early.finish)(&attempts), incomplete_answer()),
                (None, Ok(backend)) => (backend.observe(&attempts, cancel), incomplete_answer()),
                (None, Err(error)) => (Vec::new(), error),
            };
            let padding = std::iter::repeat(Sighting::Unanswered(otherwise));
            for (index, sighting) in indexes.into_iter().zip(sightings.into_iter().chain(padding)) {
                observations[index] = Observation { sighting, ..Observation::empty(began) };
            }
        }
        observations
    }
}

pub(super) fn submitted_attempt<G>(record: &RunRecord<G>) -> Option<Attempt<'_>> {
    (record.attempt.submissions > 0).then(|| record.backend_attempt())
}

/// Returns `true` if looking the run up costs a call to a scheduler.
pub(super) fn asks_scheduler<G>(record: &RunRecord<G>) -> bool {
    record.attempt.submissions > 0 && record.spec.placement.backend != local::NAME
}

pub(super) fn incomplete_answer() -> BackendError {
    BackendError::new("backend_fault", "the backend left a run out of its answer")
}
