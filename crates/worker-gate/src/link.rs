//! One connection between a worker and its gate.

use std::fmt;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustls::Connection;

/// One TLS record. Taking no more at a time bounds what a slow peer makes us hold.
const RECORD: usize = 16 << 10;

/// The connection between an admitted worker and its controller. It is encrypted unless the worker
/// used the plain handshake.
///
/// Reads and writes block by default. As with a `BufWriter`, written bytes may be buffered until
/// the next write or `flush`. A broken connection reads as the end of the stream, so send a final
/// message if your protocol must tell that from a clean close.
pub struct Link {
    socket: TcpStream,
    tls: Option<Box<Connection>>,
    /// Bytes taken from the socket so far.
    received: usize,
}

impl Link {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self { socket, tls: None, received: 0 }
    }

    pub(crate) fn start_tls(&mut self, tls: impl Into<Connection>) {
        self.tls = Some(Box::new(tls.into()));
    }

    /// Returns `true` if the connection uses TLS.
    #[must_use]
    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Returns the local address.
    ///
    /// # Errors
    /// As [`TcpStream::local_addr`].
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Returns the peer's address.
    ///
    /// # Errors
    /// As [`TcpStream::peer_addr`].
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.socket.peer_addr()
    }

    /// Sets whether `read`, `write` and `flush` fail with `WouldBlock` instead of waiting. Before
    /// you poll the socket, read until you get `WouldBlock`, because decrypted bytes may be
    /// buffered.
    ///
    /// # Errors
    /// As [`TcpStream::set_nonblocking`].
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(nonblocking)
    }

    /// Sets the timeout for reads and writes, or removes it with `None`. A call that times out
    /// fails with `WouldBlock` and loses no data.
    ///
    /// # Errors
    /// Fails if the socket option cannot be set.
    pub fn set_timeout(&self, timeout: impl Into<Option<Duration>>) -> io::Result<()> {
        // To a socket, zero would mean no bound.
        let timeout = timeout.into().map(|timeout| timeout.max(Duration::from_micros(1)));
        self.socket.set_read_timeout(timeout)?;
        self.socket.set_write_timeout(timeout)
    }

    /// Returns the socket of an unencrypted link. Its next byte is the first one after the
    /// handshake.
    ///
    /// # Errors
    /// Returns the link unchanged if it is encrypted.
    pub fn into_plain(self) -> Result<TcpStream, Self> {
        if self.is_encrypted() { Err(self) } else { Ok(self.socket) }
    }

    /// Returns the socket and the TLS state, which may hold bytes that have not been read.
    pub(crate) fn into_tls(self) -> Option<(TcpStream, Box<Connection>)> {
        Some((self.socket, self.tls?))
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    pub(crate) fn received(&self) -> usize {
        self.received
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Queues a short line without sending it, so that it shares a packet with the handshake.
    pub(crate) fn queue(&mut self, line: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(line),
            None => self.socket.write_all(line),
        }
    }

    /// Reads the socket once, and decrypts what it can.
    pub(crate) fn receive(&mut self) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return Ok(0) };
        let read = tls.read_tls(&mut self.socket)?;
        self.received = self.received.saturating_add(read);
        tls.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        Ok(read)
    }

    /// Takes one step towards a whole `line`, and says whether it is whole. The newline is dropped,
    /// and nothing after it is consumed.
    pub(crate) fn read_line_step(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        let Some(tls) = &mut self.tls else {
            let mut chunk = [0; 4096];
            let seen = self.socket.peek(&mut chunk)?;
            let (used, whole) = extend_line(line, &chunk[..seen])?;
            self.socket.read_exact(&mut chunk[..used])?;
            self.received += used;
            return Ok(whole);
        };
        let mut reader = tls.reader();
        match reader.fill_buf() {
            Ok(chunk) => {
                let (used, whole) = extend_line(line, chunk)?;
                reader.consume(used);
                Ok(whole)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.flush()?;
                self.receive().map(|_| false)
            }
            Err(error) => Err(error),
        }
    }
}

fn extend_line(line: &mut Vec<u8>, chunk: &[u8]) -> io::Result<(usize, bool)> {
    if chunk.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let end = memchr::memchr(b'\n', chunk);
    line.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
    Ok(end.map_or((chunk.len(), false), |end| (end + 1, true)))
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.receive()?,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                other => return other,
            };
        }
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let Some(tls) = &mut self.tls else { return self.socket.write(bytes) };
        let taken = tls.writer().write(&bytes[..bytes.len().min(RECORD)])?;
        // The bytes are taken, so a failure to send them belongs to the next call.
        let _ = self.flush();
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(tls) = &mut self.tls else { return Ok(()) };
        while tls.wants_write() {
            match tls.write_tls(&mut NoSigpipe(&self.socket)) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Writes without raising `SIGPIPE`, as std's vectored write would in a host that does not ignore it.
struct NoSigpipe<'a>(&'a TcpStream);

impl Write for NoSigpipe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
        Ok(sendmsg(self.0, slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link")
            .field("socket", &self.socket)
            .field("encrypted", &self.is_encrypted())
            .finish()
    }
}
