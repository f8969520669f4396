//! Submits the request of an earlier run again.

use super::runs::Supervisor;
use crate::error::Error;
use crate::id::RunId;
use crate::model::spec::DEFAULT_STOP_GRACE;
use crate::order::OrderBuilder;
use crate::status::{Phase, Reason};

impl Supervisor {
    /// Returns a builder that holds the request of an earlier run, to be submitted as a new run.
    ///
    /// The new run has the same command, variables, resources, pins and name, and runs in the same
    /// folder or snapshot. It waits for those of the earlier run's predecessors that have not
    /// completed. It has no key, and uses this supervisor's worker program unless the earlier order
    /// named one. The values of secrets are not kept, so give them again, for each of
    /// [`OrderBuilder::secret_names`].
    ///
    /// ```no_run
    /// # use run_supervisor::{Cancel, Error, RunId, Supervisor};
    /// # fn example(runs: &Supervisor, failed: &RunId) -> Result<(), Error> {
    /// let order = runs.rerun_order(failed)?.build()?;
    /// let again = runs.submit(&order, &Cancel::new())?.run;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Fails if the run is unknown, or if its entry cannot be read.
    #[doc(alias = "resubmit")]
    pub fn rerun_order(&self, run: &RunId) -> Result<OrderBuilder, Error> {
        let journal = &self.engine().journal;
        let record = journal.load(run)?;
        let had_started = record.attempt.winner.is_some()
            && record.status().reason != Some(Reason::DependencyFailed);
        let mut unfinished = Vec::new();
        for parent in record.spec.parents() {
            // Only the start of the earlier run can show that a pruned run had completed.
            let phase = journal.find(parent)?.map(|parent| parent.status().phase);
            if !phase.map_or(had_started, |phase| phase == Phase::Completed) {
                unfinished.push(parent.clone());
            }
        }
        let mut spec = record.spec;
        spec.gang.stop_grace.get_or_insert(DEFAULT_STOP_GRACE);
        (spec.key, spec.identity) = (None, String::new());
        Ok(OrderBuilder::from_spec(spec).after_all(unfinished).key_detail("rerun_of", run))
    }
}
