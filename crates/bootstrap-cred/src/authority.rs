//! The one type that issues and admits.

use std::borrow::Borrow;
use std::fmt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::claims::{AllocationId, Claims};
use crate::clock::Clock;
use crate::credential::Credential;
use crate::error::Error;
use crate::fence::group_commit::GroupCommit;
use crate::fence::import::Imported;
use crate::fence::transaction::{self, Fence};
use crate::limits::MAX_LIFETIME;
use crate::secret::Secret;
use crate::storage::folder::FolderStorage;
use crate::storage::interface::Storage;
use crate::storage::memory::MemoryStorage;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Issues credentials, and admits each once. Share it between threads in an `Arc`.
///
/// Besides the errors that it lists, any call may fail with the code `fence_unusable` or
/// `fence_busy`. Then nobody was admitted.
pub struct Authority {
    group: GroupCommit,
}

impl Authority {
    /// Opens the secret and the fence in `folder`, and makes all three if they are new. Any number
    /// of processes may have one folder open.
    ///
    /// # Errors
    /// [`Error::Damaged`] if the secret or the fence cannot be trusted; [`rotate`](Self::rotate)
    /// recovers.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder(FolderStorage::new(folder)?).build()
    }

    /// An authority with a fresh secret, whose credentials die with it.
    pub fn in_memory() -> Self {
        Self { group: GroupCommit::new(Self::builder(MemoryStorage::new()).fence()) }
    }

    /// Starts an authority on any storage, with a choice of clock.
    ///
    /// ```
    /// use bootstrap_cred::{Authority, Claims, MemoryStorage};
    /// use std::time::{Duration, SystemTime};
    ///
    /// let (storage, hour) = (MemoryStorage::new(), Duration::from_secs(3600));
    /// let today = Authority::builder(storage.clone()).build()?;
    /// let credential = today.issue(&Claims::new("job".parse()?, 0, 0), hour)?;
    ///
    /// let in_two_hours = move || SystemTime::now() + 2 * hour;
    /// let later = Authority::builder(storage).clock(in_two_hours).build()?;
    /// assert_eq!(later.consume(&credential).unwrap_err().code(), "expired");
    /// # Ok::<(), bootstrap_cred::Error>(())
    /// ```
    pub fn builder(storage: impl Storage) -> AuthorityBuilder {
        let (storage, clock) = (Mutex::new(Box::new(storage) as _), Box::new(SystemTime::now));
        AuthorityBuilder { storage, clock, timeout: DEFAULT_TIMEOUT }
    }

    /// Opens `folder` with a new secret and an empty fence, whatever state it was in. Every
    /// credential so far is void, also for processes that have the folder open.
    ///
    /// # Errors
    /// [`Error::Storage`] if the folder cannot be written to.
    pub fn rotate(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder(FolderStorage::new(folder)?).rotate()
    }

    /// Signs a credential that lives for `ttl`, and fences the allocation's earlier epochs.
    ///
    /// Issue again to renew: of all credentials with the same claims, only the first to be
    /// consumed admits. So issuing for a rank that is spent succeeds, and admits nobody. Further
    /// credentials of one epoch that expire in the same hour need no sync.
    ///
    /// # Errors
    /// [`Error::StaleEpoch`], [`Error::Revoked`], [`Error::ClockBehind`], or
    /// [`Error::InvalidLifetime`] if `ttl` is zero or above [`MAX_LIFETIME`].
    pub fn issue(&self, claims: &Claims, ttl: Duration) -> Result<Credential, Error> {
        check_lifetime(ttl)?;
        let request = claims.clone();
        self.group.run(move |batch| batch.grant(&request, ttl))?.sign(claims)
    }

    /// Issues a credential for each of the claims, in order, with one lock and at most one sync.
    ///
    /// # Errors
    /// The first that [`issue`](Self::issue) would return. Earlier claims have then fenced their
    /// older epochs all the same.
    pub fn issue_all(
        &self,
        claims: impl IntoIterator<Item = impl Borrow<Claims>>,
        ttl: Duration,
    ) -> Result<Vec<Credential>, Error> {
        check_lifetime(ttl)?;
        let claims = Vec::from_iter(claims.into_iter().map(|each| each.borrow().clone()));
        let requests = claims.clone();
        let grants: Vec<_> = self
            .group
            .run(move |batch| requests.iter().map(|request| batch.grant(request, ttl)).collect())?;
        grants.into_iter().zip(&claims).map(|(grant, claims)| grant.sign(claims)).collect()
    }

    /// Admits the bearer: checks the credential and spends it, durably.
    ///
    /// # Errors
    /// The first that applies of [`Error::Forged`], [`Error::Expired`], [`Error::Revoked`],
    /// [`Error::StaleEpoch`] and [`Error::Replayed`].
    pub fn consume(&self, credential: &Credential) -> Result<Claims, Error> {
        let prepared = self.group.prepare(credential);
        self.group.run(move |batch| batch.consume(&prepared))
    }

    /// Consumes the credentials in order with one sync, and gives each its own verdict.
    pub fn consume_all<'a>(
        &self,
        credentials: impl IntoIterator<Item = &'a Credential>,
    ) -> Vec<Result<Claims, Error>> {
        let prepared: Vec<_> =
            credentials.into_iter().map(|each| self.group.prepare(each)).collect();
        let count = prepared.len();
        self.group
            .run(move |batch| Ok(prepared.iter().map(|each| batch.consume(each)).collect()))
            .unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Checks a credential without spending it. Never admit on this alone.
    ///
    /// # Errors
    /// As for [`consume`](Self::consume).
    pub fn verify(&self, credential: &Credential) -> Result<(), Error> {
        let prepared = self.group.prepare(credential);
        self.group.run(move |batch| batch.verify(&prepared))
    }

    /// Declares the epoch in force, and so refuses all earlier ones. Safe to repeat.
    ///
    /// # Errors
    /// [`Error::StaleEpoch`] if a later epoch is in force, which stays so.
    pub fn fence(&self, allocation: &AllocationId, epoch: u64) -> Result<(), Error> {
        let allocation = allocation.clone();
        self.group.run(move |batch| batch.fence(&allocation, epoch))
    }

    /// Refuses the allocation at every epoch, both to issue and to admit, for [`MAX_LIFETIME`] at
    /// least. Safe to repeat, and for an allocation that was never issued for.
    ///
    /// # Errors
    /// Only those of the fence itself.
    pub fn revoke(&self, allocation: &AllocationId) -> Result<(), Error> {
        let allocation = allocation.clone();
        self.group.run(move |batch| {
            batch.revoke(&allocation);
            Ok(())
        })
    }

    /// Takes over the secret, spent nonces and epochs in the data folder of a Python OpenAI4S.
    /// Stop that service first: a running one would go on admitting from its memory.
    ///
    /// Two fences on one secret would each admit a credential once, so this leaves Python's state
    /// file in a form that Python refuses. Repeating it forgets nothing.
    ///
    /// # Errors
    /// [`Error::FenceInUse`] if this fence remembers anything under another secret,
    /// [`Error::AlreadyImported`] or [`Error::ImportUnusable`]. Neither side is changed then.
    pub fn import_python(&self, folder: impl AsRef<Path>) -> Result<Imported, Error> {
        self.group.fence()?.import(folder.as_ref())
    }
}

