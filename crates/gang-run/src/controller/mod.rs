//! The controller's end of a gang.

// Values.
mod event;
mod message;

// The ranks' output.
mod mux;
mod output;
mod writer;

// The state machine, which does no I/O.
mod nodes;
mod state;
mod vote;

// The thread that drives it.
mod driver;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use worker_gate::Gate;

use self::driver::Driver;
pub use self::event::Event;
use self::message::DriverMessage;
pub use self::output::Output;
use self::state::{GangState, Timeouts};
use crate::error::Error;
use crate::limits::FOREVER;
use crate::mailbox::Mailbox;
use crate::message::ToWorker;
use crate::os_text::OsText;
use crate::plan::Plan;
use crate::ticket::Ticket;

/// The controller of one gang. It works on threads of its own, whether or not its events are read.
/// Dropping it is [`dismiss`](Self::dismiss) without the wait.
pub struct Gang {
    mailbox: Mailbox<DriverMessage>,
    events: Mutex<Receiver<Event>>,
    gate: Arc<Gate>,
    grace: Duration,
    driver: Mutex<Option<JoinHandle<()>>>,
}

/// Builds a [`Gang`].
#[derive(Debug)]
#[must_use]
pub struct GangBuilder {
    gate: Gate,
    plan: Plan,
    timeouts: Timeouts,
    secrets_file: Option<PathBuf>,
    output: Output,
}

impl Gang {
    /// A gang that runs `plan` on the workers that `gate` admits.
    pub fn builder(gate: Gate, plan: Plan) -> GangBuilder {
        let output = Output::new(io::sink(), io::sink());
        GangBuilder { gate, plan, timeouts: Timeouts::default(), secrets_file: None, output }
    }

    /// The directions for its workers, to be written where [`worker_args`](crate::worker_args) says.
    ///
    /// A worker takes its node's rank from the variable that `rank_variable` names, and finds that
    /// rank's credential in `credential_folder`, where `Credential::write_to` has put it.
    pub fn ticket(&self, credential_folder: impl AsRef<Path>, rank_variable: &str) -> Ticket {
        let address = self.gate.local_addr();
        Ticket {
            host: address.ip().to_string(),
            port: address.port(),
            fingerprint: self.gate.fingerprint(),
            allocation: self.gate.allocation().clone(),
            epoch: self.gate.epoch(),
            credential_folder: credential_folder.as_ref().to_owned(),
            rank_variable: rank_variable.to_owned(),
            grace: self.grace,
        }
    }

    /// Starts the clocks of the gang timeout and the time limit, as the first admission also does.
    /// Before either, the gang waits for ever: its job may be queued.
    pub fn job_started(&self) {
        self.mailbox.post(DriverMessage::JobStarted);
    }

    /// Says whether the scheduler has suspended the job. While it has, neither the time limit nor
    /// the grace runs. A controller that is suspended with its job notices that by itself.
    pub fn set_suspended(&self, suspended: bool) {
        self.mailbox.post(DriverMessage::Suspended(suspended));
    }

    /// The next event, or `None` at the deadline and after [`dismiss`](Self::dismiss). Concurrent
    /// calls take turns.
    pub fn next_event(&self, deadline: Instant) -> Option<Event> {
        let events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }

    /// Ends the ranks, and stops waiting for a blocked output. The outcome is [`Outcome::Stopped`](crate::Outcome::Stopped)
    /// unless the gang was already ending for another reason. It returns at once.
    pub fn stop(&self) {
        self.mailbox.post(DriverMessage::Stop);
    }

    /// Like [`stop`](Self::stop), but sends `SIGKILL` at once. It also cuts short the wait of a
    /// gang that is already ending, whose outcome stays the same.
    pub fn kill(&self) {
        self.mailbox.post(DriverMessage::Kill);
    }

    /// Replaces the time limit, which still counts from the job's start. `None` removes it.
    ///
    /// The ranks are ended at `limit + overrun`. Give an overrun when the scheduler enforces the
    /// same limit, so that its `SIGTERM` comes first. A `SIGTERM` from outside that arrives at the
    /// limit, or up to two seconds before it, gives [`Outcome::TimeLimit`](crate::Outcome::TimeLimit).
    ///
    /// The [warning](GangBuilder::warn_before) is timed from `limit`. It is sent at once if its
    /// moment has passed, and is sent again if the new limit moves that moment into the future.
    pub fn set_time_limit(&self, limit: Option<Duration>, overrun: Duration) {
        let limit = limit.map(|limit| limit.min(FOREVER));
        self.mailbox.post(DriverMessage::TimeLimit { limit, overrun: overrun.min(FOREVER) });
    }

