//! Consumes credentials on a separate thread, so that syncs do not block the event loop.
//! Credentials that arrive during one sync share the next.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, iter, thread};

use bootstrap_cred::{Authority, Claims};
use mio::Waker;

use crate::admission_state::ConnectionId;
use crate::hello::Hello;

/// The cause for which a connection is dropped and not refused, so that its worker tries again.
pub const TRY_LATER: &str = "try_later";

pub(crate) struct Verification {
    pub(crate) connection: ConnectionId,
    pub(crate) claims: Claims,
    pub(crate) spent: Result<(), &'static str>,
}

/// Its thread ends when it is dropped.
pub(crate) struct CredentialVerifier {
    requests: Sender<(ConnectionId, Hello)>,
    verifications: Receiver<Verification>,
    backlog: usize,
}

impl CredentialVerifier {
    /// `verify` gets each batch, and returns a result for each of its hellos.
    pub(crate) fn new(
        verify: impl Fn(&[Hello]) -> Vec<Result<(), &'static str>> + Send + 'static,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let (requests, queue) = mpsc::channel::<(ConnectionId, Hello)>();
        let (sender, verifications) = mpsc::channel();
        thread::Builder::new().name("gate-spend".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let (connections, hellos): (Vec<_>, Vec<_>) =
                    iter::once(first).chain(queue.try_iter()).unzip();
                let results = connections.into_iter().zip(verify(&hellos));
                for ((connection, spent), hello) in results.zip(hellos) {
                    let claims = hello.credential.claims().clone();
                    let _ = sender.send(Verification { connection, claims, spent });
                }
                let _ = waker.wake();
            }
        })?;
        Ok(Self { requests, verifications, backlog: 0 })
    }

    /// Returns the number of credentials that are waiting for a result.
    pub(crate) fn backlog(&self) -> usize {
        self.backlog
    }

    pub(crate) fn submit(&mut self, connection: ConnectionId, hello: Hello) {
        self.backlog += 1;
        let _ = self.requests.send((connection, hello));
    }

    pub(crate) fn next_verification(&mut self) -> Option<Verification> {
        self.verifications.try_recv().ok().inspect(|_| self.backlog -= 1)
    }
}

/// Spends the credential of each hello, with one sync.
pub(crate) fn consume(authority: &Authority, hellos: &[Hello]) -> Vec<Result<(), &'static str>> {
    let results = authority.consume_all(hellos.iter().map(|hello| &hello.credential));
    results.into_iter().map(|result| result.map(drop).map_err(cause)).collect()
}

fn cause(error: bootstrap_cred::Error) -> &'static str {
    if error.code().starts_with("fence_") {
        tracing::error!(%error, "cannot spend a credential");
    }
    error.code()
}