impl MemoryStorage {
    /// Storage that holds this secret and an empty fence.
    ///
    /// Each fence on one secret admits a credential once, so never pass a secret that is in use.
    ///
    /// # Errors
    /// [`Error::Random`] if the system gives no random bytes.
    pub fn with_secret(secret: Secret) -> Result<Self, Error> {
        let storage = Self::new();
        transaction::initialize(storage.clone(), secret)?;
        Ok(storage)
    }
}

fn check_lifetime(ttl: Duration) -> Result<(), Error> {
    if ttl.is_zero() || ttl > MAX_LIFETIME { Err(Error::InvalidLifetime) } else { Ok(()) }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

/// The choices for an [`Authority`]. See [`Authority::builder`].
#[must_use]
pub struct AuthorityBuilder {
    /// Never locked: it makes the builder `Sync` without asking that of the storage.
    storage: Mutex<Box<dyn Storage>>,
    clock: Box<dyn Clock>,
    timeout: Duration,
}

impl AuthorityBuilder {
    /// Sets the clock. The default is the system's.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Box::new(clock);
        self
    }

    /// Sets how long to wait for a lock that another process holds. The default is 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Opens the secret and the fence, and makes both if the storage is new.
    ///
    /// # Errors
    /// As for [`Authority::open`].
    pub fn build(self) -> Result<Authority, Error> {
        let mut fence = self.fence();
        fence.commit(|_| {})?;
        Ok(Authority { group: GroupCommit::new(fence) })
    }

    /// Like [`build`](Self::build), but with a new secret and an empty fence.
    ///
    /// # Errors
    /// As for [`Authority::rotate`].
    pub fn rotate(self) -> Result<Authority, Error> {
        let mut fence = self.fence();
        fence.rotate()?;
        Ok(Authority { group: GroupCommit::new(fence) })
    }

    fn fence(self) -> Fence {
        let storage = self.storage.into_inner().unwrap_or_else(PoisonError::into_inner);
        Fence::new(storage, self.clock, self.timeout)
    }
}

impl fmt::Debug for AuthorityBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AuthorityBuilder").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
