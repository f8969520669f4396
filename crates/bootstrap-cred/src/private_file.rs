//! Helpers for files that only their owner may access.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

/// A new 0600 file in `folder` that holds `bytes`, and is deleted unless it is given a name.
pub(crate) fn stage(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.as_file_mut().write_all(bytes)?;
    Ok(file)
}

pub(crate) fn make_private_folder(folder: &Path) -> io::Result<()> {
    let create = || DirBuilder::new().recursive(true).mode(0o700).create(folder);
    // Another host may have just made a folder that this host has cached as missing.
    let outermost_first = Vec::from_iter(folder.ancestors().skip(1)).into_iter().rev();
    let result = outermost_first.fold(create(), |result, parent| {
        result.or_else(|_| {
            refresh_listing(parent);
            create()
        })
    });
    result.map_err(|error| {
        if error.kind() == io::ErrorKind::AlreadyExists { Errno::NOTDIR.into() } else { error }
    })
}

/// Lists `folder`, which makes a network file system drop what it has cached about the names in it.
pub(crate) fn refresh_listing(folder: &Path) {
    let _ = folder.read_dir().map(|mut entries| entries.next());
}

/// Opens a file, 0600 if it is made, without waiting for a pipe's other end.
pub(crate) fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    match rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR) {
        Ok(fd) => Ok(fd.into()),
        Err(Errno::LOOP) => Err(io::Error::new(io::ErrorKind::InvalidData, "a symbolic link")),
        Err(Errno::ISDIR | Errno::NXIO) => Err(irregular()),
        Err(errno) => Err(errno.into()),
    }
}

/// Like [`open`], but anything other than a regular file is `InvalidData`.
pub(crate) fn open_regular(path: &Path, flags: OFlags) -> io::Result<(File, Metadata)> {
    let file = open(path, flags)?;
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(irregular()) }
}

pub(crate) fn irregular() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "not a regular file")
}

/// Fails with `InvalidData` if users other than its owner have access to the file.
pub(crate) fn require_private(metadata: &Metadata) -> io::Result<()> {
    let mode = metadata.mode() & 0o777;
    if mode & 0o077 == 0 {
        return Ok(());
    }
    let problem = format!("open to other users (mode {mode:04o}, not 0600)");
    Err(io::Error::new(io::ErrorKind::InvalidData, problem))
}

/// Reads up to one byte past `limit`, into memory that never moves and is wiped.
pub(crate) fn read_wiped(source: impl Read, limit: usize) -> io::Result<Zeroizing<Vec<u8>>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(limit + 2));
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
