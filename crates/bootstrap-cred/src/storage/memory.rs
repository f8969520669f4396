//! Storage that lasts as long as the process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use zeroize::Zeroizing;

use crate::storage::interface::Storage;

/// Stores the secret and the fence in memory, for tests. Clones share the same files, so building a
/// new [`Authority`](crate::Authority) on a clone simulates a restart. See
/// [`Authority::builder`](crate::Authority::builder) for an example.
#[derive(Clone, Default)]
pub struct MemoryStorage(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    locked: bool,
    files: HashMap<String, Zeroizing<Vec<u8>>>,
}

impl MemoryStorage {
    /// Creates empty storage. The first authority to use it generates a secret.
    pub fn new() -> Self {
        Self::default()
    }

    fn shared(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Storage for MemoryStorage {
    fn try_lock(&mut self) -> io::Result<bool> {
        Ok(!std::mem::replace(&mut self.shared().locked, true))
    }

    fn unlock(&mut self) {
        self.shared().locked = false;
    }

    fn size(&mut self, name: &str) -> io::Result<Option<u64>> {
        Ok(self.shared().files.get(name).map(|file| file.len() as u64))
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let shared = self.shared();
        let file = shared.files.get(name).ok_or(io::ErrorKind::NotFound)?;
        let bytes = usize::try_from(offset).ok().and_then(|at| file.get(at..)?.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.shared().files.insert(name.to_owned(), Zeroizing::default());
        Ok(())
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut shared = self.shared();
        let file = shared.files.get_mut(name).ok_or(io::ErrorKind::NotFound)?;
        let start = usize::try_from(offset).ok().filter(|&start| start <= file.len());
        let start = start.ok_or(io::ErrorKind::InvalidInput)?;
        let end = start + bytes.len();
        if file.len() < end {
            file.resize(end, 0);
        }
        file[start..end].copy_from_slice(bytes);
        Ok(())
    }

    fn sync(&mut self, _name: &str) -> io::Result<()> {
        Ok(())
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        let mut shared = self.shared();
        let file = shared.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        shared.files.insert(to.to_owned(), file);
        Ok(())
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.shared().files.remove(name);
        Ok(())
    }

    fn sync_names(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for MemoryStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStorage").finish_non_exhaustive()
    }
}
