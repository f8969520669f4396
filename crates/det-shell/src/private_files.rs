//! The lock on a shell, and the folder that holds its key while the lock is held.

use crate::config::values::MasterUrl;
use crate::error::Error;
use crate::shell_id::ShellId;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// det's cache folder, inside the private one.
pub(crate) const CACHE: &str = "cache";

pub(crate) fn default_state_dir() -> Result<PathBuf, Error> {
    let homeless = || Error::folder(Path::new("~"))(io::Error::other("HOME is not set"));
    Ok(std::env::home_dir().ok_or_else(homeless)?.join(".local/state/det-shell"))
}

/// The exclusive lock on one shell.
pub(crate) struct ShellLock {
    /// Shared with the watchdog, so that it outlasts a killed launcher.
    pub(crate) lock: File,
    pub(crate) folder: PathBuf,
    _host_lock: Option<UnixDatagram>,
}

impl ShellLock {
    pub(crate) fn take(
        state_dir: &Path,
        master: &MasterUrl,
        shell: &ShellId,
    ) -> Result<Self, Error> {
        let state_dir = &std::path::absolute(state_dir).map_err(Error::folder(state_dir))?;
        let state_dir: &PathBuf = &state_dir.components().collect();
        let unusable = Error::folder(state_dir);
        make_private(state_dir).map_err(&unusable)?;
        // The lock file stays: removing it would let two launchers lock two different files.
        let lock = (options().create(true).truncate(false))
            .open(state_dir.join(format!("{shell}.lock")))
            .map_err(&unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked,
            TryLockError::Error(error) => unusable(error),
        })?;
        let host_lock = lock_on_this_host(master, shell)?;
        let folder = state_dir.join(shell.as_str());
        let _ = fs::remove_dir_all(&folder);
        DirBuilder::new().mode(0o700).create(&folder).map_err(&unusable)?;
        Ok(Self { lock, folder, _host_lock: host_lock })
    }
}

impl Drop for ShellLock {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    if folder.to_str().is_none_or(|text| text.contains(char::is_control)) {
        let cause = "det cannot print a path that has a control character or is not UTF-8";
        return Err(io::Error::other(cause));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let found = folder.symlink_metadata()?;
    if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("it is a symbolic link, or belongs to another user"));
    }
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Also keeps out this user's launchers that have another state folder.
#[cfg(target_os = "linux")]
fn lock_on_this_host(master: &MasterUrl, shell: &ShellId) -> Result<Option<UnixDatagram>, Error> {
    use sha2::{Digest, Sha256};
    use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
    let user = rustix::process::geteuid().as_raw();
    let digest = hex::encode(Sha256::digest(format!("{user} {} {shell}", &**master)));
    let name = SocketAddr::from_abstract_name(format!("det-shell-{digest}"));
    match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::Locked),
        bound => Ok(bound.ok()),
    }
}

#[cfg(not(target_os = "linux"))]
fn lock_on_this_host(_: &MasterUrl, _: &ShellId) -> Result<Option<UnixDatagram>, Error> {
    Ok(None)
}

/// Appends to a file that only its owner can read.
pub(crate) fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.append(true).mode(0o600);
    options
}

/// Replaces the file at `path` in one step, with mode 0600.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
