//! The replay fence: the record of epochs, revocations and spent ranks.
//!
//! Every transaction takes the storage's lock, reads what others have added, decides, and syncs.
//! Once it returns `Ok`, its decisions survive a power cut. A crash may spend a credential that
//! admitted nobody. An older copy of the log cannot be detected.

mod disk;
mod format;
mod group;
mod ledger;
mod log;
mod rules;
mod state;

use std::path::Path;
use std::time::Duration;

use self::disk::Disk;
pub(crate) use self::group::GroupCommit;
use self::ledger::Ledger;
pub(crate) use self::ledger::is_secret;
pub(crate) use self::log::LOG;
pub(crate) use self::rules::{Batch, Presented};
use self::state::State;
pub(crate) use self::state::{Hour, Key, Ranks, Record, Standing};
use crate::clock::unix_seconds;
use crate::import::{Imported, PythonService};
use crate::{Clock, Error, Secret, Storage};

pub(crate) struct Fence {
    storage: Box<dyn Storage>,
    clock: Box<dyn Clock>,
    timeout: Duration,
    /// What the last transaction left. One that fails leaves nothing, since its memory may be
    /// ahead of the storage.
    known: Option<Ledger>,
    /// After a failed sync the kernel may drop the pages, so a retry could falsely succeed.
    failed_sync: Option<Error>,
}

impl Fence {
    pub(crate) fn new(storage: Box<dyn Storage>, clock: Box<dyn Clock>, timeout: Duration) -> Self {
        Self { storage, clock, timeout, known: None, failed_sync: None }
    }

    /// Lets `decide` judge against the latest state, and makes its decisions durable.
    pub(crate) fn commit(&mut self, decide: impl FnOnce(&mut Batch<'_>)) -> Result<(), Error> {
        self.transact(|disk, known, now| {
            let Ledger { secret, mut log } = Ledger::refresh(disk, known)?.tidy(disk, now)?;
            let mut batch =
                Batch { secret: &secret, state: &mut log.state, now, records: Vec::new() };
            decide(&mut batch);
            let records = batch.records;
            if !records.is_empty() {
                log.append(disk, &records)?;
            }
            Ok(Ledger { secret, log })
        })
    }

    pub(crate) fn rotate(&mut self) -> Result<(), Error> {
        self.transact(|disk, _, _| Ledger::install(disk, Secret::mint()?, State::default()))
    }

    pub(crate) fn import(&mut self, folder: &Path) -> Result<Imported, Error> {
        let (mut imported, timeout) = (Imported::default(), self.timeout);
        self.transact(|disk, known, now| {
            let mut ours = Ledger::refresh(disk, known)?.tidy(disk, now)?;
            let mut python = PythonService::read(folder, timeout)?;
            let fingerprint = ours.secret.fingerprint();
            let is_repeat = python.secret.fingerprint() == fingerprint;
            if !is_repeat {
                python.check_free_for(fingerprint)?;
                if ours.log.state.weight() > 0 {
                    return Err(Error::FenceInUse { path: disk.path(log::LOG) });
                }
            }
            // Python's fence closes before ours opens, so that a crash never leaves both open.
            imported = python.retire(fingerprint)?;
            for record in python.records(now) {
                ours.log.state.apply(record);
            }
            // Python has dropped the nonces that had expired by its clock.
            ours.log.state.raise_floor(now);
            if is_repeat {
                return ours.rewrite(disk);
            }
            Ledger::install(disk, python.secret, ours.log.state)
        })?;
        Ok(imported)
    }

    fn transact(
        &mut self,
        work: impl FnOnce(&mut Disk<'_>, Option<Ledger>, f64) -> Result<Ledger, Error>,
    ) -> Result<(), Error> {
        if let Some(error) = &self.failed_sync {
            return Err(error.clone());
        }
        let mut disk = Disk::lock(&mut *self.storage, self.timeout)?;
        let outcome = work(&mut disk, self.known.take(), unix_seconds(self.clock.now()));
        if let Err(error @ Error::SyncFailed { .. }) = &outcome {
            self.failed_sync = Some(error.clone());
        }
        self.known = Some(outcome?);
        Ok(())
    }
}

/// Writes an empty fence under `secret` to storage that nobody else uses yet.
pub(crate) fn seed(mut storage: impl Storage, secret: Secret) -> Result<(), Error> {
    let mut disk = Disk::lock(&mut storage, Duration::ZERO)?;
    Ledger::install(&mut disk, secret, State::default()).map(drop)
}
