//! Small private JSON files with a version, which a controller leaves for its workers.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Readers see the old file or the whole new one, which has mode 0600 from its first byte.
pub(crate) fn write(path: &Path, content: &impl Serialize) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder_of(path))?;
        file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, content })?)?;
        // Another host reads it, perhaps days later and after this one has crashed.
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|cause| Error::File { path: path.into(), cause })
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| Error::File { path: path.into(), cause })?;
    // The parser's message may quote the file, which may hold secrets.
    match serde_json::from_slice(&bytes) {
        Ok(Versioned { version: VERSION, content }) => Ok(content),
        _ => Err(Error::Damaged { path: path.into() }),
    }
}

/// Makes an NFS client ask the server again, rather than trust its memory that `path` is missing.
pub(crate) fn refresh_folder_cache(path: &Path) {
    let _ = fs::read_dir(folder_of(path)).map(|mut entries| entries.next());
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
