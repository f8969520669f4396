//! The supervisor, and its calls that list, follow and end runs.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bounded_command::Cancel;

use super::prune::prune;
use crate::error::Error;
use crate::handle::watcher::Watcher;
use crate::id::RunId;
use crate::reconciler::driver::Driver;
use crate::reconciler::engine::Engine;
use crate::reconciler::inbox::{CANCEL_CHECK_INTERVAL, Inbox};
use crate::reconciler::update::{Interest, RunView};
use crate::status::{Event, Status};

/// How long a wait gives the scheduler to answer even if its deadline has passed.
const FIRST_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a call waits for the reconciler before it reads the journal for itself.
pub(super) const BUSY_TIMEOUT: Duration = Duration::from_millis(500);

/// Starts, follows and ends the runs of one state folder.
///
/// Any number of threads, processes and hosts may use the same folder at once. A supervisor is
/// cheap to clone. All calls on it and its clones share one background thread, which exists only
/// while some call waits, and which asks the scheduler about all their runs together. If no call is
/// waiting, a request for many statuses asks the scheduler itself.
///
/// ```standalone_crate
/// use run_supervisor::gang_run::Plan;
/// use run_supervisor::{Cancel, Order, Phase, Placement, Supervisor};
/// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
/// # if let Some(code) = run_supervisor::worker_entry() { return Ok(code); }
/// # let folder = tempfile::tempdir()?;
/// # let (state, work) = (folder.path().join("state"), folder.path().join("work"));
///
/// let runs = Supervisor::builder(state, work).build()?;
/// let plan = Plan::builder(["/bin/sleep", "600"]).build()?;
/// let order = Order::builder("demo", Placement::local(), plan).build()?;
///
/// let never = Cancel::new();
/// let run = runs.submit(&order, &never)?.run;
/// assert!(!runs.status(&run, &never)?.phase.is_terminal());
/// assert_eq!(runs.cancel(&run, &never)?.phase, Phase::Cancelled);
/// # Ok(std::process::ExitCode::SUCCESS) }
/// ```
#[derive(Clone, Debug)]
pub struct Supervisor {
    pub(super) driver: Arc<Driver>,
    pub(super) watcher: Arc<Watcher>,
    /// `None` stands for the running program.
    pub(super) program: Option<PathBuf>,
    pub(super) credential_lifetime: Duration,
}

impl Supervisor {
    pub(super) fn engine(&self) -> &Engine {
        &self.driver.engine
    }

    /// Returns the id of every run in the journal, in alphabetical order. To sort runs by age, use
    /// [`Status::created`]. The runs that are the jobs of a sweep are left out.
    ///
    /// # Errors
    /// Fails if the journal's folders cannot be listed.
    pub fn list(&self) -> Result<Vec<RunId>, Error> {
        self.with_ended_runs(self.engine().journal.live_runs()?)
    }

    /// Turns the ids of the live runs into what [`list`](Self::list) returns.
    pub(super) fn with_ended_runs(&self, mut runs: Vec<RunId>) -> Result<Vec<RunId>, Error> {
        runs.extend(self.engine().journal.ended_runs()?);
        runs.retain(|run| !run.is_sweep_job());
        runs.sort();
        runs.dedup();
        Ok(runs)
    }

    /// Returns the statuses of those runs that the journal shows as ended. They need no lookup, so
    /// they need not wait while the reconciler is busy with a slow scheduler.
    pub(super) fn already_ended(&self, runs: &[RunId]) -> Vec<Status> {
        let records = runs.iter().filter_map(|run| self.engine().journal.load(run).ok());
        records.filter(|record| record.end().is_some()).map(|record| record.status()).collect()
    }

    /// Waits until a run has ended, and returns its final status.
    ///
    /// The wait outlasts any outage of the scheduler, and retries the run if its order allows
    /// that. It gives the scheduler a second to answer even if the deadline is sooner, so a short
    /// wait may never hear from a slow scheduler: to poll, use [`status`](Self::status).
    ///
    /// # Errors
    /// Returns [`Error::TimedOut`] at the deadline and [`Error::Interrupted`] once `cancel` is
    /// cancelled, and otherwise fails as [`status`](Self::status) does. The run goes on.
    pub fn wait(
        &self,
        run: &RunId,
        deadline: impl Into<Option<Instant>>,
        cancel: &Cancel,
    ) -> Result<Status, Error> {
        only(run, self.wait_all(slice::from_ref(run), deadline, cancel, drop)?)
    }

