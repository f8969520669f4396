//! Follows one attempt's gang to its outcome.
//!
//! Starts and ordinary ends are learnt from the workers. The scheduler is asked only for what they
//! cannot say: why the job waits, and that it ended without them.

use std::time::{Duration, Instant};

use gang_run::{Gang, Outcome};

use super::{Controller, FILE_INTERVAL, tolerate};
use crate::model::record::Lifecycle;
use crate::reconciler::schedule::PollSchedule;
use crate::store::system::Millis;
use crate::{Error, Event};

/// The longest that an interrupt goes unnoticed.
const TICK: Duration = Duration::from_millis(50);

impl Controller<'_> {
    pub(super) fn follow(&mut self, gang: &Gang, epoch: u64) -> Result<Outcome, Error> {
        let mut pace = PollSchedule::new(self.engine.poll_interval, self.now());
        let half_life = self.credential_lifetime.as_millis() as Millis / 2;
        let (mut read_at, mut issued_at) = (self.now(), self.now());
        let (mut claimed, mut stopped) = (false, false);
        loop {
            match gang.next_event(Instant::now() + TICK) {
                Some(gang_run::Event::Ended(outcome)) => return Ok(outcome),
                Some(event) => self.hear(event, gang, &mut pace),
                None => {}
            }
            let now = self.now();
            if now.abs_diff(read_at) >= FILE_INTERVAL || self.interrupt.is_cancelled() {
                read_at = now;
                claimed |= self.read_files(gang, epoch)?;
            }
            if stopped {
                continue;
            }
            if !self.locked.record.is_over() && pace.is_due(now) {
                self.ask_scheduler(gang);
                pace.looked(self.now());
            }
            stopped = self.stop_if_over(gang, epoch);
            // A job may count as running while its nodes still boot, so only its claim ends this.
            if !stopped && !claimed && now.abs_diff(issued_at) >= half_life {
                issued_at = now;
                // The old ones have half their life left, and the job may have spent some of them.
                tolerate(self.host().and_then(|host| host.issue()));
            }
        }
    }

    fn hear(&mut self, event: gang_run::Event, gang: &Gang, pace: &mut PollSchedule) {
        use gang_run::Event::{Admitted, Disconnected, Reconnected, Started};
        // Only the scheduler can tell a suspended job from a cut link.
        if matches!(event, Disconnected { .. }) {
            pace.restart(self.now());
        } else {
            gang.set_suspended(false);
            pace.relax(self.now());
        }
        let is_waiting =
            matches!(self.locked.record.stage, Lifecycle::Submitting | Lifecycle::Pending);
        match event {
            Admitted { .. } if is_waiting => {
                self.locked.record.stage = Lifecycle::Active;
                if tolerate(self.engine.journal.save(&mut self.locked)).is_some() {
                    self.tell(self.locked.record.status());
                }
            }
            Started { world_size, .. } => (self.events)(Event::Started { world_size }),
            Disconnected { node, .. } => (self.events)(Event::Disconnected { node }),
            Reconnected { node, .. } => (self.events)(Event::Reconnected { node }),
            _ => {}
        }
    }

    /// Says whether a job has claimed the attempt.
    fn read_files(&mut self, gang: &Gang, epoch: u64) -> Result<bool, Error> {
        match self.notice_cancel() {
            Err(error) if self.interrupt.is_cancelled() => return Err(error),
            noticed => tolerate(noticed).unwrap_or_default(),
        }
        let files = self.locked.record.folder.attempt(epoch).files(&*self.engine.system);
        let files = tolerate(files).unwrap_or_default();
        if files.winner.is_some() {
            gang.job_started();
        }
        if files.left {
            gang.workers_gone();
        }
        Ok(files.winner.is_some())
    }

    fn ask_scheduler(&mut self, gang: &Gang) {
        let progress = tolerate(self.advance(self.interrupt));
        if let Some(suspended) = progress.and_then(|progress| progress.suspended) {
            gang.set_suspended(suspended);
        }
        if self.locked.record.stage == Lifecycle::Active {
            gang.job_started();
        }
    }

    fn stop_if_over(&self, gang: &Gang, epoch: u64) -> bool {
        let record = &self.locked.record;
        let is_over = record.is_over() || record.epoch.number != epoch;
        if is_over {
            if !matches!(record.stage, Lifecycle::Releasing { cut_short: Some(_), .. }) {
                gang.workers_gone();
            }
            gang.stop();
        }
        is_over
    }
}
