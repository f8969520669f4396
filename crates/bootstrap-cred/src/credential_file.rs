//! Reads and writes credential files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use zeroize::Zeroizing;

use crate::credential::Credential;
use crate::error::Error;
use crate::private_file::{make_private_folder, open_regular, read_wiped, stage};

impl Credential {
    /// Writes the file [`Claims::file_name`](crate::Claims::file_name) in `folder`, and returns
    /// its path.
    ///
    /// The file has mode 0600 from the start, and atomically replaces any file or symbolic link
    /// with the same name. A missing folder is created with mode 0700, and an existing one keeps
    /// its mode. The file is not synced, so that thousands can be written quickly. If a power cut
    /// loses it, issue the credential again.
    ///
    /// # Errors
    /// [`Error::File`] if the folder cannot be made or written to.
    pub fn write_to(&self, folder: impl AsRef<Path>) -> Result<PathBuf, Error> {
        let folder = folder.as_ref();
        let path = folder.join(self.claims().file_name());
        let json = Zeroizing::new(self.to_json());
        let staged = stage(folder, json.as_bytes())
            .or_else(|_| make_private_folder(folder).and_then(|()| stage(folder, json.as_bytes())))
            .map_err(|cause| file_error(folder, cause))?;
        // Closing first sends the bytes to a network file system before the name appears.
        staged.into_temp_path().persist(&path).map_err(|failed| file_error(&path, failed.error))?;
        Ok(path)
    }

    /// Reads and parses a credential file.
    ///
    /// # Errors
    /// [`Error::File`] if it cannot be read, or is a link or anything else but a regular file;
    /// [`Error::Malformed`] as for [`parse`](Self::parse).
    pub fn read_from(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let json = open_regular(path, OFlags::RDONLY | OFlags::NOFOLLOW)
            .and_then(|(file, _)| read_wiped(file, Self::MAX_LEN))
            .map_err(|cause| file_error(path, cause))?;
        Self::parse(&json)
    }
}

fn file_error(path: &Path, cause: io::Error) -> Error {
    Error::File { path: path.to_owned(), cause: Arc::new(cause) }
}
