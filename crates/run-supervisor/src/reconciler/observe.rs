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
        let submitted = attempts.enumerate().filter_map(|(index, attempt)| {
            observations.push(Observation::empty(now));
            attempt.map(|it| (it.placement.backend.as_str(), (index, it)))
        });
        for (name, group) in by_backend(submitted) {
            let (indexes, attempts): (Vec<_>, Vec<_>) = group.into_iter().unzip();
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

/// Groups items by the name of their backend. No group is empty.
pub(super) fn by_backend<'a, T>(
    items: impl Iterator<Item = (&'a str, T)>,
) -> BTreeMap<&'a str, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (backend, item) in items {
        groups.entry(backend).or_default().push(item);
    }
    groups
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
