//! Reads and creates files in ways that are safe on a network file system.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{At, Error};

const WINDOW_BYTES: usize = 32 << 10;

/// Makes a network file system forget which names it has found missing beside `path`.
pub(crate) fn refresh(path: &Path) {
    let _ = path.parent().map(|folder| fs::read_dir(folder).map(|mut entries| entries.next()));
}

/// Opens a file that another host may have just created.
pub(crate) fn open_if_there(path: &Path) -> Result<Option<File>, Error> {
    let open = || File::open(path);
    let again = |_| {
        refresh(path);
        open()
    };
    match open().or_else(again) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).at(path),
    }
}

/// Options for a file that only its owner can read.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).write(true);
    options
}

pub(crate) fn sync_name(path: &Path) -> Result<(), Error> {
    path.parent()
        .map_or(Ok(()), |folder| File::open(folder).and_then(|it| it.sync_all()).at(folder))
}

/// Atomically and durably creates `path`, and returns `false` if it already exists.
pub(crate) fn publish(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<bool, Error> {
    let folder = path.parent().unwrap_or(path);
    let draft = tempfile::Builder::new().prefix("draft").tempfile_in(folder).at(folder)?;
    let mut writer = BufWriter::with_capacity(WINDOW_BYTES, draft.as_file());
    write(&mut writer).at(path)?;
    writer.into_inner().at(path)?.sync_all().at(path)?;
    // NFS keeps a file that is removed while it is open under another name.
    let draft = draft.into_temp_path();
    match fs::hard_link(&draft, path) {
        Ok(()) => {}
        // NFS may repeat a link whose reply was lost, and then report our own link as a conflict.
        Err(_) if fs::metadata(&draft).is_ok_and(|file| file.nlink() == 2) => {}
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        Err(error) => return Err(error).at(path),
    }
    drop(draft);
    sync_name(path).map(|()| true)
}

/// Reads a file at any offset, with few calls if the reads are close together.
#[derive(Debug)]
pub(crate) struct FileWindow {
    pub(crate) path: PathBuf,
    file: File,
    start: u64,
    bytes: Vec<u8>,
}

impl FileWindow {
    pub(crate) fn open(path: &Path) -> Result<Option<Self>, Error> {
        let window = |file| Self { path: path.to_owned(), file, start: 0, bytes: Vec::new() };
        Ok(open_if_there(path)?.map(window))
    }

    pub(crate) fn size(&self) -> Result<u64, Error> {
        Ok(self.file.metadata().at(&self.path)?.len())
    }

    /// Returns the `length` bytes at `offset`, or `None` if the file ends before them.
    pub(crate) fn read(&mut self, offset: u64, length: usize) -> Result<Option<&[u8]>, Error> {
        let Some(end) = offset.checked_add(length as u64).filter(|end| *end < 1 << 62) else {
            return Ok(None);
        };
        if offset < self.start || end > self.start + self.bytes.len() as u64 {
            self.start = offset;
            self.bytes.resize(length.max(WINDOW_BYTES), 0);
            let mut filled = 0;
            while filled < length {
                match self.file.read_at(&mut self.bytes[filled..], offset + filled as u64) {
                    Ok(0) => break,
                    Ok(count) => filled += count,
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => {
                        self.bytes.clear();
                        return Err(error).at(&self.path);
                    }
                }
            }
            self.bytes.truncate(filled);
        }
        Ok(self.bytes.get((offset - self.start) as usize..(end - self.start) as usize))
    }
}
