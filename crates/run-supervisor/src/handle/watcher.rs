//! The watched runs of one supervisor, and the threads that do its async calls' blocking work.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{fmt, slice};

use super::feed::StatusFeed;
use super::pool::Pool;
use super::{cancellation, oneshot};
use crate::error::Error;
use crate::id::RunId;
use crate::model::paths::RunFolder;
use crate::reconciler::driver::Driver;
use crate::reconciler::update::Interest;
use crate::status::Status;
use crate::sync::lock;

const SUBMISSION_THREADS: usize = 3;

/// Each kind of work has its own pool, so that a slow scheduler or a large log delays no other
/// kind. With the reconciler and the local backend's reaper, that makes seven threads at most.
pub(crate) struct Watcher {
    pub(crate) driver: Arc<Driver>,
    pub(crate) submissions: Arc<Pool>,
    /// Reads entries and records cancellations.
    pub(crate) journal_calls: Arc<Pool>,
    pub(super) log_reads: Arc<Pool>,
    runs: Mutex<HashMap<RunId, Weak<SharedWatch>>>,
}

/// What all handles, futures and streams of one run share. The run is watched while this exists.
pub(crate) struct SharedWatch {
    pub(super) run: RunId,
    /// Where the logs are. An attached run has none.
    pub(super) log_folder: Option<RunFolder>,
    pub(super) feed: Arc<StatusFeed>,
    pub(super) watcher: Arc<Watcher>,
}

impl Watcher {
    pub(crate) fn new(driver: Arc<Driver>) -> Arc<Self> {
        Arc::new(Self {
            driver,
            submissions: Pool::new("run-submit", SUBMISSION_THREADS),
            journal_calls: Pool::new("run-journal", 1),
            log_reads: Pool::new("run-output", 1),
            runs: Mutex::default(),
        })
    }

    /// Returns the watch of a live run, if it has one. This does no I/O.
    pub(crate) fn find(&self, run: &RunId) -> Option<Arc<SharedWatch>> {
        let watch = lock(&self.runs).get(run)?.upgrade();
        watch.filter(|watch| !watch.feed.is_closed())
    }

    /// Returns the run's watch. If it has none, this reads the run's entry and begins one.
    pub(crate) fn watch(self: &Arc<Self>, run: &RunId) -> Result<Arc<SharedWatch>, Error> {
        self.find(run).map_or_else(|| self.begin(self.read(run)?), Ok)
    }

    /// Returns a watch of each live run. All entries are read before any watch begins, so that the
    /// runs share their first lookup.
    pub(crate) fn watch_live(
        self: &Arc<Self>,
    ) -> Result<Vec<Result<Arc<SharedWatch>, Error>>, Error> {
        let mut live = self.driver.engine.journal.live_runs()?;
        live.retain(|run| !run.is_sweep_job());
        live.sort();
        let entries: Vec<_> = live.iter().map(|run| self.read(run)).collect();
        Ok(entries.into_iter().map(|entry| self.begin(entry?)).collect())
    }

    fn read(self: &Arc<Self>, run: &RunId) -> Result<SharedWatch, Error> {
        let record = self.driver.engine.journal.load(run)?;
        Ok(SharedWatch {
            run: run.clone(),
            feed: Arc::new(StatusFeed::new(record.status())),
            log_folder: (!record.attached).then_some(record.folder),
            watcher: self.clone(),
        })
    }

    fn begin(&self, watch: SharedWatch) -> Result<Arc<SharedWatch>, Error> {
        if let Some(existing) = self.find(&watch.run) {
            return Ok(existing);
        }
        let watch = Arc::new(watch);
        let (run, phase) = (&watch.run, watch.feed.latest().phase);
        if !phase.is_terminal() {
            let counters = &self.driver.engine.counters;
            counters.set_phase(run, phase);
            let subscribed =
                self.driver.subscribe(slice::from_ref(run), Interest::Changes, watch.feed.clone());
            watch.feed.keep(Some(subscribed.inspect_err(|_| _ = counters.forget(run))?));
            lock(&self.runs).insert(run.clone(), Arc::downgrade(&watch));
        }
        Ok(watch)
    }

    pub(crate) async fn cancel(&self, run: RunId) -> Result<Status, Error> {
        let (driver, (reply, ended)) = (self.driver.clone(), oneshot::channel());
        let begin = move || cancellation::begin(&driver, &run, reply);
        self.journal_calls.execute(Duration::ZERO, begin)?;
        let status = ended.await??;
        // The reconciler may have told us before it told the run's handles.
        if let Some(watch) = self.find(&status.run) {
            watch.feed.publish(status.clone());
        }
        Ok(status)
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}

impl Drop for SharedWatch {
    fn drop(&mut self) {
        self.feed.keep(None);
        let mut runs = lock(&self.watcher.runs);
        // A newer watch may have taken our place.
        if runs.get(&self.run).is_some_and(|watch| watch.strong_count() == 0) {
            runs.remove(&self.run);
        }
    }
}
