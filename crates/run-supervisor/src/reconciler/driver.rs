//! Runs the reconciler on one thread, for as long as it has subscribers.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use bounded_command::Cancel;

use super::engine::Engine;
use super::settle::Settler;
use super::survey::Survey;
use super::tick::{Reconciler, Tick};
use super::update::{GangReport, Interest, Update};
use crate::backend::BackendError;
use crate::error::{At, Error};
use crate::id::RunId;
use crate::model::time::Millis;
use crate::status::Status;
use crate::store::journal::LockedRun;

/// How long the thread pauses after a backend has panicked.
const PANIC_BACKOFF: Millis = 1000;

/// Receives the updates of the runs that it subscribed to.
pub(crate) trait Subscriber: Send + Sync {
    /// This is called on the driver's thread, and must not block.
    fn notify(&self, update: &Update);
}

enum Watch {
    Runs(Vec<RunId>, Interest),
    /// An attached run of this process.
    Owned(Box<LockedRun>),
}

/// The watched runs that are to be looked up at once, besides those that are due.
#[derive(Clone)]
pub(crate) enum Refresh {
    Runs(Vec<RunId>),
    #[cfg(feature = "testing")]
    All,
}

enum DriverMessage {
    Subscribe { id: u64, watch: Watch, subscriber: Arc<dyn Subscriber> },
    Unsubscribe { id: u64 },
    Gang(RunId, GangReport),
    Refresh(Refresh),
}

#[derive(Default)]
struct MessageQueue {
    messages: Vec<DriverMessage>,
    next_id: u64,
    subscriptions: usize,
    thread_is_running: bool,
    thread_is_working: bool,
    /// Cancelled when the last subscriber leaves, so that no lookup hangs on for nobody.
    abandoned: Cancel,
}

/// The one reconciler of a supervisor.
pub(crate) struct Driver {
    pub(crate) engine: Arc<Engine>,
    queue: Mutex<MessageQueue>,
    queue_changed: Condvar,
    /// Held by the one caller who is making a survey.
    surveying: Mutex<()>,
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("engine", &self.engine).finish_non_exhaustive()
    }
}

/// Keeps some runs watched. Dropping it never blocks, and never changes a detached run.
#[derive(Debug)]
pub(crate) struct Subscription {
    driver: Arc<Driver>,
    id: u64,
}

impl Driver {
    pub(crate) fn new(engine: Engine) -> Arc<Self> {
        let (queue, queue_changed, surveying) = Default::default();
        Arc::new(Self { engine: Arc::new(engine), queue, queue_changed, surveying })
    }

