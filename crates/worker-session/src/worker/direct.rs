//! Lets a Rust program be a worker without the bridge.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Signal, getpid, kill_process};

use super::dial::{WorkerEnd, own_claims};
use crate::error::Error;
use crate::stream::SessionStream;
use crate::transport::endpoint::StreamEndpoint;

/// Holds the folder with the service's address, for rank 0 of a direct worker.
pub(super) const FOLDER_VARIABLE: &str = "OPENAI4S_SESSION";
/// How long a program whose session is gone has to exit, first by itself and then after `SIGTERM`.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Connects a worker that was started with [`WorkerIo::Direct`](crate::WorkerIo::Direct) to its
/// service, and returns the stream. Call it once.
///
/// A background thread reconnects whenever the connection is lost. If the service refuses the
/// worker or stays away for its timeout, the stream's calls fail and the program should exit. So
/// that the allocation is given back in any case, the thread sends the process `SIGTERM` 10 seconds
/// later, and `SIGKILL` after 10 more.
///
/// Dropping the stream's last clone does what [`close_write`](SessionStream::close_write) does,
/// except during a panic.
///
/// ```
/// use std::io;
///
/// fn echo() -> io::Result<()> {
///     let stream = worker_session::connect_worker()?;
///     io::copy(&mut &stream, &mut &stream)?;
///     stream.close_write()
/// }
///
/// // No service has started this example.
/// let error = echo().unwrap_err();
/// assert_eq!(worker_session::Error::from_io(&error).map(|it| it.code()), Some("not_a_worker"));
/// ```
///
/// # Errors
/// [`Error::NotAWorker`], [`Error::Refused`] or [`Error::ServiceLost`]. A second call fails with
/// [`Error::InvalidRequest`].
pub fn connect_worker() -> Result<SessionStream, Error> {
    let (folder, claims) =
        env::var_os(FOLDER_VARIABLE).zip(own_claims()).ok_or(Error::NotAWorker)?;
    static WAS_CALLED: AtomicBool = AtomicBool::new(false);
    if WAS_CALLED.swap(true, Ordering::Relaxed) {
        let problem = "a worker can connect only once; clone the stream that it got";
        return Err(Error::InvalidRequest { problem });
    }
    let end = WorkerEnd::connect(folder.into(), claims, |error| {
        tracing::warn!(%error, "the session is gone, so this process must end");
        for signal in [Signal::TERM, Signal::KILL] {
            thread::sleep(EXIT_TIMEOUT);
            let _ = kill_process(getpid(), signal);
        }
    })?;
    Ok(end.into_stream(CloseOnDrop))
}

struct CloseOnDrop(WorkerEnd);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        if !thread::panicking() {
            let _ = self.0.channel.block_on(None, StreamEndpoint::shutdown);
        }
    }
}
