//! The supervisor's handle of a run, with this crate's error type.

use std::pin::Pin;
use std::task::{Context, Poll};

use bounded_command::Stream;
use run_supervisor::{Event, RunId, Status};

use crate::error::Error;

/// A run that is being watched, from [`Cluster::watch`](crate::Cluster::watch).
///
/// While a handle or one of its futures or streams exists, the run is kept up to date, retried and
/// released. Dropping them only ends the watch. A handle is cheap to clone, and may outlive its
/// cluster. Its futures and streams work on any executor, and never block it.
///
/// ```standalone_crate
/// use futures_util::TryStreamExt;
/// use openai4s_cluster::{Cluster, Error, Phase, Request, Stream};
///
/// async fn greet(cluster: &Cluster) -> Result<Vec<u8>, Error> {
///     let run = cluster.submit_async(&Request::new(["echo", "hello"])).await?.run;
///     let handle = cluster.watch(&run)?;
///     assert_eq!(handle.ended().await?.phase, Phase::Completed);
///     handle.output(Stream::Stdout).try_concat().await
/// }
/// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
/// # if let Some(code) = openai4s_cluster::worker_entry() { return Ok(code); }
/// # let data_folder = tempfile::tempdir()?;
/// # let cluster = Cluster::builder(&data_folder).build()?;
/// # let runtime = tokio::runtime::Builder::new_current_thread().build()?;
/// # assert_eq!(runtime.block_on(greet(&cluster))?, b"hello\n");
/// # Ok(std::process::ExitCode::SUCCESS) }
/// ```
#[derive(Clone, Debug)]
pub struct RunHandle(pub(crate) run_supervisor::RunHandle);

impl RunHandle {
    /// Returns the run's id.
    #[must_use]
    pub fn id(&self) -> &RunId {
        self.0.id()
    }

    /// Returns the latest known status, without any I/O. Until the first lookup, which comes within
    /// about a second, that is the status in the journal.
    #[must_use]
    pub fn status(&self) -> Status {
        self.0.status()
    }

    /// Waits until the run has ended, and returns its final status. Any number of tasks may wait.
    ///
    /// The wait outlasts outages of the scheduler and I/O errors, during which the status is
    /// [`stale`](Status::stale).
    ///
    /// # Errors
    /// If the run's journal entry is removed or damaged, or its backend panics.
    pub fn ended(&self) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let ended = self.0.ended();
        async { Ok(ended.await?) }
    }

    /// Returns a stream of the latest status and then each change, which ends after the final
    /// status or after an error of [`ended`](Self::ended).
    ///
    /// A reader that falls more than 32 statuses behind misses the oldest of them.
    pub fn events(
        &self,
    ) -> impl futures_core::Stream<Item = Result<Event, Error>> + Send + Unpin + use<> {
        ErrInto(self.0.events())
    }

    /// Returns a stream of all that a detached run prints, from its first byte until it has ended.
    ///
    /// The log is read only as fast as the stream is, in chunks of up to 64 KiB, which may end in
    /// the middle of a line. The stream ends after an error: one of [`ended`](Self::ended),
    /// `no_logs` for an attached run, or an I/O error that is still there when the run has ended.
    pub fn output(
        &self,
        stream: Stream,
    ) -> impl futures_core::Stream<Item = Result<Vec<u8>, Error>> + Send + Unpin + use<> {
        ErrInto(self.0.output(stream))
    }

    /// Ends the run, as [`Cluster::cancel_async`](crate::Cluster::cancel_async) does.
    ///
    /// # Errors
    /// As that call.
    pub fn cancel(&self) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let cancelled = self.0.cancel();
        async { Ok(cancelled.await?) }
    }
}

struct ErrInto<S>(S);

impl<S, T> futures_core::Stream for ErrInto<S>
where
    S: futures_core::Stream<Item = Result<T, run_supervisor::Error>> + Unpin,
{
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Pin::new(&mut self.0).poll_next(context).map_err(Error::from)
    }
}
