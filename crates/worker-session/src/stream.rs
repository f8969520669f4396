//! The byte stream that a service and its worker read and write.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::transport::channel::Channel;
use crate::transport::endpoint::StreamEndpoint;

/// An encrypted, two-way byte stream between a service and the worker of one attempt.
///
/// A service gets it from [`Session::connect`](crate::Session::connect), and a worker from
/// [`connect_worker`](crate::connect_worker). It implements [`Read`] and [`Write`], and with the
/// feature `tokio` also `AsyncRead` and `AsyncWrite`. Clones share the stream, so one thread can
/// read while another writes. Dropping a service's stream leaves the session running.
///
/// A dropped connection only delays the stream: every byte arrives once, and in order. Written
/// bytes are sent at once, so `flush` does nothing. A write waits while the other end has 1 MiB
/// unread. A read returns 0 only after the last byte of a stream that was ended on purpose. Any
/// other end is an error, which [`Error::from_io`](crate::Error::from_io) explains.
///
/// The [crate documentation](crate) has an example.
#[derive(Clone)]
pub struct SessionStream {
    channel: Arc<Channel>,
    attempt: u64,
    timeout: Option<Duration>,
    /// Keeps the thread that serves the channel running.
    _owner: Arc<dyn Send + Sync>,
}

impl SessionStream {
    pub(crate) fn new(channel: Arc<Channel>, attempt: u64, owner: Arc<dyn Send + Sync>) -> Self {
        Self { channel, attempt, timeout: None, _owner: owner }
    }

    /// Returns the number of the attempt whose worker this stream belongs to.
    #[must_use]
    pub fn attempt(&self) -> u64 {
        self.attempt
    }

    /// Sets how long each blocking call on this clone may wait. By default there is no limit.
    ///
    /// A call that times out fails with [`TimedOut`](io::ErrorKind::TimedOut), and loses nothing.
    pub fn set_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        self.timeout = timeout.into();
    }

    /// Waits until all that was written has reached the other end's process. Those bytes then
    /// survive a restart of the service that wrote them.
    ///
    /// # Errors
    /// Fails if the stream ends first, or at the timeout.
    pub fn wait_until_delivered(&self) -> io::Result<()> {
        self.channel.update(|endpoint| endpoint.stream.ping());
        self.channel.block_on(self.timeout, |endpoint| endpoint.delivered())
    }

    /// Ends this direction of the stream, and waits until all of it has been delivered. The other
    /// end then reads the end of its input, and can still write.
    ///
    /// # Errors
    /// Fails if the stream ends first, or at the timeout.
    pub fn close_write(&self) -> io::Result<()> {
        self.channel.block_on(self.timeout, StreamEndpoint::shutdown)
    }

    /// Restarts the session's idle time without sending any data. Call it while the worker is
    /// busy with something that prints nothing.
    pub fn keep_alive(&self) {
        self.channel.update(|endpoint| endpoint.stream.keep_alive());
    }
}

impl Read for &SessionStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.channel.block_on(self.timeout, |endpoint| endpoint.read(buffer))
    }
}

impl Write for &SessionStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.channel.block_on(self.timeout, |endpoint| endpoint.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for SessionStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buffer)
    }
}

impl Write for SessionStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for SessionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionStream").field("attempt", &self.attempt).finish_non_exhaustive()
    }
}

#[cfg(feature = "tokio")]
mod tokio_traits {
    use std::io;
    use std::pin::Pin;
    use std::task::{Context, Poll};

    use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

    use super::{SessionStream, StreamEndpoint};

    impl AsyncRead for SessionStream {
        fn poll_read(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            let read = self.channel.poll(context, |endpoint| {
                // The whole buffer may be large, and zeroing it on every poll would be slow.
                let size = buffer.remaining().min(endpoint.stream.unread().max(1));
                endpoint.read(buffer.initialize_unfilled_to(size))
            });
            read.map_ok(|count| buffer.advance(count))
        }
    }

    impl AsyncWrite for SessionStream {
        fn poll_write(
            self: Pin<&mut Self>,
            context: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            self.channel.poll(context, |endpoint| endpoint.write(bytes))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
            self.channel.poll(context, StreamEndpoint::shutdown)
        }
    }
}
