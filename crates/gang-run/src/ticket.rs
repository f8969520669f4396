//! What a worker needs to find its gate.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bootstrap_cred::AllocationId;
use serde::{Deserialize, Serialize};
use worker_gate::Fingerprint;

use crate::os_text::OsText;
use crate::{Error, FOREVER, stored};

/// Directions that all the workers of one epoch share. It holds no secret, but whoever can change
/// its file can give the workers another controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) allocation: AllocationId,
    pub(crate) epoch: u64,
    pub(crate) credential_folder: PathBuf,
    pub(crate) rank_variable: String,
    pub(crate) grace: Duration,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    host: String,
    port: u16,
    fingerprint: Fingerprint,
    allocation: String,
    epoch: u64,
    credential_folder: OsText,
    rank_variable: String,
    grace_ms: u64,
}

impl Ticket {
    /// Tells a worker to dial `host` and `port`, and to trust only `fingerprint` there.
    ///
    /// Its node's rank is the value of the variable that `rank_variable` names. Its credential, for
    /// `allocation`, `epoch` and that rank, is in `credential_folder` under its usual name. It
    /// gives up after `grace` without a controller.
    #[must_use]
    #[expect(clippy::too_many_arguments, reason = "none has a default")]
    pub fn new(
        host: String,
        port: u16,
        fingerprint: Fingerprint,
        allocation: AllocationId,
        epoch: u64,
        credential_folder: PathBuf,
        rank_variable: String,
        grace: Duration,
    ) -> Self {
        let grace = grace.min(FOREVER);
        Self { host, port, fingerprint, allocation, epoch, credential_folder, rank_variable, grace }
    }

    /// Writes it atomically, with mode 0600, where the workers can see it.
    ///
    /// # Errors
    /// [`Error::File`].
    pub fn write_to(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let ticket = Stored {
            host: self.host.clone(),
            port: self.port,
            fingerprint: self.fingerprint,
            allocation: self.allocation.to_string(),
            epoch: self.epoch,
            credential_folder: OsText::new(&self.credential_folder),
            rank_variable: self.rank_variable.clone(),
            grace_ms: self.grace.as_millis() as u64,
        };
        stored::write(path.as_ref(), &ticket)
    }

    pub(crate) fn read_from(path: &Path) -> Result<Self, Error> {
        let ticket: Stored = stored::read(path)?;
        Ok(Self::new(
            ticket.host,
            ticket.port,
            ticket.fingerprint,
            ticket.allocation.parse().map_err(|_| Error::Damaged(path.into()))?,
            ticket.epoch,
            ticket.credential_folder.into_path(),
            ticket.rank_variable,
            Duration::from_millis(ticket.grace_ms),
        ))
    }
}
