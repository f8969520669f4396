//! Shares a few threads between many calls, because a login node limits each user's threads.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;

use crate::error::Error;
use crate::sync::{lock, spawn};

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order, on threads that exist only while there is work.
pub(super) struct Pool {
    max_threads: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    jobs: VecDeque<Job>,
    threads: usize,
}

impl Pool {
    pub(super) fn new(max_threads: usize) -> Arc<Self> {
        Arc::new(Self { max_threads, state: Mutex::default() })
    }

    pub(super) fn run(self: &Arc<Self>, job: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let mut state = lock(&self.state);
        if state.threads < self.max_threads {
            let pool = self.clone();
            spawn("remote-call", move || {
                while let Some(job) = pool.next_job() {
                    job();
                }
            })?;
            state.threads += 1;
        }
        state.jobs.push_back(Box::new(job));
        Ok(())
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = lock(&self.state);
        let job = state.jobs.pop_front();
        state.threads -= usize::from(job.is_none());
        job
    }

    /// Polls the future on this pool whenever it is woken, so it holds no thread while it waits.
    pub(super) fn run_future(
        self: &Arc<Self>,
        future: BoxFuture<'static, ()>,
    ) -> Result<(), Error> {
        let task = Arc::new(Task { future: Mutex::new(Some(future)), pool: Arc::downgrade(self) });
        self.run(move || task.poll())
    }
}

struct Task {
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    pool: Weak<Pool>,
}

impl Task {
    fn poll(self: Arc<Self>) {
        let waker = Waker::from(self.clone());
        let mut context = Context::from_waker(&waker);
        lock(&self.future).take_if(|future| future.as_mut().poll(&mut context).is_ready());
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if let Some(pool) = self.pool.upgrade() {
            // If no thread can be started, the next wake tries again.
            let _ = pool.run(move || self.poll());
        }
    }
}
