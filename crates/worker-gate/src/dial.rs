//! The worker's side of the handshake.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bootstrap_cred::Credential;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::hello::{self, ResumeKey};
use crate::{DialError, Fingerprint, Link, tls};

/// Past this the kernel resends a `SYN` ever more rarely, so a new attempt finds a mended link sooner.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_REPLY: usize = 1024;

/// One worker's way to its gate. The first admission spends the credential; after that, this
/// dialer, and no other, is let back in.
pub struct Dialer {
    host: String,
    port: u16,
    config: Arc<ClientConfig>,
    key: ResumeKey,
}

impl Dialer {
    /// Prepares to dial `host`, a name or an address, and to trust only the gate with `fingerprint`.
    ///
    /// # Errors
    /// If the system gives no randomness.
    pub fn new(host: impl Into<String>, port: u16, fingerprint: Fingerprint) -> io::Result<Self> {
        let (config, key) = (tls::client(fingerprint)?, ResumeKey::random()?);
        Ok(Self { host: host.into(), port, config, key })
    }

    /// Makes one attempt on each address of the host. `deadline` bounds everything but the
    /// system's lookup of the name.
    ///
    /// # Errors
    /// [`DialError::Refused`] is a verdict. After the others, dial again.
    pub fn dial(&self, credential: &Credential, deadline: Instant) -> Result<Link, DialError> {
        let host = self.host.trim_start_matches('[').trim_end_matches(']');
        let mut outcome = Err(io::Error::other("the host has no address").into());
        for address in (host, self.port).to_socket_addrs()? {
            outcome = self.dial_one(address, credential, deadline);
            if matches!(outcome, Ok(_) | Err(DialError::Refused)) {
                break;
            }
        }
        outcome
    }

    fn dial_one(
        &self,
        address: SocketAddr,
        credential: &Credential,
        deadline: Instant,
    ) -> Result<Link, DialError> {
        let socket = TcpStream::connect_timeout(&address, left(deadline)?.min(CONNECT_TIMEOUT))?;
        socket.set_nodelay(true)?;
        let mut link = Link::new(socket);
        // An address as the name keeps it out of the handshake; the pin does not look at it.
        let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
        link.start_tls(ClientConnection::new(self.config.clone(), name).map_err(io::Error::other)?);
        while link.is_handshaking() {
            step(&mut link, deadline, |link| {
                link.flush()?;
                if link.receive()? == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
            })?;
        }
        link.queue(hello::line(&self.key, credential).as_bytes())?;
        let mut reply = Vec::new();
        while !step(&mut link, deadline, |link| link.read_line_step(&mut reply))? {
            if reply.len() > MAX_REPLY {
                return Err(DialError::Refused);
            }
        }
        if reply != hello::ADMITTED.trim_end().as_bytes() {
            return Err(DialError::Refused);
        }
        link.set_timeout(None)?;
        Ok(link)
    }
}

/// Runs one exchange within the deadline. An interrupted one counts as not done.
fn step(
    link: &mut Link,
    deadline: Instant,
    exchange: impl FnOnce(&mut Link) -> io::Result<bool>,
) -> Result<bool, DialError> {
    link.set_timeout(Some(left(deadline)?))?;
    exchange(link).or_else(|error| {
        let cause = error.get_ref().and_then(|inner| inner.downcast_ref());
        match (error.kind(), cause) {
            (ErrorKind::Interrupted | ErrorKind::WouldBlock, _) => Ok(false),
            (_, Some(rustls::Error::InvalidCertificate(_))) => Err(DialError::WrongGate),
            _ => Err(error.into()),
        }
    })
}

fn left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialer")
            .field("host", &self.host)
            .field("port", &self.port)
            .finish_non_exhaustive()
    }
}
