//! Spends credentials off the gate's thread. Those that arrive during one sync share the next.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, iter, thread};

use bootstrap_cred::{Authority, Credential};
use mio::Waker;

use crate::judge::VisitorId;

pub(crate) struct Verdict {
    pub(crate) visitor: VisitorId,
    pub(crate) rank: u32,
    pub(crate) spent: Result<(), &'static str>,
}

/// Its thread ends when it is dropped.
pub(crate) struct Spender {
    jobs: Sender<(VisitorId, Credential)>,
    verdicts: Receiver<Verdict>,
    backlog: usize,
}

impl Spender {
    pub(crate) fn new(authority: Arc<Authority>, waker: Arc<Waker>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<(VisitorId, Credential)>();
        let (answers, verdicts) = mpsc::channel();
        thread::Builder::new().name("gate-spend".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let batch: Vec<_> = iter::once(first).chain(queue.try_iter()).collect();
                let results = authority.consume_all(batch.iter().map(|(_, credential)| credential));
                for ((visitor, credential), result) in batch.into_iter().zip(results) {
                    let (rank, spent) =
                        (credential.claims().rank(), result.map(drop).map_err(cause));
                    let _ = answers.send(Verdict { visitor, rank, spent });
                }
                let _ = waker.wake();
            }
        })?;
        Ok(Self { jobs, verdicts, backlog: 0 })
    }

    /// How many credentials have no verdict yet.
    pub(crate) fn backlog(&self) -> usize {
        self.backlog
    }

    pub(crate) fn spend(&mut self, visitor: VisitorId, credential: Credential) {
        self.backlog += 1;
        let _ = self.jobs.send((visitor, credential));
    }

    pub(crate) fn next_verdict(&mut self) -> Option<Verdict> {
        self.verdicts.try_recv().ok().inspect(|_| self.backlog -= 1)
    }
}

fn cause(error: bootstrap_cred::Error) -> &'static str {
    if error.code().starts_with("fence_") {
        tracing::error!(%error, "cannot spend a credential");
    }
    error.code()
}
