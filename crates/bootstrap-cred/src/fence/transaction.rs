//! Runs one transaction on the fence: lock, read, decide, write and sync.

use std::path::Path;
use std::time::Duration;

use super::files::FenceFiles;
use super::import::{Imported, PythonService};
use super::locked_storage::LockedStorage;
use super::rules::Batch;
use super::state::FenceState;
use crate::clock::{Clock, unix_seconds};
use crate::error::Error;
use crate::file_names::LOG;
use crate::secret::Secret;
use crate::storage::interface::Storage;

type FilesResult = Result<FenceFiles, Error>;

pub(crate) struct Fence {
    storage: Box<dyn Storage>,
    clock: Box<dyn Clock>,
    timeout: Duration,
    /// What the last transaction left. One that fails leaves nothing, since its memory may be
    /// ahead of the storage.
    known: Option<FenceFiles>,
    /// After a failed sync the kernel may drop the pages, so a retry could falsely succeed.
    failed_sync: Option<Error>,
}

impl Fence {
    pub(crate) fn new(storage: Box<dyn Storage>, clock: Box<dyn Clock>, timeout: Duration) -> Self {
        Self { storage, clock, timeout, known: None, failed_sync: None }
    }

    /// Runs `decide` against the latest state, and makes its decisions durable.
    pub(crate) fn commit(&mut self, decide: impl FnOnce(&mut Batch<'_>)) -> Result<(), Error> {
        self.transact(|disk, known, now| {
            let FenceFiles { secret, mut log } =
                FenceFiles::refresh(disk, known)?.compact_if_needed(disk, now)?;
            let mut batch = Batch::new(&secret, &mut log.state, now);
            decide(&mut batch);
            let Batch { records, has_forgotten, .. } = batch;
            if has_forgotten {
                return FenceFiles { secret, log }.rewrite(disk);
            }
            if !records.is_empty() {
                log.append(disk, &records)?;
            }
            Ok(FenceFiles { secret, log })
        })
    }

    pub(crate) fn rotate(&mut self) -> Result<(), Error> {
        self.transact(|disk, _, _| {
            FenceFiles::install(disk, Secret::generate()?, FenceState::default())
        })
    }

    pub(crate) fn import(&mut self, folder: &Path) -> Result<Imported, Error> {
        let (mut imported, timeout) = (Imported::default(), self.timeout);
        self.transact(|disk, known, now| {
            let mut ours = FenceFiles::refresh(disk, known)?.compact_if_needed(disk, now)?;
            // The import rewrites the log in any case.
            ours.log.state.forget(now);
            let mut python = PythonService::read(folder, timeout)?;
            let fingerprint = ours.secret.fingerprint();
            let is_repeat = python.secret.fingerprint() == fingerprint;
            if !is_repeat {
                python.check_free_for(fingerprint)?;
                if ours.log.state.record_count() > 0 {
                    return Err(Error::FenceInUse { path: disk.path(LOG) });
                }
            }
            // Python's fence closes before ours opens, so that a crash never leaves both open.
            imported = python.mark_imported(fingerprint)?;
            for record in python.records(now) {
                ours.log.state.apply(record);
            }
            // Python has dropped the nonces that had expired by its clock.
            ours.log.state.raise_floor(now);
            if is_repeat {
                return ours.rewrite(disk);
            }
            FenceFiles::install(disk, python.secret, ours.log.state)
        })?;
        Ok(imported)
    }

    fn transact(
        &mut self,
        work: impl FnOnce(&mut LockedStorage<'_>, Option<FenceFiles>, f64) -> FilesResult,
    ) -> Result<(), Error> {
        if let Some(error) = &self.failed_sync {
            return Err(error.clone());
        }
        let mut disk = LockedStorage::lock(&mut *self.storage, self.timeout)?;
        let outcome = work(&mut disk, self.known.take(), unix_seconds(self.clock.now()));
        if let Err(error @ Error::SyncFailed { .. }) = &outcome {
            self.failed_sync = Some(error.clone());
        }
        self.known = Some(outcome?);
        Ok(())
    }
}

/// Writes an empty fence under `secret` to storage that nobody else uses yet.
pub(crate) fn initialize(mut storage: impl Storage, secret: Secret) -> Result<(), Error> {
    let mut disk = LockedStorage::lock(&mut storage, Duration::ZERO)?;
    FenceFiles::install(&mut disk, secret, FenceState::default()).map(drop)
}
