//! Group commit. Callers gather in a round, and its first member commits for them all as soon as
//! the round before is over.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Batch, Fence, Presented};
use crate::{Credential, Error, Secret};

pub(crate) struct GroupCommit {
    fence: Mutex<Fence>,
    /// The round that callers can still join.
    gathering: Mutex<Option<Round>>,
    /// The secret of the last round, and so most likely of the next.
    last_secret: Mutex<Option<Arc<Secret>>>,
}

#[derive(Default)]
struct Round {
    jobs: Vec<Job>,
    /// Wakes the whole round with one system call.
    outcome: Arc<Outcome>,
}

type Job = Box<dyn FnOnce(&mut Batch<'_>) + Send>;
type Outcome = OnceLock<Result<(), Error>>;

impl GroupCommit {
    pub(crate) fn new(fence: Fence) -> Self {
        Self {
            fence: Mutex::new(fence),
            gathering: Mutex::default(),
            last_secret: Mutex::default(),
        }
    }

    pub(crate) fn present(&self, credential: &Credential) -> Presented {
        let likely_signer = lock(&self.last_secret).clone();
        Presented::new(credential, likely_signer)
    }

    pub(crate) fn fence(&self) -> Result<MutexGuard<'_, Fence>, Error> {
        self.fence.lock().map_err(|_| Error::Panicked)
    }

    /// Runs `decide` in some caller's transaction, and returns its answer once that is durable.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Batch<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let answer = Arc::new(Mutex::new(None));
        let slot = answer.clone();
        let job: Job = Box::new(move |batch| *lock(&slot) = Some(decide(batch)));
        let (leads, outcome) = {
            let mut gathering = lock(&self.gathering);
            let round = gathering.get_or_insert_default();
            round.jobs.push(job);
            (round.jobs.len() == 1, round.outcome.clone())
        };
        if leads {
            self.lead(&outcome);
        }
        outcome.wait().clone()?;
        lock(&answer).take().unwrap_or(Err(Error::Panicked))
    }

    fn lead(&self, outcome: &Outcome) {
        let mut turn = Turn { gathering: Some(&self.gathering), outcome, result: None };
        let result = self.fence().and_then(|mut fence| {
            fence.commit(|batch| {
                *lock(&self.last_secret) = Some(batch.secret.clone());
                // Closed as late as possible, so that whoever came meanwhile shares this sync.
                turn.close().into_iter().for_each(|job| job(batch));
            })
        });
        turn.result = Some(result);
    }
}

/// A leader's duty. Its end answers the round, even if the user's storage or clock panicked.
struct Turn<'a> {
    /// `None` once the round is closed, because the next one gathers there.
    gathering: Option<&'a Mutex<Option<Round>>>,
    outcome: &'a Outcome,
    result: Option<Result<(), Error>>,
}

impl Turn<'_> {
    fn close(&mut self) -> Vec<Job> {
        let round = self.gathering.take().and_then(|gathering| lock(gathering).take());
        round.map(|round| round.jobs).unwrap_or_default()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.close();
        let _ = self.outcome.set(self.result.take().unwrap_or(Err(Error::Panicked)));
    }
}

/// For data that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
