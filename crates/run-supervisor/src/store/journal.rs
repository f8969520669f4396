//! The journal: one checksummed file for each run, replaced atomically.
//!
//! Runs that have ended move from `live` to `done`, so that work on live runs never reads them.
//! Anyone may read. Only the holder of a run's lock writes its entry.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::error::At;
use crate::model::record::RunRecord;
use crate::store::system::{Lock, System};
use crate::{Error, Key, RunId};

const MAGIC: &str = "openai4s-run";
const VERSION: u32 = 1;

#[derive(Debug, PartialEq)]
pub(crate) enum Unreadable {
    Damaged(String),
    TooNew(u32),
}

/// A line with the magic, the version and the CRC-32 of the rest; then the record as JSON.
pub(crate) fn encode(record: &RunRecord) -> serde_json::Result<Vec<u8>> {
    let body = serde_json::to_string(record)? + "\n";
    Ok(format!("{MAGIC} {VERSION} {:08x}\n{body}", crc32fast::hash(body.as_bytes())).into_bytes())
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RunRecord, Unreadable> {
    let damaged = |cause: &str| Unreadable::Damaged(cause.to_owned());
    let text = str::from_utf8(bytes).map_err(|_| damaged("it is not text"))?;
    let (header, body) = text.split_once('\n').ok_or_else(|| damaged("it is cut short"))?;
    let [MAGIC, version, checksum] = header.split(' ').collect::<Vec<_>>()[..] else {
        return Err(damaged("its first line is not a header"));
    };
    match version.parse() {
        Ok(VERSION) => {}
        Ok(version) if version > VERSION => return Err(Unreadable::TooNew(version)),
        _ => return Err(damaged("its version is not a number")),
    }
    if checksum != format!("{:08x}", crc32fast::hash(body.as_bytes())) {
        return Err(damaged("its checksum does not match"));
    }
    // The parser's own message could quote a value, and values may be private.
    serde_json::from_str(body).map_err(|_| damaged("it is not a run"))
}

#[derive(Debug)]
pub(crate) struct Journal {
    system: Arc<dyn System>,
    live: PathBuf,
    done: PathBuf,
    keys: PathBuf,
}

/// A run whose lock we hold.
pub(crate) struct LockedRun {
    pub(crate) record: RunRecord,
    saved: Option<RunRecord>,
    _lock: Lock,
}

impl LockedRun {
    /// A run that is not in the journal until it is saved.
    pub(crate) fn unsaved(record: RunRecord, lock: Lock) -> Self {
        Self { record, saved: None, _lock: lock }
    }

    pub(crate) fn loaded(record: RunRecord, lock: Lock) -> Self {
        Self { saved: Some(record.clone()), record, _lock: lock }
    }
}

impl Journal {
    pub(crate) fn new(system: Arc<dyn System>, state_folder: &Path) -> Self {
        let [live, done, keys] =
            ["live", "done", "keys"].map(|n| state_folder.join("runs").join(n));
        Self { system, live, done, keys }
    }

    pub(crate) fn create_folders(&self) -> Result<(), Error> {
        self.system.create_folder(&self.done).at(&self.done)?;
        self.system.create_folder(&self.keys).at(&self.keys)?;
        self.system.durable_folder(&self.live)
    }

    /// The folders in which files are drafted.
    pub(crate) fn written_folders(&self) -> [&Path; 2] {
        [&self.live, &self.keys]
    }

    pub(crate) fn live_runs(&self) -> Result<Vec<RunId>, Error> {
        self.runs_in(&self.live)
    }

    pub(crate) fn ended_runs(&self) -> Result<Vec<RunId>, Error> {
        self.runs_in(&self.done)
    }

    fn runs_in(&self, folder: &Path) -> Result<Vec<RunId>, Error> {
        // Locks, drafts and cancellations have a dot in their name, which no id has.
        Ok(self
            .system
            .names_in(folder)?
            .into_iter()
            .filter_map(|name| name.try_into().ok())
            .collect())
    }

    pub(crate) fn find(&self, run: &RunId) -> Result<Option<RunRecord>, Error> {
        // In this order, because an entry may move while we look.
        for folder in [&self.live, &self.done] {
            let path = folder.join(run.as_str());
            let Some(bytes) = self.system.read_if_there(&path)? else { continue };
            return match decode(&bytes) {
                Ok(record) if record.run == *run => {
                    // Its writer may have died before syncing, and an end that was told is final.
                    if record.verdict().is_some() && *folder == self.live {
                        self.system.sync_name(&path)?;
                    }
                    Ok(Some(record))
                }
                Ok(_) => Err(Error::Damaged { path, cause: "it holds another run".into() }),
                Err(Unreadable::Damaged(cause)) => Err(Error::Damaged { path, cause }),
                Err(Unreadable::TooNew(version)) => Err(Error::TooNew { path, version }),
            };
        }
        Ok(None)
    }

    pub(crate) fn load(&self, run: &RunId) -> Result<RunRecord, Error> {
        self.find(run)?.ok_or_else(|| Error::UnknownRun { run: run.clone() })
    }

    pub(crate) fn try_lock(&self, run: &RunId) -> Result<Option<Lock>, Error> {
        let path = self.beside(run, "lock");
        self.system.try_lock(&path).at(&path)
    }

    /// Makes the record durable, if it has changed.
    pub(crate) fn save(&self, locked: &mut LockedRun) -> Result<(), Error> {
        if locked.saved.as_ref() == Some(&locked.record) {
            return Ok(());
        }
        let RunRecord { run, .. } = &locked.record;
        let path = self.live.join(run.as_str());
        self.system.replace(&path, &encode(&locked.record).at(&path)?)?;
        let status = locked.record.status();
        tracing::debug!(%run, epoch = status.epoch, phase = %status.phase, "recorded");
        locked.saved = Some(locked.record.clone());
        Ok(())
    }

    /// Moves a run that has ended out of the way of the live ones. Safe to repeat.
    pub(crate) fn archive(&self, run: &RunId) -> Result<(), Error> {
        let (from, to) = (self.live.join(run.as_str()), self.done.join(run.as_str()));
        match self.system.rename(&from, &to) {
            Err(error)
                if error.kind() == std::io::ErrorKind::NotFound
                    && self.system.read(&from).is_err() => {}
            moved => moved.at(&to)?,
        }
        self.system.sync_name(&to)?;
        self.system.remove_if_there(&self.beside(run, "cancel"))?;
        self.system.remove_if_there(&self.beside(run, "lock"))
    }

    /// Removes every trace of a run that has ended. The caller holds its lock.
    pub(crate) fn forget(&self, record: &RunRecord) -> Result<(), Error> {
        self.free_key(record)?;
        self.system.remove_if_there(&self.done.join(record.run.as_str()))?;
        self.system.remove_if_there(&self.beside(&record.run, "lock"))
    }

    /// Asks whoever next holds the run to end it.
    pub(crate) fn request_cancel(&self, run: &RunId) -> Result<(), Error> {
        self.system.replace(&self.beside(run, "cancel"), b"")
    }

    pub(crate) fn cancel_requested(&self, run: &RunId) -> Result<bool, Error> {
        Ok(self.system.read_if_there(&self.beside(run, "cancel"))?.is_some())
    }

    /// Gives the key to `run` unless it has an owner, and returns its owner.
    pub(crate) fn bind_key(&self, key: &Key, run: &RunId) -> Result<Option<RunId>, Error> {
        self.system.publish(&self.key_path(key), run.as_str().as_bytes())?;
        self.key_owner(key)
    }

    pub(crate) fn key_owner(&self, key: &Key) -> Result<Option<RunId>, Error> {
        let path = self.key_path(key);
        let Some(bytes) = self.system.read_if_there(&path)? else { return Ok(None) };
        let run = String::from_utf8(bytes).ok().and_then(|text| text.try_into().ok());
        run.map(Some).ok_or(Error::Damaged { path, cause: "it names no run".into() })
    }

    /// Lets the run's key be used anew. The caller holds the run's lock.
    pub(crate) fn free_key(&self, record: &RunRecord) -> Result<(), Error> {
        match &record.terms.key {
            Some(key) if self.key_owner(key)?.as_ref() == Some(&record.run) => {
                self.system.remove_if_there(&self.key_path(key))
            }
            _ => Ok(()),
        }
    }

    fn key_path(&self, key: &Key) -> PathBuf {
        self.keys.join(hex::encode(Sha256::digest(key.as_str())))
    }

    fn beside(&self, run: &RunId, extension: &str) -> PathBuf {
        self.live.join(format!("{run}.{extension}"))
    }
}
