//! Requests a job for a run's current attempt.

use super::cancel::UnwantedJobs;
use super::engine::Engine;
use crate::backend::Submission;
use crate::error::Error;
use crate::id::JobId;
use crate::model::manifest::{ForFirstRelease, JobManifest, TimeLimitQuery};
use crate::model::record::{Lifecycle, RunRecord};
use crate::model::submission::record_submission;
use crate::model::time::Millis;
use crate::node::network::is_loopback;
use crate::store::journal::{LockedRun, SaveError};
use crate::store::resource_limits;

/// A job asks for its time limit once in this many poll intervals. Every job asks by itself, so it
/// must ask less often than a supervisor, which asks for all its jobs at once.
const POLLS_PER_LIMIT_QUERY: u32 = 3;
/// How often the answer to a submission is recorded again when other hosts keep changing the run.
const SAVE_TRIES: u32 = 5;

impl Engine {
    /// Submits a job, which waits for the parents'. The journal knows of it before the scheduler can.
    pub(super) fn submit_job(
        &self,
        locked: &mut LockedRun,
        parents: &[RunRecord],
    ) -> Result<Submission, SaveError> {
        let backend = self.backend(&locked.record.spec.placement).map_err(Error::from)?;
        if locked.record.attempt.submissions == 0 {
            self.write_manifest(&locked.record, parents)?;
        }
        locked.record.attempt.submissions += 1;
        locked.record.attempt.missing_since = None;
        locked.record.lifecycle = Lifecycle::Submitting;
        self.journal.save(locked)?;

        let (submitted, asked_at) = (locked.record.clone(), self.system.now());
        let answer = backend.submit(&locked.record.job_request(parents));
        let RunRecord { run, attempt, .. } = &locked.record;
        tracing::info!(%run, epoch = attempt.number, submission = ?answer, "submitted");
        // Only this process has the answer, so it is added to whatever another host has written.
        for _ in 0..SAVE_TRIES {
            if locked.record.attempt.token != submitted.attempt.token
                || locked.record.end().is_some()
            {
                // Another host gave up on the attempt while we stood still. The job would lose the
                // claim, but until then it would keep a place in the queue.
                if let Submission::Created(job) = &answer {
                    self.cancel_late_job(submitted, job, asked_at);
                }
                break;
            }
            let applied = record_submission(&mut locked.record, answer.clone(), self.system.now());
            let applied = match applied {
                Submission::Rejected(error) if self.yield_to_late_job(&mut locked.record)? => {
                    Submission::Unknown(error)
                }
                applied => applied,
            };
            match self.journal.save(locked) {
                Err(SaveError::Superseded) => {}
                saved => return saved.map(|()| applied),
            }
        }
        Err(SaveError::Superseded)
    }

    /// Takes the claim of an attached run that is being given up for want of a job. If a job that
    /// landed late has just taken it, this calls the release off and returns `true`.
    ///
    /// It comes before the release is saved, because the job's credentials are then voided for good.
    /// If this process dies in between, its run is released anyway.
    pub(super) fn yield_to_late_job(&self, record: &mut RunRecord) -> Result<bool, Error> {
        let may_have_late_job = record.attempt.submissions > 0 && record.attempt.winner.is_none();
        if !(record.attached && may_have_late_job && record.is_releasing_for_want_of_a_job()) {
            return Ok(false);
        }
        let folder = record.attempt_folder();
        folder.close(&*self.system)?;
        let has_job = folder.files(&*self.system)?.winner.is_some();
        if has_job {
            record.lifecycle = Lifecycle::Active;
        }
        Ok(has_job)
    }

    /// Cancels a job by the id from its submission or, if that may have been reused, by a lookup.
    fn cancel_late_job(&self, submitted: RunRecord, job: &JobId, asked_at: Millis) {
        let unwanted = UnwantedJobs { jobs: vec![job.clone()], observed: asked_at };
        if self.cancel_jobs(&[(&submitted, &unwanted)]).iter().any(Result::is_err) {
            self.cancel_directly(&[submitted]);
        }
    }

    fn write_manifest(&self, record: &RunRecord, parents: &[RunRecord]) -> Result<(), Error> {
        let (folder, placement) = (record.attempt_folder(), &record.spec.placement);
        let backend = self.backend(placement)?;
        let needs_route = !record.attached && record.spec.gang.nodes.get() > 1;
        // Without a landmark, the first node goes by its own name.
        let landmark = if needs_route { backend.landmark(placement).ok() } else { None };
        let may_be_one_host = needs_route && landmark.as_deref().is_none_or(is_loopback);
        let interval = self.poll_interval.saturating_mul(POLLS_PER_LIMIT_QUERY);
        let (sweep_jobs, runs): (Vec<_>, Vec<_>) =
            parents.iter().partition(|parent| parent.as_sweep_job().is_some());
        let sweeps = sweep_jobs.iter().filter_map(|job| Some(job.as_sweep_job()?.folder.clone()));
        let mut after_sweeps = Vec::from_iter(sweeps);
        after_sweeps.dedup();
        let manifest = JobManifest {
            run: record.run.clone(),
            epoch: record.attempt.number,
            folder: record.folder.clone(),
            gang: record.spec.gang.clone(),
            detached: !record.attached,
            spans_hosts: !(may_be_one_host && backend.nodes_are_this_host(placement) == Ok(true)),
            landmark,
            rank_variable: backend.rank_variable().to_owned(),
            after: runs.first().map(|run| run.attempt_folder()),
            also_after: runs.iter().skip(1).map(|run| run.attempt_folder()).collect(),
            for_first_release: ForFirstRelease::new(
                &record.spec.gang,
                runs.len() > 1 || !after_sweeps.is_empty(),
                record.allowance(),
            ),
            allowance: record.allowance(),
            sweep_job: record.as_sweep_job().cloned(),
            after_sweeps,
            requeue_command: backend.requeue_command(placement),
            submitter_limits: resource_limits::current(),
            time_limit_query: (backend.time_limit_command(placement))
                .map(|command| TimeLimitQuery { command, interval }),
        };
        folder.create(&*self.system)?;
        folder.write_manifest(&*self.system, &manifest)
    }
}
