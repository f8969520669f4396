//! The calls for async programs.

use std::time::Duration;

use bounded_command::Cancel;

use super::runs::Supervisor;
use crate::error::Error;
use crate::handle::run_handle::RunHandle;
use crate::id::RunId;
use crate::metrics::Metrics;
use crate::order::Order;
use crate::status::{Status, Submitted};

impl Supervisor {
    /// Starts to watch a run, and returns its handle. All watched runs share one thread, and one
    /// lookup at the scheduler.
    ///
    /// Unless the run is already watched, this reads its journal entry on the calling thread.
    /// [`watch_async`](Self::watch_async) does that in the background.
    ///
    /// # Errors
    /// Fails if the run is unknown, or if its entry cannot be read.
    pub fn watch(&self, run: &RunId) -> Result<RunHandle, Error> {
        self.watcher.watch(run).map(RunHandle)
    }

    /// Does what [`watch`](Self::watch) does, without blocking the executor.
    ///
    /// # Errors
    /// Fails as `watch` does.
    pub fn watch_async(
        &self,
        run: &RunId,
    ) -> impl Future<Output = Result<RunHandle, Error>> + Send + use<> {
        let (runs, run) = (self.clone(), run.clone());
        async move {
            if let Some(watch) = runs.watcher.find(&run) {
                return Ok(RunHandle(watch));
            }
            let pool = runs.watcher.journal_calls.clone();
            pool.call(Duration::ZERO, move || runs.watch(&run))?.await?
        }
    }

    /// Watches every run that has not ended, as a service does when it starts. It returns one
    /// result for each, so that an entry which cannot be read does not affect the others.
    ///
    /// # Errors
    /// Fails if the journal cannot be listed.
    pub fn watch_live(
        &self,
    ) -> impl Future<Output = Result<Vec<Result<RunHandle, Error>>, Error>> + Send + use<> {
        let (watcher, pool) = (self.watcher.clone(), self.watcher.journal_calls.clone());
        let watch_all =
            move || Ok(watcher.watch_live()?.into_iter().map(|it| it.map(RunHandle)).collect());
        async move { pool.call(Duration::ZERO, watch_all)?.await? }
    }

    /// Does what [`submit`](Self::submit) does, without blocking the executor. `make_order` is
    /// called in the background too, because hashing pinned files may take long.
    ///
    /// Three submissions are made at a time, and the others wait their turn. If the future is
    /// dropped before its turn, nothing happens. After that, the submission is carried through.
    ///
    /// # Errors
    /// Fails if `make_order` does, or as `submit` does.
    pub fn submit_async<F, E>(
        &self,
        make_order: F,
    ) -> impl Future<Output = Result<Submitted, E>> + Send + use<F, E>
    where
        F: FnOnce() -> Result<Order, E> + Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let (runs, pool) = (self.clone(), self.watcher.submissions.clone());
        let submit = move || Ok(runs.submit(&make_order()?, &Cancel::new())?);
        async move {
            let submitted = pool.call(Duration::ZERO, submit)?;
            submitted.await?
        }
    }

    /// Does what [`cancel`](Self::cancel) does, without blocking the executor. Once the future has
    /// been polled, the cancellation is carried through even if the future is dropped.
    ///
    /// # Errors
    /// Fails as `cancel` does.
    pub fn cancel_async(
        &self,
        run: &RunId,
    ) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let (watcher, run) = (self.watcher.clone(), run.clone());
        async move { watcher.cancel(run).await }
    }

    /// Returns the counters of runs and of calls to the scheduler, without any I/O.
    #[must_use]
    pub fn metrics(&self) -> Metrics {
        self.engine().counters.read()
    }
}
