//! All sessions of a server. It keeps each one's files and stream in step with its run.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bootstrap_cred::{Authority, MAX_LIFETIME};
use futures_core::Stream;
use run_supervisor::{Event, RunHandle, RunId, Status, Supervisor};
use worker_gate::policy_gate::reserve_file_descriptors;

use super::executor::Executor;
use super::slot::{AttemptState, Slot, StoredState};
use crate::error::{Error, StreamEnd};
use crate::store::shared_folder::SharedFolder;
use crate::store::state_folder::{SessionRecord, StateFolder};
use crate::sync::lock;
use crate::transport::event_loop::EventLoop;

/// How often the credential of a job that is still queued is replaced by a fresh one.
const RENEWAL_INTERVAL: Duration = Duration::from_hours(24);
/// How soon a cancellation is repeated if the run is still live.
const CANCEL_RETRY_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Registry {
    pub(super) runs: Supervisor,
    pub(super) state_folder: StateFolder,
    pub(super) shared_folder: SharedFolder,
    pub(super) authority: Authority,
    pub(super) event_loop: EventLoop,
    pub(super) executor: Arc<Executor>,
    idle_timeout: Duration,
    slots: Mutex<HashMap<RunId, Arc<Slot>>>,
    /// Held while a session is added or a worker is admitted, so that none is after the stop.
    pub(super) is_stopped: Mutex<bool>,
}

impl Registry {
    /// Opens the folders, and takes up the sessions that an earlier process left.
    pub(super) fn open(
        runs: Supervisor,
        state_folder: StateFolder,
        shared_folder: SharedFolder,
        idle_timeout: Duration,
    ) -> Result<Arc<Self>, Error> {
        let registry = Arc::new(Self {
            runs,
            authority: state_folder.authority()?,
            state_folder,
            shared_folder,
            event_loop: EventLoop::new()?,
            executor: Arc::default(),
            idle_timeout,
            slots: Mutex::default(),
            is_stopped: Mutex::new(false),
        });
        for run in registry.state_folder.sessions()? {
            match registry.add(&run) {
                Ok(_) => {}
                Err(Error::Ended { .. } | Error::Run(run_supervisor::Error::UnknownRun { .. })) => {
                    registry.remove_leftovers(&run);
                }
                Err(error) => tracing::warn!(%run, %error, "cannot take up a session"),
            }
        }
        Ok(registry)
    }

    pub(super) fn find(&self, run: &RunId) -> Option<Arc<Slot>> {
        lock(&self.slots).get(run).cloned()
    }

    pub(super) fn slots(&self) -> Vec<Arc<Slot>> {
        lock(&self.slots).values().cloned().collect()
    }

    /// Makes sure that `more` further sessions can each have a socket and a position file.
    pub(super) fn reserve_files(&self, more: usize) -> Result<u32, Error> {
        let files = u32::try_from(2 * (lock(&self.slots).len() + more)).unwrap_or(u32::MAX);
        reserve_file_descriptors(files)?;
        Ok(files)
    }

    /// Returns the session of a live run, and records it first if it is new.
    pub(super) fn add(self: &Arc<Self>, run: &RunId) -> Result<Arc<Slot>, Error> {
        let is_stopped = lock(&self.is_stopped);
        if *is_stopped {
            return Err(Error::ServerStopped);
        } else if let Some(slot) = self.find(run) {
            return Ok(slot);
        }
        let handle = self.watch_live(run)?;
        let status = handle.status();
        let saved = self.state_folder.read_record(run)?;
        let new = SessionRecord { attempt: status.epoch, worker: None, replaces_worker: false };
        let record = saved.unwrap_or(new);
        let attempt = self.new_attempt(run, &record);
        let slot = Arc::new(Slot::new(handle, record, saved.is_some(), attempt)?);
        // A worker may dial as soon as its credential is there.
        lock(&self.slots).insert(run.clone(), slot.clone());
        self.on_status(&slot, &status);
        self.executor.spawn(self.clone().follow(slot.clone()));
        Ok(slot)
    }

    /// Watches a run, and fails if it has ended.
    pub(super) fn watch_live(&self, run: &RunId) -> Result<RunHandle, Error> {
        let handle = self.runs.watch(run)?;
        match handle.status() {
            status if status.phase.is_terminal() => Err(Error::Ended { status: status.into() }),
            _ => Ok(handle),
        }
    }

