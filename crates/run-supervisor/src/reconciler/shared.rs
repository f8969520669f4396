//! Advances a run that other processes, on this host or another, may be advancing too.

use super::advance::stale_reason_of;
use super::engine::Engine;
use super::update::Effects;
use crate::error::Error;
use crate::model::decide::{Attachment, NextAction, Observation, decide};
use crate::model::queued::is_still_queued;
use crate::model::record::{Lifecycle, RunRecord};
use crate::model::time::Millis;
use crate::store::journal::LockedRun;

/// How long a new run is left to the process on another host that is still setting it up.
const REGISTRATION_TIMEOUT: Millis = 120_000;
/// How often an attached run's process shows other hosts that it is alive.
pub(super) const HEARTBEAT_INTERVAL: Millis = 60_000;
/// How long after its last heartbeat that process is believed dead.
const HEARTBEAT_TIMEOUT: Millis = 5 * HEARTBEAT_INTERVAL;

/// Who cleans up after a run that ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum CleanUp {
    Now,
    /// The caller does it for many runs together, so that they share its syncs.
    ByCaller,
}

impl Engine {
    /// Advances a run that was looked up without its lock, so that one lookup serves any number of
    /// runs. Afterwards `record` is the newest that is known.
    pub(super) fn advance_shared(
        &self,
        record: &mut RunRecord,
        observation: &Observation,
        cancel_requested: bool,
        clean_up: CleanUp,
    ) -> Result<Effects, Error> {
        if record.is_sweep() {
            return match self.lock_and_advance(record, observation, cancel_requested, clean_up) {
                Err(error) if error.is_read_only() => {
                    Ok(Effects { stale_reason: Some(error.to_string()), ..held_elsewhere() })
                }
                advanced => advanced,
            };
        }
        // Usually nothing has changed, and that can be found out without a lock.
        if !record.attached && !record.release_has_begun() && !cancel_requested {
            if is_still_queued(record, observation)
                && !record.attempt_folder().is_claimed(&*self.system)?
            {
                return Ok(Effects::default());
            }
            let (decided, effects) = self.preview(record, observation, cancel_requested)?;
            if decided.is_some_and(|decided| decided == *record) {
                return Ok(effects);
            }
        }
        match self.lock_and_advance(record, observation, cancel_requested, clean_up) {
            // A caller who may only read is told what a writer would conclude.
            Err(error) if error.is_read_only() && !record.attached => {
                let (decided, effects) = self.preview(record, observation, cancel_requested)?;
                let Some(decided) = decided else {
                    return Ok(Effects {
                        stale_reason: Some(error.to_string()),
                        ..held_elsewhere()
                    });
                };
                *record = decided;
                Ok(effects)
            }
            Err(error) if error.is_read_only() => Ok(held_elsewhere()),
            advanced => advanced,
        }
    }

    /// Decides without writing anything. It returns the record that would be saved, or `None` if
    /// something would have to be done at the scheduler.
    fn preview(
        &self,
        record: &RunRecord,
        observation: &Observation,
        cancel_requested: bool,
    ) -> Result<(Option<RunRecord>, Effects), Error> {
        let (mut decided, mut effects) = (record.clone(), Effects::default());
        loop {
            let (inputs, _) =
                self.inputs(&decided, observation, cancel_requested, Attachment::Detached)?;
            effects.progress = Some((&inputs.files).into());
            match decide(&mut decided, &inputs) {
                NextAction::Close | NextAction::Adopted => continue,
                NextAction::Wait => {}
                NextAction::WaitStale => effects.stale_reason = stale_reason_of(observation),
                NextAction::End(end) => {
                    decided.lifecycle = Lifecycle::Ended { at: inputs.now, end }
                }
                _ => return Ok((None, effects)),
            }
            break;
        }
        Ok((Some(decided), effects))
    }

    fn lock_and_advance(
        &self,
        record: &mut RunRecord,
        observation: &Observation,
        cancel_requested: bool,
        clean_up: CleanUp,
    ) -> Result<Effects, Error> {
        let lock = self.journal.try_lock(&record.run)?;
        let current = self.journal.load(&record.run)?;
        if current != *record {
            *record = current;
            if lock.is_some() && record.end().is_some() {
                self.clean_up(&[record])?;
            }
            return Ok(Effects { was_outdated: true, ..Effects::default() });
        }
        let Some(lock) = lock else { return Ok(held_elsewhere()) };
        if self.is_held_on_another_host(record, observation, cancel_requested)? {
            return Ok(held_elsewhere());
        }
        // An attached run's process holds the lock for as long as it lives.
        let attachment = if record.attached { Attachment::Orphaned } else { Attachment::Detached };
        let mut locked = LockedRun::new(current, lock);
        let effects = match clean_up {
            CleanUp::Now => self.advance(&mut locked, observation, attachment)?,
            CleanUp::ByCaller => {
                self.advance_without_clean_up(&mut locked, observation, attachment)?
            }
        };
        *record = locked.record;
        Ok(effects)
    }

    /// A free lock says nothing about a process on another host. An attached run is therefore taken
    /// from such a process only when it has no job left that we could end by mistake.
    fn is_held_on_another_host(
        &self,
        record: &RunRecord,
        observation: &Observation,
        cancel_requested: bool,
    ) -> Result<bool, Error> {
        if !self.is_from_another_host(record) {
            return Ok(false);
        }
        let age = |time: Millis| self.system.now().saturating_sub(time);
        if !record.attached {
            let is_being_set_up = record.is_new() && record.lifecycle == Lifecycle::Submitting;
            return Ok(is_being_set_up
                && !cancel_requested
                && age(record.created) < REGISTRATION_TIMEOUT);
        }
        if observation.live_jobs().is_none_or(|jobs| !jobs.is_empty()) {
            return Ok(true);
        }
        Ok(!cancel_requested && age(self.journal.last_heartbeat(record)?) < HEARTBEAT_TIMEOUT)
    }
}

fn held_elsewhere() -> Effects {
    Effects { is_held_elsewhere: true, ..Effects::default() }
}
