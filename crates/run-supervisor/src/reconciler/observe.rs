//! Asks the backends about many attempts at once.

use std::collections::BTreeMap;

use bounded_command::Cancel;

use super::engine::Engine;
use crate::model::decide::Observation;
use crate::model::record::RunRecord;
use crate::{BackendError, Sighting};

impl Engine {
    /// One look for each record, in order, from one call to each backend.
    pub(crate) fn look(&self, records: &[&RunRecord], cancel: &Cancel) -> Vec<Observation> {
        let mut looks = vec![self.empty_look(); records.len()];
        let mut by_backend = BTreeMap::<&str, Vec<usize>>::new();
        for (index, record) in records.iter().enumerate().filter(|(_, it)| it.epoch.asked > 0) {
            by_backend.entry(&record.terms.placement.backend).or_default().push(index);
            // A folder that cannot be read is reported when the run is advanced.
            let files = record.attempt_folder().files(&*self.system);
            looks[index].winner_had_left = files.is_ok_and(|files| files.left);
        }
        for indexes in by_backend.into_values() {
            let attempts: Vec<_> = indexes.iter().map(|&index| records[index].attempt()).collect();
            let (sightings, otherwise) = match self.backend(attempts[0].placement) {
                Ok(backend) => (
                    backend.observe(&attempts, cancel),
                    BackendError::new("backend_fault", "the backend left a run out of its answer"),
                ),
                Err(error) => (Vec::new(), error),
            };
            let padding = std::iter::repeat(Sighting::Unanswered(otherwise));
            for (index, sighting) in indexes.into_iter().zip(sightings.into_iter().chain(padding)) {
                looks[index].sighting = sighting;
            }
        }
        looks
    }

    /// What a lookup would find of an attempt that was never submitted.
    pub(super) fn empty_look(&self) -> Observation {
        let sighting = Sighting::Jobs(Vec::new());
        Observation { sighting, began: self.system.now(), winner_had_left: false }
    }
}
