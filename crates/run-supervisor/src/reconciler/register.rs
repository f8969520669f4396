//! Puts a new run in the journal, once for each key, and submits its first job.

use std::path::Path;
use std::time::Duration;

use bounded_command::Cancel;

use super::engine::Engine;
use super::update::Effects;
use crate::backend::Submission;
use crate::error::Error;
use crate::id::RunId;
use crate::model::decide::{Attachment, Observation};
use crate::model::paths::RunFolder;
use crate::model::record::{AttemptRecord, RunRecord};
use crate::model::result::RunEnd;
use crate::model::sweep::Role;
use crate::order::Order;
use crate::status::{Reason, SubmitOutcome, Submitted};
use crate::store::journal::{LockedRun, SaveError};
use crate::store::system::LockGuard;

enum Registration {
    New(Box<LockedRun>),
    Existing(RunId),
}

impl Engine {
    /// Returns a record for the order, which is not yet in the journal.
    pub(crate) fn new_record(
        &self,
        run: RunId,
        order: &Order,
        program: &Path,
    ) -> Result<RunRecord, Error> {
        let attempt = AttemptRecord::new(0, self.random()?, self.system.now());
        let folder = self.usual_folder(&run);
        let record = RunRecord::new(run, order.spec.clone(), folder, program.to_owned(), attempt);
        let role =
            order.sweep.as_ref().map_or(Role::Gang, |sweep| Role::new_sweep(sweep, &record.run));
        Ok(RunRecord { host: Some(self.system.host_name()), role, ..record })
    }

    pub(crate) fn usual_folder(&self, run: &RunId) -> RunFolder {
        RunFolder(self.work_folder.join("runs").join(run.as_str()))
    }

    /// Registers an attached run, and returns it with its lock.
    pub(crate) fn register_attached(
        &self,
        order: &Order,
        program: &Path,
    ) -> Result<LockedRun, Error> {
        self.journal.create_folders()?;
        loop {
            let run = RunId::from_random(self.random()?);
            if let (Some(lock), None) = (self.journal.try_lock(&run)?, self.journal.find(&run)?) {
                let record = RunRecord { attached: true, ..self.new_record(run, order, program)? };
                if let Some(locked) = self.insert(record, order, lock)? {
                    return Ok(locked);
                }
            }
        }
    }

    /// Registers a detached run and submits it. If its key has a run, it calls `reconcile` on that.
    pub(crate) fn submit(
        &self,
        order: &Order,
        program: &Path,
        cancel: &Cancel,
        reconcile: &dyn Fn(&RunId),
    ) -> Result<Submitted, Error> {
        let mut locked = loop {
            let run = match self.register_detached(order, program, cancel)? {
                Registration::New(locked) => break locked,
                Registration::Existing(run) => run,
            };
            // This may find the run half made, and free its key.
            reconcile(&run);
            let owner = order.spec.key.as_ref().map(|key| self.journal.key_owner(key));
            if owner.transpose()?.is_none_or(|owner| owner.as_ref() == Some(&run)) {
                return Ok(Submitted { run, outcome: SubmitOutcome::Existing, message: None });
            }
        };
        let answer = if locked.record.is_sweep() {
            self.submit_sweep(&mut locked, cancel)
        } else {
            self.first_submission(&mut locked, cancel)
        };
        let (outcome, message) = match answer {
            Ok(answer) => answer,
            Err(error @ (Error::Backend(_) | Error::Interrupted)) => return Err(error),
            // The run is recorded, and will go ahead. A caller who was told only of an error would
            // submit a second one.
            Err(error) => (SubmitOutcome::Unknown, Some(error.to_string())),
        };
        Ok(Submitted { run: locked.record.run.clone(), outcome, message })
    }

    pub(super) fn first_submission(
        &self,
        locked: &mut LockedRun,
        cancel: &Cancel,
    ) -> Result<(SubmitOutcome, Option<String>), Error> {
        let mut effects = Effects::default();
        if !cancel.is_cancelled() {
            effects = self.advance_unsubmitted(locked)?;
        }
        match &effects.submission {
            Some(Submission::Rejected(error)) => {
                // Nothing was submitted, so the key may be tried again once the cause is mended.
                self.journal.free_key(&locked.record)?;
                return Err(error.clone().into());
            }
            Some(Submission::Unknown(_)) => {
                for observation in self.observe(&[&locked.record], cancel) {
                    self.advance(locked, &observation, Attachment::Detached)?;
                }
            }
            _ if cancel.is_cancelled()
                && locked.record.is_new()
                && !locked.record.release_has_begun() =>
            {
                let message = "the submission was interrupted before it reached the scheduler";
                if self.abandon(locked, RunEnd::with_message(Reason::UserCancelled, message))? {
                    return Err(Error::Interrupted);
                }
            }
            _ => {}
        }
        let message = effects.stale_reason.or_else(|| locked.record.status().message);
        Ok(match (locked.record.attempt.jobs.is_empty(), effects.submission) {
            (false, _) => (SubmitOutcome::Created, None),
            (true, None) => (SubmitOutcome::Created, message),
            (true, Some(_)) => (SubmitOutcome::Unknown, message),
        })
    }

