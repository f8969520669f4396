//! The public handle of a watched run.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;

use bounded_command::Stream;

use super::events::EventStream;
use super::output::OutputStream;
use super::watcher::SharedWatch;
use crate::error::Error;
use crate::id::RunId;
use crate::status::{Event, Status};

/// A run that is being watched, from [`Supervisor::watch`](crate::Supervisor::watch).
///
/// While a handle or one of its futures or streams exists, the run is kept up to date, retried and
/// released. Dropping them only ends the watch. A handle is cheap to clone, and may outlive its
/// supervisor. Its futures and streams work on any executor, and never block it.
#[derive(Clone)]
pub struct RunHandle(pub(crate) Arc<SharedWatch>);

impl RunHandle {
    /// Returns the run's id.
    #[must_use]
    pub fn id(&self) -> &RunId {
        &self.0.run
    }

    /// Returns the latest known status, without any I/O. Until the first lookup, which comes within
    /// about a second, that is the status in the journal.
    #[must_use]
    pub fn status(&self) -> Status {
        self.0.feed.latest()
    }

    /// Waits until the run has ended, and returns its final status. Any number of tasks may wait.
    ///
    /// The wait outlasts outages of the scheduler and I/O errors, during which the status is
    /// [`stale`](Status::stale).
    ///
    /// # Errors
    /// Fails if the run's journal entry is removed or damaged, or if its backend panics.
    pub fn ended(&self) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let mut statuses = EventStream::new(self.0.clone());
        poll_fn(move |context| statuses.poll_end(context))
    }

    /// Returns a stream of the latest status and then each change, which ends after the final
    /// status or after an error of [`ended`](Self::ended).
    ///
    /// A reader that falls more than 32 statuses behind misses the oldest of them.
    pub fn events(
        &self,
    ) -> impl futures_core::Stream<Item = Result<Event, Error>> + Send + Unpin + use<> {
        EventStream::new(self.0.clone())
    }

    /// Returns a stream of all that a detached run prints, from its first byte until it has ended.
    ///
    /// The log is read only as fast as the stream is, in chunks of up to 64 KiB, which may end in
    /// the middle of a line. The stream ends after an error: one of [`ended`](Self::ended),
    /// [`Error::NoLogs`], or an I/O error that is still there when the run has ended.
    pub fn output(
        &self,
        stream: Stream,
    ) -> impl futures_core::Stream<Item = Result<Vec<u8>, Error>> + Send + Unpin + use<> {
        OutputStream::new(EventStream::new(self.0.clone()), stream)
    }

    /// Ends the run, as [`Supervisor::cancel_async`](crate::Supervisor::cancel_async) does.
    ///
    /// # Errors
    /// Fails as that call does.
    pub fn cancel(&self) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let watch = self.0.clone();
        async move { watch.watcher.cancel(watch.run.clone()).await }
    }
}

impl fmt::Debug for RunHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RunHandle").field(self.id()).finish()
    }
}
