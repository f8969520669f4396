//! Stages the worker program in the work folder by its digest, so that the nodes can run it and an
//! upgrade does not change a queued job.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::system::OS;
use crate::error::{At, Error};

/// Names the running program even after an upgrade has replaced its file.
pub(crate) const OWN: &str = "/proc/self/exe";
const NAME: &str = "openai4s-worker";

pub(crate) fn store(work_folder: &Path) -> PathBuf {
    work_folder.join("programs")
}

/// Where a program with this digest lies.
pub(crate) fn staged_path(work_folder: &Path, digest: &str) -> PathBuf {
    store(work_folder).join(digest).join(NAME)
}

pub(crate) fn stage(program: &Path, work_folder: &Path) -> Result<PathBuf, Error> {
    let mut source = File::open(program).at(program)?;
    let file = source.metadata().at(program)?;
    let store = store(work_folder);
    // Any change to the file changes one of these, so it is hashed only once.
    let (device, inode, size) = (file.dev(), file.ino(), file.len());
    let memo =
        store.join(format!("seen-{device}-{inode}-{size}-{}-{}", file.ctime(), file.ctime_nsec()));
    if let Ok(digest) = fs::read_to_string(&memo) {
        let staged = staged_path(work_folder, &digest);
        if fs::metadata(&staged).is_ok_and(|copy| copy.len() == size) && mark_used(&staged).is_ok()
        {
            return Ok(staged);
        }
    }

    OS.durable_folder(&store)?;
    let mut copy = tempfile::NamedTempFile::new_in(&store).at(&store)?;
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 18]);
    while let read @ 1.. = source.read(&mut buffer).at(program)? {
        hash.update(&buffer[..read]);
        copy.write_all(&buffer[..read]).at(&store)?;
    }
    copy.as_file().set_permissions(Permissions::from_mode(0o700)).at(&store)?;
    copy.as_file().sync_all().at(&store)?;
    // A file that is open for writing cannot be executed.
    let copy = copy.into_temp_path();
    let digest = hex::encode(hash.finalize());
    let staged = staged_path(work_folder, &digest);
    OS.durable_folder(&store.join(&digest))?;
    // A whole copy is left alone: on NFS, replacing it would pull it from under the jobs that run it.
    if !fs::metadata(&staged).is_ok_and(|other| other.len() == size) {
        copy.persist(&staged).map_err(|failure| failure.error).at(&staged)?;
        OS.sync_name(&staged)?;
    }
    mark_used(&staged).at(&staged)?;
    OS.replace(&memo, digest.as_bytes())?;
    Ok(staged)
}

fn mark_used(staged: &Path) -> std::io::Result<()> {
    staged.parent().map_or(Ok(()), |folder| File::open(folder)?.set_modified(SystemTime::now()))
}
