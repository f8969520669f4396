//! Wires a session server to a cluster's folders, profiles and addresses.

use std::ops::RangeInclusive;
use std::time::Duration;

use bounded_command::Cancel;
use cluster_profile::Backend;
use run_supervisor::{Placement, RunId};
use worker_session::{Session, SessionServer, SessionServerBuilder, WorkerIo};

use crate::cluster::Cluster;
use crate::error::Error;
use crate::request::Request;

/// Starts workers that this process can talk to, and accepts all their connections on one port.
///
/// A session survives a lost connection and a restart of this process. It is cheap to clone, and
/// one at a time may exist for a data folder.
///
/// ```standalone_crate
/// use openai4s_cluster::{Cancel, Cluster, Continuity, Request, WorkerIo};
/// use std::io::{self, Write};
/// use std::process::ExitCode;
///
/// fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
///     if let Some(code) = openai4s_cluster::worker_entry() {
///         return Ok(code);
///     }
///     let (data_folder, never) = (tempfile::tempdir()?, Cancel::new());
///     let cluster = Cluster::builder(&data_folder).build()?;
///     let sessions = cluster.sessions().build()?;
///
///     let session = sessions.start(&Request::new(["sort"]), WorkerIo::Stdio, &never)?;
///     let (mut stream, continuity) = session.connect(None, &never)?;
///     assert_eq!(continuity, Continuity::New);
///     stream.write_all(b"pear\napple\n")?;
///     stream.close_write()?;
///     assert_eq!(io::read_to_string(stream)?, "apple\npear\n");
///     cluster.runs().wait(session.id(), None, &never)?;
///     Ok(ExitCode::SUCCESS)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Sessions {
    cluster: Cluster,
    server: SessionServer,
}

/// Builds [`Sessions`]. Create one with [`Cluster::sessions`].
#[derive(Debug)]
#[must_use]
pub struct SessionsBuilder {
    cluster: Cluster,
    server: SessionServerBuilder,
}

impl Cluster {
    /// Returns a builder for this cluster's [`Sessions`].
    pub fn sessions(&self) -> SessionsBuilder {
        let state_folder = Self::state_folder(&self.data_folder).join("sessions");
        let server =
            SessionServer::builder(self.runs(), state_folder, self.work_folder.join("sessions"));
        let ports = self.config().listen().map_or(0..=0, |listen| listen.ports());
        SessionsBuilder { cluster: self.clone(), server: server.ports(ports) }
    }
}

impl SessionsBuilder {
    /// Closes a session, and releases its job, once no byte has moved in either direction for this
    /// long. Time in the queue does not count. The default is one hour.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { server: self.server.idle_timeout(timeout), ..self }
    }

    /// Sets how long a worker keeps its state and its job while it cannot reach this service. The
    /// default is 15 minutes.
    pub fn service_timeout(self, timeout: Duration) -> Self {
        Self { server: self.server.service_timeout(timeout), ..self }
    }

    /// Listens on a free port in `ports`. The default is the range of `listen` in `cluster.toml`.
    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        Self { server: self.server.ports(ports), ..self }
    }

    /// Takes up the sessions that an earlier process left, and starts to listen. The address is the
    /// one that an attached run of the default profile would use, or else of the first Slurm one.
    ///
    /// # Errors
    /// As [`SessionServerBuilder::build`].
    pub fn build(self) -> Result<Sessions, Error> {
        let Self { cluster, server } = self;
        let config = cluster.config();
        let mut profiles = config.profile(None).into_iter().chain(config.profiles());
        let profile =
            profiles.clone().find(|it| it.backend() != Backend::Local).or(profiles.next());
        let placement = profile.map_or(Ok(Placement::local()), |it| cluster.placement(it))?;
        let listen = config.listen().and_then(|listen| listen.host());
        let server = config.advertise().into_iter().fold(server, SessionServerBuilder::advertise);
        Ok(Sessions { server: server.listen_for(placement, listen).build()?, cluster })
    }
}

impl Sessions {
    /// Submits the request as a detached run whose rank 0 is the worker of a new session. It does
    /// not wait for the job to start; [`Session::connect`] does.
    ///
    /// If the request has a [key](Request::key) that already has a session, this returns that one.
    ///
    /// # Errors
    /// If the request is refused, or as [`SessionServer::start`].
    pub fn start(
        &self,
        request: &Request,
        io: WorkerIo,
        cancel: &Cancel,
    ) -> Result<Session, Error> {
        Ok(self.server.start(&self.cluster.order(request)?, io, cancel)?)
    }

    /// Does what [`start`](Self::start) does, without blocking the executor. Once the future has
    /// been polled, the session is started even if the future is dropped.
    ///
    /// # Errors
    /// As `start`.
    pub fn start_async(
        &self,
        request: &Request,
        io: WorkerIo,
    ) -> impl Future<Output = Result<Session, Error>> + Send + use<> {
        let (cluster, request) = (self.cluster.clone(), request.clone());
        self.server.start_async(move || cluster.order(&request), io)
    }

    /// Returns the session of this run, which this process or an earlier one started.
    ///
    /// # Errors
    /// As [`SessionServer::attach`].
    pub fn attach(&self, run: &RunId) -> Result<Session, Error> {
        Ok(self.server.attach(run)?)
    }

    /// Returns the server, which lists the sessions, gives its address, and can be shut down.
    #[must_use]
    pub fn server(&self) -> &SessionServer {
        &self.server
    }
}
