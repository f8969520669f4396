//! The stream of a run's statuses.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::feed::FeedCursor;
use super::watcher::SharedWatch;
use crate::error::Error;
use crate::status::{Event, Status};

pub(super) struct EventStream {
    pub(super) watch: Arc<SharedWatch>,
    cursor: FeedCursor,
}

impl EventStream {
    pub(super) fn new(watch: Arc<SharedWatch>) -> Self {
        Self { cursor: watch.feed.cursor(), watch }
    }

    pub(super) fn poll_status(
        &mut self,
        context: &Context<'_>,
    ) -> Poll<Option<Result<Status, Error>>> {
        self.watch.feed.poll_next(&mut self.cursor, context)
    }

    /// Skips statuses until the run has ended, and returns the last.
    pub(super) fn poll_end(&mut self, context: &Context<'_>) -> Poll<Result<Status, Error>> {
        while std::task::ready!(self.poll_status(context)).transpose()?.is_some() {}
        Poll::Ready(Ok(self.watch.feed.latest()))
    }
}

impl futures_core::Stream for EventStream {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_status(context).map_ok(Event::Status)
    }
}

impl Drop for EventStream {
    fn drop(&mut self) {
        self.watch.feed.remove(&self.cursor);
    }
}
