//! A gate whose owner decides who is admitted, so that one port can serve many allocations.
//!
//! This is for `worker-session`. It names types of rustls, so it is not part of the stable API.

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use bootstrap_cred::{Claims, Credential};

use crate::acceptor::Settings;
use crate::admission_state::{AdmissionRules, ConnectionId, Decision};
use crate::dial::Dialer;
use crate::error::{DialError, Error};
use crate::hello::Hello;
pub use crate::listener::reserve_file_descriptors;
use crate::listener::{self, DEFAULT_TIMEOUT, Listener};
pub use crate::tls::Identity;
use crate::tls::{self, Fingerprint};
pub use crate::verifier::TRY_LATER;

/// An admitted connection. The TLS state may hold bytes that followed the handshake.
pub type TlsParts = (TcpStream, Box<rustls::Connection>);

/// What a worker presented. None of it has been verified.
#[derive(Debug)]
pub struct Applicant<'a> {
    pub credential: &'a Credential,
    /// The SHA-256 of the key that is the same on all of one worker's connections.
    pub key_digest: [u8; 32],
}

/// Decides who is admitted, and takes their connections.
pub trait AdmissionPolicy: Send + Sync + 'static {
    /// Returns a result for each applicant, in order. An error is the cause to log, and is a final
    /// refusal unless it is [`TRY_LATER`]. Calls never overlap, and may block.
    fn decide(&self, applicants: &[Applicant<'_>]) -> Vec<Result<(), &'static str>>;

    /// Takes the connection of an admitted worker. It must not block.
    fn on_admission(&self, claims: &Claims, connection: TlsParts);
}

/// Listens until it is dropped.
#[derive(Debug)]
pub struct PolicyGate {
    listener: Listener,
    fingerprint: Fingerprint,
}

impl PolicyGate {
    /// Listens on the first free port of the range, with room for `size` workers to dial at once.
    ///
    /// # Errors
    /// [`Error::TooFewFiles`], [`Error::Listen`] or [`Error::Io`].
    pub fn open(
        address: IpAddr,
        ports: RangeInclusive<u16>,
        size: u32,
        identity: Identity,
        policy: Arc<dyn AdmissionPolicy>,
    ) -> Result<Self, Error> {
        let max_pending = reserve_file_descriptors(size)?;
        let socket = listener::bind(address, ports)?;
        let (tls, fingerprint) = tls::server(identity).map_err(Error::io)?;
        let settings = Settings { tls, allow_plain: false, timeout: DEFAULT_TIMEOUT, max_pending };
        let decider = policy.clone();
        let listener = Listener::start(
            socket,
            settings,
            VerifyAll,
            move |hellos| decider.decide(&Vec::from_iter(hellos.iter().filter_map(applicant))),
            Box::new(move |claims, admission| {
                admission
                    .link
                    .into_tls()
                    .into_iter()
                    .for_each(|it| policy.on_admission(claims, it));
            }),
        );
        Ok(Self { listener: listener.map_err(Error::io)?, fingerprint })
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr
    }

    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }
}

impl Drop for PolicyGate {
    fn drop(&mut self) {
        self.listener.close();
    }
}

/// Dials this address as the worker that `dialer` stands for, wherever it was admitted before.
///
/// # Errors
/// As [`Dialer::dial`].
pub fn dial(
    dialer: &mut Dialer,
    (host, port, fingerprint): (&str, u16, Fingerprint),
    credential: &Credential,
    deadline: Instant,
) -> Result<TlsParts, DialError> {
    dialer.redirect(host, port, fingerprint);
    dialer.dial(credential, deadline)?.into_tls().ok_or(DialError::WrongGate)
}

fn applicant(hello: &Hello) -> Option<Applicant<'_>> {
    Some(Applicant { credential: &hello.credential, key_digest: hello.key?.digest() })
}

/// Leaves every decision to the policy. Only hellos with a key reach it.
struct VerifyAll;

impl AdmissionRules for VerifyAll {
    fn on_hello(&mut self, _: ConnectionId, hello: &Hello) -> Decision {
        hello.key.map_or(Decision::Refuse("not_tls"), |_| Decision::Verify)
    }

    fn on_verified(
        &mut self,
        submitted_by: ConnectionId,
        _: u32,
        result: Result<(), &'static str>,
    ) -> Option<(ConnectionId, Result<(), &'static str>)> {
        Some((submitted_by, result))
    }
}