    /// Begins a survey on the caller's thread and passes it to `finish`, if there are many runs and
    /// nobody else is asking about any. After `None`, the caller should subscribe instead.
    pub(crate) fn try_survey<T>(
        &self,
        runs: &[RunId],
        cancel: &Cancel,
        finish: impl FnOnce(Survey<'_>) -> Option<T>,
    ) -> Option<T> {
        let engine = &self.engine;
        if runs.len() < engine.batching.large || engine.is_fake || self.queue().thread_is_running {
            return None;
        }
        let _only_survey = self.surveying.try_lock().ok()?;
        // If a backend panics again on the driver's thread, the caller gets an error for it.
        catch_unwind(AssertUnwindSafe(|| finish(Survey::begin(engine, runs, cancel)))).ok()?
    }

    pub(crate) fn subscribe(
        self: &Arc<Self>,
        runs: &[RunId],
        interest: Interest,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<Subscription, Error> {
        self.add(Watch::Runs(runs.to_vec(), interest), subscriber)
    }

    /// Hands an attached run to the reconciler, which holds its lock until the subscription ends.
    pub(crate) fn own(
        self: &Arc<Self>,
        locked: LockedRun,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<Subscription, Error> {
        self.add(Watch::Owned(Box::new(locked)), subscriber)
    }

    pub(crate) fn send_gang_report(&self, run: &RunId, report: GangReport) {
        self.queue().messages.push(DriverMessage::Gang(run.clone(), report));
        self.queue_changed.notify_all();
    }

    /// If nobody subscribes, waits until the thread has finished a submission or a cancellation
    /// that it had begun. The process may be about to exit.
    pub(crate) fn wait_if_unused(&self) {
        let is_finishing = |it: &mut MessageQueue| it.thread_is_running && it.subscriptions == 0;
        drop(self.queue_changed.wait_while(self.queue(), is_finishing));
    }

    /// Makes the thread tick, if it is running.
    pub(crate) fn refresh(&self, which: Refresh) {
        let mut queue = self.queue();
        if queue.thread_is_running {
            queue.messages.push(DriverMessage::Refresh(which));
            self.queue_changed.notify_all();
        }
    }

    /// Waits until the thread has nothing to do before the clock moves.
    #[cfg(feature = "testing")]
    pub(crate) fn wait_until_idle(&self) {
        let has_work = |it: &mut MessageQueue| {
            it.thread_is_running && (it.thread_is_working || !it.messages.is_empty())
        };
        drop(self.queue_changed.wait_while(self.queue(), has_work));
    }

    fn queue(&self) -> MutexGuard<'_, MessageQueue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(
        self: &Arc<Self>,
        watch: Watch,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<Subscription, Error> {
        let mut queue = self.queue();
        if !queue.thread_is_running {
            let (driver, tracer) = (self.clone(), tracing::dispatcher::get_default(Clone::clone));
            let run = move || tracing::dispatcher::with_default(&tracer, || driver.run());
            let thread = thread::Builder::new().name("reconciler".into());
            thread.spawn(run).at("/proc/self/task".as_ref())?;
            queue.thread_is_running = true;
        }
        let id = queue.next_id;
        (queue.next_id, queue.subscriptions) = (id + 1, queue.subscriptions + 1);
        queue.messages.push(DriverMessage::Subscribe { id, watch, subscriber });
        self.queue_changed.notify_all();
        Ok(Subscription { driver: self.clone(), id })
    }

    fn run(&self) {
        let mut reconciler = Reconciler::new(self.engine.clone());
        let (mut subscribers, mut next) = (Subscribers::new(self.engine.clone()), None);
        while let Some((messages, abandoned)) = self.wait_for_work(next) {
            let now = self.engine.system.now();
            for message in messages {
                subscribers.apply(message, &mut reconciler, now);
            }
            // The last caller waits for this thread, and need not wait while its runs are freed.
            if subscribers.runs.is_empty() {
                continue;
            }
            // Otherwise a backend's bug would leave every caller waiting for ever.
            let tick = catch_unwind(AssertUnwindSafe(|| reconciler.tick(now, &abandoned)));
            let tick = tick.unwrap_or_else(|_| subscribers.after_panic(now));
            subscribers.notify(&tick.updates);
            match &mut subscribers.settler {
                Some(settler) => {
                    let unsettled = settler.unsettled(&tick.updates);
                    if !unsettled.is_empty() {
                        self.refresh(Refresh::Runs(unsettled));
                    }
                }
                None => next = tick.next,
            }
        }
    }

    /// Waits for a message or until `next`. Returns `None` when the thread is to end.
    fn wait_for_work(&self, next: Option<Millis>) -> Option<(Vec<DriverMessage>, Cancel)> {
        let pause = next.map_or(Millis::MAX, |next| next.saturating_sub(self.engine.system.now()));
        let is_quiet = |it: &mut MessageQueue| it.messages.is_empty() && it.subscriptions > 0;
        let mut queue = self.queue();
        queue.thread_is_working = false;
        self.queue_changed.notify_all();
        let waited =
            self.queue_changed.wait_timeout_while(queue, Duration::from_millis(pause), is_quiet);
        let (mut queue, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if queue.messages.is_empty() && queue.subscriptions == 0 {
            queue.thread_is_running = false;
            self.queue_changed.notify_all();
            return None;
        }
        queue.thread_is_working = true;
        Some((std::mem::take(&mut queue.messages), queue.abandoned.clone()))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut queue = self.driver.queue();
        queue.messages.push(DriverMessage::Unsubscribe { id: self.id });
        queue.subscriptions -= 1;
        if queue.subscriptions == 0 {
            std::mem::take(&mut queue.abandoned).cancel();
        }
        self.driver.queue_changed.notify_all();
    }
}

#[derive(Default)]
struct RunSubscribers {
    by_id: HashMap<u64, Arc<dyn Subscriber>>,
    last_status: Option<Status>,
}

struct Subscribers {
    engine: Arc<Engine>,
    /// Present if the clock is a test's.
    settler: Option<Settler>,
    /// Each subscription's runs, and whether it owns them.
    runs: HashMap<u64, (Vec<RunId>, bool)>,
    by_run: HashMap<RunId, RunSubscribers>,
}

impl Subscribers {
    fn new(engine: Arc<Engine>) -> Self {
        let settler = engine.is_fake.then(Settler::default);
        Self { engine, settler, runs: HashMap::new(), by_run: HashMap::new() }
    }

    fn apply(&mut self, message: DriverMessage, reconciler: &mut Reconciler, now: Millis) {
        match message {
            DriverMessage::Subscribe { id, watch, subscriber } => {
                let (runs, is_owner) = match watch {
                    Watch::Runs(runs, interest) => {
                        runs.iter().for_each(|run| reconciler.watch(run, interest, now));
                        (runs, false)
                    }
                    Watch::Owned(locked) => {
                        let run = locked.record.run.clone();
                        reconciler.own(*locked, now);
                        (vec![run], true)
                    }
                };
                for run in &runs {
                    self.by_run
                        .entry(run.clone())
                        .or_default()
                        .by_id
                        .insert(id, subscriber.clone());
                    if let Some(settler) = &mut self.settler {
                        settler.add(&self.engine, run);
                        reconciler.watch(run, Interest::FreshStatus, now);
                    }
                }
                self.runs.insert(id, (runs, is_owner));
            }
            DriverMessage::Unsubscribe { id } => {
                let (runs, is_owner) = self.runs.remove(&id).unwrap_or_default();
                for run in runs {
                    if is_owner {
                        reconciler.disown(&run);
                    }
                    let Some(others) = self.by_run.get_mut(&run) else { continue };
                    others.by_id.remove(&id);
                    if others.by_id.is_empty() {
                        self.by_run.remove(&run);
                        reconciler.unwatch(&run);
                        self.engine.counters.forget(&run);
                        self.settler.iter_mut().for_each(|settler| settler.remove(&run));
                    }
                }
            }
            DriverMessage::Gang(run, report) => reconciler.apply_gang_report(&run, report, now),
            DriverMessage::Refresh(Refresh::Runs(runs)) => {
                let dependents = self.settler.iter().flat_map(|settler| &settler.dependents);
                for run in runs.iter().chain(dependents.filter(|_| !runs.is_empty())) {
                    if self.by_run.contains_key(run) {
                        reconciler.watch(run, Interest::FreshStatus, now);
                    }
                }
            }
            #[cfg(feature = "testing")]
            DriverMessage::Refresh(Refresh::All) => {
                self.by_run
                    .keys()
                    .for_each(|run| reconciler.watch(run, Interest::FreshStatus, now));
            }
        }
    }

    fn notify(&mut self, updates: &[Update]) {
        for update in updates {
            let run = &update.run;
            let Some(subscribers) = self.by_run.get_mut(run) else { continue };
            match update.result.as_ref().map(|view| &view.status) {
                Ok(status) => {
                    self.engine.counters.set_phase(run, status.phase);
                    if subscribers.last_status.as_ref() != Some(status) {
                        let Status { phase, epoch, stale, .. } = status;
                        tracing::debug!(%run, %phase, epoch, stale, "status changed");
                        subscribers.last_status = Some(status.clone());
                    }
                }
                Err(error) => tracing::debug!(%run, %error, "cannot bring the run up to date"),
            }
            subscribers.by_id.values().for_each(|subscriber| subscriber.notify(update));
        }
    }

    fn after_panic(&self, now: Millis) -> Tick {
        let message = "a backend panicked; the panic's own message says why";
        let error = Arc::new(Error::from(BackendError::new("backend_fault", message)));
        let update = |run: &RunId| Update { run: run.clone(), result: Err(error.clone()) };
        Tick { updates: self.by_run.keys().map(update).collect(), next: Some(now + PANIC_BACKOFF) }
    }
}