    /// Brings the session's files up to date: its record, and a credential if it has no worker.
    pub(super) fn write_files(&self, slot: &Slot, stored: &mut StoredState) -> Result<(), Error> {
        if stored.removed_at.is_some() {
            return Ok(());
        } else if !stored.is_saved {
            self.state_folder.write_record(slot.run.id(), &stored.record)?;
            stored.is_saved = true;
        }
        let is_due = stored.credential_issued.is_none_or(|at| at.elapsed() >= RENEWAL_INTERVAL);
        if stored.record.worker.is_none() && is_due && !slot.has_ended() {
            let credential =
                self.authority.issue(&slot.claims(stored.record.attempt), MAX_LIFETIME)?;
            self.shared_folder.write_credential(&credential)?;
            stored.credential_issued = Some(Instant::now());
        }
        Ok(())
    }

    /// Closes idle sessions, releases the jobs of closed ones, and repeats writes that failed.
    pub(super) fn tick(&self) {
        for slot in self.slots() {
            let (run, mut stored) = (slot.run.id(), lock(&slot.stored));
            if let Some(removed_at) = stored.removed_at {
                self.forget_unless_unread(&slot, removed_at);
                continue;
            }
            if slot.idle_time() >= self.idle_timeout && !slot.has_ended() {
                tracing::info!(%run, "closing an idle session");
                slot.end(StreamEnd::Idle(self.idle_timeout));
            }
            let is_due =
                stored.cancel_requested.is_none_or(|at| at.elapsed() >= CANCEL_RETRY_INTERVAL);
            if slot.has_ended() && is_due {
                stored.cancel_requested = Some(Instant::now());
                let (run, cancelled) = (run.clone(), slot.run.cancel());
                self.executor.spawn(async move {
                    if let Err(error) = cancelled.await {
                        tracing::warn!(%run, %error, "cannot release a session's job yet");
                    }
                });
            }
            if let Err(error) = self.write_files(&slot, &mut stored) {
                tracing::warn!(%run, %error, "cannot write a session's files, and will try again");
            }
        }
    }

    /// Ends every stream of this process. The sessions themselves go on.
    pub(super) fn disconnect_all(&self) {
        let slots = std::mem::take(&mut *lock(&self.slots));
        slots.values().for_each(|slot| slot.end(StreamEnd::ServerStopped));
    }

    async fn follow(self: Arc<Self>, slot: Arc<Slot>) {
        let mut events = slot.run.events();
        while let Some(event) = poll_fn(|context| Pin::new(&mut events).poll_next(context)).await {
            match event {
                Ok(Event::Status(status)) => self.on_status(&slot, &status),
                Ok(_) => {}
                // Without its record the worker is refused, and so ends its job.
                Err(error) => self.finish(&slot, StreamEnd::Broken(error.to_string())),
            }
        }
    }

    fn on_status(&self, slot: &Slot, status: &Status) {
        if status.phase.is_terminal() {
            return self.finish(slot, StreamEnd::RunEnded(status.clone().into()));
        }
        let mut stored = lock(&slot.stored);
        // A requeued job may wait for days, and the service must not wait for its worker that long.
        let (old, attempt) = (stored.record, status.epoch + u64::from(status.requeued));
        if attempt > old.attempt {
            let replaces_worker = old.replaces_worker || old.worker.is_some();
            stored.record = SessionRecord { attempt, worker: None, replaces_worker };
            (stored.is_saved, stored.credential_issued) = (false, None);
            self.shared_folder.remove_credential(&slot.claims(old.attempt));
            slot.replace_attempt(self.new_attempt(&status.run, &stored.record));
            tracing::info!(run = %status.run, attempt, "a session has a new attempt");
        }
        slot.note_phase(status.phase);
        // The next tick tries again, and logs the error.
        let _ = self.write_files(slot, &mut stored);
    }

    fn new_attempt(&self, run: &RunId, record: &SessionRecord) -> AttemptState {
        let file = self.state_folder.position_file(run, record.attempt);
        AttemptState::new(record, file, &self.event_loop)
    }

    fn finish(&self, slot: &Slot, end: StreamEnd) {
        let mut stored = lock(&slot.stored);
        slot.end(end);
        self.shared_folder.remove_credential(&slot.claims(stored.record.attempt));
        self.state_folder.remove_session(slot.run.id());
        self.forget_unless_unread(slot, *stored.removed_at.insert(Instant::now()));
    }

    /// A worker's last output stays readable for the idle timeout after its run has ended.
    fn forget_unless_unread(&self, slot: &Slot, removed_at: Instant) {
        if slot.inspect(|it| it.stream.unread() == 0) || removed_at.elapsed() >= self.idle_timeout {
            lock(&self.slots).remove(slot.run.id());
        }
    }

    /// Removes the files of a session whose run ended while no server was running.
    fn remove_leftovers(&self, run: &RunId) {
        if let (Ok(Some(record)), Ok(id)) =
            (self.state_folder.read_record(run), run.as_str().parse())
        {
            self.shared_folder.remove_credential(&bootstrap_cred::Claims::new(
                id,
                record.attempt,
                0,
            ));
        }
        self.state_folder.remove_session(run);
    }
}
