//! The folder that workers read: the service's address, and the credentials that are not yet spent.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bootstrap_cred::{Claims, Credential};
use serde::{Deserialize, Serialize};
use worker_gate::Fingerprint;

use super::json_file;
use crate::error::Error;

const ADDRESS: &str = "address";

/// Where the service listens, and how long a worker goes on without it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ServiceAddress {
    /// Only the next server reads this.
    pub(crate) listen: IpAddr,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) service_timeout_ms: u64,
}

impl ServiceAddress {
    pub(crate) fn service_timeout(&self) -> Duration {
        Duration::from_millis(self.service_timeout_ms)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct SharedFolder(pub(crate) PathBuf);

impl SharedFolder {
    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        json_file::create_private_folder(path)?;
        Ok(Self(path.to_owned()))
    }

    pub(crate) fn write_address(&self, address: &ServiceAddress) -> Result<(), Error> {
        json_file::write(&self.0, ADDRESS, address)
    }

    pub(crate) fn read_address(&self) -> Result<ServiceAddress, Error> {
        let path = self.0.join(ADDRESS);
        json_file::read(&path)?.ok_or_else(|| Error::at(&path)(std::io::ErrorKind::NotFound.into()))
    }

    pub(crate) fn write_credential(&self, credential: &Credential) -> Result<(), Error> {
        Ok(credential.write_to(&self.0).map(drop)?)
    }

    pub(crate) fn read_credential(&self, claims: &Claims) -> Result<Credential, Error> {
        Ok(Credential::read_from(self.0.join(claims.file_name()))?)
    }

    pub(crate) fn remove_credential(&self, claims: &Claims) {
        json_file::remove(&self.0.join(claims.file_name()));
    }

    /// Makes a network file system drop what it has cached about the names in the folder, and
    /// about the two folders that lead to it from the work folder.
    pub(crate) fn refresh(&self) {
        for folder in Vec::from_iter(self.0.ancestors().take(3)).into_iter().rev() {
            let _ = folder.read_dir().map(|mut entries| entries.next());
        }
    }
}
