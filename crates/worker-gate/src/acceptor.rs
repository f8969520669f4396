//! The gate's thread: one poll loop over every connection that is not yet admitted.
//!
//! When too many connections are pending, the oldest is dropped. A worker needs two round trips, so
//! it is dropped only if `max_pending` others arrive in that time. Earlier connections can never
//! delay it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bootstrap_cred::Claims;
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustls::ServerConfig;

use crate::accept_queue::Admission;
use crate::admission_state::{AdmissionRules, ConnectionId, Decision};
use crate::handshake::{Handshake, Progress};
use crate::hello::{self, Hello};
use crate::verifier::{CredentialVerifier, TRY_LATER, Verification};

pub(crate) const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);
const FIRST_CONNECTION: ConnectionId = 2;
/// Pending connections are read between batches, so a flood cannot push one out unread.
const ACCEPT_BATCH: usize = 32;
/// How many unencrypted connections may buffer an unusually long line at once.
const MAX_LARGE: usize = 32;
const RETRY_ACCEPT: Duration = Duration::from_millis(20);

pub(crate) type AdmissionCallback = Box<dyn Fn(&Claims, Admission) + Send>;

pub(crate) struct Settings {
    pub(crate) tls: Arc<ServerConfig>,
    pub(crate) allow_plain: bool,
    pub(crate) timeout: Duration,
    /// How many connections may wait at once.
    pub(crate) max_pending: usize,
}

pub(crate) struct Acceptor {
    poll: Poll,
    listener: TcpListener,
    settings: Settings,
    state: Box<dyn AdmissionRules>,
    verifier: CredentialVerifier,
    on_admission: AdmissionCallback,
    /// Connections that have not sent their hello line yet, or were refused.
    handshakes: BTreeMap<ConnectionId, Handshake>,
    /// Connections whose credential is being verified. These are never dropped.
    verifying: BTreeMap<ConnectionId, Handshake>,
    large: BTreeSet<ConnectionId>,
    next_id: ConnectionId,
}

impl Acceptor {
    pub(crate) fn new(
        poll: Poll,
        mut listener: TcpListener,
        settings: Settings,
        state: Box<dyn AdmissionRules>,
        verifier: CredentialVerifier,
        on_admission: AdmissionCallback,
    ) -> io::Result<Self> {
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let (handshakes, verifying, large) = Default::default();
        let next_id = FIRST_CONNECTION;
        Ok(Self {
            poll,
            listener,
            settings,
            state,
            verifier,
            on_admission,
            handshakes,
            verifying,
            large,
            next_id,
        })
    }

