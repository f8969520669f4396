//! A file that must be the same on every node when the command starts.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::os_text::OsText;

/// An input file that must not change before the ranks start: its absolute path and its SHA-256.
///
/// Each node hashes the file again, and no rank starts if any node finds a difference.
///
/// ```
/// use gang_run::{Pin, Plan};
///
/// let script = tempfile::NamedTempFile::new()?;
/// let pin = Pin::take(&script)?;
/// assert!(pin.sha256().starts_with("e3b0c442"));
/// let plan = Plan::builder([script.path()]).pins([pin]).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
#[doc(alias = "checksum")]
pub struct Pin {
    path: PathBuf,
    sha256: String,
}

impl Pin {
    /// Pins the file as it is now. A relative path starts at the current folder; a symbolic link
    /// is followed anew on each node.
    ///
    /// # Errors
    /// [`Error::PinUnreadable`] unless it is a regular file that can be read.
    pub fn take(path: impl AsRef<Path>) -> Result<Self, Error> {
        let given = path.as_ref();
        let unreadable = |cause| Error::PinUnreadable { path: given.into(), cause };
        let path = std::path::absolute(given).map_err(unreadable)?;
        Ok(Self { sha256: sha256_of(&path).map_err(unreadable)?, path })
    }

    /// Pins the file, if its digest is `sha256_hex` now.
    ///
    /// # Errors
    /// [`Error::InvalidDigest`], [`Error::PinUnreadable`] or [`Error::PinMismatch`].
    pub fn expect(path: impl AsRef<Path>, sha256_hex: &str) -> Result<Self, Error> {
        let digest: [u8; 32] = hex::FromHex::from_hex(sha256_hex)
            .map_err(|_| Error::InvalidDigest { path: path.as_ref().into() })?;
        let (pin, expected) = (Self::take(path)?, hex::encode(digest));
        if pin.sha256 != expected {
            return Err(Error::PinMismatch { path: pin.path, expected, found: pin.sha256 });
        }
        Ok(pin)
    }

    /// The file's absolute path.
    #[must_use]
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The digest, in lowercase hexadecimal.
    #[must_use]
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    pub(crate) fn holds(&self) -> io::Result<bool> {
        Ok(sha256_of(&self.path)? == self.sha256)
    }
}

fn sha256_of(path: &Path) -> io::Result<String> {
    // Without `NONBLOCK`, opening a named pipe waits for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (mut reader, mut digest) = (BufReader::with_capacity(1 << 20, file), Sha256::new());
    loop {
        match reader.fill_buf() {
            Ok([]) => return Ok(hex::encode(digest.finalize())),
            Ok(chunk) => {
                let read = chunk.len();
                digest.update(chunk);
                reader.consume(read);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    path: OsText,
    #[serde(with = "hex")]
    sha256: [u8; 32],
}

impl From<Stored> for Pin {
    fn from(stored: Stored) -> Self {
        Self { path: stored.path.into_path(), sha256: hex::encode(stored.sha256) }
    }
}

impl From<Pin> for Stored {
    fn from(pin: Pin) -> Self {
        let sha256 = hex::FromHex::from_hex(pin.sha256).unwrap_or_default();
        Self { path: OsText::new(pin.path), sha256 }
    }
}
