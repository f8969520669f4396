//! A service's handle of one session.

use std::fmt;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use run_supervisor::{Cancel, RunId, Status};

use super::executor;
use super::runtime::Runtime;
use super::slot::{Continuity, Slot};
use crate::error::{Error, StreamEnd};
use crate::stream::SessionStream;

/// A run whose rank 0 talks to this service. Get one from a [`SessionServer`](crate::SessionServer).
///
/// A session is cheap to clone. Dropping it leaves the worker running, until the session is
/// [closed](Self::close) or has been idle for the server's timeout. The
/// [crate documentation](crate) has an example.
#[derive(Clone)]
pub struct Session {
    pub(super) runtime: Arc<Runtime>,
    pub(super) slot: Arc<Slot>,
}

impl Session {
    /// Returns the id of the session's run, by which it is found again, and its log is read.
    #[must_use]
    pub fn id(&self) -> &RunId {
        self.slot.run.id()
    }

    /// Returns the latest known status of the session's run, without any I/O.
    #[must_use]
    pub fn status(&self) -> Status {
        self.slot.run.status()
    }

    /// Returns `true` if the worker has a connection to the service at this moment.
    #[must_use]
    pub fn is_connected(&self) -> bool {
        self.slot.inspect(|endpoint| endpoint.stream.is_resumed())
    }

    /// Waits until the present attempt's worker has connected, and returns the stream to it.
    ///
    /// The [`Continuity`] says whether the worker is new or has its earlier state, and what became
    /// of the bytes in flight. Call this again after a stream has failed with
    /// [`Error::StateLost`]. Further calls for the same attempt return clones of the same stream.
    ///
    /// # Errors
    /// Returns [`Error::TimedOut`] at the deadline and [`Error::Interrupted`] once `cancel` is
    /// cancelled. The session then goes on. Any other error says why the session has ended.
    pub fn connect(
        &self,
        deadline: impl Into<Option<Instant>>,
        cancel: &Cancel,
    ) -> Result<(SessionStream, Continuity), Error> {
        executor::block_on(self.connect_async(), deadline.into(), cancel)
    }

    /// Does what [`connect`](Self::connect) does, on any executor. Dropping the future is harmless.
    ///
    /// # Errors
    /// Fails if the session has ended.
    pub fn connect_async(
        &self,
    ) -> impl Future<Output = Result<(SessionStream, Continuity), Error>> + Send + use<> {
        let Self { runtime, slot } = self.clone();
        poll_fn(move |context| slot.poll_connect(context, runtime.clone()))
    }

    /// Ends the session, and returns once its job has been seen to end. The worker gets `SIGTERM`,
    /// and bytes that have not been delivered are discarded.
    ///
    /// # Errors
    /// Fails as [`Supervisor::cancel`](run_supervisor::Supervisor::cancel) does. The server then
    /// keeps trying.
    pub fn close(&self, cancel: &Cancel) -> Result<Status, Error> {
        self.slot.end(StreamEnd::Closed);
        Ok(self.runtime.registry.runs.cancel(self.id(), cancel)?)
    }

    /// Does what [`close`](Self::close) does, on any executor. Once the future has been polled,
    /// the session is closed even if the future is dropped.
    ///
    /// # Errors
    /// Fails as `close` does.
    pub fn close_async(&self) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let slot = self.slot.clone();
        async move {
            slot.end(StreamEnd::Closed);
            Ok(slot.run.cancel().await?)
        }
    }

    /// Connects as the worker of the present attempt, and returns the worker's end of the stream.
    ///
    /// This is for tests with a fake scheduler, which starts no process. The connection is a real
    /// one, and has a thread of its own. It needs the feature `testing`.
    ///
    /// # Errors
    /// If the session has ended or the attempt already has a worker, there is no credential, so
    /// this waits for the service timeout and returns [`Error::ServiceLost`].
    #[cfg(feature = "testing")]
    pub fn connect_test_worker(&self) -> Result<SessionStream, Error> {
        let folder = self.runtime.registry.shared_folder.0.clone();
        let claims = self.slot.claims(self.status().epoch);
        Ok(crate::worker::dial::WorkerEnd::connect(folder, claims, drop)?.into_stream(|end| end))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(self.id()).finish()
    }
}
