//! Moves a sweep on: registers its jobs, hands back the tasks of those that have ended, and ends it.

use std::io::ErrorKind;

use gang_run::{Outcome, Plan, PlanBuilder};
use task_sweep::{SweepFolder, TaskCounts};

use super::engine::Engine;
use super::update::{Effects, SweepEffects};
use crate::error::{At, Error};
use crate::id::RunId;
use crate::model::decide::ParentState;
use crate::model::record::{AttemptRecord, Lifecycle, RunRecord};
use crate::model::result::{AttemptResult, RunEnd};
use crate::model::spec::{MAX_REPEATS, StoredSpec};
use crate::model::sweep::{Role, SweepJob, TASKS_MARKER};
use crate::model::sweep_end;
use crate::status::Reason;
use crate::store::journal::{LockedRun, SaveError};

/// How much of the end of a job's stderr is quoted when the job has failed.
const STDERR_TAIL: usize = 1500;

impl Engine {
    /// Advances a sweep whose lock we hold. Its jobs are advanced as runs of their own, before it.
    pub(super) fn advance_sweep(
        &self,
        locked: &mut LockedRun,
        effects: &mut Effects,
    ) -> Result<(), SaveError> {
        if locked.record.end().is_some() {
            return Ok(());
        }
        let effects = effects.sweep.insert(SweepEffects::default());
        if locked.record.lifecycle == Lifecycle::Submitting {
            self.register_jobs(locked)?;
            effects.woken_jobs = locked.record.sweep_jobs().to_vec();
        }
        if self.journal.cancel_requested(&locked.record.run)? {
            let end = RunEnd::because(Reason::UserCancelled);
            locked.record.begin_release(Some(end), self.system.now());
            self.journal.save(locked)?;
        }
        let record = &mut locked.record;
        let (folder, jobs) = (record.folder.sweep(), self.jobs_of(record)?);
        let live: Vec<&RunRecord> = jobs.iter().filter(|job| job.end().is_none()).collect();
        // Files that cannot be read must not keep the jobs from being cancelled.
        let settled = settle_tasks(&folder, record, &jobs);
        effects.tasks = settled.as_ref().ok().map(|(counts, _)| *counts);
        for job in &live {
            let is_surplus = effects.tasks.is_some_and(|it| sweep_end::is_surplus(job, &it));
            if record.is_cut_short() || is_surplus {
                effects.is_ending_jobs = true;
                if !self.journal.cancel_requested(&job.run)? {
                    self.journal.request_cancel([&job.run])?;
                    effects.woken_jobs.push(job.run.clone());
                }
            }
        }
        let end = match settled {
            Ok((counts, true)) if live.is_empty() => self.end_of_sweep(record, counts, &jobs),
            Ok(_) if record.release_has_begun() => return Ok(()),
            Ok(_) => {
                record.lifecycle = sweep_end::lifecycle(&live);
                return Ok(());
            }
            Err(error) => Err(error),
        };
        let end = match end {
            Ok(end) => end,
            Err(error) if live.is_empty() && is_beyond_repair(&error) => {
                RunEnd::with_message(Reason::WorkerLost, error)
            }
            Err(error) if !live.is_empty() && record.is_cut_short() => {
                tracing::warn!(run = %record.run, %error, "cannot read the tasks");
                return Ok(());
            }
            Err(error) => return Err(Error::from(error).into()),
        };
        tracing::info!(run = %record.run, phase = %end.phase(), reason = ?end.reason, "ended");
        record.lifecycle = Lifecycle::Ended { at: self.system.now(), end };
        Ok(())
    }

    /// Returns those of a sweep's jobs that are in the journal.
    pub(crate) fn jobs_of(&self, sweep: &RunRecord) -> Result<Vec<RunRecord>, Error> {
        sweep.sweep_jobs().iter().filter_map(|job| self.journal.find(job).transpose()).collect()
    }

    /// Puts each of a new sweep's jobs in the journal. It is safe to repeat, and any process may
    /// finish it, so a sweep whose submitter dies still gets all its jobs.
    fn register_jobs(&self, locked: &mut LockedRun) -> Result<(), SaveError> {
        let (system, sweep) = (&*self.system, &locked.record);
        if self.lacks_secrets(sweep)? {
            let message = "its secrets were never stored; submit it again";
            return self.withdraw(locked, RunEnd::with_message(Reason::BootstrapFailed, message));
        }
        for (number, run) in (0..).zip(sweep.sweep_jobs()) {
            if self.journal.find(run)?.is_none() {
                let job = self.job_record(sweep, run, number)?;
                job.attempt_folder().create(system)?;
                if sweep.spec.gang.has_secrets {
                    job.folder.copy_secrets_from(system, &sweep.folder)?;
                }
                self.journal.insert(&job)?;
            }
        }
        locked.record.lifecycle = Lifecycle::Pending;
        self.journal.save(locked)?;
        Ok(locked.record.folder.remove_secrets(system)?)
    }

