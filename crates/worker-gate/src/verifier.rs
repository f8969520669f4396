//! Consumes credentials on a separate thread, so that syncs do not block the event loop.
//! Credentials that arrive during one sync share the next.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, iter, thread};

use bootstrap_cred::{Authority, Credential};
use mio::Waker;

use crate::admission_state::ConnectionId;

pub(crate) struct Verification {
    pub(crate) connection: ConnectionId,
    pub(crate) rank: u32,
    pub(crate) spent: Result<(), &'static str>,
}

/// Its thread ends when it is dropped.
pub(crate) struct CredentialVerifier {
    requests: Sender<(ConnectionId, Credential)>,
    verifications: Receiver<Verification>,
    backlog: usize,
}

impl CredentialVerifier {
    pub(crate) fn new(authority: Arc<Authority>, waker: Arc<Waker>) -> io::Result<Self> {
        let (requests, queue) = mpsc::channel::<(ConnectionId, Credential)>();
        let (sender, verifications) = mpsc::channel();
        thread::Builder::new().name("gate-spend".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let batch: Vec<_> = iter::once(first).chain(queue.try_iter()).collect();
                let results = authority.consume_all(batch.iter().map(|(_, credential)| credential));
                for ((connection, credential), result) in batch.into_iter().zip(results) {
                    let (rank, spent) =
                        (credential.claims().rank(), result.map(drop).map_err(cause));
                    let _ = sender.send(Verification { connection, rank, spent });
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

    pub(crate) fn submit(&mut self, connection: ConnectionId, credential: Credential) {
        self.backlog += 1;
        let _ = self.requests.send((connection, credential));
    }

    pub(crate) fn next_verification(&mut self) -> Option<Verification> {
        self.verifications.try_recv().ok().inspect(|_| self.backlog -= 1)
    }
}

fn cause(error: bootstrap_cred::Error) -> &'static str {
    if error.code().starts_with("fence_") {
        tracing::error!(%error, "cannot spend a credential");
    }
    error.code()
}
