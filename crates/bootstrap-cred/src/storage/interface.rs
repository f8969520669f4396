//! The trait that every storage implements.

use std::io;
use std::path::PathBuf;

/// A few named files under one lock. [`FolderStorage`] and [`MemoryStorage`] implement it.
///
/// Every call but [`path`](Self::path) and `try_lock` is made with the lock held, and must see
/// all that earlier holders wrote. A crash may keep any part of what has not been synced, but must
/// change no other byte. The files hold the secret, so keep them from other users. Report a file
/// that is there but cannot be trusted as [`io::ErrorKind::InvalidData`].
#[allow(clippy::missing_errors_doc, reason = "each method fails when the storage does")]
pub trait Storage: Send + 'static {
    /// Takes the lock that excludes every other user of these files, or returns `false` at once.
    /// The death of its holder must release it.
    fn try_lock(&mut self) -> io::Result<bool>;

    /// Returns the name of the other host that holds the lock, if that is known, and the directory
    /// whose removal releases the lock. It is called without the lock, to explain a timeout.
    fn locking_host(&self) -> Option<(String, PathBuf)> {
        None
    }

    /// Releases the lock.
    fn unlock(&mut self);

    /// The file's length, or `None` if nothing has that name.
    fn size(&mut self, name: &str) -> io::Result<Option<u64>>;

    /// Fills `buffer` from `offset`. The range lies within the file.
    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Makes an empty file, in place of whatever has that name.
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

    /// What error messages call the file. The empty name stands for the storage as a whole.
    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(if name.is_empty() { "the storage" } else { name })
    }
}
