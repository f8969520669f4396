//! Moves one run, whose lock we hold, as far as one lookup allows.
//!
//! Each step that cannot be undone comes after a save, which fails if our record was stale.

use gang_run::Outcome;

use super::engine::Engine;
use super::update::Effects;
use crate::backend::{Sighting, Submission};
use crate::error::Error;
use crate::id::RunId;
use crate::model::decide::{
    Attachment, DecisionInputs, NextAction, Observation, ParentState, decide,
};
use crate::model::record::{AttemptRecord, Lifecycle, RunRecord};
use crate::model::result::{AttemptFiles, AttemptResult, NewAttemptCause, NextAttempt, RunEnd};
use crate::model::run_end::reason_of_past_attempt;
use crate::node::gang_host::allocation;
use crate::parallel;
use crate::status::{Phase, Reason};
use crate::store::journal::{LockedRun, SaveError};

/// How much of a job's own log is quoted when nothing else explains its end.
const LOG_TAIL: usize = 1500;

impl Engine {
    /// Advances a run, and cleans up after it if it has ended.
    pub(super) fn advance(
        &self,
        locked: &mut LockedRun,
        observation: &Observation,
        attachment: Attachment,
    ) -> Result<Effects, Error> {
        let effects = self.advance_without_clean_up(locked, observation, attachment)?;
        if locked.record.end().is_some() {
            self.clean_up(&[&locked.record])?;
        }
        Ok(effects)
    }

    /// Advances a run. `observation` must have been made for the attempt that the record is at. An
    /// end is hidden from other processes, and must not be reported, until [`Self::clean_up`].
    pub(super) fn advance_without_clean_up(
        &self,
        locked: &mut LockedRun,
        observation: &Observation,
        attachment: Attachment,
    ) -> Result<Effects, Error> {
        let mut effects = Effects::default();
        let acted = if locked.record.is_sweep() {
            self.advance_sweep(locked, &mut effects)
        } else {
            self.decide_and_act(locked, observation, attachment, &mut effects)
        };
        match acted.and_then(|()| self.journal.save(locked)) {
            Ok(()) => {}
            Err(SaveError::Superseded) => {
                effects = Effects {
                    was_outdated: true,
                    submission: effects.submission,
                    ..Effects::default()
                };
            }
            Err(SaveError::Failed(error)) => return Err(error),
        }
        Ok(effects)
    }

    fn decide_and_act(
        &self,
        locked: &mut LockedRun,
        observation: &Observation,
        attachment: Attachment,
        effects: &mut Effects,
    ) -> Result<(), SaveError> {
        let (system, of_new_attempt) = (&*self.system, Observation::empty(self.system.now()));
        let mut observation = observation;
        while locked.record.end().is_none() {
            let folder = locked.record.attempt_folder();
            if locked.record.release_has_begun() {
                self.journal.save(locked)?;
                self.void_credentials(&locked.record);
                if locked.record.attempt.winner.is_none() {
                    folder.close(system)?;
                }
                if locked.record.may_continue_in_job() && folder.files(system)?.next.is_none() {
                    folder.decide_next(system, NextAttempt::Closed)?;
                }
            }
            let cancel_requested = self.journal.cancel_requested(&locked.record.run)?;
            let (inputs, parents) =
                self.inputs(&locked.record, observation, cancel_requested, attachment)?;
            effects.progress = Some((&inputs.files).into());
            match decide(&mut locked.record, &inputs) {
                NextAction::Close => {
                    self.yield_to_late_job(&mut locked.record)?;
                    continue;
                }
                NextAction::Adopted => continue,
                NextAction::Wait => {}
                NextAction::WaitStale => effects.stale_reason = stale_reason_of(observation),
                NextAction::Submit if self.lacks_secrets(&locked.record)? => {
                    let message = "its secrets were never stored; submit it again";
                    self.withdraw(locked, RunEnd::with_message(Reason::BootstrapFailed, message))?;
                    continue;
                }
                NextAction::Submit => {
                    let answer = effects.submission.insert(self.submit_job(locked, &parents)?);
                    if let Submission::Unavailable(error) | Submission::Unknown(error) = answer {
                        effects.stale_reason = Some(error.to_string());
                    } else if matches!(answer, Submission::Rejected(_)) {
                        continue;
                    }
                }
                NextAction::StopGang => {
                    self.journal.save(locked)?;
                    folder.request_stop(system)?;
                    effects.is_stopping = true;
                }
                NextAction::Cancel(jobs) => effects.jobs_to_cancel = jobs,
                NextAction::NewAttempt(cause) => {
                    system.remove_if_there(&folder.credentials())?;
                    self.begin_attempt(&mut locked.record, cause, &inputs.files)?;
                    effects.progress = None;
                    // An attached run's controller must first open a gate for the new attempt.
                    if !locked.record.attached {
                        self.journal.save(locked)?;
                        observation = &of_new_attempt;
                        continue;
                    }
                }
                NextAction::End(end) => self.end(&mut locked.record, end),
            }
            break;
        }
        Ok(())
    }

