//! The real disk, with a clock that a test moves.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bounded_command::Cancel;

use crate::model::time::Millis;
use crate::store::system::{LockGuard, OS, System};

#[derive(Debug)]
pub(super) struct FakeSystem {
    now: AtomicU64,
}

impl FakeSystem {
    pub(super) fn new() -> Self {
        Self { now: OS.now().into() }
    }

    pub(super) fn advance(&self, span: Millis) {
        self.now.fetch_add(span, Ordering::SeqCst);
    }
}

impl System for FakeSystem {
    fn now(&self) -> Millis {
        self.now.load(Ordering::SeqCst)
    }

    /// A test's files need not survive a power cut, and syncing is most of a submission's cost.
    fn sync(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn host_name(&self) -> String {
        OS.host_name()
    }

    fn sleep(&self, duration: Duration, cancel: &Cancel) {
        OS.sleep(duration, cancel);
    }

    fn random(&self) -> io::Result<u128> {
        OS.random()
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        OS.read(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        OS.list(folder)
    }

    fn refresh(&self, folder: &Path) {
        OS.refresh(folder);
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        OS.create(path, bytes)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        OS.create_folder(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OS.rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        OS.link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OS.remove(path)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<LockGuard>> {
        OS.try_lock(path)
    }
}
