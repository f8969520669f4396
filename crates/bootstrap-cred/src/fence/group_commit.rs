//! Group commit, which lets concurrent calls share one sync. Callers join an open group, and its
//! first member commits for all of them as soon as the previous group has finished.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::rules::{Batch, PreparedCredential};
use super::transaction::Fence;
use crate::credential::Credential;
use crate::error::Error;
use crate::secret::Secret;

pub(crate) struct GroupCommit {
    fence: Mutex<Fence>,
    /// The group that callers can still join.
    open_group: Mutex<Option<CommitGroup>>,
    /// The secret of the last group, and so most likely of the next.
    last_secret: Mutex<Option<Arc<Secret>>>,
}

#[derive(Default)]
struct CommitGroup {
    operations: Vec<PendingCall>,
    /// Wakes the whole group with one system call.
    outcome: Arc<CommitResult>,
}

type PendingCall = Box<dyn FnOnce(&mut Batch<'_>) + Send>;
type CommitResult = OnceLock<Result<(), Error>>;

impl GroupCommit {
    pub(crate) fn new(fence: Fence) -> Self {
        Self {
            fence: Mutex::new(fence),
            open_group: Mutex::default(),
            last_secret: Mutex::default(),
        }
    }

    pub(crate) fn prepare(&self, credential: &Credential) -> PreparedCredential {
        let likely_signer = lock(&self.last_secret).clone();
        PreparedCredential::new(credential, likely_signer)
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
        let operation: PendingCall = Box::new(move |batch| *lock(&slot) = Some(decide(batch)));
        let (leads, outcome) = {
            let mut open_group = lock(&self.open_group);
            let group = open_group.get_or_insert_default();
            group.operations.push(operation);
            (group.operations.len() == 1, group.outcome.clone())
        };
        if leads {
            self.lead(&outcome);
        }
        outcome.wait().clone()?;
        lock(&answer).take().unwrap_or(Err(Error::Panicked))
    }

    fn lead(&self, outcome: &CommitResult) {
        let mut guard = LeaderGuard { open_group: Some(&self.open_group), outcome, result: None };
        let result = self.fence().and_then(|mut fence| {
            fence.commit(|batch| {
                *lock(&self.last_secret) = Some(batch.secret.clone());
                // Closed as late as possible, so that whoever came meanwhile shares this sync.
                guard.close().into_iter().for_each(|operation| operation(batch));
            })
        });
        guard.result = Some(result);
    }
}

/// Answers the whole group when it is dropped, even if the user's storage or clock panicked.
struct LeaderGuard<'a> {
    /// `None` once the group is closed, because the next one gathers there.
    open_group: Option<&'a Mutex<Option<CommitGroup>>>,
    outcome: &'a CommitResult,
    result: Option<Result<(), Error>>,
}

impl LeaderGuard<'_> {
    fn close(&mut self) -> Vec<PendingCall> {
        let group = self.open_group.take().and_then(|open_group| lock(open_group).take());
        group.map(|group| group.operations).unwrap_or_default()
    }
}

impl Drop for LeaderGuard<'_> {
    fn drop(&mut self) {
        self.close();
        let _ = self.outcome.set(self.result.take().unwrap_or(Err(Error::Panicked)));
    }
}

/// For data that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
