//! Sets a server up.

use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use run_supervisor::{ErrorKind, Placement, Supervisor};

use super::registry::Registry;
use super::runtime::{ListenSettings, Runtime};
use super::session_server::SessionServer;
use crate::error::Error;
use crate::store::shared_folder::SharedFolder;
use crate::store::state_folder::StateFolder;
use crate::worker::dial::DEFAULT_SERVICE_TIMEOUT;

const TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(365 * 24);

/// Builds a [`SessionServer`].
#[derive(Debug)]
#[must_use]
pub struct SessionServerBuilder {
    runs: Supervisor,
    state_folder: PathBuf,
    shared_folder: PathBuf,
    idle_timeout: Duration,
    service_timeout: Duration,
    address: ListenAddress,
    ports: RangeInclusive<u16>,
    advertise: Option<String>,
}

#[derive(Debug)]
enum ListenAddress {
    Fixed(IpAddr),
    ReachableFrom { placement: Placement, host: Option<String> },
}

impl SessionServer {
    /// Creates a builder for a server whose sessions are runs of `runs`.
    ///
    /// `state_folder` holds the server's private key and its records, and may be on a local disk.
    /// `shared_folder` holds the address and the credentials that workers read, so it must have the
    /// same path on every node. Other servers may use it too. Both are created with mode 0700.
    pub fn builder(
        runs: &Supervisor,
        state_folder: impl AsRef<Path>,
        shared_folder: impl AsRef<Path>,
    ) -> SessionServerBuilder {
        SessionServerBuilder {
            runs: runs.clone(),
            state_folder: state_folder.as_ref().to_owned(),
            shared_folder: shared_folder.as_ref().to_owned(),
            idle_timeout: Duration::from_hours(1),
            service_timeout: DEFAULT_SERVICE_TIMEOUT,
            address: ListenAddress::Fixed(Ipv4Addr::LOCALHOST.into()),
            ports: 0..=0,
            advertise: None,
        }
    }
}

impl SessionServerBuilder {
    /// Sets the address to listen on. The default is `127.0.0.1`, which no other host can reach.
    pub fn listen_on(mut self, address: IpAddr) -> Self {
        self.address = ListenAddress::Fixed(address);
        self
    }

    /// Listens where the nodes of `placement` can reach this host: on `host` if one is given, and
    /// otherwise on the address that routes to them. During an outage of the scheduler, the last
    /// server's address is used.
    pub fn listen_for(mut self, placement: Placement, host: Option<&str>) -> Self {
        self.address = ListenAddress::ReachableFrom { placement, host: host.map(str::to_owned) };
        self
    }

    /// Listens on a free port in `ports`, and by default on any. The last server's is preferred.
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.ports = ports;
        self
    }

    /// Sets the host that workers dial. The default is the address that the server listens on.
    pub fn advertise(mut self, host: impl Into<String>) -> Self {
        self.advertise = Some(host.into());
        self
    }

    /// Closes a session, and releases its job, once no byte has moved in either direction for this
    /// long. Time in the queue does not count. The default is one hour.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// Sets how long a worker keeps its state and its job while it cannot reach the service. The
    /// default is 15 minutes.
    pub fn service_timeout(mut self, timeout: Duration) -> Self {
        self.service_timeout = timeout;
        self
    }

    /// Takes up the sessions that an earlier process left in the folders, and starts to listen.
    ///
    /// The process's soft limit on open files is raised as the number of sessions needs.
    ///
    /// # Errors
    /// Fails if a timeout is under a second or over 365 days, if another server has the state
    /// folder, if a folder cannot be used, if the nodes could not reach this host, or if no port is free.
    pub fn build(self) -> Result<SessionServer, Error> {
        if !TIMEOUTS.contains(&self.idle_timeout) || !TIMEOUTS.contains(&self.service_timeout) {
            let problem = "a session's idle timeout and service timeout must be from one second \
                           to 365 days";
            return Err(Error::InvalidRequest { problem });
        }
        let absolute = |path: &Path| path::absolute(path).map_err(Error::at(path));
        let state_folder = StateFolder::lock(&absolute(&self.state_folder)?)?;
        let shared_folder = absolute(&self.shared_folder)?.join(state_folder.server_id()?);
        let shared_folder = SharedFolder::create(&shared_folder)?;
        let (address, host) = self.addresses(&shared_folder)?;
        let Self { runs, idle_timeout, service_timeout, ports, .. } = self;
        let registry = Registry::open(runs, state_folder, shared_folder, idle_timeout)?;
        let settings = ListenSettings { address, ports, host, service_timeout };
        Ok(SessionServer { runtime: Arc::new(Runtime::start(registry, settings)?) })
    }

    /// Returns the address to listen on, and the host that workers dial.
    fn addresses(&self, shared_folder: &SharedFolder) -> Result<(IpAddr, String), Error> {
        match (&self.address, self.advertise.as_deref()) {
            (ListenAddress::Fixed(address), Some(host)) => Ok((*address, host.to_owned())),
            (ListenAddress::Fixed(address), None) if address.is_unspecified() => {
                let problem = "a server that listens on every address must advertise the host \
                               that workers dial";
                Err(Error::InvalidRequest { problem })
            }
            (ListenAddress::Fixed(address), None) => Ok((*address, address.to_string())),
            (ListenAddress::ReachableFrom { placement, host }, advertise) => {
                self.runs.listen_address(placement, host.as_deref(), advertise).or_else(|error| {
                    // The workers run on during an outage, and would give up on a missing service.
                    let is_outage = error.kind() == ErrorKind::Unavailable;
                    let last = shared_folder.read_address().ok().filter(|_| is_outage);
                    last.map(|last| (last.listen, last.host)).ok_or(error.into())
                })
            }
        }
    }
}
