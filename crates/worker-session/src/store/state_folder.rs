//! The folder that only the server reads: its identity, its fence, and a record of each session.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bootstrap_cred::Authority;
use run_supervisor::RunId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use worker_gate::policy_gate::Identity;

use super::json_file;
use super::position::PositionFile;
use crate::error::Error;

const SERVER_ID: &str = "server";
const IDENTITY: &str = "identity";
const RECORD_SUFFIX: &str = ".session";

/// The SHA-256 of the key with which an admitted worker reconnects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyDigest(#[serde(with = "hex")] pub(crate) [u8; 32]);

/// Which worker a session has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SessionRecord {
    pub(crate) attempt: u64,
    /// `None` until this attempt's worker has been admitted.
    pub(crate) worker: Option<KeyDigest>,
    /// Whether an earlier attempt had a worker, whose state is gone.
    pub(crate) replaces_worker: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredIdentity {
    #[serde(with = "hex")]
    key: Vec<u8>,
    #[serde(with = "hex")]
    certificate: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct ServerId {
    #[serde(with = "hex")]
    id: [u8; 8],
}

/// The folder, which one server at a time may have.
#[derive(Debug)]
pub(crate) struct StateFolder {
    path: PathBuf,
    lock: File,
}

impl StateFolder {
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        json_file::create_private_folder(path)?;
        let lock_path = path.join("lock");
        let lock = File::options().append(true).create(true).mode(0o600).open(&lock_path);
        let lock = lock.map_err(Error::at(&lock_path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse { path: path.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(Error::at(&lock_path)(cause)),
        }
    }

    pub(crate) fn unlock(&self) {
        let _ = self.lock.unlock();
    }

    pub(crate) fn authority(&self) -> Result<Authority, Error> {
        Ok(Authority::open(self.path.join("fence"))?)
    }

    /// Returns the name of this server's part of a folder that several may share. It stays the same
    /// if the identity is replaced, because running workers look there for the new one.
    pub(crate) fn server_id(&self) -> Result<String, Error> {
        let ServerId { id } = self
            .read_or_create(SERVER_ID, || Ok(ServerId { id: fastrand::u64(..).to_be_bytes() }))?;
        Ok(hex::encode(id))
    }

    /// Returns the server's key and certificate, which are made on first use.
    pub(crate) fn identity(&self) -> Result<Identity, Error> {
        let StoredIdentity { key, certificate } = self.read_or_create(IDENTITY, || {
            let Identity { key, certificate } = Identity::generate().map_err(Error::system)?;
            Ok(StoredIdentity { key, certificate })
        })?;
        Ok(Identity { key, certificate })
    }

    /// Returns the runs that have a record.
    pub(crate) fn sessions(&self) -> Result<Vec<RunId>, Error> {
        let entries = self.path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let names = entries.map_err(Error::at(&self.path))?.into_iter().map(|it| it.file_name());
        Ok(names.filter_map(|it| it.to_str()?.strip_suffix(RECORD_SUFFIX)?.parse().ok()).collect())
    }

    pub(crate) fn read_record(&self, run: &RunId) -> Result<Option<SessionRecord>, Error> {
        json_file::read(&self.path.join(record_name(run)))
    }

    pub(crate) fn write_record(&self, run: &RunId, record: &SessionRecord) -> Result<(), Error> {
        json_file::write(&self.path, &record_name(run), record)
    }

    pub(crate) fn position_file(&self, run: &RunId, attempt: u64) -> PositionFile {
        PositionFile::new(self.position_path(run), attempt)
    }

    pub(crate) fn remove_session(&self, run: &RunId) {
        json_file::remove(&self.position_path(run));
        json_file::remove(&self.path.join(record_name(run)));
    }

    fn read_or_create<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        create: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Some(stored) = json_file::read(&self.path.join(name))? {
            return Ok(stored);
        }
        let created = create()?;
        json_file::write(&self.path, name, &created)?;
        Ok(created)
    }

    fn position_path(&self, run: &RunId) -> PathBuf {
        self.path.join(format!("{run}.position"))
    }
}

fn record_name(run: &RunId) -> String {
    format!("{run}{RECORD_SUFFIX}")
}
