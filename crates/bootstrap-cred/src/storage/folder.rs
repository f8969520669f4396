//! Storage in a folder on disk.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::host_lock::{self, HostLock};
use crate::error::Error;
use crate::file_names::is_secret;
use crate::private_file::{self, make_private_folder, open_regular, require_private};
use crate::storage::interface::Storage;

const LOCK: &str = "fence.lock";

/// Stores the secret and the fence in a folder, which any number of processes and hosts may share.
///
/// It follows no symbolic link inside the folder, refuses a secret that other users can access, and
/// leaves unrelated files alone. On a network file system it does not rely on `flock` between
/// hosts. The hosts need distinct names, and must see each other's writes when they open a file.
///
/// ```
/// use bootstrap_cred::{Authority, FolderStorage};
/// use std::time::Duration;
///
/// let folder = tempfile::tempdir()?;
/// let storage = FolderStorage::new(&folder)?;
/// let authority = Authority::builder(storage).timeout(Duration::from_secs(5)).build()?;
/// authority.revoke(&"job-17".parse()?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct FolderStorage {
    folder: PathBuf,
    /// Declared before `locks`, so that it is released while they are still held.
    host_lock: Option<HostLock>,
    locks: Vec<Lock>,
    /// The file last used. It is closed with the lock, because only opening it again shows
    /// another process's replacement, or on NFS another host's writes.
    current: Option<(String, File)>,
}

#[derive(Debug)]
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl FolderStorage {
    /// Creates storage in `folder`. A missing folder is created with mode 0700.
    ///
    /// # Errors
    /// [`Error::Storage`] if the folder cannot be created.
    pub fn new(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let given = folder.as_ref();
        let failed = |cause| Error::Storage { path: given.to_owned(), cause: Arc::new(cause) };
        let folder = path::absolute(given).map_err(failed)?;
        if !folder.is_dir() {
            make_private_folder(&folder).map_err(failed)?;
            // Losing the folder would lose the secret too, and re-admit nobody. So a parent that
            // may not be read is no reason to fail.
            for parent in folder.ancestors().skip(1) {
                let _ = open_folder(parent).and_then(|parent| parent.sync_all());
            }
        }
        Ok(Self { folder, host_lock: None, locks: Vec::new(), current: None })
    }

    fn file(&mut self, name: &str) -> io::Result<&File> {
        let entry = match self.current.take() {
            Some(entry) if entry.0 == name => entry,
            _ => (name.to_owned(), self.open(name)?),
        };
        Ok(&self.current.insert(entry).1)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        if !is_secret(name) {
            return private_file::open(&self.path(name), OFlags::RDWR | OFlags::NOFOLLOW);
        }
        let (file, metadata) = open_regular(&self.path(name), OFlags::RDONLY | OFlags::NOFOLLOW)?;
        require_private(&metadata)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "another user owns it"));
        }
        Ok(file)
    }

    /// The lock file holds nothing, so whatever stands in its way is replaced.
    fn open_lock(&mut self) -> io::Result<File> {
        let (path, flags) = (self.path(LOCK), OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW);
        let opened = open_regular(&path, flags).or_else(|error| {
            let ours = |found: fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
            let in_the_way = match error.kind() {
                ErrorKind::InvalidData => true,
                ErrorKind::PermissionDenied => path.symlink_metadata().is_ok_and(ours),
                _ => false,
            };
            if !in_the_way {
                return Err(error);
            }
            self.remove(LOCK)?;
            open_regular(&path, flags)
        });
        Ok(opened?.0)
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

impl Storage for FolderStorage {
    fn try_lock(&mut self) -> io::Result<bool> {
        // The folder's lock survives the deletion of the lock file. The file's lock works on file
        // systems that cannot lock a folder.
        let folder = Lock(open_folder(&self.folder)?);
        if let Err(TryLockError::WouldBlock) = folder.0.try_lock() {
            return Ok(false);
        }
        let file = Lock(self.open_lock()?);
        match file.0.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(false),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        if host_lock::is_shared(&self.folder)? {
            self.host_lock = HostLock::try_acquire(&self.folder, &host_lock::this_host())?;
            if self.host_lock.is_none() {
                return Ok(false);
            }
        }
        self.locks.extend([file, folder]);
        Ok(true)
    }

    fn locking_host(&self) -> Option<(String, PathBuf)> {
        let host =
            host_lock::holder(&self.folder).filter(|host| *host != host_lock::this_host())?;
        Some((host, self.path(host_lock::OWNER)))
    }

    fn unlock(&mut self) {
        // Closing the file first sends its last writes to the server before another host reads.
        self.current = None;
        self.host_lock = None;
        self.locks.clear();
    }

    fn size(&mut self, name: &str) -> io::Result<Option<u64>> {
        // Not `stat`: once its times were asked for, Linux stamps the file at the next write, and
        // the sync then has the inode to write as well.
        match self.file(name).and_then(|mut file| file.seek(SeekFrom::End(0))) {
            Ok(size) => Ok(Some(size)),
            Err(error) if error.kind() == ErrorKind::NotSeekable => Err(private_file::irregular()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file(name)?.read_exact_at(buffer, offset)
    }

    fn create(&mut self, name: &str) -> io::Result<()> {
        self.remove(name)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
        self.current = Some((name.to_owned(), open_regular(&self.path(name), flags)?.0));
        Ok(())
    }

    fn write(&mut self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file(name)?.write_all_at(bytes, offset)
    }

    fn sync(&mut self, name: &str) -> io::Result<()> {
        self.file(name)?.sync_data()
    }

    fn rename(&mut self, from: &str, to: &str) -> io::Result<()> {
        self.current = None;
        let (from, to) = (self.path(from), self.path(to));
        match fs::rename(&from, &to) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                fs::remove_dir(&to).and_then(|()| fs::rename(&from, &to))
            }
            other => other,
        }
    }

    fn remove(&mut self, name: &str) -> io::Result<()> {
        self.current = None;
        let path = self.path(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(_) if path.is_dir() => fs::remove_dir(&path),
            other => other,
        }
    }

    fn sync_names(&mut self) -> io::Result<()> {
        open_folder(&self.folder)?.sync_all()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}
