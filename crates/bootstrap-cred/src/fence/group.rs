//! Group commit: one caller at a time leads, and commits for all who are waiting.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};

use super::{Batch, Fence};
use crate::Error;

pub(crate) struct GroupCommit {
    fence: Mutex<Fence>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Job>,
    has_leader: bool,
}

struct Job {
    decide: Box<dyn FnOnce(&mut Batch<'_>) + Send>,
    caller: Arc<Caller>,
}

struct Caller {
    thread: Thread,
    /// Set when it is this caller's turn to lead.
    leads: OnceLock<()>,
    committed: OnceLock<Result<(), Error>>,
}

impl GroupCommit {
    pub(crate) fn new(fence: Fence) -> Self {
        Self { fence: Mutex::new(fence), queue: Mutex::default() }
    }

    pub(crate) fn fence(&self) -> Result<MutexGuard<'_, Fence>, Error> {
        self.fence.lock().map_err(|_| Error::Panicked)
    }

    /// Runs `decide` in some caller's transaction, and returns its answer once that is durable.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Batch<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let answer = Arc::new(Mutex::new(None));
        let slot = answer.clone();
        let caller = Arc::new(Caller {
            thread: thread::current(),
            leads: OnceLock::new(),
            committed: OnceLock::new(),
        });
        let job = Job {
            decide: Box::new(move |batch| *lock(&slot) = Some(decide(batch))),
            caller: caller.clone(),
        };
        {
            let mut queue = lock(&self.queue);
            queue.jobs.push(job);
            if !std::mem::replace(&mut queue.has_leader, true) {
                let _ = caller.leads.set(());
            }
        }
        loop {
            match (caller.committed.get(), caller.leads.get()) {
                (Some(Ok(())), _) => return lock(&answer).take().unwrap_or(Err(Error::Panicked)),
                (Some(Err(error)), _) => return Err(error.clone()),
                (None, Some(())) => self.lead(),
                (None, None) => thread::park(),
            }
        }
    }

    fn lead(&self) {
        let mut turn = Turn { queue: &self.queue, callers: Vec::new(), outcome: None };
        let outcome = self.fence().and_then(|mut fence| {
            fence.commit(|batch| {
                // Taken as late as possible, so that whoever came meanwhile shares this sync.
                let jobs = std::mem::take(&mut lock(&self.queue).jobs);
                turn.callers = jobs.iter().map(|job| job.caller.clone()).collect();
                jobs.into_iter().for_each(|job| (job.decide)(batch));
            })
        });
        turn.outcome = Some(outcome);
    }
}

/// A leader's turn. Its end wakes the others, even if the user's storage or clock panicked.
struct Turn<'a> {
    queue: &'a Mutex<Queue>,
    callers: Vec<Arc<Caller>>,
    outcome: Option<Result<(), Error>>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let outcome = self.outcome.take().unwrap_or(Err(Error::Panicked));
        let mut queue = lock(self.queue);
        if self.callers.is_empty() {
            // The turn failed before it took any job, so it fails all that were waiting for it.
            self.callers.extend(queue.jobs.drain(..).map(|job| job.caller));
        }
        let next = queue.jobs.first().map(|job| job.caller.clone());
        queue.has_leader = next.is_some();
        drop(queue);
        if let Some(next) = next {
            let _ = next.leads.set(());
            next.thread.unpark();
        }
        for caller in &self.callers {
            let _ = caller.committed.set(outcome.clone());
            caller.thread.unpark();
        }
    }
}

/// For data that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
