//! Runs futures without a runtime: many on one background thread, or one on the caller's.

use std::collections::HashMap;
use std::future::poll_fn;
use std::mem;
use std::pin::{Pin, pin};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use run_supervisor::Cancel;

use crate::error::Error;
use crate::sync::lock;

const CANCEL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
type TaskId = u64;

/// Its tasks may block briefly, for example to sync a file.
#[derive(Default)]
pub(super) struct Executor {
    queue: Mutex<TaskQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct TaskQueue {
    new: Vec<Task>,
    woken: Vec<TaskId>,
    is_stopped: bool,
}

impl Executor {
    /// The task is dropped if the executor has stopped, or stops before the task is done.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut queue = lock(&self.queue);
        if !queue.is_stopped {
            queue.new.push(Box::pin(task));
            self.changed.notify_one();
        }
    }

    /// Spawns `task`, and returns its output. That is `None` if the executor stops first.
    pub(super) async fn call<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let reply = Arc::new(Mutex::new(Reply { output: None, is_final: false, waker: None }));
        let sender = ReplySender(reply.clone());
        self.spawn(async move {
            let output = task.await;
            sender.send(output);
        });
        poll_fn(|context| {
            let mut reply = lock(&reply);
            reply.waker = Some(context.waker().clone());
            if reply.is_final { Poll::Ready(reply.output.take()) } else { Poll::Pending }
        })
        .await
    }

    /// Runs the tasks until [`stop`](Self::stop), and calls `tick` once in each `interval`.
    pub(super) fn run(self: &Arc<Self>, interval: Duration, mut tick: impl FnMut()) {
        let mut tasks = HashMap::<TaskId, (Task, Waker)>::new();
        let (mut next_id, mut tick_at) = (0, Instant::now() + interval);
        while let Some((new, mut ready)) = self.wait(tick_at) {
            for task in new {
                let waker = Arc::new(TaskWaker { id: next_id, executor: Arc::downgrade(self) });
                tasks.insert(next_id, (task, waker.into()));
                ready.push(next_id);
                next_id += 1;
            }
            for id in ready {
                if let Some((task, waker)) = tasks.get_mut(&id)
                    && task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
                {
                    tasks.remove(&id);
                }
            }
            if Instant::now() >= tick_at {
                tick();
                tick_at = Instant::now() + interval;
            }
        }
    }

    pub(super) fn stop(&self) {
        let stopped = TaskQueue { is_stopped: true, ..TaskQueue::default() };
        let unstarted = mem::replace(&mut *lock(&self.queue), stopped);
        self.changed.notify_one();
        drop(unstarted);
    }

    /// Returns the new and the woken tasks, or `None` once the executor has stopped.
    fn wait(&self, deadline: Instant) -> Option<(Vec<Task>, Vec<TaskId>)> {
        let is_idle =
            |it: &mut TaskQueue| it.new.is_empty() && it.woken.is_empty() && !it.is_stopped;
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(lock(&self.queue), timeout, is_idle);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        (!queue.is_stopped).then(|| (mem::take(&mut queue.new), mem::take(&mut queue.woken)))
    }
}

struct TaskWaker {
    id: TaskId,
    executor: Weak<Executor>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(executor) = self.executor.upgrade() {
            lock(&executor.queue).woken.push(self.id);
            executor.changed.notify_one();
        }
    }
}

struct Reply<T> {
    output: Option<T>,
    is_final: bool,
    waker: Option<Waker>,
}

/// Wakes the caller when it is dropped, with or without an output.
struct ReplySender<T>(Arc<Mutex<Reply<T>>>);

impl<T> ReplySender<T> {
    fn send(self, output: T) {
        lock(&self.0).output = Some(output);
    }
}

impl<T> Drop for ReplySender<T> {
    fn drop(&mut self) {
        let mut reply = lock(&self.0);
        reply.is_final = true;
        reply.waker.take().into_iter().for_each(Waker::wake);
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `future` on this thread until it is done, the deadline passes, or `cancel` is cancelled.
pub(super) fn block_on<T>(
    future: impl Future<Output = Result<T, Error>>,
    deadline: Option<Instant>,
    cancel: &Cancel,
) -> Result<T, Error> {
    thread_local! {
        /// Always the same, so that waits which time out leave only one waker behind.
        static WAKER: Waker = Arc::new(ThreadWaker(thread::current())).into();
    }
    let (mut future, waker) = (pin!(future), WAKER.with(Waker::clone));
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending if cancel.is_cancelled() => return Err(Error::Interrupted),
            Poll::Pending if left == Some(Duration::ZERO) => return Err(Error::TimedOut),
            Poll::Pending => {
                thread::park_timeout(left.unwrap_or(Duration::MAX).min(CANCEL_CHECK_INTERVAL));
            }
        }
    }
}
