//! The controls of the fake scheduler.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use bounded_command::Stream;

use super::backend::{FakeBackend, FakeJob, SubmissionFault};
use super::system::FakeSystem;
use crate::backend::{Backend, JobEnd, JobState};
use crate::error::Error;
use crate::handle::watcher::Watcher;
use crate::id::RunId;
use crate::model::time::{Millis, millis, to_system_time};
use crate::reconciler::driver::Refresh;
use crate::status::Reason;
use crate::store::system::System;
use crate::sync::lock;

/// The clock moves in steps, so that what falls due on the way happens in order.
const MIN_STEP: Millis = 1000;
const MAX_STEPS: Millis = 100;
/// A century, which keeps the clock far from overflowing.
const MAX_ADVANCE: Millis = 100 * 365 * 24 * 3600 * 1000;

/// A scheduler whose jobs and clock a test controls. It starts no process.
///
/// Runs go through the real journal and reconciler, whatever backend they name. A job stays pending
/// until the test says otherwise, and no time passes except in [`advance`](Self::advance). Each
/// method first lets the calls that are under way finish, and returns once every watched run shows
/// its effect, so a test needs no sleep. Clones control the same scheduler.
///
/// Only detached runs are supported. Jobs never requeue themselves, so a run that nobody watches is
/// retried only when somebody asks about it.
///
/// ```
/// use run_supervisor::gang_run::Plan;
/// use run_supervisor::testing::FakeScheduler;
/// use run_supervisor::{Cancel, Order, Phase, Placement, Supervisor};
///
/// let (fake, folder) = (FakeScheduler::new(), tempfile::tempdir()?);
/// let runs = Supervisor::builder(folder.path().join("state"), folder.path().join("work"))
///     .fake_scheduler(&fake)
///     .build()?;
/// let plan = Plan::builder(["train"]).build()?;
/// let order = Order::builder("demo", Placement::local(), plan).retries(1).build()?;
/// let run = runs.submit(&order, &Cancel::new())?.run;
/// let handle = runs.watch(&run)?;
///
/// fake.preempt(&run)?;
/// assert_eq!((handle.status().phase, handle.status().epoch), (Phase::Pending, 1));
/// fake.finish(&run)?;
/// assert_eq!(handle.status().phase, Phase::Completed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct FakeScheduler {
    backend: Arc<FakeBackend>,
    watchers: Arc<Mutex<Vec<Weak<Watcher>>>>,
}

impl Default for FakeScheduler {
    fn default() -> Self {
        Self::new()
    }
}

impl FakeScheduler {
    /// Creates a scheduler without jobs, whose clock stands at the present time.
    #[must_use]
    pub fn new() -> Self {
        let backend = FakeBackend { system: Arc::new(FakeSystem::new()), queue: Mutex::default() };
        Self { backend: Arc::new(backend), watchers: Arc::default() }
    }

    /// Starts the run's job, which makes the run active.
    ///
    /// # Errors
    /// Fails if the run has no live job, or waits for a run that has not completed.
    pub fn start(&self, run: &RunId) -> Result<(), Error> {
        self.change_job(run, FakeJob::start)
    }

    /// Appends to the run's output. A pending job is started first.
    ///
    /// # Errors
    /// Fails as [`start`](Self::start) does.
    pub fn write_output(
        &self,
        run: &RunId,
        stream: Stream,
        bytes: impl AsRef<[u8]>,
    ) -> Result<(), Error> {
        self.change_job(run, |job, system| {
            job.start(system)?;
            job.print(stream, bytes.as_ref())
        })
    }

    /// Makes the run's command exit with 0. A pending job is started first.
    ///
    /// # Errors
    /// Fails as [`start`](Self::start) does.
    pub fn finish(&self, run: &RunId) -> Result<(), Error> {
        self.fail(run, 0)
    }

    /// Makes the run's command exit with this code. A pending job is started first.
    ///
    /// # Errors
    /// Fails as [`start`](Self::start) does.
    pub fn fail(&self, run: &RunId, exit_code: u8) -> Result<(), Error> {
        self.change_job(run, |job, system| {
            job.start(system)?;
            job.exit(system, exit_code)
        })
    }

    /// Preempts the run's job. A run that has retries left gets a new, pending job.
    ///
    /// # Errors
    /// Fails as [`start`](Self::start) does.
    pub fn preempt(&self, run: &RunId) -> Result<(), Error> {
        self.kill(run, Reason::Preempted)
    }

    /// Ends the run's job as the scheduler would for this reason, such as [`Reason::NodeFailed`],
    /// [`Reason::OutOfMemory`] or [`Reason::TimeLimitExceeded`]. A pending job is started first.
    ///
    /// # Errors
    /// Fails as [`start`](Self::start) does.
    pub fn kill(&self, run: &RunId, reason: Reason) -> Result<(), Error> {
        self.change_job(run, |job, system| {
            job.start(system)?;
            job.state = Some(JobState::Ended(JobEnd::Because(reason)));
            Ok(())
        })
    }

