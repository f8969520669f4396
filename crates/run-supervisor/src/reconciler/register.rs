//! Puts a new run in the journal, once for each key.

use std::path::Path;
use std::time::Duration;

use bounded_command::Cancel;

use super::{advance::Progress, engine::Engine};
use crate::error::At;
use crate::model::record::{AttemptRecord, Lifecycle, RunRecord};
use crate::model::verdict::RunEnd;
use crate::store::journal::LockedRun;
use crate::store::system::Lock;
use crate::store::work_folder::RunFolder;
use crate::{Error, Order, Reason, RunId, Submission, SubmitOutcome, Submitted};

enum Registration {
    New(Box<LockedRun>),
    Existing(RunId),
}

impl Engine {
    /// A record for the order, which is not yet in the journal.
    pub(crate) fn draft(
        &self,
        run: RunId,
        order: &Order,
        program: &Path,
        attached: bool,
    ) -> Result<RunRecord, Error> {
        let now = self.system.now();
        Ok(RunRecord {
            folder: RunFolder(self.work_folder.join("runs").join(run.as_str())),
            run,
            created: now,
            attached,
            terms: order.terms.clone(),
            program: program.to_owned(),
            retries_used: 0,
            epoch: AttemptRecord::new(0, self.random()?, now),
            stage: Lifecycle::Submitting,
        })
    }

    pub(crate) fn random(&self) -> Result<u128, Error> {
        self.system.random().at("/dev/urandom".as_ref())
    }

    /// Records an attached run, and keeps its lock.
    pub(crate) fn register_attached(
        &self,
        order: &Order,
        program: &Path,
    ) -> Result<LockedRun, Error> {
        self.journal.create_folders()?;
        loop {
            let run = RunId::from_random(self.random()?);
            if let (Some(lock), None) = (self.journal.try_lock(&run)?, self.journal.find(&run)?) {
                return self.record(self.draft(run, order, program, true)?, order, lock);
            }
        }
    }

    /// Records a detached run and submits it, unless its key has a run.
    pub(crate) fn submit(
        &self,
        order: &Order,
        program: &Path,
        cancel: &Cancel,
    ) -> Result<Submitted, Error> {
        let mut locked = match self.register_detached(order, program, cancel)? {
            Registration::New(locked) => locked,
            Registration::Existing(run) => {
                // The run is there whatever this meets, and the next reconciliation meets it again.
                let _ = self.reconcile(std::slice::from_ref(&run), cancel);
                // That may have found it half made, and freed the key.
                if let Some(key) = &order.terms.key
                    && self.journal.key_owner(key)?.as_ref() != Some(&run)
                {
                    return self.submit(order, program, cancel);
                }
                return Ok(Submitted { run, outcome: SubmitOutcome::Existing, message: None });
            }
        };
        let (outcome, message) = match self.first_submission(&mut locked, cancel) {
            Ok(answer) => answer,
            Err(rejection @ Error::Backend(_)) => return Err(rejection),
            // The run is recorded, and will go ahead. A caller who was told only of an error would
            // submit a second one.
            Err(error) => (SubmitOutcome::Unknown, Some(error.to_string())),
        };
        Ok(Submitted { run: locked.record.run.clone(), outcome, message })
    }

    fn first_submission(
        &self,
        locked: &mut LockedRun,
        cancel: &Cancel,
    ) -> Result<(SubmitOutcome, Option<String>), Error> {
        let Progress { submission, status, .. } = self.advance_now(locked, cancel)?;
        match &submission {
            Some(Submission::Rejected(error)) => {
                // Nothing was submitted, so the key may be tried again once the cause is mended.
                self.journal.free_key(&locked.record)?;
                return Err(error.clone().into());
            }
            Some(Submission::Unknown(_)) => drop(self.advance_now(locked, cancel)?),
            _ => {}
        }
        Ok(match (locked.record.epoch.jobs.is_empty(), submission) {
            (false, _) => (SubmitOutcome::Created, None),
            (true, None) => (SubmitOutcome::Created, status.message),
            (true, Some(_)) => (SubmitOutcome::Unknown, status.message),
        })
    }

    fn register_detached(
        &self,
        order: &Order,
        program: &Path,
        cancel: &Cancel,
    ) -> Result<Registration, Error> {
        self.journal.create_folders()?;
        let key = order.terms.key.as_ref();
        while !cancel.is_cancelled() {
            let fresh = RunId::from_random(self.random()?);
            let run = match key {
                Some(key) => self.journal.bind_key(key, &fresh)?,
                None => Some(fresh),
            };
            let Some(run) = run else { continue };
            let existing = |record: RunRecord| match key {
                Some(key) if record.terms.identity != order.terms.identity => {
                    Err(Error::KeyConflict { key: key.clone(), run: record.run })
                }
                _ => Ok(Registration::Existing(record.run)),
            };
            match (self.journal.find(&run)?, key) {
                (Some(record), Some(_)) => return existing(record),
                (Some(_), None) => continue,
                (None, _) => {}
            }
            // Whoever bound the key may be about to record the run, or may have died first.
            if let Some(lock) = self.journal.try_lock(&run)? {
                let still_bound = key.map(|key| self.journal.key_owner(key)).transpose()?;
                if still_bound.is_none_or(|owner| owner.as_ref() == Some(&run))
                    && self.journal.find(&run)?.is_none()
                {
                    let locked =
                        self.record(self.draft(run, order, program, false)?, order, lock)?;
                    return Ok(Registration::New(Box::new(locked)));
                }
            }
            self.system.sleep(Duration::from_millis(10), cancel);
        }
        Err(Error::Interrupted)
    }

    fn record(&self, record: RunRecord, order: &Order, lock: Lock) -> Result<LockedRun, Error> {
        // A work folder that cannot be written is refused before there is a run to clean up.
        record.attempt_folder().create(&*self.system)?;
        let mut locked = LockedRun::unsaved(record, lock);
        self.journal.save(&mut locked)?;
        tracing::info!(run = %locked.record.run, profile = locked.record.terms.profile, "run recorded");
        // Only now, so that secrets never lie where no release would find them.
        if order.terms.gang.has_secrets
            && let Err(error) = locked.record.folder.write_secrets(&*self.system, &order.secrets)
        {
            self.abandon(&mut locked, RunEnd::saying(Reason::BootstrapFailed, &error));
            self.journal.free_key(&locked.record)?;
            return Err(error);
        }
        Ok(locked)
    }

    /// Begins to release a run that we failed to set up. Reconciliation finishes what this cannot.
    pub(crate) fn abandon(&self, locked: &mut LockedRun, verdict: RunEnd) {
        locked.record.begin_release(Some(verdict), self.system.now());
        if let Err(error) = self.advance_now(locked, &Cancel::new()) {
            tracing::warn!(run = %locked.record.run, %error, "cannot record the release");
        }
    }
}
