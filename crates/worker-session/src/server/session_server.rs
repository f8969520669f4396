//! The calls that start and find sessions.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use run_supervisor::{Cancel, Order, RunId};

use super::registry::Registry;
use super::runtime::Runtime;
use super::session::Session;
use super::slot::Slot;
use crate::error::{Error, StreamEnd};
use crate::sync::lock;
use crate::worker::entry::{WorkerIo, wrapper};

/// Starts sessions, and accepts the connections of all their workers on one port.
///
/// A server is cheap to clone. It runs until [`shutdown`](Self::shutdown), or until its last clone,
/// session and stream have been dropped. The [crate documentation](crate) has an example.
#[derive(Clone)]
pub struct SessionServer {
    pub(super) runtime: Arc<Runtime>,
}

impl SessionServer {
    /// Returns the address and port that workers connect to.
    #[must_use]
    pub fn local_addr(&self) -> SocketAddr {
        self.runtime.local_addr
    }

    /// Submits the order as a detached run whose rank 0 is the worker of a new session. It does
    /// not wait for the job to start; [`Session::connect`] does.
    ///
    /// If the order has a key that already has a session, this returns that session. Any other
    /// ranks run the command without a stream.
    ///
    /// # Errors
    /// Fails if the order is a sweep or allows restarts, if the key's session has ended, or as
    /// [`Supervisor::submit`](run_supervisor::Supervisor::submit) does.
    pub fn start(&self, order: &Order, io: WorkerIo, cancel: &Cancel) -> Result<Session, Error> {
        let registry = &self.runtime.registry;
        let run = registry.runs.submit(&session_order(registry, order, io)?, cancel)?.run;
        Ok(self.session(add_started(registry, &run)?))
    }

    /// Does what [`start`](Self::start) does, on any executor. `make_order` is called in the
    /// background. Once the future has been polled, the session is started even if it is dropped.
    ///
    /// # Errors
    /// Fails if `make_order` does, or as `start` does.
    pub fn start_async<F, E>(
        &self,
        make_order: F,
        io: WorkerIo,
    ) -> impl Future<Output = Result<Session, E>> + Send + use<F, E>
    where
        F: FnOnce() -> Result<Order, E> + Send + 'static,
        E: From<Error> + From<run_supervisor::Error> + Send + 'static,
    {
        let (server, registry) = (self.clone(), self.runtime.registry.clone());
        let submitted = self.runtime.registry.runs.submit_async({
            let registry = registry.clone();
            move || Ok::<_, E>(session_order(&registry, &make_order()?, io)?)
        });
        let start = async move { Ok::<_, E>(add_started(&registry, &submitted.await?.run)?) };
        async move {
            let slot = server.runtime.registry.executor.call(start).await;
            Ok(server.session(slot.ok_or(Error::ServerStopped)??))
        }
    }

    /// Returns the session of this run, which this process or an earlier one started. It does no
    /// I/O unless it fails.
    ///
    /// # Errors
    /// Returns [`Error::Ended`] if the run has ended, and [`Error::UnknownSession`] if it is not a
    /// session. Fails too if the run is unknown, or the session's record cannot be read.
    pub fn attach(&self, run: &RunId) -> Result<Session, Error> {
        let registry = &self.runtime.registry;
        if let Some(slot) = registry.find(run) {
            return Ok(self.session(slot));
        }
        registry.watch_live(run)?;
        match registry.state_folder.read_record(run)? {
            Some(_) => Ok(self.session(registry.add(run)?)),
            None => Err(Error::UnknownSession { run: run.clone() }),
        }
    }

    /// Returns the sessions whose runs are live, or whose last output is unread, ordered by id.
    #[must_use]
    pub fn sessions(&self) -> Vec<Session> {
        let mut slots = self.runtime.registry.slots();
        slots.sort_by(|left, right| left.run.id().cmp(right.run.id()));
        slots.into_iter().map(|slot| self.session(slot)).collect()
    }

    /// Closes the port, and makes every stream fail with [`Error::ServerStopped`]. The workers keep
    /// their state for the service timeout, and another server can take them over at once.
    pub fn shutdown(&self) {
        self.runtime.stop();
    }

    fn session(&self, slot: Arc<Slot>) -> Session {
        Session { runtime: self.runtime.clone(), slot }
    }
}

/// Refuses what can be refused before the submission, and wraps the command.
fn session_order(registry: &Registry, order: &Order, io: WorkerIo) -> Result<Order, Error> {
    if *lock(&registry.is_stopped) {
        return Err(Error::ServerStopped);
    } else if order.repeats_command() {
        let problem = "a session has one worker for each attempt, so it cannot be a sweep or have \
                       restarts; allow retries or resumes instead";
        return Err(Error::InvalidRequest { problem });
    }
    registry.reserve_files(1)?;
    Ok(order.wrap_command(&wrapper(io, &registry.shared_folder.0))?)
}

/// Adds the session of a run that was just submitted, and releases the run if that cannot be saved.
fn add_started(registry: &Arc<Registry>, run: &RunId) -> Result<Arc<Slot>, Error> {
    let slot = registry.add(run)?;
    let written = registry.write_files(&slot, &mut lock(&slot.stored));
    written.inspect_err(|error| slot.end(StreamEnd::Broken(error.to_string())))?;
    Ok(slot)
}

impl fmt::Debug for SessionServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SessionServer").field(&self.local_addr()).finish()
    }
}
