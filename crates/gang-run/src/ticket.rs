//! What a worker needs to find its gate.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bootstrap_cred::AllocationId;
use serde::{Deserialize, Serialize};
use worker_gate::Fingerprint;

use crate::error::Error;
use crate::json_file;
use crate::limits::FOREVER;
use crate::os_text::OsText;

/// The connection settings that all workers of one gang share: the controller's address and TLS
/// fingerprint, and where the credentials are. Get one from [`Gang::ticket`](crate::Gang::ticket).
///
/// It holds no secret, but whoever can change its file can point the workers at another controller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[doc(alias = "WorkerConfig")]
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
    /// Sets the host that workers dial, if not the gate's own address. A gate that listens on every
    /// address needs this.
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.host = host.into();
        self
    }

    /// Sets the port that workers dial, if they reach the gate through a relay.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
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
        json_file::write(path.as_ref(), &ticket)
    }

    pub(crate) fn read_from(path: &Path) -> Result<Self, Error> {
        let ticket: Stored = json_file::read(path)?;
        Ok(Self {
            host: ticket.host,
            port: ticket.port,
            fingerprint: ticket.fingerprint,
            allocation: (ticket.allocation.parse())
                .map_err(|_| Error::Damaged { path: path.into() })?,
            epoch: ticket.epoch,
            credential_folder: ticket.credential_folder.into_path(),
            rank_variable: ticket.rank_variable,
            grace: Duration::from_millis(ticket.grace_ms).min(FOREVER),
        })
    }
}
