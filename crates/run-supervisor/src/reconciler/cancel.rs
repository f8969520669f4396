//! Cancels jobs at the scheduler.

use bounded_command::Cancel;

use super::engine::Engine;
use super::observe::{by_backend, incomplete_answer};
use crate::backend::{BackendError, Sighting};
use crate::error::Error;
use crate::id::{JobId, RunId};
use crate::model::decide::OBSERVATION_LIFETIME;
use crate::model::record::RunRecord;
use crate::model::time::Millis;

/// Jobs of a run's current attempt that are to be cancelled.
#[derive(Clone, Debug)]
pub(super) struct UnwantedJobs {
    pub(super) jobs: Vec<JobId>,
    /// When the lookup began that showed them to be this run's.
    pub(super) observed: Millis,
}

impl Engine {
    /// Cancels jobs with one call to each backend, and returns one result for each run, in order.
    pub(super) fn cancel_jobs(
        &self,
        targets: &[(&RunRecord, &UnwantedJobs)],
    ) -> Vec<Result<(), BackendError>> {
        let too_old = BackendError::new("stale", "its id was looked up too long ago to be used");
        let mut results = vec![Err(too_old); targets.len()];
        let backends = targets.iter().map(|(record, _)| record.spec.placement.backend.as_str());
        for mut indexes in by_backend(backends.zip(0..)).into_values() {
            let now = self.system.now();
            indexes
                .retain(|&index| now.abs_diff(targets[index].1.observed) <= OBSERVATION_LIFETIME);
            let of_backend: Vec<_> = (indexes.iter().map(|&index| targets[index]))
                .inspect(
                    |(record, it)| tracing::info!(run = %record.run, jobs = ?it.jobs, "cancelling"),
                )
                .map(|(record, unwanted)| (record.backend_attempt(), unwanted.jobs.clone()))
                .collect();
            let Some((first, _)) = of_backend.first() else { continue };
            let (answers, otherwise) = match self.backend(first.placement) {
                Ok(backend) => (backend.cancel_all(&of_backend), incomplete_answer()),
                Err(error) => (Vec::new(), error),
            };
            let answers = answers.into_iter().chain(std::iter::repeat(Err(otherwise)));
            indexes.into_iter().zip(answers).for_each(|(index, answer)| results[index] = answer);
        }
        results
    }

    /// Records a request to cancel each run that has not ended, and returns those runs. For a
    /// sweep, that includes its jobs.
    pub(crate) fn request_cancel(&self, runs: &[RunId]) -> Result<Vec<RunRecord>, Error> {
        // All are read first, so that a mistyped id cancels nothing.
        self.journal.refresh();
        let mut live: Vec<RunRecord> =
            runs.iter().map(|run| self.journal.load(run)).collect::<Result<_, _>>()?;
        live.retain(|record| record.end().is_none());
        let mut jobs = Vec::new();
        for sweep in live.iter().filter(|record| record.is_sweep()) {
            // This comes first, so that its running tasks count as cancelled and not as lost. The
            // sweep's next reconciliation repeats whatever fails here.
            if self.journal.request_cancel([&sweep.run]).is_ok() {
                let _ = sweep.folder.sweep().stop();
            }
            jobs.extend(self.jobs_of(sweep).unwrap_or_default());
        }
        live.extend(jobs.into_iter().filter(|job| job.end().is_none()));
        match self.journal.request_cancel(live.iter().map(|record| &record.run)) {
            Ok(()) => Ok(live),
            Err(error) => Err(self.cancel_unrecorded(&live, error)),
        }
    }

    /// Cancels the runs' jobs although `error` keeps us from recording that. A full or read-only
    /// disk must not keep an allocation.
    pub(crate) fn cancel_unrecorded(&self, records: &[RunRecord], error: Error) -> Error {
        let (Error::Io { .. }, Some(first)) = (&error, records.first()) else { return error };
        let cause =
            format!("{}, and that cannot be recorded ({error})", self.cancel_directly(records));
        Error::NotReleased { run: first.run.clone(), cause }
    }

    /// Cancels the runs' jobs without their locks or their grace, and says how that went.
    pub(crate) fn cancel_directly(&self, records: &[RunRecord]) -> String {
        let observations = self.observe(&Vec::from_iter(records), &Cancel::new());
        let (mut unwanted, mut failure) = (Vec::new(), None);
        for (record, observation) in records.iter().zip(observations) {
            let live = observation.live_jobs().unwrap_or_default();
            let jobs: Vec<JobId> = live.into_iter().map(|(id, _)| id.clone()).collect();
            if let Sighting::Unanswered(error) = observation.sighting {
                failure = Some(error);
            } else if !jobs.is_empty() {
                unwanted.push((record, UnwantedJobs { jobs, observed: observation.began }));
            }
        }
        let targets: Vec<_> = unwanted.iter().map(|(record, jobs)| (*record, jobs)).collect();
        match self.cancel_jobs(&targets).into_iter().find_map(Result::err).or(failure) {
            Some(error) => format!("its job may still run ({error})"),
            None => "its job was told to end".to_owned(),
        }
    }
}
