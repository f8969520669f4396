//! One TLS connection. Its socket is in blocking mode, and every call says whether it may wait.

use std::cell::Cell;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, sendmsg};
use worker_gate::policy_gate::TlsParts;

use crate::frame::Violation;
use crate::protocol::StreamState;

const RECEIVE_BUFFER_LEN: usize = 128 << 10;

/// Why a connection cannot be used any more.
#[derive(Debug)]
pub(super) enum ConnectionError {
    /// Another connection may take its place.
    Lost(io::Error),
    Violation(Violation),
}

impl From<io::Error> for ConnectionError {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}

pub(super) struct Connection {
    pub(super) socket: Arc<TcpStream>,
    tls: Box<rustls::Connection>,
    header: Vec<u8>,
    /// Whether a thread waits for the socket's bytes without the channel's lock. Nobody else may
    /// read the socket then.
    pub(super) has_reader: bool,
    /// What the poller watches.
    pub(super) watched: EventFlags,
    /// The number of heartbeat intervals that have begun since bytes last arrived.
    pub(super) silent_intervals: u32,
}

impl Connection {
    pub(super) fn new((socket, mut tls): TlsParts) -> Self {
        // `send` itself gives TLS only one frame at a time.
        tls.set_buffer_limit(None);
        let (socket, watched) = (Arc::new(socket), EventFlags::empty());
        Self { socket, tls, header: Vec::new(), has_reader: false, watched, silent_intervals: 0 }
    }

    /// Returns `true` if encrypted bytes are waiting for room in the socket.
    pub(super) fn is_blocked(&self) -> bool {
        self.tls.wants_write()
    }

    /// Sends the stream's frames until there are no more, or the socket is full.
    pub(super) fn send(
        &mut self,
        stream: &mut StreamState,
        idle_ms: impl Fn() -> u64,
    ) -> io::Result<()> {
        loop {
            while self.tls.wants_write() {
                match self.tls.write_tls(&mut NonBlockingWriter(&self.socket)) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                    result => result?,
                };
            }
            let Some(frame) = stream.next_frame(&idle_ms) else { return Ok(()) };
            self.header.clear();
            let body = frame.encode(&mut self.header);
            let parts = [IoSlice::new(&self.header), IoSlice::new(body)];
            if self.tls.writer().write_vectored(&parts)? < self.header.len() + body.len() {
                return Err(ErrorKind::WriteZero.into());
            }
        }
    }

    /// Decrypts bytes from the socket, and gives the stream all that TLS has decrypted.
    pub(super) fn decrypt(
        &mut self,
        mut encrypted: &[u8],
        stream: &mut StreamState,
    ) -> Result<(), ConnectionError> {
        if !encrypted.is_empty() {
            self.silent_intervals = 0;
        }
        loop {
            let mut unread =
                self.tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            while unread > 0 {
                let mut reader = self.tls.reader();
                let chunk = reader.fill_buf()?;
                stream.receive(chunk).map_err(ConnectionError::Violation)?;
                let count = chunk.len();
                reader.consume(count);
                unread -= count;
            }
            if encrypted.is_empty() {
                return Ok(());
            } else if self.tls.read_tls(&mut encrypted)? == 0 {
                return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
            }
        }
    }
}

/// Reads the socket once, waiting for up to `timeout`, and calls `then` with the bytes. There are
/// none if the time passed or a signal came.
pub(super) fn receive<T>(
    socket: &TcpStream,
    timeout: Option<Duration>,
    then: impl FnOnce(io::Result<&[u8]>) -> T,
) -> T {
    thread_local! {
        /// One for each thread and not for each connection, since most connections are idle.
        static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
    }
    let mut buffer = BUFFER.try_with(Cell::take).unwrap_or_default();
    buffer.resize(RECEIVE_BUFFER_LEN, 0);
    if let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) {
        let timeout = Timespec::try_from(timeout).ok();
        let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], timeout.as_ref());
    }
    let flags = if timeout.is_some() { RecvFlags::DONTWAIT } else { RecvFlags::empty() };
    let result = then(match recv(socket, &mut buffer[..], flags) {
        Ok((0, _)) => Err(ErrorKind::UnexpectedEof.into()),
        Ok((count, _)) => Ok(&buffer[..count]),
        Err(Errno::AGAIN | Errno::INTR) => Ok(&[]),
        Err(errno) => Err(errno.into()),
    });
    let _ = BUFFER.try_with(|slot| slot.set(buffer));
    result
}

/// Writes without waiting, and without raising `SIGPIPE`.
struct NonBlockingWriter<'a>(&'a TcpStream);

impl Write for NonBlockingWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        Ok(sendmsg(self.0, slices, &mut SendAncillaryBuffer::default(), flags)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
