//! Opens the files that a configuration names.

use crate::error::{Error, Place};
use std::fs::File;
use std::io;
use std::path::Path;

pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| Error::InputUnreadable {
        path: path.to_owned(),
        place: Place::Launcher,
        cause: error.to_string(),
    }
}

/// Opens a regular file. A pipe would block, and a device might never end.
pub(crate) fn open(path: &Path) -> Result<File, Error> {
    let regular = path.metadata().map_err(unreadable(path))?.is_file();
    if regular { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
        .map_err(unreadable(path))
}
