//! A lock between hosts that share a folder, for file systems where `flock` is local to each host.
//!
//! The lock is the directory `fence.owner`, which holds one file named after the owning host. A
//! host prepares that directory under another name and renames it into place. The file server
//! refuses to rename over a directory that is not empty, whatever the client has cached.
//!
//! The lock is never taken from another host, because a suspended process cannot be told from a
//! dead one and might still write. Callers hold this host's `flock`, so a lock in this host's name
//! was left by a dead process and is safe to remove.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::private_file;

pub(super) const OWNER: &str = "fence.owner";
/// Tells a host that exports the folder from its own disk that other hosts use the folder too.
const SHARED: &str = "fence.shared";

/// The held lock. Dropping it releases the lock.
#[derive(Debug)]
pub(super) struct HostLock {
    owner_file: PathBuf,
}

impl HostLock {
    /// Takes the lock for `host`, or returns `None` at once if another host has it.
    pub(super) fn try_acquire(folder: &Path, host: &str) -> io::Result<Option<Self>> {
        let (owner, staged) = (folder.join(OWNER), folder.join(format!("{OWNER}.{host}")));
        if holder(folder).is_some_and(|holder| holder == host) {
            release(&owner.join(host));
        }
        match DirBuilder::new().mode(0o700).create(&staged) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => touch(&staged.join(host))?,
        }
        if let Err(error) = fs::rename(&staged, &owner) {
            release(&staged.join(host));
            return match error.kind() {
                // A stale handle is the directory of an owner that has just released the lock.
                ErrorKind::DirectoryNotEmpty
                | ErrorKind::AlreadyExists
                | ErrorKind::StaleNetworkFileHandle => Ok(None),
                _ => Err(error),
            };
        }
        // The previous owner may have created or replaced files since this host last looked.
        private_file::refresh_listing(folder);
        Ok(Some(Self { owner_file: owner.join(host) }))
    }
}

impl Drop for HostLock {
    fn drop(&mut self) {
        release(&self.owner_file);
    }
}

/// Neither step can remove another host's lock. If one fails, this host's next call repeats it.
fn release(owner_file: &Path) {
    let _ = fs::remove_file(owner_file);
    let _ = owner_file.parent().map(fs::remove_dir);
}

fn touch(path: &Path) -> io::Result<()> {
    private_file::open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW).map(drop)
}

/// Returns the name of the host that holds the lock.
pub(super) fn holder(folder: &Path) -> Option<String> {
    private_file::refresh_listing(folder);
    let entry = fs::read_dir(folder.join(OWNER)).ok()?.next()?.ok()?;
    Some(entry.file_name().to_string_lossy().into_owned())
}

/// Returns this host's name, in a form that is valid as a file name.
pub(super) fn this_host() -> String {
    let name = rustix::system::uname().nodename().to_bytes().escape_ascii().to_string();
    if name.bytes().all(|byte| byte == b'.') { "unnamed".into() } else { name.replace('/', "_") }
}

/// Returns `true` if other hosts may be using `folder`, and records that for the exporting host.
pub(super) fn is_shared(folder: &Path) -> io::Result<bool> {
    let marker = folder.join(SHARED);
    if marker.exists() {
        return Ok(true);
    }
    if is_on_local_disk(folder) {
        return Ok(false);
    }
    touch(&marker).map(|()| true)
}

/// An unknown file system counts as shared, which only costs time.
#[cfg(target_os = "linux")]
fn is_on_local_disk(folder: &Path) -> bool {
    const EXT4: u32 = 0xEF53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683E;
    const ZFS: u32 = 0x2FC1_2FC1;
    const F2FS: u32 = 0xF2F5_2010;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794C_7630;
    rustix::fs::statfs(folder).is_ok_and(|stats| {
        matches!(stats.f_type as u32, EXT4 | XFS | BTRFS | ZFS | F2FS | TMPFS | OVERLAY)
    })
}

#[cfg(not(target_os = "linux"))]
fn is_on_local_disk(_folder: &Path) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::{mem, thread};

    use super::*;

    #[test]
    fn only_one_host_holds_the_lock_at_a_time() {
        let (folder, held) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
        let contend = |host| {
            let locks = std::iter::repeat_with(|| HostLock::try_acquire(folder.path(), host));
            for _lock in locks.filter_map(Result::unwrap).take(100) {
                assert!(!held.swap(true, Ordering::SeqCst));
                assert_eq!(holder(folder.path()).unwrap(), host);
                held.store(false, Ordering::SeqCst);
            }
        };
        thread::scope(|scope| {
            for host in ["login1", "login2", "login3"] {
                scope.spawn(move || contend(host));
            }
        });
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }

    #[test]
    fn a_lock_left_by_a_dead_process_is_cleared_only_by_its_own_host() {
        let folder = tempfile::tempdir().unwrap();
        let acquire = |host| HostLock::try_acquire(folder.path(), host).unwrap();
        mem::forget(acquire("login1").unwrap());
        assert!(acquire("login2").is_none());
        drop(acquire("login1").unwrap());
        assert!(acquire("login2").is_some());
    }

    #[test]
    fn a_crash_while_taking_or_releasing_the_lock_blocks_nobody() {
        let folder = tempfile::tempdir().unwrap();
        for name in [OWNER, "fence.owner.login1", "fence.owner.login2"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        let _lock = HostLock::try_acquire(folder.path(), "login1").unwrap().unwrap();
        assert!(HostLock::try_acquire(folder.path(), "login2").unwrap().is_none());
    }
}