    fn job_record(&self, sweep: &RunRecord, run: &RunId, number: u32) -> Result<RunRecord, Error> {
        let (folder, plan) = (sweep.folder.sweep_job(number), &sweep.spec.gang.plan);
        let command = [sweep.program.as_os_str(), TASKS_MARKER.as_ref(), folder.0.as_os_str()];
        let builder = Plan::builder(command).chdir(plan.folder()).envs(plan.env());
        let builder = builder.setup(plan.setup()).pins(plan.pins().to_vec());
        // The sweep's own count of retries is for each task.
        let mut spec = StoredSpec {
            retries: MAX_REPEATS,
            key: None,
            identity: String::new(),
            snapshot: None,
            ..sweep.spec.clone()
        };
        spec.gang.plan =
            plan.interface().into_iter().fold(builder, PlanBuilder::interface).build()?;
        spec.gang.resumes = MAX_REPEATS;
        let attempt = AttemptRecord::new(0, self.random()?, sweep.created);
        let job = SweepJob { sweep: sweep.run.clone(), folder: sweep.folder.sweep(), number };
        Ok(RunRecord {
            host: sweep.host.clone(),
            role: Role::SweepJob(job),
            ..RunRecord::new(run.clone(), spec, folder, sweep.program.clone(), attempt)
        })
    }

    /// Returns the end of a sweep whose jobs have all ended, and stores its final counts.
    fn end_of_sweep(
        &self,
        record: &mut RunRecord,
        mut counts: TaskCounts,
        jobs: &[RunRecord],
    ) -> Result<RunEnd, task_sweep::Error> {
        let folder = record.folder.sweep();
        if counts.ended() < counts.total() {
            folder.stop()?;
            counts = folder.counts()?;
        }
        let mut first = None;
        if counts.completed < counts.total() {
            first = folder.tasks()?.not_completed().next().transpose()?;
        }
        let cause = match &record.lifecycle {
            Lifecycle::Releasing { cut_short: Some(end), .. } => Some(end.clone()),
            _ => sweep_end::failed_job(jobs).and_then(|job| self.explain_job(job)),
        };
        if let Role::Sweep(sweep) = &mut record.role {
            sweep.tasks = counts;
        }
        Ok(sweep_end::of_sweep(&counts, first.as_ref(), cause))
    }

    /// Returns a job's end. If its rank has failed, the message is what the rank said.
    fn explain_job(&self, job: &RunRecord) -> Option<RunEnd> {
        let mut end = job.end()?.clone();
        let path = job.folder.log(bounded_command::Stream::Stderr);
        if let (None, Ok(said)) = (end.reason, self.system.read(&path).at(&path)) {
            let tail = String::from_utf8_lossy(&said[said.len().saturating_sub(STDERR_TAIL)..]);
            end.message = Some(format!("its job {} failed: {}", job.run, tail.trim()));
        }
        Some(end)
    }

    /// Says whether `record` may be submitted although the sweep that it comes after has not ended.
    /// It also returns the jobs that the scheduler is to make it wait for.
    pub(super) fn sweep_as_parent(
        &self,
        record: &RunRecord,
        sweep: &RunRecord,
    ) -> (ParentState, Vec<RunRecord>) {
        let counts = sweep.folder.sweep().counts();
        if counts.is_ok_and(|counts| counts.completed == counts.total()) {
            return (ParentState::Clear, Vec::new());
        }
        let mut jobs = self.jobs_of(sweep).unwrap_or_default();
        let completed = Some(AttemptResult::Gang(Outcome::Completed));
        jobs.retain(|job| job.end().is_none() && job.attempt.result != completed);
        let is_queued = sweep.lifecycle != Lifecycle::Submitting
            && !jobs.is_empty()
            && jobs.iter().all(|job| record.can_queue_behind(job));
        if is_queued { (ParentState::Clear, jobs) } else { (ParentState::Blocking, Vec::new()) }
    }
}

/// Hands back the tasks of the jobs that have ended, or wait for another attempt. Returns the counts, and `true` if those jobs
/// have left no process.
fn settle_tasks(
    folder: &SweepFolder,
    sweep: &RunRecord,
    jobs: &[RunRecord],
) -> Result<(TaskCounts, bool), task_sweep::Error> {
    if sweep.is_cut_short() {
        folder.stop()?;
    }
    let requeued = Vec::from_iter(jobs.iter().filter_map(sweep_end::ended_attempt));
    if !requeued.is_empty() {
        folder.release_attempts(&requeued)?;
    }
    let ended = jobs.iter().filter(|job| job.end().is_some());
    let ended = Vec::from_iter(ended.filter_map(|job| Some(job.as_sweep_job()?.number)));
    let are_gone = ended.is_empty() || folder.release_jobs(&ended)?;
    Ok((folder.counts()?, are_gone))
}

/// Returns `true` if the sweep's files are damaged or gone, as after a site has purged them.
fn is_beyond_repair(error: &task_sweep::Error) -> bool {
    match error {
        task_sweep::Error::Io { cause, .. } => cause.kind() == ErrorKind::NotFound,
        error => matches!(error, task_sweep::Error::Damaged { .. }),
    }
}
