//! The secret and its log, which are only ever replaced together.
//!
//! The log's head names its secret. A new secret is first written under another name, then the log
//! is replaced, then the secret takes its name. So a crash leaves the old pair or the new one.

use std::sync::Arc;

use zeroize::Zeroizing;

use super::locked_storage::LockedStorage;
use super::log::{Head, Log};
use super::state::FenceState;
use crate::error::Error;
use crate::file_names::{LOG, NEXT_SECRET, SECRET};
use crate::secret::Secret;

pub(super) struct FenceFiles {
    pub(super) secret: Arc<Secret>,
    pub(super) log: Log,
}

impl FenceFiles {
    /// Brings `known` up to date with the storage, or reads it afresh.
    pub(super) fn refresh(
        disk: &mut LockedStorage<'_>,
        known: Option<Self>,
    ) -> Result<Self, Error> {
        let Some(head) = Head::read(disk)? else {
            if disk.size(SECRET)?.is_some() {
                return Err(disk.damaged(LOG, "is missing although its secret exists"));
            }
            return Self::install(disk, Secret::generate()?, FenceState::default());
        };
        if let Some(mut files) = known.filter(|files| *files.log.header() == head.header) {
            files.log.catch_up(disk, head)?;
            return Ok(files);
        }
        // Whoever renamed this log into place may have died before making that durable.
        disk.sync_names()?;
        let secret = Arc::new(find_secret(disk, &head)?);
        // The log's secret has its final name now, so any draft was left by a crash.
        if let Ok(Some(_)) = disk.size(NEXT_SECRET) {
            disk.discard(NEXT_SECRET);
        }
        Ok(Self { secret, log: Log::load(disk, head)? })
    }

    /// Drops expired allocations, and rewrites the log if it shrank, needs repair or is too long.
    pub(super) fn compact_if_needed(
        mut self,
        disk: &mut LockedStorage<'_>,
        now: f64,
    ) -> Result<Self, Error> {
        if self.log.state.forget_if_due(now) || self.log.needs_rewriting() {
            return self.rewrite(disk);
        }
        Ok(self)
    }

    pub(super) fn rewrite(self, disk: &mut LockedStorage<'_>) -> Result<Self, Error> {
        let Self { secret, log } = self;
        Ok(Self { log: Log::write(disk, secret.fingerprint(), log.state)?, secret })
    }

    /// Replaces both files, whatever state they are in.
    pub(super) fn install(
        disk: &mut LockedStorage<'_>,
        secret: Secret,
        state: FenceState,
    ) -> Result<Self, Error> {
        // An unfinished replacement keeps its only secret under the name that this one needs.
        if let Ok(Some(head)) = Head::read(disk)
            && let Err(error @ Error::SyncFailed { .. }) =
                disk.sync_names().and_then(|()| find_secret(disk, &head))
        {
            return Err(error);
        }
        stage_secret(disk, &secret).inspect_err(|_| disk.discard(NEXT_SECRET))?;
        let log = Log::write(disk, secret.fingerprint(), state).inspect_err(|_| {
            if !may_be_in_use(disk, &secret) {
                disk.discard(NEXT_SECRET);
            }
        })?;
        disk.rename(NEXT_SECRET, SECRET)?;
        Ok(Self { secret: Arc::new(secret), log })
    }
}

fn stage_secret(disk: &mut LockedStorage<'_>, secret: &Secret) -> Result<(), Error> {
    disk.create(NEXT_SECRET)?;
    disk.write(NEXT_SECRET, 0, secret.expose())?;
    disk.sync(NEXT_SECRET)?;
    disk.sync_names()
}

/// Returns `false` only if the stored log certainly does not belong to `secret`.
fn may_be_in_use(disk: &mut LockedStorage<'_>, secret: &Secret) -> bool {
    match Head::read(disk) {
        Ok(head) => head.is_some_and(|head| head.header.fingerprint == secret.fingerprint()),
        Err(error) => !matches!(error, Error::Damaged { .. }),
    }
}

/// Reads the log's secret, and finishes a replacement that was cut short.
fn find_secret(disk: &mut LockedStorage<'_>, head: &Head) -> Result<Secret, Error> {
    read_secret(disk, SECRET, head).or_else(|error| {
        let secret = read_secret(disk, NEXT_SECRET, head).map_err(|_| error)?;
        disk.rename(NEXT_SECRET, SECRET)?;
        Ok(secret)
    })
}

fn read_secret(disk: &mut LockedStorage<'_>, name: &str, head: &Head) -> Result<Secret, Error> {
    let size = disk.size(name)?.ok_or_else(|| disk.damaged(name, "is missing"))?;
    let Some(len) = usize::try_from(size).ok().filter(|len| Secret::LEN.contains(len)) else {
        return Err(
            disk.damaged(name, format!("has {size} bytes, but a secret must have 32 to 1024"))
        );
    };
    let mut bytes = Zeroizing::new(vec![0; len]);
    disk.read(name, 0, &mut bytes)?;
    let secret = Secret::new(&bytes)?;
    if secret.fingerprint() != head.header.fingerprint {
        let log = disk.path(LOG);
        return Err(disk.damaged(name, format!("is not the secret of {}", log.display())));
    }
    Ok(secret)
}
