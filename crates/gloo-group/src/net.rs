//! Sockets and names, with a deadline and cancellation on every wait.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use bounded_command::Cancel;
use gloo_frame::{MAX_WORLD_SIZE, Ranks};
use mio::net::{TcpListener, TcpStream};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::Error;

/// How often a wait looks at its cancellation flag.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A timeout that is as good as none, and that an `Instant` can hold.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The time limit of one operation. Its waits fail with `TimedOut` once the limit has passed or the
/// operation is cancelled.
#[derive(Clone, Copy)]
pub(crate) struct Deadline<'a> {
    pub(crate) timeout: Duration,
    start: Instant,
    end: Instant,
    cancel: &'a Cancel,
}

impl<'a> Deadline<'a> {
    pub(crate) fn new(timeout: Duration, cancel: &'a Cancel) -> Self {
        let start = Instant::now();
        Self { timeout, start, end: start + timeout.min(CENTURY), cancel }
    }

    /// Returns a deadline that is at most `time` from now.
    pub(crate) fn at_most(self, time: Duration) -> Self {
        Self { end: self.end.min(Instant::now() + time.min(CENTURY)), ..self }
    }

    /// Returns a deadline that is `time` later.
    pub(crate) fn extended(self, time: Duration) -> Self {
        Self { end: self.end + time, ..self }
    }

    /// Returns a deadline that is `timeout` from now, with the same cancellation token.
    pub(crate) fn restarted(self, timeout: Duration) -> Self {
        Self::new(timeout, self.cancel)
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub(crate) fn timed_out(&self, ranks: Ranks) -> Error {
        self.unless_cancelled(Error::PeerTimeout { ranks, timeout: self.timeout })
    }

    /// Replaces an error with [`Error::Cancelled`] if that is its true cause.
    pub(crate) fn unless_cancelled(&self, error: Error) -> Error {
        if self.cancel.is_cancelled() { Error::Cancelled } else { error }
    }

    /// Returns how long to block before checking the deadline and the token again.
    pub(crate) fn next_wait(&self) -> io::Result<Duration> {
        let left = self.end.saturating_duration_since(Instant::now());
        if left.is_zero() || self.cancel.is_cancelled() {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(left.min(CANCEL_POLL_INTERVAL))
    }

    pub(crate) fn sleep(&self, pause: Duration) -> io::Result<()> {
        self.next_wait()?;
        self.cancel.sleep(pause.min(self.end.saturating_duration_since(Instant::now())));
        Ok(())
    }

    /// Waits until one of the sockets is ready.
    pub(crate) fn poll(&self, sockets: &mut [PollFd<'_>]) -> io::Result<()> {
        loop {
            let next_wait = Timespec::try_from(self.next_wait()?).map_err(io::Error::other)?;
            match rustix::event::poll(sockets, Some(&next_wait)) {
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                Ok(_) => return Ok(()),
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    pub(crate) fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let stream = TcpStream::connect(address)?;
        self.poll(&mut [PollFd::new(&stream, PollFlags::OUT)])?;
        if let Some(error) = stream.take_error()? {
            return Err(error);
        }
        // Dialling a local port where nothing listens yet can connect the socket to itself.
        if stream.local_addr()? == address {
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            return Err(ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub(crate) fn write_all(&self, mut stream: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match progress(stream.write(bytes))? {
                0 => self.poll(&mut [PollFd::new(stream, PollFlags::OUT)])?,
                written => bytes = &bytes[written..],
            }
        }
        Ok(())
    }

    pub(crate) fn read_exact(&self, mut stream: &TcpStream, bytes: &mut [u8]) -> io::Result<()> {
        let mut filled = 0;
        while filled < bytes.len() {
            match progress(stream.read(&mut bytes[filled..]))? {
                0 => self.poll(&mut [PollFd::new(stream, PollFlags::IN)])?,
                read => filled += read,
            }
        }
        Ok(())
    }

    /// The addresses of a host, IPv4 first: Gloo needs one family, and PyTorch prefers that one.
    pub(crate) fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let mut addresses = match bare.parse::<IpAddr>() {
            Ok(ip) => vec![SocketAddr::new(ip, port)],
            Err(_) => self.look_up(bare.to_owned(), port)?,
        };
        for address in &mut addresses {
            address.set_ip(match address.ip().to_canonical() {
                // A connection to a wildcard goes to loopback, so that is where to listen.
                IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
                ip => ip,
            });
        }
        addresses.sort_by_key(SocketAddr::is_ipv6);
        Ok(addresses)
    }

    /// The system's resolver takes no deadline, so it runs on a thread that can be left behind.
    fn look_up(&self, host: String, port: u16) -> io::Result<Vec<SocketAddr>> {
        let (sender, answer) = mpsc::channel();
        thread::Builder::new().name("gloo-resolve".into()).spawn(move || {
            let _ = sender.send((host, port).to_socket_addrs());
        })?;
        loop {
            match answer.recv_timeout(self.next_wait()?) {
                Ok(addresses) => return Ok(addresses?.collect()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }
}

/// The bytes that a non-blocking read or write moved: none if it would block, and an error at the
/// end of the stream.
pub(crate) fn progress(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        other => other,
    }
}

/// Listens, with room in the queue for a whole group that dials at once.
pub(crate) fn listen(address: SocketAddr) -> Result<TcpListener, Error> {
    let open = || {
        let listener = TcpListener::bind(address)?;
        rustix::net::listen(&listener, MAX_WORLD_SIZE as i32)?;
        Ok(listener)
    };
    open().map_err(|cause| Error::Listen { address, cause })
}

/// The next connection, if one is waiting.
pub(crate) fn accept(listener: &TcpListener) -> io::Result<Option<TcpStream>> {
    loop {
        match listener.accept() {
            Ok((stream, _)) => return stream.set_nodelay(true).map(|()| Some(stream)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Bytes on their way to a non-blocking socket.
#[derive(Default)]
pub(crate) struct WriteBuffer {
    pub(crate) bytes: Vec<u8>,
    written: usize,
}

impl WriteBuffer {
    /// What is kept allocated between messages.
    const KEPT: usize = 512 << 10;

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Writes as much as the socket takes.
    pub(crate) fn flush(&mut self, mut stream: &TcpStream) -> io::Result<()> {
        while self.written < self.bytes.len() {
            match progress(stream.write(&self.bytes[self.written..]))? {
                0 => return Ok(()),
                written => self.written += written,
            }
        }
        self.bytes.clear();
        self.bytes.shrink_to(Self::KEPT);
        self.written = 0;
        Ok(())
    }
}
