//! Where admitted workers wait to be accepted.
//!
//! Not a channel: its one receiver would make a second caller wait out the first one's deadline.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::link::Link;

/// A worker that the gate let in.
#[derive(Debug)]
#[non_exhaustive]
pub struct Admission {
    /// The rank that its credential names, below the gate's size.
    pub rank: u32,
    /// Whether it was admitted before. This link then takes the place of its earlier one.
    pub resumed: bool,
    /// The name that a worker of the plain handshake was given: `kernel:` and a UUID.
    pub generation: Option<String>,
    /// The connection, at the first byte after the handshake.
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
    /// The longest waiting. `None` at the deadline, or if nobody waits and nobody more can come.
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

/// The one way into a lobby. It shuts when it is dropped, however the gate's thread ends.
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
