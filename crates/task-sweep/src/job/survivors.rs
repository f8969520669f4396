//! Finds and kills the processes that an earlier attempt of a job has left on this host.
//!
//! Each job has a file that it opens for writing and locks, and that its tasks inherit. The lock is
//! free once all of them are gone, which no reused process id and no reboot can confuse. On other
//! hosts the scheduler has to be trusted.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};
use rustix::process::{Pid, Signal, getpgid, getpgrp, getpid, kill_process, kill_process_group};

use crate::error::{At, Error};
use crate::store::files::{open_if_there, private};
use crate::store::log_file;

/// How long a lock that no process of this host holds is waited for. A file server frees the locks
/// of a dead host when their lease ends, which on NFS takes 90 s, or never.
const FOREIGN_LOCK_TIMEOUT: Duration = Duration::from_secs(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// How often somebody who must not block tries the lock.
const BRIEF_TRIES: u32 = 5;
/// Shell scripts reuse the descriptors up to 9, which would close the lock.
const LOWEST_DESCRIPTOR: i32 = 30;

fn lock_path(sweep: &Path, job: u32) -> PathBuf {
    log_file::folder(sweep).join(format!("job-{job}.lock"))
}

/// Takes the job's lock, once its earlier attempts have no process left. Children inherit the file.
pub(crate) fn take_over(sweep: &Path, job: u32) -> Result<File, Error> {
    let path = lock_path(sweep, job);
    let file = private().create(true).open(&path).at(&path)?;
    let mut last_seen = Instant::now();
    loop {
        let is_held = match file.try_lock() {
            Ok(()) => break,
            Err(error) => matches!(error, TryLockError::WouldBlock),
        };
        if kill_holders(&path) {
            last_seen = Instant::now();
        } else if !is_held || last_seen.elapsed() >= FOREIGN_LOCK_TIMEOUT {
            break;
        }
        thread::sleep(RETRY_INTERVAL + last_seen.elapsed() / 10);
    }
    let inherited = fcntl_dupfd_cloexec(&file, LOWEST_DESCRIPTOR).at(&path)?;
    fcntl_setfd(&inherited, FdFlags::empty()).at(&path)?;
    Ok(inherited.into())
}

/// Returns `true` if some attempt of the job has a process, as far as this host can tell.
pub(crate) fn is_locked(sweep: &Path, job: u32) -> Result<bool, Error> {
    let file = open_if_there(&lock_path(sweep, job))?;
    Ok(file.is_some_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))))
}

/// Kills what a job that has ended has left here, and returns `true` if all of that is gone.
pub(crate) fn are_gone(sweep: &Path, job: u32) -> Result<bool, Error> {
    let path = lock_path(sweep, job);
    let Some(file) = open_if_there(&path)? else { return Ok(true) };
    let mut found_any = false;
    for _ in 0..BRIEF_TRIES {
        if file.try_lock_shared().is_ok() {
            return Ok(true);
        }
        found_any = kill_holders(&path);
        thread::sleep(RETRY_INTERVAL);
    }
    Ok(!found_any)
}

/// Kills each process that has the file open for writing, and returns `true` if there was one.
fn kill_holders(path: &Path) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let (Ok(path), lock @ Some(_)) = (path.canonicalize(), identity(path)) else { return false };
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    // The mode of a link in `fd` says how the file was opened. The path alone is not enough: the
    // server of a file system in user space may have another file open under the same one.
    let is_holder = |link: fs::DirEntry| {
        fs::read_link(link.path()).is_ok_and(|target| target == path)
            && link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            && identity(&link.path()) == lock
    };
    let mut found_any = false;
    for process in entries("/proc".as_ref()) {
        let pid = process.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        let Some(pid) = pid.filter(|pid| *pid != getpid()) else { continue };
        if entries(&process.path().join("fd")).any(is_holder) {
            found_any = true;
            // A task leads a group, which also has those of its children that closed the file.
            if getpgid(Some(pid)) == Ok(pid) && pid != getpgrp() {
                let _ = kill_process_group(pid, Signal::KILL);
            }
            let _ = kill_process(pid, Signal::KILL);
        }
    }
    found_any
}
