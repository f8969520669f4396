//! The authority, which issues credentials and admits each one once.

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

/// Issues credentials, and admits each one at most once. Share it between threads in an `Arc`.
///
/// In addition to the errors that it lists, any method may fail with the code `fence_unusable` or
/// `fence_busy`. No worker is admitted in that case.
///
/// ```
/// use bootstrap_cred::{Authority, Claims};
/// use std::time::Duration;
///
/// let folder = tempfile::tempdir()?;
/// let authority = Authority::open(&folder)?;
/// let claims = Claims::new("job-17".parse()?, 0, 3);
/// let credential = authority.issue(&claims, Duration::from_secs(3600))?;
/// assert_eq!(authority.consume(&credential)?, claims);
///
/// // The credential is still spent after a restart.
/// let restarted = Authority::open(&folder)?;
/// assert_eq!(restarted.consume(&credential).unwrap_err().code(), "replayed");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Authority {
    group: GroupCommit,
}

impl Authority {
    /// Opens the secret and the fence in `folder`, creating the folder and its files if they do not
    /// exist. Any number of processes may have the same folder open.
    ///
    /// # Errors
    /// [`Error::Damaged`] if the secret or the fence cannot be trusted. Call
    /// [`rotate`](Self::rotate) to recover.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder(FolderStorage::new(folder)?).build()
    }

    /// Creates an authority with a new secret that is kept only in memory. Its credentials cannot
    /// be used once it is dropped.
    pub fn in_memory() -> Self {
        Self { group: GroupCommit::new(Self::builder(MemoryStorage::new()).fence()) }
    }

    /// Returns a builder for an authority with your own storage, clock or lock timeout.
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

    /// Replaces the secret in `folder` with a new one, empties the fence, and opens the folder.
    /// This works even if the files are damaged.
    ///
    /// Every credential issued so far becomes invalid, including for other processes that have the
    /// folder open.
    ///
    /// # Errors
    /// [`Error::Storage`] if the folder cannot be written to.
    pub fn rotate(folder: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder(FolderStorage::new(folder)?).rotate()
    }

    /// Issues a credential that is valid for `ttl`. From then on, credentials for earlier attempts
    /// (epochs) of the allocation are refused.
    ///
    /// To renew a credential, issue it again. Of all the credentials with the same claims, only the
    /// first to be consumed admits a worker. Issuing for a rank that was already admitted therefore
    /// succeeds, but the new credential is refused. Further credentials for the same attempt need
    /// no sync if they expire in the same hour.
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
    /// The first error that [`issue`](Self::issue) would return. The claims before the failing one
    /// have still made their earlier attempts stale.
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

    /// Checks a credential, durably marks it as spent, and returns its claims. Admit the worker
    /// only if this returns `Ok`.
    ///
    /// # Errors
    /// The first that applies of [`Error::Forged`], [`Error::Expired`], [`Error::Revoked`],
    /// [`Error::StaleEpoch`] and [`Error::Replayed`].
    pub fn consume(&self, credential: &Credential) -> Result<Claims, Error> {
        let prepared = self.group.prepare(credential);
        self.group.run(move |batch| batch.consume(&prepared))
    }

    /// Consumes several credentials in order, with one sync, and returns a result for each.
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

    /// Checks a credential without spending it. Do not admit a worker on this check alone, because
    /// it succeeds any number of times.
    ///
    /// # Errors
    /// As for [`consume`](Self::consume).
    pub fn verify(&self, credential: &Credential) -> Result<(), Error> {
        let prepared = self.group.prepare(credential);
        self.group.run(move |batch| batch.verify(&prepared))
    }

    /// Makes `epoch` the allocation's current attempt, so that credentials for earlier attempts are
    /// refused. Repeating the call is harmless.
    ///
    /// # Errors
    /// [`Error::StaleEpoch`] if the allocation is already at a later attempt. Nothing changes.
    pub fn fence(&self, allocation: &AllocationId, epoch: u64) -> Result<(), Error> {
        let allocation = allocation.clone();
        self.group.run(move |batch| batch.fence(&allocation, epoch))
    }

    /// Revokes an allocation, so that none of its credentials can be issued or consumed for at
    /// least [`MAX_LIFETIME`]. You may repeat the call, or revoke an allocation that has no
    /// credentials.
    ///
    /// # Errors
    /// Fails only if the fence is unusable or busy.
    pub fn revoke(&self, allocation: &AllocationId) -> Result<(), Error> {
        let allocation = allocation.clone();
        self.group.run(move |batch| {
            batch.revoke(&allocation);
            Ok(())
        })
    }

    /// Imports the secret, the spent nonces and the current attempts from the data folder of a
    /// Python OpenAI4S service. Stop that service first, or it will keep admitting workers from its
    /// memory.
    ///
    /// Two fences that share a secret would each admit the same credential. To prevent that, this
    /// marks Python's state file so that Python refuses to load it. Repeating the import loses
    /// nothing.
    ///
    /// # Errors
    /// [`Error::FenceInUse`] if this fence already has records under another secret,
    /// [`Error::AlreadyImported`] or [`Error::ImportUnusable`]. Neither folder is changed in these
    /// cases.
    pub fn import_python(&self, folder: impl AsRef<Path>) -> Result<Imported, Error> {
        self.group.fence()?.import(folder.as_ref())
    }
}

impl MemoryStorage {
    /// Creates storage that holds `secret` and an empty fence.
    ///
    /// Never pass a secret that another fence uses, because each fence would admit the same
    /// credential once.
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

/// Configures an [`Authority`]. See [`Authority::builder`] for an example.
#[must_use]
pub struct AuthorityBuilder {
    /// The mutex is never locked. It makes the builder `Sync` even if the storage is not.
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

    /// Opens the secret and the fence, creating both if the storage is empty.
    ///
    /// # Errors
    /// As for [`Authority::open`].
    pub fn build(self) -> Result<Authority, Error> {
        let mut fence = self.fence();
        fence.commit(|_| {})?;
        Ok(Authority { group: GroupCommit::new(fence) })
    }

    /// Replaces the secret and empties the fence, as [`Authority::rotate`] does, and opens them.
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
