//! The storage while its lock is held, with errors that name the file.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Error;
use crate::lock;
use crate::storage::interface::Storage;

pub(super) struct LockedStorage<'a>(&'a mut dyn Storage);

impl<'a> LockedStorage<'a> {
    pub(super) fn lock(storage: &'a mut dyn Storage, timeout: Duration) -> Result<Self, Error> {
        match lock::acquire(timeout, || storage.try_lock()) {
            Ok(true) => Ok(Self(storage)),
            Ok(false) => Err(match storage.locking_host() {
                Some((host, path)) => Error::LockedByHost { host, path },
                None => Error::Busy { path: storage.path("") },
            }),
            Err(cause) => Err(failure(storage.path(""), cause)),
        }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    pub(super) fn damaged(&self, name: &str, problem: impl Into<String>) -> Error {
        Error::Damaged { path: self.path(name), problem: problem.into() }
    }

    pub(super) fn size(&mut self, name: &str) -> Result<Option<u64>, Error> {
        self.0.size(name).map_err(|cause| failure(self.path(name), cause))
    }

    pub(super) fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.0.read(name, offset, buffer).map_err(|cause| failure(self.path(name), cause))
    }

    pub(super) fn create(&mut self, name: &str) -> Result<(), Error> {
        self.0.create(name).map_err(|cause| failure(self.path(name), cause))
    }

    pub(super) fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.0.write(name, offset, bytes).map_err(|cause| failure(self.path(name), cause))
    }

    pub(super) fn sync(&mut self, name: &str) -> Result<(), Error> {
        self.0.sync(name).map_err(|cause| self.sync_failed(name, cause))
    }

    /// Renames durably.
    pub(super) fn rename(&mut self, from: &str, to: &str) -> Result<(), Error> {
        self.0.rename(from, to).map_err(|cause| failure(self.path(to), cause))?;
        self.sync_names()
    }

    /// Removes what a failed write left. If it stays, the next such write replaces it.
    pub(super) fn discard(&mut self, name: &str) {
        let _ = self.0.remove(name);
    }

    pub(super) fn sync_names(&mut self) -> Result<(), Error> {
        self.0.sync_names().map_err(|cause| self.sync_failed("", cause))
    }

    fn sync_failed(&self, name: &str, cause: io::Error) -> Error {
        Error::SyncFailed { path: self.path(name), cause: Arc::new(cause) }
    }
}

impl Drop for LockedStorage<'_> {
    fn drop(&mut self) {
        self.0.unlock();
    }
}

fn failure(path: PathBuf, cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::InvalidData => Error::Damaged { path, problem: format!("is {cause}") },
        _ => Error::Storage { path, cause: Arc::new(cause) },
    }
}
