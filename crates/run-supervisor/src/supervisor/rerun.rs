//! Submits the request of an earlier run again.

use bounded_command::Cancel;
use task_sweep::Sweep;

use super::runs::Supervisor;
use crate::error::Error;
use crate::id::RunId;
use crate::model::record::RunRecord;
use crate::model::result::RunEnd;
use crate::model::spec::DEFAULT_STOP_GRACE;
use crate::model::sweep::Role;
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
    /// For a sweep, it is a sweep of the tasks that did not complete, which keep their indexes. The
    /// sweep is first brought up to date, and must have ended.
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
        let mut record = journal.load(run)?;
        if record.is_sweep() && record.end().is_none() {
            self.status(run, &Cancel::new())?;
            record = journal.load(run)?;
        }
        let sweep = match &record.role {
            Role::Gang if record.spec.wrapper_words > 0 => {
                return Err(Error::invalid(format!(
                    "{run} works only with the service that started it, as a session does; start \
                     it from that service again"
                )));
            }
            Role::Gang => None,
            Role::Sweep(_) => Some(unfinished_tasks(&record)?),
            Role::SweepJob(job) => {
                return Err(Error::invalid(format!(
                    "{run} is one job of a sweep; rerun {}",
                    job.sweep
                )));
            }
        };
        let has_run_tasks = record.status().tasks.is_some_and(|it| it.cancelled < it.total());
        let had_started = (record.attempt.winner.is_some() || has_run_tasks)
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
        Ok(OrderBuilder::from_spec(spec)
            .sweep(sweep)
            .after_all(unfinished)
            .key_detail("rerun_of", run))
    }
}

fn unfinished_tasks(sweep: &RunRecord) -> Result<Sweep, Error> {
    let run = &sweep.run;
    match sweep.end().map(RunEnd::phase) {
        None => Err(Error::invalid(format!(
            "{run} has not ended, so its tasks could run twice; wait for it, or cancel it"
        ))),
        Some(Phase::Completed) => Err(Error::invalid(format!(
            "every task of {run} has completed, so there is none to run again"
        ))),
        Some(_) => Ok(sweep.folder.sweep().tasks()?.not_completed().into_sweep()?),
    }
}
