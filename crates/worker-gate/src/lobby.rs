//! Where admitted workers wait to be accepted.
//!
//! Not a channel: its one receiver would make a second caller wait out the first one's deadline.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crate::Admission;

#[derive(Debug, Default)]
pub(crate) struct Lobby {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    waiting: VecDeque<Admission>,
    shut: bool,
}

impl Lobby {
    /// The longest waiting. `None` at the deadline, or if nobody waits and nobody more can come.
    pub(crate) fn take(&self, deadline: Instant) -> Option<Admission> {
        let left = deadline.saturating_duration_since(Instant::now());
        let idle = |state: &mut State| state.waiting.is_empty() && !state.shut;
        let waited = self.changed.wait_timeout_while(self.lock(), left, idle);
        waited.unwrap_or_else(PoisonError::into_inner).0.waiting.pop_front()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The one way into a lobby. It shuts when it is dropped, however the gate's thread ends.
pub(crate) struct Entrance(pub(crate) Arc<Lobby>);

impl Entrance {
    pub(crate) fn send(&self, admission: Admission) {
        self.0.lock().waiting.push_back(admission);
        self.0.changed.notify_one();
    }
}

impl Drop for Entrance {
    fn drop(&mut self) {
        self.0.lock().shut = true;
        self.0.changed.notify_all();
    }
}
