//! The recent statuses of one run, which any number of readers follow at their own pace.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use crate::error::Error;
use crate::reconciler::driver::{Subscriber, Subscription};
use crate::reconciler::update::Update;
use crate::status::Status;
use crate::sync::lock;

/// How many statuses are kept for readers that are behind, besides the latest.
const HISTORY: usize = 31;

pub(super) struct StatusFeed(Mutex<FeedState>);

struct FeedState {
    latest: Status,
    /// The number of statuses that there have been before the latest.
    changes: u64,
    earlier: VecDeque<Status>,
    /// Why the run can no longer be followed.
    failure: Option<Arc<Error>>,
    subscription: Option<Subscription>,
    wakers: HashMap<u64, Waker>,
    readers: u64,
}

impl FeedState {
    fn is_closed(&self) -> bool {
        self.latest.phase.is_terminal() || self.failure.is_some()
    }

    fn push(&mut self, status: Status) -> bool {
        if status == self.latest {
            return false;
        }
        if self.earlier.len() == HISTORY {
            self.earlier.pop_front();
        }
        self.earlier.push_back(std::mem::replace(&mut self.latest, status));
        self.changes += 1;
        true
    }
}

/// One reader's place in a feed.
pub(super) struct FeedCursor {
    reader: u64,
    next: u64,
    has_failed: bool,
}

impl StatusFeed {
    pub(super) fn new(latest: Status) -> Self {
        Self(Mutex::new(FeedState {
            latest,
            changes: 0,
            earlier: VecDeque::new(),
            failure: None,
            subscription: None,
            wakers: HashMap::new(),
            readers: 0,
        }))
    }

    pub(super) fn latest(&self) -> Status {
        lock(&self.0).latest.clone()
    }

    /// Returns `true` if there will be no further status.
    pub(super) fn is_closed(&self) -> bool {
        lock(&self.0).is_closed()
    }

    /// Keeps the subscription until the feed closes, or until this is called with `None`.
    pub(super) fn keep(&self, subscription: Option<Subscription>) {
        let mut state = lock(&self.0);
        state.subscription = subscription.filter(|_| !state.is_closed());
    }

    pub(super) fn publish(&self, status: Status) {
        self.change(|state| state.push(status));
    }

    /// Applies a change, and wakes the readers if it returns `true`.
    fn change(&self, change: impl FnOnce(&mut FeedState) -> bool) {
        let mut state = lock(&self.0);
        if state.is_closed() || !change(&mut state) {
            return;
        }
        if state.is_closed() {
            state.subscription = None;
        }
        let wakers = std::mem::take(&mut state.wakers);
        // An executor may poll from inside `wake`.
        drop(state);
        wakers.into_values().for_each(Waker::wake);
    }

    /// Returns a cursor whose first status is the latest.
    pub(super) fn cursor(&self) -> FeedCursor {
        let mut state = lock(&self.0);
        state.readers += 1;
        FeedCursor { reader: state.readers, next: state.changes, has_failed: false }
    }

    pub(super) fn remove(&self, cursor: &FeedCursor) {
        // Dropping a waker may drop its task, and so another cursor, which needs the lock.
        let waker = lock(&self.0).wakers.remove(&cursor.reader);
        drop(waker);
    }

    pub(super) fn poll_next(
        &self,
        cursor: &mut FeedCursor,
        context: &Context<'_>,
    ) -> Poll<Option<Result<Status, Error>>> {
        let mut state = lock(&self.0);
        if cursor.next <= state.changes {
            let oldest = state.changes - state.earlier.len() as u64;
            let number = cursor.next.max(oldest);
            cursor.next = number + 1;
            let status = state.earlier.get((number - oldest) as usize).unwrap_or(&state.latest);
            return Poll::Ready(Some(Ok(status.clone())));
        }
        if state.is_closed() {
            let is_news = !std::mem::replace(&mut cursor.has_failed, true);
            let failure = state.failure.as_ref().filter(|_| is_news);
            return Poll::Ready(failure.map(|error| Err(error.duplicate())));
        }
        let replaced = state.wakers.insert(cursor.reader, context.waker().clone());
        drop((state, replaced));
        Poll::Pending
    }
}

impl Subscriber for StatusFeed {
    fn notify(&self, update: &Update) {
        self.change(|state| match &update.result {
            Ok(snapshot) => state.push(snapshot.status.clone()),
            // A disk that fails for a moment must not end a watch of days.
            Err(error) if matches!(**error, Error::Io { .. } | Error::NotReleased { .. }) => {
                let message = Some(error.to_string());
                state.push(Status { stale: true, message, ..state.latest.clone() })
            }
            Err(error) => {
                state.failure = Some(error.clone());
                true
            }
        });
    }
}
