//! A bounded set of threads for work that blocks. The threads exist only while there is work.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use tracing::{Span, dispatcher};

use super::oneshot::{self, Receiver};
use crate::error::{At, Error};
use crate::sync::lock;

/// How long a thread without work waits for more.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct WorkQueue {
    /// By the time when it is due, and then by the order of arrival.
    waiting: BTreeMap<(Instant, u64), Work>,
    arrivals: u64,
    threads: usize,
    busy_threads: usize,
}

pub(crate) struct Pool {
    name: &'static str,
    max_threads: usize,
    queue: Mutex<WorkQueue>,
    queue_changed: Condvar,
}

impl Pool {
    pub(super) fn new(name: &'static str, max_threads: usize) -> Arc<Self> {
        let (queue, queue_changed) = Default::default();
        Arc::new(Self { name, max_threads, queue, queue_changed })
    }

    /// Calls `work` after `delay`, unless the receiver has been dropped by then.
    pub(crate) fn call<T: Send + 'static>(
        self: &Arc<Self>,
        delay: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Receiver<T>, Error> {
        let (sender, receiver) = oneshot::channel();
        self.execute(delay, move || {
            if sender.has_receiver() {
                sender.send(work());
            }
        })?;
        Ok(receiver)
    }

    /// Calls `work` after `delay`, inside the caller's `tracing` span.
    pub(super) fn execute(
        self: &Arc<Self>,
        delay: Duration,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let (tracer, span) = (dispatcher::get_default(Clone::clone), Span::current());
        let work = Box::new(move || dispatcher::with_default(&tracer, move || span.in_scope(work)));
        let mut queue = lock(&self.queue);
        let free_threads = queue.threads - queue.busy_threads;
        if free_threads <= queue.waiting.len() && queue.threads < self.max_threads {
            let pool = self.clone();
            match thread::Builder::new().name(self.name.into()).spawn(move || pool.run()) {
                Ok(_) => queue.threads += 1,
                Err(_) if queue.threads > 0 => {}
                Err(error) => return Err(error).at("/proc/self/task".as_ref()),
            }
        }
        queue.arrivals += 1;
        let place = (Instant::now() + delay, queue.arrivals);
        queue.waiting.insert(place, work);
        self.queue_changed.notify_all();
        Ok(())
    }

    /// Returns the number of calls that have not begun.
    pub(super) fn backlog(&self) -> usize {
        lock(&self.queue).waiting.len()
    }

    #[cfg(feature = "testing")]
    pub(crate) fn wait_until_idle(&self) {
        let has_work = |it: &mut WorkQueue| it.busy_threads > 0 || !it.waiting.is_empty();
        drop(self.queue_changed.wait_while(lock(&self.queue), has_work));
    }

    fn run(&self) {
        while let Some(work) = self.next_work() {
            // The caller learns of a panic when its sender is dropped.
            let _ = catch_unwind(AssertUnwindSafe(work));
            lock(&self.queue).busy_threads -= 1;
            self.queue_changed.notify_all();
        }
    }

    /// Waits until some work is due. Returns `None` when the thread is to end.
    fn next_work(&self) -> Option<Work> {
        let idle_until = Instant::now() + IDLE_TIMEOUT;
        let mut queue = lock(&self.queue);
        loop {
            let due = queue.waiting.first_key_value().map_or(idle_until, |((due, _), _)| *due);
            let pause = due.saturating_duration_since(Instant::now());
            if pause.is_zero() {
                let work = queue.waiting.pop_first().map(|(_, work)| work);
                match work {
                    Some(_) => queue.busy_threads += 1,
                    None => queue.threads -= 1,
                }
                return work;
            }
            let waited = self.queue_changed.wait_timeout(queue, pause);
            queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
