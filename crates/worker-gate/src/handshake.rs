//! The handshake of one connection that is not admitted yet, with limits on what it may send.

use std::io::{self, ErrorKind, Read, Write};
use std::mem;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use rustls::{ServerConfig, ServerConnection};

use crate::hello::{Hello, REFUSED};
use crate::link::Link;

/// The first byte of every TLS connection, and of no JSON text.
const TLS_HANDSHAKE: u8 = 0x16;
/// A worker's whole side of the TLS handshake, with its hello, is 1 KiB, and under 8 KiB with
/// the longest allocation id.
const MAX_TLS_BYTES: usize = 10 << 10;
/// The Python server's limit.
const MAX_PLAIN_BYTES: usize = 64 << 10;
/// How much input is discarded from a refused connection before it is closed.
const MAX_DISCARDED: usize = 256 << 10;

pub(crate) struct Handshake {
    pub(crate) link: Link,
    pub(crate) peer: SocketAddr,
    pub(crate) arrived: Instant,
    state: HandshakeState,
}

enum HandshakeState {
    AwaitingFirstByte,
    ReadingHello(Vec<u8>),
    AwaitingVerification,
    /// Closing over unread input resets the connection, which may destroy the refusal on its way.
    Refused {
        discarded: usize,
    },
}

pub(crate) enum Progress {
    Waiting,
    Received(Hello),
    Refuse(&'static str),
    Disconnected,
}

impl Handshake {
    pub(crate) fn new(socket: TcpStream, peer: SocketAddr) -> Self {
        Self {
            link: Link::new(socket),
            peer,
            arrived: Instant::now(),
            state: HandshakeState::AwaitingFirstByte,
        }
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.state, HandshakeState::Refused { .. })
    }

    /// Returns `true` if it buffers more than any TLS connection is allowed to.
    pub(crate) fn is_large(&self) -> bool {
        matches!(&self.state, HandshakeState::ReadingHello(line) if line.len() > MAX_TLS_BYTES)
    }

    /// Reads what has arrived, without blocking.
    pub(crate) fn advance(&mut self, tls: &Arc<ServerConfig>, allow_plain: bool) -> Progress {
        loop {
            match self.step(tls, allow_plain) {
                Ok(Some(progress)) => return progress,
                Ok(None) => {}
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => {}
                    ErrorKind::WouldBlock => return Progress::Waiting,
                    ErrorKind::InvalidData => return Progress::Refuse("tls_failed"),
                    _ => return Progress::Disconnected,
                },
            }
        }
    }

    fn step(&mut self, tls: &Arc<ServerConfig>, allow_plain: bool) -> io::Result<Option<Progress>> {
        match &mut self.state {
            HandshakeState::AwaitingFirstByte => {
                let mut first = [0];
                if self.link.socket().peek(&mut first)? == 0 {
                    return Ok(Some(Progress::Disconnected));
                } else if first == [TLS_HANDSHAKE] {
                    let connection = ServerConnection::new(tls.clone());
                    self.link.start_tls(connection.map_err(io::Error::other)?);
                } else if !allow_plain {
                    return Ok(Some(Progress::Refuse("not_tls")));
                }
                self.state = HandshakeState::ReadingHello(Vec::new());
                Ok(None)
            }
            HandshakeState::ReadingHello(line) => {
                let whole = self.link.read_line_step(line)?;
                let encrypted = self.link.is_encrypted();
                let (used, limit) = match encrypted {
                    true => (self.link.received(), MAX_TLS_BYTES),
                    false => (line.len(), MAX_PLAIN_BYTES),
                };
                if used > limit {
                    return Ok(Some(Progress::Refuse("oversized")));
                } else if !whole {
                    return Ok(None);
                }
                let hello = Hello::parse(&mem::take(line), encrypted);
                self.state = HandshakeState::AwaitingVerification;
                Ok(Some(hello.map_or_else(Progress::Refuse, Progress::Received)))
            }
            HandshakeState::AwaitingVerification => Ok(Some(Progress::Waiting)),
            HandshakeState::Refused { discarded } => {
                let read = self.link.socket().read(&mut [0; 8192])?;
                *discarded += read;
                Ok((read == 0 || *discarded > MAX_DISCARDED).then_some(Progress::Disconnected))
            }
        }
    }

    /// Sends a line. It is far smaller than a socket's buffer, so it never has to wait.
    pub(crate) fn reply(&mut self, line: &str) -> io::Result<()> {
        self.link.queue(line.as_bytes())?;
        self.link.flush()
    }

    pub(crate) fn refuse(&mut self) {
        // The write fails if the peer has gone, and then no answer is needed.
        let _ = self.reply(REFUSED);
        let _ = self.link.socket().shutdown(Shutdown::Write);
        self.state = HandshakeState::Refused { discarded: 0 };
    }
}