    /// Says that the job has ended, so that a worker that is away is not waited for.
    pub fn workers_gone(&self) {
        self.mailbox.post(DriverMessage::WorkersGone);
    }

    /// Lets the workers exit, waits until they have hung up or until `deadline`, and closes the
    /// gate. Before [`Event::Ended`], it makes them kill their ranks, and drops unwritten output.
    pub fn dismiss(&self, deadline: Instant) {
        let mut driver = self.driver.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(driver) = driver.take() {
            self.mailbox.post(DriverMessage::Dismiss(deadline));
            let _ = driver.join();
        }
        self.gate.close();
    }
}

impl Drop for Gang {
    fn drop(&mut self) {
        self.dismiss(Instant::now());
    }
}

impl fmt::Debug for Gang {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gang").field("gate", &self.gate.local_addr()).finish_non_exhaustive()
    }
}

impl GangBuilder {
    /// How long after the job's start the gang must be whole. The default is five minutes.
    pub fn gang_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.gang_timeout = timeout.min(FOREVER);
        self
    }

    /// How long a worker may be away, and goes on without its controller. It is also how long
    /// ranks have to exit after a `SIGTERM` from outside. The default is two minutes.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.timeouts.grace = grace.min(FOREVER);
        self
    }

    /// How long the ranks have between our `SIGTERM` and our `SIGKILL`, when a rank has failed, the
    /// time limit has passed or the gang is stopped. The default is five seconds.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.stop_timeout = timeout.min(FOREVER);
        self
    }

    /// How long after the job's start the ranks are ended. The default is never.
    pub fn time_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.timeouts.time_limit = limit.into().map(|limit| limit.min(FOREVER));
        self
    }

    /// How long before the time limit each rank gets `SIGUSR1`, which kills one that does not
    /// handle it. Ranks that start after that moment get none. The default is no warning.
    pub fn warn_before(mut self, lead: impl Into<Option<Duration>>) -> Self {
        self.timeouts.warn_before = lead.into();
        self
    }

    /// The absolute path, on the nodes, of a file of [`Secrets`](crate::Secrets). They are set
    /// for the command, and not for the setup lines.
    pub fn secrets_file(mut self, path: impl AsRef<Path>) -> Self {
        self.secrets_file = Some(path.as_ref().to_owned());
        self
    }

    /// Where the ranks' output goes. By default it is discarded.
    pub fn output(mut self, output: Output) -> Self {
        self.output = output;
        self
    }

    /// Begins to collect workers.
    ///
    /// # Errors
    /// [`Error::TooLarge`] for more than 4,096 nodes, or [`Error::Io`].
    pub fn start(self) -> Result<Gang, Error> {
        let nodes = self.gate.size().get();
        let most = gloo_frame::MAX_WORLD_SIZE;
        Error::at_most(nodes as usize, most, "the number of nodes", "run more ranks on each")?;
        self.spawn(nodes).map_err(|cause| Error::Io { cause })
    }

    fn spawn(self, nodes: u32) -> io::Result<Gang> {
        let secrets_file = self.secrets_file.map(OsText::new);
        let prepare = ToWorker::Prepare { plan: Box::new(self.plan), nodes, secrets_file };
        let state = GangState::new(nodes, prepare, self.timeouts);

        let (sender, events) = mpsc::channel();
        let (driver, mailbox) = Driver::new(state, self.output, sender)?;
        let span = tracing::info_span!("gang", epoch = self.gate.epoch());
        let driver = thread::Builder::new()
            .name("gang".into())
            .spawn(move || span.in_scope(|| driver.run()))?;
        let (events, driver) = (Mutex::new(events), Mutex::new(Some(driver)));
        let gang =
            Gang { mailbox, events, gate: Arc::new(self.gate), grace: self.timeouts.grace, driver };

        let (gate, mailbox) = (gang.gate.clone(), gang.mailbox.clone());
        thread::Builder::new().name("gang-usher".into()).spawn(move || {
            while let Some(admission) = gate.accept(Instant::now() + FOREVER) {
                mailbox.post(DriverMessage::Admitted(admission));
            }
        })?;
        Ok(gang)
    }
}
