//! The worker's side of the handshake.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use bootstrap_cred::Credential;
use bounded_command::Cancel;
use rustls::ClientConnection;
use rustls::pki_types::ServerName;

use crate::error::DialError;
use crate::hello::{self, ResumeKey};
use crate::link::Link;
use crate::tls::{self, Fingerprint};

/// Past this the kernel resends a `SYN` ever more rarely, so a new attempt finds a mended link sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
/// How often a wait looks at its cancellation flag.
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_REPLY: usize = 1024;

/// One worker's way to its gate. The first admission spends the credential; after that, this
/// dialer, and no other, is let back in.
pub struct Dialer {
    host: String,
    port: u16,
    fingerprint: Fingerprint,
    /// Drawn at the first dial, which unlike `new` can report a lack of randomness.
    key: OnceLock<ResumeKey>,
    cancel: Cancel,
}

impl Dialer {
    /// Prepares to dial `host`, a name or an address, and to trust only the gate with `fingerprint`.
    #[must_use]
    pub fn new(host: impl Into<String>, port: u16, fingerprint: Fingerprint) -> Self {
        Self { host: host.into(), port, fingerprint, key: OnceLock::new(), cancel: Cancel::new() }
    }

    /// Lets another thread stop [`dial`](Self::dial), with [`DialError::Cancelled`]. That takes up
    /// to 2.5 seconds while an address drops packets, and waits for a lookup of the name.
    #[must_use]
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = cancel.clone();
        self
    }

    /// Makes one attempt on each address of the host, and gives up on one that takes no connection
    /// within 2.5 seconds. `deadline` bounds everything but the system's lookup of the name.
    ///
    /// # Errors
    /// [`DialError::Refused`] is a verdict. After [`DialError::Unreachable`], dial again.
    pub fn dial(&self, credential: &Credential, deadline: Instant) -> Result<Link, DialError> {
        let host = self.host.trim_start_matches('[').trim_end_matches(']');
        let addresses = (host, self.port).to_socket_addrs().map_err(DialError::unreachable)?;
        first_definite_result(addresses.map(|address| self.dial_one(address, credential, deadline)))
    }

    fn dial_one(
        &self,
        address: SocketAddr,
        credential: &Credential,
        deadline: Instant,
    ) -> Result<Link, DialError> {
        let timeout = self.left(deadline)?.min(CONNECT_TIMEOUT);
        let mut link = self.connect(address, timeout).map_err(DialError::unreachable)?;
        while link.is_handshaking() {
            self.step(&mut link, deadline, |link| {
                link.flush()?;
                if link.receive()? == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
            })?;
        }
        let hello = hello::line(self.key().map_err(DialError::unreachable)?, credential);
        link.queue(hello.as_bytes()).map_err(DialError::unreachable)?;
        let mut reply = Vec::new();
        while !self.step(&mut link, deadline, |link| link.read_line_step(&mut reply))? {
            if reply.len() > MAX_REPLY {
                return Err(DialError::Refused);
            }
        }
        if reply != hello::ADMITTED.trim_end().as_bytes() {
            return Err(DialError::Refused);
        }
        link.set_timeout(None).map_err(DialError::unreachable)?;
        Ok(link)
    }

    fn connect(&self, address: SocketAddr, timeout: Duration) -> io::Result<Link> {
        let socket = TcpStream::connect_timeout(&address, timeout)?;
        socket.set_nodelay(true)?;
        let mut link = Link::new(socket);
        let config = tls::client(self.fingerprint)?;
        // An address as the name keeps it out of the handshake; the pin does not look at it.
        let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
        link.start_tls(ClientConnection::new(config, name).map_err(io::Error::other)?);
        Ok(link)
    }

    fn key(&self) -> io::Result<&ResumeKey> {
        ResumeKey::random().map(|fresh| self.key.get_or_init(|| fresh))
    }

    /// Runs one exchange for at most a tick. One that is cut short counts as not done.
    fn step(
        &self,
        link: &mut Link,
        deadline: Instant,
        exchange: impl FnOnce(&mut Link) -> io::Result<bool>,
    ) -> Result<bool, DialError> {
        link.set_timeout(self.left(deadline)?.min(CANCEL_POLL_INTERVAL))
            .map_err(DialError::unreachable)?;
        exchange(link).or_else(|error| {
            let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
            match (error.kind(), cause) {
                (ErrorKind::Interrupted | ErrorKind::WouldBlock, _) => Ok(false),
                (_, Some(rustls::Error::InvalidCertificate(_))) => Err(DialError::WrongGate),
                _ => Err(DialError::unreachable(error)),
            }
        })
    }

    fn left(&self, deadline: Instant) -> Result<Duration, DialError> {
        match deadline.saturating_duration_since(Instant::now()) {
            _ if self.cancel.is_cancelled() => Err(DialError::Cancelled),
            Duration::ZERO => Err(DialError::unreachable(ErrorKind::TimedOut.into())),
            left => Ok(left),
        }
    }
}

/// Stops at the first attempt that settles the matter. If none does, a wrong gate says more than
/// another address at which nothing listens.
fn first_definite_result<T>(
    attempts: impl Iterator<Item = Result<T, DialError>>,
) -> Result<T, DialError> {
    let mut failure = DialError::unreachable(io::Error::other("the host has no address"));
    for attempt in attempts {
        match attempt {
            Err(DialError::Unreachable { .. }) if matches!(failure, DialError::WrongGate) => {}
            Err(error @ (DialError::Unreachable { .. } | DialError::WrongGate)) => failure = error,
            settled => return settled,
        }
    }
    Err(failure)
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer")
            .field("host", &self.host)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_address_hides_neither_a_wrong_gate_nor_the_right_one() {
        let dead = || Err(DialError::unreachable(ErrorKind::ConnectionRefused.into()));
        let wrong = || Err(DialError::WrongGate);
        let outcome = |attempts: [Result<(), DialError>; 3]| {
            first_definite_result(attempts.into_iter()).map_err(|error| error.code())
        };
        assert_eq!(outcome([dead(), wrong(), dead()]), Err("wrong_gate"));
        assert_eq!(outcome([dead(), wrong(), Ok(())]), Ok(()));
        assert_eq!(outcome([wrong(), Err(DialError::Refused), Ok(())]), Err("refused"));
    }
}
