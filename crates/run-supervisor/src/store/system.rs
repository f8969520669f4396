//! The disk, the clock and randomness, behind a trait so that a simulation can stand in for them.

use std::any::Any;
use std::fmt;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bounded_command::Cancel;
use rustix::io::Errno;

use crate::error::{At, Error};
use crate::model::time::{Millis, millis};

/// The largest file that is read. A plan at its own limits is far smaller.
const MAX_FILE: u64 = 64 << 20;
const STALE_READ_TRIES: u32 = 5;

/// Holds a lock until it is dropped, or the process dies.
pub(crate) type LockGuard = Box<dyn Any + Send>;

/// Each method is one step that a crash can come before or after.
pub(crate) trait System: Send + Sync + fmt::Debug {
    fn now(&self) -> Millis;
    fn host_name(&self) -> String;
    fn sleep(&self, duration: Duration, cancel: &Cancel);
    fn random(&self) -> io::Result<u128>;
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Returns at most `count` of the names in a folder.
    fn list_some(&self, folder: &Path, count: usize) -> io::Result<Vec<String>> {
        Ok(self.list(folder)?.into_iter().take(count).collect())
    }
    /// Makes a network file system forget what it has cached about the names in a folder.
    fn refresh(&self, folder: &Path);
    /// Writes a new file that only its owner can read.
    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()>;
    /// Makes a folder, and those above it, that only their owner can enter.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Makes a file's bytes, or a folder's names, survive a power cut.
    fn sync(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name, unless that name is taken.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with all that it holds.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn try_lock(&self, path: &Path) -> io::Result<Option<LockGuard>>;
}

fn if_there<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).at(path),
    }
}

impl dyn System + '_ {
    pub(crate) fn read_if_there(&self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        let mut read = self.read(path);
        // Another host replaced the file while we were reading it.
        for _ in 0..STALE_READ_TRIES {
            if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::StaleNetworkFileHandle) {
                path.parent().inspect(|folder| self.refresh(folder));
                read = self.read(path);
            }
        }
        if_there(read, path)
    }

    pub(crate) fn names_in(&self, folder: &Path) -> Result<Vec<String>, Error> {
        if_there(self.list(folder), folder).map(Option::unwrap_or_default)
    }

    pub(crate) fn remove_if_there(&self, path: &Path) -> Result<(), Error> {
        if_there(self.remove(path), path).map(drop)
    }

    /// Makes a folder whose whole path is durable.
    pub(crate) fn durable_folder(&self, path: &Path) -> Result<(), Error> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        self.create_folder(path).at(path)?;
        // Also when the folders exist: whoever made them may have died before syncing.
        for above in path.ancestors().skip(1) {
            match self.sync(above).map_err(|error| (error.kind(), error)) {
                // We cannot have made anything in such a folder, or above it.
                Err((InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported, _)) => {
                    break;
                }
                synced => synced.map_err(|(_, error)| error).at(above)?,
            }
        }
        Ok(())
    }

    /// Atomically and durably gives `path` this content.
    pub(crate) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let draft = self.draft(path, bytes)?;
        self.rename(&draft, path).inspect_err(|_| drop(self.remove(&draft))).at(path)?;
        self.sync_name(path)
    }

    /// Durably creates `path` with this content, and returns `false` if it already exists.
    pub(crate) fn publish(&self, path: &Path, bytes: &[u8]) -> Result<bool, Error> {
        let draft = self.draft(path, bytes)?;
        let is_first = self.link_if_free(&draft, path);
        let _ = self.remove(&draft);
        // This also applies if we came second: we act on the other file, which may not be synced.
        is_first.and_then(|is_first| self.sync_name(path).map(|()| is_first))
    }

    /// Gives a file a second name, and returns `false` if that name is taken.
    pub(crate) fn link_if_free(&self, from: &Path, to: &Path) -> Result<bool, Error> {
        match self.link(from, to) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(cause)
                if matches!(
                    Errno::from_io_error(&cause),
                    Some(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS | Errno::MLINK)
                ) =>
            {
                Err(Error::NoHardLinks { path: to.parent().unwrap_or(to).to_owned(), cause })
            }
            linked => linked.map(|()| true).at(to),
        }
    }

    /// Checks that files in `folder` can have hard links, and leaves nothing there.
    pub(crate) fn check_hard_links(&self, folder: &Path) -> Result<(), Error> {
        let name = || self.draft_name(&folder.join("link-test")).at(folder);
        let (file, link) = (name()?, name()?);
        self.create(&file, b"").at(folder)?;
        let linked = self.link_if_free(&file, &link);
        let _ = (self.remove(&file), self.remove(&link));
        linked.map(drop)
    }

    pub(crate) fn sync_name(&self, path: &Path) -> Result<(), Error> {
        path.parent().map_or(Ok(()), |folder| self.sync(folder).at(folder))
    }

    /// Durably writes a temporary file beside `path`, and returns its name.
    pub(crate) fn draft(&self, path: &Path, bytes: &[u8]) -> Result<PathBuf, Error> {
        let draft = self.draft_name(path).at(path)?;
        let written = self.create(&draft, bytes).and_then(|()| self.sync(&draft));
        written.inspect_err(|_| drop(self.remove(&draft))).at(path)?;
        Ok(draft)
    }

    fn draft_name(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(path.with_extension(format!("draft{:016x}", self.random()? >> 64)))
    }
}

/// The real disk and clock.
#[derive(Debug)]
pub(crate) struct Os;

pub(crate) const OS: &dyn System = &Os;

/// Reads the umask from `/proc`. The only other way is to set it, which races with other threads.
pub(crate) fn own_umask() -> Option<u32> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix("Umask:"))?.trim(), 8).ok()
}

/// Options for a file that only its owner can read.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

impl System for Os {
    fn now(&self) -> Millis {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, millis)
    }

    fn host_name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    fn sleep(&self, duration: Duration, cancel: &Cancel) {
        cancel.sleep(duration);
    }

    fn random(&self) -> io::Result<u128> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)?;
        Ok(u128::from_le_bytes(bytes))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        if File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE {
            return Err(ErrorKind::FileTooLarge.into());
        }
        Ok(bytes)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.list_some(folder, usize::MAX)
    }

    fn list_some(&self, folder: &Path, count: usize) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(folder)?.take(count);
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn refresh(&self, folder: &Path) {
        let _ = fs::read_dir(folder).map(|mut entries| entries.next());
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        private().write(true).create_new(true).open(path)?.write_all(bytes)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        File::open(path)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        // NFS may repeat a link whose reply was lost, and then report our own link as a conflict.
        let linked = || fs::metadata(from).is_ok_and(|file| file.nlink() == 2);
        fs::hard_link(from, to).or_else(|error| if linked() { Ok(()) } else { Err(error) })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<LockGuard>> {
        let file = private().write(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The last holder may have removed the file, and a lock on that one excludes nobody.
        let ours = file.metadata()?.ino();
        let current = fs::metadata(path).is_ok_and(|named| named.ino() == ours);
        Ok(current.then(|| Box::new(file) as LockGuard))
    }
}