    pub(crate) fn run(mut self, closed: &AtomicBool) {
        let mut events = Events::with_capacity(1024);
        // How soon to accept again, while connections may be queued.
        let mut accept_in = None;
        while !closed.load(Ordering::SeqCst) {
            let timeout = accept_in.into_iter().chain(self.expire()).min();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return tracing::error!(%error, "the gate cannot poll, and closes");
                }
                _ => {}
            }
            for event in &events {
                match event.token() {
                    WAKER => {}
                    LISTENER => accept_in = Some(Duration::ZERO),
                    Token(id) => self.advance(id),
                }
            }
            while let Some(outcome) = self.verifier.next_verification() {
                self.on_verified(outcome);
            }
            if accept_in.is_some() {
                accept_in = self.accept();
            }
        }
    }

    /// Drops the connections that have timed out, and returns the time until the next one does.
    fn expire(&mut self) -> Option<Duration> {
        loop {
            let (&id, oldest) = self.handshakes.first_key_value()?;
            match self.settings.timeout.checked_sub(oldest.arrived.elapsed()) {
                Some(left) => return Some(left),
                None => self.disconnect(id, "timed_out"),
            }
        }
    }

    fn accept(&mut self) -> Option<Duration> {
        for _ in 0..ACCEPT_BATCH {
            if self.verifier.backlog() >= self.settings.max_pending / 2 {
                return Some(RETRY_ACCEPT);
            }
            match self.listener.accept() {
                Ok((socket, peer)) => {
                    if self.handshakes.len() + self.verifying.len() >= self.settings.max_pending {
                        self.disconnect_oldest();
                    }
                    if let Err(error) = self.register(Handshake::new(socket.into(), peer)) {
                        tracing::warn!(%peer, %error, "cannot watch a connection");
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                // Most likely the process is out of file descriptors, and each pending connection
                // holds one.
                Err(error) => {
                    if self.handshakes.len() <= 2 * ACCEPT_BATCH {
                        tracing::warn!(%error, "cannot accept a connection");
                        return Some(RETRY_ACCEPT);
                    }
                    self.disconnect_oldest();
                }
            }
        }
        Some(Duration::ZERO)
    }

    fn register(&mut self, handshake: Handshake) -> io::Result<()> {
        let id = self.next_id;
        self.next_id += 1;
        handshake.link.socket().set_nodelay(true)?;
        let fd = handshake.link.as_fd().as_raw_fd();
        self.poll.registry().register(&mut SourceFd(&fd), Token(id), Interest::READABLE)?;
        self.handshakes.insert(id, handshake);
        Ok(())
    }

    fn advance(&mut self, id: ConnectionId) {
        let Some(handshake) = self.handshakes.get_mut(&id) else { return };
        match handshake.advance(&self.settings.tls, self.settings.allow_plain) {
            Progress::Waiting if handshake.is_large() => {
                self.large.insert(id);
                if self.large.len() > MAX_LARGE
                    && let Some(&oldest) = self.large.first()
                {
                    self.disconnect(oldest, "crowded_out");
                }
            }
            Progress::Waiting => {}
            Progress::Received(hello) => self.on_hello(id, hello),
            Progress::Refuse(cause) => self.refuse(id, None, cause),
            Progress::Disconnected => self.disconnect(id, "hung_up"),
        }
    }

    fn on_hello(&mut self, id: ConnectionId, hello: Hello) {
        let decision = self.state.on_hello(id, &hello);
        if let Decision::Refuse(cause) = decision {
            return self.refuse(id, Some(hello.credential.claims().rank()), cause);
        }
        let Some(handshake) = self.take(id) else { return };
        match decision {
            Decision::Resume => return self.admit(handshake, hello.credential.claims(), true),
            Decision::Verify => self.verifier.submit(id, hello),
            Decision::Replace(earlier) => drop(self.verifying.remove(&earlier)),
            Decision::Refuse(_) => {}
        }
        self.verifying.insert(id, handshake);
    }

    fn on_verified(&mut self, Verification { connection, claims, spent }: Verification) {
        let rank = claims.rank();
        let Some((id, outcome)) = self.state.on_verified(connection, rank, spent) else { return };
        let Some(handshake) = self.verifying.remove(&id) else { return };
        match outcome {
            Ok(()) => self.admit(handshake, &claims, false),
            Err(cause @ TRY_LATER) => {
                tracing::info!(peer = %handshake.peer, cause, "dropped a connection");
            }
            Err(cause) => {
                self.handshakes.insert(id, handshake);
                self.refuse(id, Some(rank), cause);
            }
        }
    }

    fn admit(&mut self, mut handshake: Handshake, claims: &Claims, resumed: bool) {
        let rank = claims.rank();
        let generation = match handshake.link.is_encrypted() {
            true => None,
            false => hello::generation().ok(),
        };
        let reply = generation.as_deref().map_or(hello::ADMITTED.to_owned(), hello::admitted_as);
        let fd = handshake.link.as_fd().as_raw_fd();
        // The rank stays admitted even if these calls fail. The caller then gets a dead link, which
        // could happen a moment later anyway, and the worker can reconnect.
        let _ = self.poll.registry().deregister(&mut SourceFd(&fd));
        let _ = handshake.reply(&reply);
        let _ = handshake.link.set_nonblocking(false);
        tracing::debug!(peer = %handshake.peer, rank, resumed, "admitted a worker");
        (self.on_admission)(claims, Admission { rank, resumed, generation, link: handshake.link });
    }

    fn refuse(&mut self, id: ConnectionId, claimed_rank: Option<u32>, cause: &'static str) {
        let Some(handshake) = self.handshakes.get_mut(&id) else { return };
        tracing::warn!(peer = %handshake.peer, claimed_rank, cause, "refused a connection");
        handshake.refuse();
        self.large.remove(&id);
        self.advance(id);
    }

    /// Closes the connection without a reply, so that a real worker knows to try again.
    fn disconnect(&mut self, id: ConnectionId, cause: &'static str) {
        if let Some(handshake) = self.take(id).filter(|handshake| !handshake.is_refused()) {
            tracing::info!(peer = %handshake.peer, cause, "dropped a connection");
        }
    }

    fn disconnect_oldest(&mut self) {
        if let Some((&id, _)) = self.handshakes.first_key_value() {
            self.disconnect(id, "crowded_out");
        }
    }

    fn take(&mut self, id: ConnectionId) -> Option<Handshake> {
        self.large.remove(&id);
        self.handshakes.remove(&id)
    }
}
