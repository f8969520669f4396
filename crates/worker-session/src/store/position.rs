//! The file that tells a restarted service exactly how far the last one had read and written.
//!
//! It is overwritten by every read and write, and never synced, so it is right only as long as the
//! host's page cache lives. Its checksum covers the host's boot id, which makes it invalid after a
//! reboot and on any other host.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use super::json_file;

const LEN: usize = 30;
const VERSION: u8 = 1;

/// A hasher that has been given the boot id, if the system has one.
static THIS_BOOT: LazyLock<Option<crc32fast::Hasher>> = LazyLock::new(|| {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&fs::read("/proc/sys/kernel/random/boot_id").ok()?);
    Some(hasher)
});

/// What a service has done with the stream of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// No service has been given the stream.
    Unused,
    At {
        read: u64,
        written: u64,
    },
}

impl Position {
    pub(crate) fn encode(self, attempt: u64) -> [u8; LEN] {
        let (is_used, read, written) = match self {
            Self::Unused => (false, 0, 0),
            Self::At { read, written } => (true, read, written),
        };
        let mut bytes = [0; LEN];
        bytes[..2].copy_from_slice(&[VERSION, is_used.into()]);
        bytes[2..26].copy_from_slice([attempt, read, written].map(u64::to_be_bytes).as_flattened());
        let mut hasher = THIS_BOOT.clone().unwrap_or_default();
        hasher.update(&bytes[..26]);
        bytes[26..].copy_from_slice(&hasher.finalize().to_be_bytes());
        bytes
    }

    /// Returns `None` unless this host wrote `bytes` for `attempt` since it last booted.
    pub(crate) fn decode(bytes: &[u8], attempt: u64) -> Option<Self> {
        THIS_BOOT.as_ref()?;
        let number = |at: usize| Some(u64::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let candidates = [Self::Unused, Self::At { read: number(10)?, written: number(18)? }];
        candidates.into_iter().find(|position| position.encode(attempt) == bytes)
    }
}

#[derive(Debug)]
pub(crate) struct PositionFile {
    path: PathBuf,
    attempt: u64,
    /// Open only while the stream is in use, so that an idle session needs just its socket.
    file: Option<File>,
}

impl PositionFile {
    pub(super) fn new(path: PathBuf, attempt: u64) -> Self {
        Self { path, attempt, file: None }
    }

    pub(crate) fn read(&self) -> Option<Position> {
        let mut bytes = [0; LEN];
        File::open(&self.path).and_then(|file| file.read_exact_at(&mut bytes, 0)).ok()?;
        Position::decode(&bytes, self.attempt)
    }

    /// If the position cannot be written, the file is removed, so that no old one passes for it.
    pub(crate) fn write(&mut self, position: Position) {
        if let Err(error) = self.try_write(position) {
            tracing::debug!(path = %self.path.display(), %error, "cannot record a stream's position");
            self.close();
            json_file::remove(&self.path);
        }
    }

    pub(crate) fn close(&mut self) {
        self.file = None;
    }

    fn try_write(&mut self, position: Position) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => {
                let mut options = File::options();
                closed.insert(options.write(true).create(true).mode(0o600).open(&self.path)?)
            }
        };
        file.write_all_at(&position.encode(self.attempt), 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_counts_only_if_it_is_whole_and_for_the_same_attempt() {
        for position in [Position::Unused, Position::At { read: 7, written: 1 << 40 }] {
            let bytes = position.encode(3);
            assert_eq!(Position::decode(&bytes, 3), Some(position));
            assert_eq!(Position::decode(&bytes, 4), None);
            for index in 0..LEN {
                let mut damaged = bytes;
                damaged[index] ^= 1;
                assert_eq!(Position::decode(&damaged, 3), None);
                assert_eq!(Position::decode(&bytes[..index], 3), None);
            }
        }
    }
}