    /// Waits until every run has ended, and returns their final statuses in order. It calls
    /// `events` on this thread with each run's first status, and with each change.
    ///
    /// # Errors
    /// Fails as [`wait`](Self::wait) does, for any of the runs.
    pub fn wait_all(
        &self,
        runs: &[RunId],
        deadline: impl Into<Option<Instant>>,
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Vec<Status>, Error> {
        let (deadline, began) = (deadline.into(), Instant::now());
        let is_short = deadline.is_some_and(|deadline| deadline < began + 2 * FIRST_LOOKUP_TIMEOUT);
        let interest = if is_short { Interest::FreshStatus } else { Interest::Changes };
        let mut told = HashMap::<RunId, Status>::new();
        let count = runs.iter().collect::<HashSet<_>>().len();
        self.until_ended(runs, interest, cancel, |view| {
            match view.map(|view| &view.status) {
                Some(status) if told.get(&status.run) != Some(status) => {
                    told.insert(status.run.clone(), status.clone());
                    events(Event::Status(status.clone()));
                }
                Some(_) => {}
                None => {
                    let has_answer = told.len() == count || began.elapsed() >= FIRST_LOOKUP_TIMEOUT;
                    if has_answer && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                        return Err(Error::TimedOut);
                    }
                }
            }
            Ok(())
        })
    }

    /// Watches runs until all have ended. It calls `observe` with each view, and with `None`
    /// whenever there has been none for a moment. An error from `observe` ends the wait.
    pub(super) fn until_ended(
        &self,
        runs: &[RunId],
        interest: Interest,
        cancel: &Cancel,
        mut observe: impl FnMut(Option<&RunView>) -> Result<(), Error>,
    ) -> Result<Vec<Status>, Error> {
        let inbox = Inbox::watch(&self.driver, runs, interest)?;
        let count = runs.iter().collect::<HashSet<_>>().len();
        let (mut ended, mut next_check) = (HashMap::new(), Instant::now() + CANCEL_CHECK_INTERVAL);
        let mut busy_at = Some(Instant::now() + BUSY_TIMEOUT);
        while ended.len() < count {
            if let Some(update) = inbox.next(next_check.saturating_duration_since(Instant::now())) {
                let view = update.into_result()?;
                observe(Some(&view))?;
                if view.status.phase.is_terminal() {
                    ended.insert(view.status.run.clone(), view.status);
                }
            } else if cancel.is_cancelled() {
                return Err(Error::Interrupted);
            } else if busy_at.take_if(|at| Instant::now() >= *at).is_some() {
                for status in self.already_ended(runs) {
                    observe(Some(&status.clone().into()))?;
                    ended.insert(status.run.clone(), status);
                }
            } else {
                observe(None)?;
                next_check = Instant::now() + CANCEL_CHECK_INTERVAL;
            }
        }
        Ok(runs.iter().filter_map(|run| ended.get(run).cloned()).collect())
    }

    /// Ends a run, and returns once its jobs have been seen to end.
    ///
    /// The ranks get `SIGTERM`, and then their [grace](crate::OrderBuilder::stop_grace). A run that
    /// has already ended is left as it is. If `cancel` is cancelled, this stops waiting and tells
    /// the scheduler to end the jobs at once.
    ///
    /// # Errors
    /// Fails if the run is unknown. Returns [`Error::NotReleased`] if the jobs were not seen to
    /// end; the request is then kept, and the next call about the run finishes it.
    pub fn cancel(&self, run: &RunId, cancel: &Cancel) -> Result<Status, Error> {
        only(run, self.cancel_all(slice::from_ref(run), cancel)?)
    }

    /// Cancels all the runs as [`cancel`](Self::cancel) does, with one call to the scheduler.
    ///
    /// # Errors
    /// Fails as [`cancel`](Self::cancel) does. If one run is unknown, none is cancelled.
    pub fn cancel_all(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        let live = self.engine().request_cancel(runs)?;
        let ended = self.until_ended(runs, Interest::Release, cancel, |view| {
            view.map_or(Ok(()), |view| view.clone().unless_overdue().map(drop))
        });
        match (ended, live.first()) {
            // With no daemon, a request that only lay in the journal could keep the nodes for days.
            (Err(Error::Interrupted), Some(first)) => {
                let told = self.engine().cancel_directly(&live);
                let cause = format!("the wait for its end was cut short, and {told}");
                Err(Error::NotReleased { run: first.run.clone(), cause })
            }
            (ended, _) => ended,
        }
    }

    /// Forgets the runs that ended at least `age` ago, with their logs, their keys and the
    /// snapshots that no other run uses, and returns their ids.
    ///
    /// It keeps a run that a live run waits for, and an entry that it cannot read.
    ///
    /// # Errors
    /// Fails if a file cannot be removed.
    pub fn prune(&self, age: Duration) -> Result<Vec<RunId>, Error> {
        prune(self.engine(), age)
    }
}

/// Returns the answer for the one run that was asked about.
pub(super) fn only<T>(run: &RunId, mut answers: Vec<T>) -> Result<T, Error> {
    answers.pop().ok_or_else(|| Error::UnknownRun { run: run.clone() })
}
