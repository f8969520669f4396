//! The trait that every storage implements.

use std::io;
use std::path::PathBuf;

/// Stores a few named files, protected by one lock. [`FolderStorage`](crate::FolderStorage) and
/// [`MemoryStorage`](crate::MemoryStorage) implement it.
///
/// An implementation must follow these rules:
///
/// - Each call must see everything that earlier holders of the lock wrote. All methods except
///   `try_lock`, `locking_host` and `path` are called with the lock held.
/// - A crash may keep or lose any data that was not synced, but must not change other bytes.
/// - Other users must not be able to read the files, because one of them is the secret.
/// - A file that exists but cannot be trusted is reported as [`io::ErrorKind::InvalidData`].
#[allow(clippy::missing_errors_doc, reason = "each method fails when the storage does")]
pub trait Storage: Send + 'static {
    /// Takes the exclusive lock, or returns `false` at once if it is held. The lock must not stay
    /// held for ever when its holder dies.
    fn try_lock(&mut self) -> io::Result<bool>;

    /// Returns the name of the other host that holds the lock, if that is known, and the directory
    /// whose removal releases the lock. It is called without the lock, to explain a timeout.
    fn locking_host(&self) -> Option<(String, PathBuf)> {
        None
    }

    /// Releases the lock.
    fn unlock(&mut self);

    /// Returns the file's length, or `None` if the file does not exist.
    fn size(&mut self, name: &str) -> io::Result<Option<u64>>;

    /// Fills `buffer` from `offset`. The range lies within the file.
    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Creates an empty file, replacing anything that has the same name.
    fn create(&mut self, name: &str) -> io::Result<()>;

    /// Writes all of `bytes` at `offset`, which is at most the file's length.
    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes the file's bytes and length survive a power cut.
    fn sync(&mut self, name: &str) -> io::Result<()>;

    /// Renames a file, atomically replacing whatever has the name `to`.
    fn rename(&mut self, from: &str, to: &str) -> io::Result<()>;

    /// Removes a file, if there is one.
    fn remove(&mut self, name: &str) -> io::Result<()>;

    /// Makes every creation, rename and removal so far survive a power cut.
    fn sync_names(&mut self) -> io::Result<()>;

    /// Returns the path that error messages show for a file. An empty name means the whole storage.
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(if name.is_empty() { "the storage" } else { name })
    }
}