    pub(super) fn advance_unsubmitted(&self, locked: &mut LockedRun) -> Result<Effects, Error> {
        self.advance(locked, &Observation::empty(self.system.now()), Attachment::Detached)
    }

    fn register_detached(
        &self,
        order: &Order,
        program: &Path,
        cancel: &Cancel,
    ) -> Result<Registration, Error> {
        self.journal.create_folders()?;
        let key = order.spec.key.as_ref();
        while !cancel.is_cancelled() {
            let fresh = RunId::from_random(self.random()?);
            let run = match key {
                Some(key) => self.journal.bind_key(key, &fresh)?,
                None => Some(fresh),
            };
            match (run.as_ref().map(|run| self.journal.find(run)).transpose()?.flatten(), key) {
                (Some(record), Some(key)) if record.spec.identity != order.spec.identity => {
                    return Err(Error::KeyConflict { key: key.clone(), run: record.run });
                }
                (Some(record), Some(_)) => {
                    // Its registrar may not have synced it yet, and our caller will rely on it.
                    self.journal.sync_entry(&record)?;
                    return Ok(Registration::Existing(record.run));
                }
                (Some(_), None) => continue,
                (None, _) => {}
            }
            if let Some(run) = run
                && let Some(locked) = self.try_register(run, order, program)?
            {
                return Ok(Registration::New(Box::new(locked)));
            }
            self.system.sleep(Duration::from_millis(10), cancel);
        }
        Err(Error::Interrupted)
    }

    /// Registers a run under an id that has no entry. Whoever bound the key to that id may be about
    /// to register it too, or may have died first, or somebody may have deleted the entry.
    fn try_register(
        &self,
        run: RunId,
        order: &Order,
        program: &Path,
    ) -> Result<Option<LockedRun>, Error> {
        let Some(lock) = self.journal.try_lock(&run)? else { return Ok(None) };
        let mut record = self.new_record(run, order, program)?;
        let had_a_run = record.folder.is_used(&*self.system);
        let owner = order.spec.key.as_ref().map(|key| self.journal.key_owner(key)).transpose()?;
        let is_still_bound = owner.is_none_or(|owner| owner.as_ref() == Some(&record.run));
        if !is_still_bound || self.journal.find(&record.run)?.is_some() {
            return Ok(None);
        }
        // The deleted run's result, claim and logs must not pass for the new one's.
        if had_a_run {
            record.folder.0.set_extension(format!("{:08x}", self.random()? >> 96));
            self.journal.clear_cancel_request(&record.run)?;
            if let Some(sweep) = &order.sweep {
                record.role = Role::new_sweep(sweep, &RunId::from_random(self.random()?));
            }
        }
        self.insert(record, order, lock)
    }

    /// Returns `None` if another host registered the same id first.
    fn insert(
        &self,
        record: RunRecord,
        order: &Order,
        lock: LockGuard,
    ) -> Result<Option<LockedRun>, Error> {
        // A work folder that cannot be used is refused before there is a run to clean up.
        let created = record.attempt_folder().create(&*self.system);
        let checked = created.and_then(|()| self.system.check_hard_links(&record.folder.0));
        if let Err(error) = checked.and_then(|()| store_tasks(&record, order)) {
            let _ = (self.system.remove(&record.folder.0), self.journal.remove_lock(&record.run));
            return Err(error);
        }
        if !self.journal.insert(&record)? {
            return Ok(None);
        }
        tracing::info!(run = %record.run, profile = record.spec.profile, "run recorded");
        let mut locked = LockedRun::new(record, lock);
        // The secrets come last, so that they never lie where no release would find them.
        if order.spec.gang.has_secrets
            && let Err(error) = locked.record.folder.write_secrets(&*self.system, &order.secrets)
        {
            self.abandon(&mut locked, RunEnd::with_message(Reason::BootstrapFailed, &error))?;
            return Err(error);
        }
        Ok(Some(locked))
    }

    /// Ends a run that has no job. Returns `false` if another host has taken the run further.
    pub(super) fn abandon(&self, locked: &mut LockedRun, end: RunEnd) -> Result<bool, Error> {
        match self.withdraw(locked, end) {
            Ok(()) => {}
            Err(SaveError::Superseded) => return Ok(false),
            Err(SaveError::Failed(error)) => return Err(error),
        }
        if let Err(error) = self.advance_unsubmitted(locked) {
            tracing::warn!(run = %locked.record.run, %error, "a later reconciliation must end it");
        }
        Ok(true)
    }
}

fn store_tasks(record: &RunRecord, order: &Order) -> Result<(), Error> {
    let Some(sweep) = &order.sweep else { return Ok(()) };
    let retries = record.spec.retries.try_into().unwrap_or(u16::MAX);
    Ok(record.folder.sweep().create(sweep, record.spec.gang.plan.command(), retries)?)
}
