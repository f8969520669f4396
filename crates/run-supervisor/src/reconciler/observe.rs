//! Asks the backends about many attempts at once.

use std::collections::BTreeMap;

use bounded_command::Cancel;

use super::engine::Engine;
use crate::backend::{BackendError, Sighting};
use crate::model::decide::Observation;
use crate::model::record::RunRecord;

impl Engine {
    /// Returns one observation for each record, in order, from one call to each backend.
    pub(super) fn observe(&self, records: &[&RunRecord], cancel: &Cancel) -> Vec<Observation> {
        let mut observations = vec![Observation::empty(self.system.now()); records.len()];
        let submitted = records.iter().enumerate().filter(|(_, it)| it.attempt.submissions > 0);
        for indexes in by_backend(submitted.map(|(index, record)| (index, *record))) {
            let attempts: Vec<_> =
                indexes.iter().map(|&index| records[index].backend_attempt()).collect();
            let (sightings, otherwise) = match self.backend(attempts[0].placement) {
                Ok(backend) => (backend.observe(&attempts, cancel), incomplete_answer()),
                Err(error) => (Vec::new(), error),
            };
            let padding = std::iter::repeat(Sighting::Unanswered(otherwise));
            for (index, sighting) in indexes.into_iter().zip(sightings.into_iter().chain(padding)) {
                observations[index].sighting = sighting;
            }
        }
        observations
    }
}

/// Groups the indexes of records by their backend. No group is empty.
pub(super) fn by_backend<'a>(
    records: impl Iterator<Item = (usize, &'a RunRecord)>,
) -> impl Iterator<Item = Vec<usize>> {
    let mut groups = BTreeMap::<&str, Vec<usize>>::new();
    for (index, record) in records {
        groups.entry(&record.spec.placement.backend).or_default().push(index);
    }
    groups.into_values()
}

pub(super) fn incomplete_answer() -> BackendError {
    BackendError::new("backend_fault", "the backend left a run out of its answer")
}