    /// Reports the run's pending job as unable to start. By default, the run fails as unschedulable
    /// once that has lasted ten minutes.
    ///
    /// # Errors
    /// Fails if the run has no pending job.
    pub fn block(&self, run: &RunId, reason: impl Into<String>) -> Result<(), Error> {
        self.change_job(run, |job, _| {
            if job.state == Some(JobState::Running) {
                return Err(Error::invalid(format!("the job of {run} has already started")));
            }
            job.state = Some(JobState::Blocked(reason.into()));
            Ok(())
        })
    }

    /// Makes the run's job vanish without a trace. The run is lost once that has lasted 20 s.
    ///
    /// # Errors
    /// Fails if the run has no live job.
    pub fn forget(&self, run: &RunId) -> Result<(), Error> {
        self.change_job(run, |job, _| {
            job.state = None;
            Ok(())
        })
    }

    /// Makes every submission, lookup and cancellation fail. Jobs can still start and end.
    pub fn begin_outage(&self) {
        self.set_outage(true);
    }

    /// Makes the scheduler answer again.
    pub fn end_outage(&self) {
        self.set_outage(false);
    }

    /// Makes the scheduler refuse the next submission, with the code `rejected` and this message.
    pub fn reject_next_submission(&self, message: impl Into<String>) {
        self.settle();
        lock(&self.backend.queue).next_fault = Some(SubmissionFault::Rejected(message.into()));
    }

    /// Makes the next submission create its job, and then fail as if the connection had broken.
    pub fn lose_next_reply(&self) {
        self.settle();
        lock(&self.backend.queue).next_fault = Some(SubmissionFault::ReplyLost);
    }

    /// Moves the clock forward by up to a century, and does the work that falls due on the way.
    /// It ends no job: to stage a time limit, use [`kill`](Self::kill).
    pub fn advance(&self, span: Duration) {
        self.settle();
        let mut left = millis(span).min(MAX_ADVANCE);
        let step = left.div_ceil(MAX_STEPS).max(MIN_STEP);
        while left > step {
            self.backend.system.advance(step);
            self.refresh(&Refresh::Runs(Vec::new()));
            left -= step;
        }
        self.backend.system.advance(left);
        self.refresh(&Refresh::All);
    }

    /// Returns the time on the fake clock.
    #[must_use]
    pub fn now(&self) -> SystemTime {
        to_system_time(self.backend.system.now())
    }

    /// Returns the run of each job that has been submitted, oldest first. A run that was retried
    /// appears once for each attempt.
    #[must_use]
    pub fn submitted(&self) -> Vec<RunId> {
        self.runs_of_jobs(|_| true)
    }

    /// Returns the run of each job that is pending or running, oldest first.
    #[must_use]
    pub fn live(&self) -> Vec<RunId> {
        self.runs_of_jobs(FakeJob::is_live)
    }

    /// Waits until the async calls that have been polled, and the reconciler, have done all that
    /// they can at the present time. The other methods do this themselves.
    pub fn settle(&self) {
        for watcher in self.watchers() {
            watcher.submissions.wait_until_idle();
            watcher.journal_calls.wait_until_idle();
            watcher.driver.wait_until_idle();
        }
    }

    pub(crate) fn parts(&self) -> (Arc<dyn System>, Arc<dyn Backend>) {
        (self.backend.system.clone(), self.backend.clone())
    }

    pub(crate) fn attach(&self, watcher: &Arc<Watcher>) {
        lock(&self.watchers).push(Arc::downgrade(watcher));
    }

    fn watchers(&self) -> Vec<Arc<Watcher>> {
        lock(&self.watchers).iter().filter_map(Weak::upgrade).collect()
    }

    fn refresh(&self, which: &Refresh) {
        for watcher in self.watchers() {
            watcher.driver.refresh(which.clone());
            watcher.driver.wait_until_idle();
        }
    }

    fn runs_of_jobs(&self, is_wanted: fn(&FakeJob) -> bool) -> Vec<RunId> {
        self.settle();
        let queue = lock(&self.backend.queue);
        queue.jobs.iter().filter(|job| is_wanted(job)).map(|job| job.run.clone()).collect()
    }

    fn set_outage(&self, is_down: bool) {
        self.settle();
        lock(&self.backend.queue).is_down = is_down;
        self.refresh(&Refresh::All);
    }

    fn change_job(
        &self,
        run: &RunId,
        change: impl FnOnce(&mut FakeJob, &dyn System) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.settle();
        let mut queue = lock(&self.backend.queue);
        let job = queue.jobs.iter_mut().rfind(|job| job.run == *run && job.is_live());
        let job = job.ok_or_else(|| {
            Error::invalid(format!(
                "{run} has no live job; a run that is due for a new job gets it only while it is \
                 watched, or when its status is requested"
            ))
        })?;
        change(job, &*self.backend.system)?;
        drop(queue);
        self.refresh(&Refresh::Runs(vec![run.clone()]));
        Ok(())
    }
}