    /// Gathers what `decide` needs. It also returns the runs that the scheduler is to make this
    /// one wait for.
    pub(super) fn inputs<'a>(
        &self,
        record: &RunRecord,
        observation: &'a Observation,
        cancel_requested: bool,
        attachment: Attachment,
    ) -> Result<(DecisionInputs<'a>, Vec<RunRecord>), Error> {
        let (mut parent, mut awaited) = (ParentState::Clear, Vec::new());
        for run in record.spec.parents() {
            let (state, live) = self.parent(record, run)?;
            parent = parent.max(state);
            awaited.extend(live);
        }
        let (files, now) = (record.attempt_folder().files(&*self.system)?, self.system.now());
        Ok((
            DecisionInputs { now, observation, files, cancel_requested, attachment, parent },
            awaited,
        ))
    }

    fn parent(
        &self,
        record: &RunRecord,
        after: &RunId,
    ) -> Result<(ParentState, Vec<RunRecord>), Error> {
        let parent = match self.journal.find(after) {
            Ok(Some(parent)) => parent,
            Ok(None) => return Ok((ParentState::Failed, Vec::new())),
            // Damage to that run must not stop this one from being followed or cancelled.
            Err(Error::Damaged { .. } | Error::TooNew { .. }) => {
                return Ok((ParentState::Blocking, Vec::new()));
            }
            Err(error) => return Err(error),
        };
        Ok(match parent.end().map(RunEnd::phase) {
            Some(Phase::Completed) => (ParentState::Clear, Vec::new()),
            Some(_) => (ParentState::Failed, Vec::new()),
            None if parent.is_sweep() => self.sweep_as_parent(record, &parent),
            // Nothing can undo that, although the run has yet to be released.
            None if parent.attempt.result == Some(AttemptResult::Gang(Outcome::Completed)) => {
                (ParentState::Clear, Vec::new())
            }
            None if record.can_queue_behind(&parent) => (ParentState::Clear, vec![parent]),
            None => (ParentState::Blocking, Vec::new()),
        })
    }

    /// Returns `true` if the process that registered the run died before it stored the secrets.
    pub(super) fn lacks_secrets(&self, record: &RunRecord) -> Result<bool, Error> {
        let expects_secrets = record.is_new() && record.spec.gang.has_secrets;
        Ok(expects_secrets && !record.folder.has_secrets(&*self.system)?)
    }

    /// Begins to release a run for which no job was submitted, and lets its key be used again.
    pub(super) fn withdraw(&self, locked: &mut LockedRun, end: RunEnd) -> Result<(), SaveError> {
        locked.record.begin_release(Some(end), self.system.now());
        self.journal.save(locked)?;
        Ok(self.journal.free_key(&locked.record)?)
    }

    fn begin_attempt(
        &self,
        record: &mut RunRecord,
        cause: NewAttemptCause,
        files: &AttemptFiles,
    ) -> Result<(), Error> {
        let number = record.attempt.number + 1;
        let next = AttemptRecord::new(number, self.random()?, self.system.now());
        record.begin_attempt(next, cause, reason_of_past_attempt(record, cause, files));
        record.lifecycle = Lifecycle::Submitting;
        tracing::info!(run = %record.run, epoch = number, ?cause, "starting again");
        Ok(())
    }

    pub(super) fn end(&self, record: &mut RunRecord, mut end: RunEnd) {
        let is_unexplained = end.exit_code.is_none()
            && matches!(end.reason, None | Some(Reason::BootstrapFailed | Reason::WorkerLost));
        if is_unexplained && let Some(message) = &mut end.message {
            if record.relaunches > 0 {
                *message += &format!(" (it was submitted {} times)", record.relaunches + 1);
            }
            let path = record.job_folder().job_log();
            let log = self.system.read(&path).unwrap_or_default();
            let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(LOG_TAIL)..]);
            if !tail.trim().is_empty() {
                *message += &format!("\n{} ends:\n{}", path.display(), tail.trim());
            }
        }
        tracing::info!(run = %record.run, phase = %end.phase(), reason = ?end.reason, "ended");
        record.lifecycle = Lifecycle::Ended { at: self.system.now(), end };
    }

    /// Removes the secrets and credentials of ended runs, and archives them. It is safe to repeat.
    pub(crate) fn clean_up(&self, records: &[&RunRecord]) -> Result<(), Error> {
        parallel::try_for_each(records, self.batching.writers, |record| {
            self.void_credentials(record);
            record.folder.remove_secrets(&*self.system)?;
            self.system.remove_if_there(&record.attempt_folder().credentials())
        })?;
        self.journal.archive(records, self.batching.writers)
    }

    /// Voids the credentials of the attempt, or of the whole run if it has ended. Those of a
    /// detached run die with its job.
    fn void_credentials(&self, record: &RunRecord) {
        let void = || -> Result<(), Error> {
            let (authority, allocation) = (self.authority()?, allocation(&record.run)?);
            if record.end().is_some() {
                authority.revoke(&allocation)?;
            } else {
                authority.fence(&allocation, record.attempt.number + 1)?;
            }
            Ok(())
        };
        // A fence that cannot be used admits nobody, and must not keep the allocation.
        if record.attached
            && let Err(error) = void()
        {
            tracing::warn!(run = %record.run, %error, "cannot void the credentials");
        }
    }
}

/// Returns the reason why a lookup gave less than a whole answer.
pub(super) fn stale_reason_of(observation: &Observation) -> Option<String> {
    match &observation.sighting {
        Sighting::Unanswered(error) | Sighting::NotQueued(error) => Some(error.to_string()),
        Sighting::Jobs(_) => None,
    }
}
