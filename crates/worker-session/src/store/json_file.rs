//! Small, private, versioned JSON files that are replaced atomically.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;

const VERSION: u32 = 1;
/// The largest real file has about 1 KiB.
const MAX_LEN: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(crate) fn encode(content: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Versioned { version: VERSION, content })?)
}

/// The error does not quote the file, which may hold a private key.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match serde_json::from_slice(bytes) {
        Ok(Versioned { version: VERSION, content }) => Ok(content),
        Ok(Versioned { version, .. }) => Err(format!("it has version {version}")),
        Err(_) => Err("it does not hold the expected JSON".to_owned()),
    }
}

/// Returns `None` if there is no such file.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_LEN).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.map_err(Error::at(path))?,
    };
    decode(&bytes).map(Some).map_err(|cause| Error::Damaged { path: path.to_owned(), cause })
}

/// Durably replaces the file `name` in `folder`. It has mode 0600 from its first byte.
pub(super) fn write(folder: &Path, name: &str, content: &impl Serialize) -> Result<(), Error> {
    let path = folder.join(name);
    let replace = || {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&encode(content)?)?;
        draft.as_file().sync_all()?;
        draft.into_temp_path().persist(&path)?;
        File::open(folder)?.sync_all()
    };
    replace().map_err(Error::at(&path))
}

pub(super) fn create_private_folder(folder: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::at(folder))
}

/// Removes a file that is no longer needed. One that stays is only logged.
pub(super) fn remove(path: &Path) {
    if let Some(error) = fs::remove_file(path).err().filter(|it| it.kind() != ErrorKind::NotFound) {
        tracing::warn!(path = %path.display(), %error, "cannot remove a session's file");
    }
}
