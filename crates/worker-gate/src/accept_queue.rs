//! The queue of admitted workers that `Gate::accept` has not returned yet.
//!
//! A channel would not do: with one receiver, a second caller would have to wait for the first
//! caller's deadline.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::link::Link;

/// A worker that the gate has admitted, with its connection.
#[derive(Debug)]
#[non_exhaustive]
pub struct Admission {
    /// The rank in the worker's credential. It is less than the gate's size.
    pub rank: u32,
    /// Whether the worker is reconnecting. If so, this link replaces its earlier one.
    pub resumed: bool,
    /// The id that was sent to a worker that used the plain handshake: `kernel:` followed by a
    /// UUID. It is `None` over TLS.
    pub generation: Option<String>,
    /// The connection. The next byte read is the first one after the handshake.
    pub link: Link,
}

#[derive(Debug, Default)]
pub(crate) struct AcceptQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct QueueState {
    waiting: VecDeque<Admission>,
    closed: bool,
}

impl AcceptQueue {
    /// Removes the oldest admission. Returns `None` at the deadline, or if the queue is empty and
    /// closed.
    pub(crate) fn take(&self, deadline: Instant) -> Option<Admission> {
        let left = deadline.saturating_duration_since(Instant::now());
        let idle = |state: &mut QueueState| state.waiting.is_empty() && !state.closed;
        let waited = self.changed.wait_timeout_while(self.lock(), left, idle);
        waited.unwrap_or_else(PoisonError::into_inner).0.waiting.pop_front()
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The sending end of the queue. Dropping it closes the queue, however the gate's thread ends.
pub(crate) struct QueueSender(pub(crate) Arc<AcceptQueue>);

impl QueueSender {
    pub(crate) fn send(&self, admission: Admission) {
        self.0.lock().waiting.push_back(admission);
        self.0.changed.notify_one();
    }
}

impl Drop for QueueSender {
    fn drop(&mut self) {
        self.0.lock().closed = true;
        self.0.changed.notify_all();
    }
}
