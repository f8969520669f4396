//! Submits the jobs of a sweep that has just been registered.

use bounded_command::Cancel;

use super::engine::Engine;
use crate::error::Error;
use crate::id::RunId;
use crate::model::result::RunEnd;
use crate::status::{Reason, SubmitOutcome};
use crate::store::journal::LockedRun;

impl Engine {
    /// Submits each job in turn. The sweep is refused if its first job is, and otherwise makes do
    /// with the jobs that are accepted.
    pub(super) fn submit_sweep(
        &self,
        sweep: &mut LockedRun,
        cancel: &Cancel,
    ) -> Result<(SubmitOutcome, Option<String>), Error> {
        if cancel.is_cancelled() {
            return self.first_submission(sweep, cancel);
        }
        self.advance_unsubmitted(sweep)?;
        let jobs = sweep.record.sweep_jobs().to_vec();
        let (mut accepted, mut message, mut refusal) = (0, None, None);
        for (number, job) in jobs.iter().enumerate() {
            if number > 0 && cancel.is_cancelled() {
                let rest = "the others are submitted when the sweep is next checked";
                message =
                    Some(format!("{accepted} of its {} jobs were accepted; {rest}", jobs.len()));
                break;
            }
            // Another process may be submitting it.
            let Some(mut job) = self.lock_if_new(job)? else { continue };
            match self.first_submission(&mut job, &Cancel::new()) {
                Ok((SubmitOutcome::Created, why)) => (accepted, message) = (accepted + 1, why),
                // The scheduler would keep the other jobs waiting too.
                Ok(unknown) => return Ok(unknown),
                Err(Error::Backend(error)) if number == 0 => {
                    drop(job);
                    self.refuse_sweep(sweep, RunEnd::with_message(Reason::Rejected, &error))?;
                    return Err(error.into());
                }
                Err(Error::Backend(error)) => refusal = Some(error),
                Err(error) => return Err(error),
            }
        }
        let refusal = refusal.map(|error| {
            format!(
                "{accepted} of its {} jobs were accepted, and do all the work: {error}",
                jobs.len()
            )
        });
        Ok((SubmitOutcome::Created, refusal.or(message)))
    }

    /// Ends a sweep and its jobs, none of which this process has submitted.
    fn refuse_sweep(&self, sweep: &mut LockedRun, end: RunEnd) -> Result<(), Error> {
        self.abandon(sweep, end)?;
        for job in sweep.record.sweep_jobs() {
            if let Some(mut job) = self.lock_if_new(job)? {
                self.advance_unsubmitted(&mut job)?;
            }
        }
        self.advance_unsubmitted(sweep).map(drop)
    }

    /// Locks a run, unless it is held, has ended, or has been submitted.
    fn lock_if_new(&self, run: &RunId) -> Result<Option<LockedRun>, Error> {
        let is_new =
            || self.journal.find(run).map(|it| it.filter(|it| it.is_new() && it.end().is_none()));
        // Locking a run that has ended would leave its lock file behind.
        if is_new()?.is_none() {
            return Ok(None);
        }
        let Some(lock) = self.journal.try_lock(run)? else { return Ok(None) };
        Ok(is_new()?.map(|record| LockedRun::new(record, lock)))
    }
}
