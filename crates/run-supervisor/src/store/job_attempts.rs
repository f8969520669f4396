//! Leads a job to the attempt that it is to run, which after a requeue is not its first.
//!
//! An attempt's `next` file says what follows it. The job and a supervisor both try to create that
//! file, so either the job goes on or the supervisor ends it, and never both.

use super::system::System;
use crate::error::Error;
use crate::id::JobId;
use crate::model::manifest::JobManifest;
use crate::model::paths::AttemptFolder;
use crate::model::result::{AttemptFiles, AttemptResult, Interruption, NextAttempt};

/// What a job that has just started is to do.
#[derive(Debug)]
pub(crate) enum ClaimedAttempt {
    /// Run this attempt, whose claim the job now holds.
    Run(JobManifest),
    /// Nothing, because this attempt of the job was its last.
    Finished(JobManifest),
    /// Nothing, because another job has the attempt, or the run was released.
    Lost,
}

impl JobManifest {
    /// Claims the first attempt from this one on that the job has not run. If the job's last
    /// attempt was cut off before it could record why, `explain` is asked.
    pub(crate) fn claim_attempt(
        mut self,
        system: &dyn System,
        job: &JobId,
        explain: &dyn Fn(&Self) -> Interruption,
    ) -> Result<ClaimedAttempt, Error> {
        loop {
            let folder = self.attempt_folder();
            let mut files = folder.files(system)?;
            if files.winner.is_none() && folder.claim(system, job)? {
                return Ok(ClaimedAttempt::Run(self));
            }
            if files.winner.as_ref() != Some(job) || !self.detached || !self.allowance.has_any() {
                return Ok(ClaimedAttempt::Lost);
            }
            if files.next.is_none()
                && files.interruption.is_none()
                && self.next_cause(&files).is_none()
            {
                folder.record_interruption(system, *files.interruption.insert(explain(&self)))?;
            }
            match self.continue_in_same_job(system, &files)? {
                Some(next) => self = next,
                None => return Ok(ClaimedAttempt::Finished(self)),
            }
        }
    }

    /// Hands this attempt, which has ended, over to the next one, and returns that one's manifest.
    /// Returns `None` if no attempt may follow, or if a supervisor has closed this one.
    pub(crate) fn continue_in_same_job(
        &self,
        system: &dyn System,
        files: &AttemptFiles,
    ) -> Result<Option<Self>, Error> {
        match files.next {
            Some(NextAttempt::Closed) => return Ok(None),
            Some(NextAttempt::SameJob(cause)) => return Ok(self.following(cause)),
            None => {}
        }
        let Some(cause) = self.next_cause(files) else { return Ok(None) };
        let Some(next) = self.following(cause) else { return Ok(None) };
        // The folder comes first, so that a supervisor who adopts the attempt can take its claim.
        next.attempt_folder().create(system)?;
        next.attempt_folder().add_manifest(system, &next)?;
        let is_ours = self.attempt_folder().decide_next(system, NextAttempt::SameJob(cause))?;
        Ok(is_ours.then_some(next))
    }

    /// Returns `true` if every run that this one waits for has completed. A scheduler cannot be
    /// trusted with that: it starts a job whose predecessor it has forgotten.
    pub(crate) fn may_start(&self, system: &dyn System) -> Result<bool, Error> {
        for parent in self.after.iter().chain(&self.also_after) {
            let result = last_result(system, parent.clone())?;
            if result != Some(AttemptResult::Gang(gang_run::Outcome::Completed)) {
                return Ok(false);
            }
        }
        for sweep in &self.after_sweeps {
            let counts = sweep.counts()?;
            if counts.completed < counts.total() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Returns the result of the last attempt that the job of the attempt in `folder` went on to.
fn last_result(
    system: &dyn System,
    mut folder: AttemptFolder,
) -> Result<Option<AttemptResult>, Error> {
    loop {
        let files = folder.files(system)?;
        match (files.next, folder.following()) {
            (Some(NextAttempt::SameJob(_)), Some(next)) => folder = next,
            _ => return Ok(files.result),
        }
    }
}
