//! The public handle of a controller, and its builder.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use worker_gate::Gate;

use super::driver::Driver;
use super::event::Event;
use super::message::DriverMessage;
use super::output::Output;
use super::state::{GangState, RestartPolicy, Timeouts};
use super::tracker::ProgressTracker;
use crate::error::Error;
use crate::input::Input;
use crate::limits::FOREVER;
use crate::mailbox::Mailbox;
use crate::message::{ToWorker, WorkerOptions};
use crate::os_text::OsText;
use crate::plan::Plan;
use crate::progress::GangProgress;
use crate::ticket::Ticket;

/// The controller of one gang: a set of workers, one on each node, that start and end together.
///
/// It runs on threads of its own, whether or not you read its events. Dropping it calls
/// [`dismiss`](Self::dismiss) without waiting. The [crate's front page](crate) has a whole program,
/// with workers.
pub struct Gang {
    mailbox: Mailbox<DriverMessage>,
    events: Mutex<Receiver<Event>>,
    gate: Arc<Gate>,
    grace: Duration,
    progress: ProgressTracker,
    driver: Mutex<Option<JoinHandle<()>>>,
}

/// Configures a [`Gang`]'s timeouts and output. Create one with [`Gang::builder`].
#[derive(Debug)]
#[must_use]
pub struct GangBuilder {
    gate: Gate,
    plan: Plan,
    timeouts: Timeouts,
    restarts: RestartPolicy,
    secrets_file: Option<PathBuf>,
    input: Option<Input>,
    output: Output,
}

impl Gang {
    /// Creates a builder for a gang that runs `plan` on the workers that `gate` admits.
    ///
    /// ```
    /// use gang_run::bootstrap_cred::Authority;
    /// use gang_run::worker_gate::Gate;
    /// use gang_run::{Event, Gang, Outcome, Plan};
    /// use std::sync::Arc;
    /// use std::time::{Duration, Instant};
    ///
    /// let authority = Arc::new(Authority::in_memory());
    /// let gate = Gate::builder(authority, "demo".parse()?, 0, 2.try_into()?).build()?;
    /// let plan = Plan::builder(["hostname"]).build()?;
    /// let gang = Gang::builder(gate, plan).time_limit(Duration::from_secs(3600)).start()?;
    ///
    /// // No worker has been started, so the gang stops at once.
    /// gang.stop();
    /// let event = gang.next_event(Instant::now() + Duration::from_secs(60));
    /// assert_eq!(event, Some(Event::Ended(Outcome::Stopped)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn builder(gate: Gate, plan: Plan) -> GangBuilder {
        let output = Output::new(io::sink(), io::sink());
        let (timeouts, restarts) = Default::default();
        GangBuilder { gate, plan, timeouts, restarts, secrets_file: None, input: None, output }
    }

    /// Returns the connection settings for the gang's workers. Write them to the path that you give
    /// to [`worker_args`](crate::worker_args).
    ///
    /// A worker reads its node's number from the variable that `rank_variable` names. It finds that
    /// node's credential in `credential_folder`, where `Credential::write_to` has put it. With
    /// `SLURM_NODEID`, the tasks on one node act as one worker, and give its ranks their MPI
    /// connections.
    #[doc(alias = "worker_config")]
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

    /// Reports that the job has started, which starts the gang timeout and the time limit. The
    /// first admitted worker does the same. Until then the gang waits for ever, since its job may
    /// be queued.
    pub fn job_started(&self) {
        self.mailbox.post(DriverMessage::JobStarted);
    }

    /// Reports whether the scheduler has suspended the job. Time spent suspended counts toward
    /// neither the time limit nor the grace. A controller that is suspended with its job notices
    /// that by itself.
    pub fn set_suspended(&self, suspended: bool) {
        self.mailbox.post(DriverMessage::Suspended(suspended));
    }

    /// Waits for the next event. Returns `None` at the deadline, and after
    /// [`dismiss`](Self::dismiss). If several threads call it, each event goes to one of them.
    pub fn next_event(&self, deadline: Instant) -> Option<Event> {
        let events = self.events.lock().unwrap_or_else(PoisonError::into_inner);
        events.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }

    /// Returns the state of each rank, and what each node has used so far.
    #[must_use]
    pub fn progress(&self) -> GangProgress {
        self.progress.snapshot()
    }

    /// Asks the ranks to end with `SIGTERM`, and returns at once. The gang then no longer waits for
    /// a blocked output. The outcome is [`Outcome::Stopped`](crate::Outcome::Stopped), unless the
    /// gang was already ending for another reason.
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

    /// Reports that the job has ended, so that the gang does not wait for a disconnected worker.
    pub fn workers_gone(&self) {
        self.mailbox.post(DriverMessage::WorkersGone);
    }

    /// Tells the workers to exit, waits until they have disconnected or until `deadline`, and
    /// closes the gate. If you call it before [`Event::Ended`], the workers kill their ranks, and
    /// unwritten output is dropped.
    #[doc(alias = "shutdown")]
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
    /// Sets how long after the job's start every worker must have connected. The default is five
    /// minutes.
    pub fn gang_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.gang_timeout = timeout.min(FOREVER);
        self
    }

    /// Sets how long a worker and its controller wait for each other after they lose contact. The
    /// default is two minutes.
    ///
    /// After a `SIGTERM` from outside, the ranks have this long to exit, or the
    /// [`stop_timeout`](Self::stop_timeout) if that is longer.
    #[doc(alias = "reconnect_timeout")]
    pub fn grace(mut self, grace: Duration) -> Self {
        self.timeouts.grace = grace.min(FOREVER);
        self
    }

    /// Sets the time between our `SIGTERM` and our `SIGKILL`, when a rank has failed, the time
    /// limit has passed or the gang is stopped. The default is 30 seconds.
    pub fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.stop_timeout = timeout.min(FOREVER);
        self
    }

    /// Sets how long after the job's start the ranks are ended. By default there is no limit.
    pub fn time_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.timeouts.time_limit = limit.into().map(|limit| limit.min(FOREVER));
        self
    }

    /// Sends `SIGUSR1` to each rank this long before the time limit. By default there is no
    /// warning.
    ///
    /// The signal goes to the outermost of a rank's processes that handle it, so it passes through
    /// a wrapper script. It kills a rank in which no process handles it. Ranks that start later
    /// than this moment get no warning.
    pub fn warn_before(mut self, lead: impl Into<Option<Duration>>) -> Self {
        self.timeouts.warn_before = lead.into();
        self
    }

    /// Sets how many times a rank's failure or a hang ends all ranks and starts them again, on the
    /// same workers. The default is 0. Ranks that use MPI cannot be restarted, so their gang ends
    /// with [`Outcome::PreflightFailed`](crate::Outcome::PreflightFailed) before they start.
    #[doc(alias = "max_restarts")]
    pub fn restarts(mut self, count: u32) -> Self {
        self.restarts.max = count;
        self
    }

    /// Says that the caller can resume the command in a new allocation. Then exit code 75, and any
    /// failure after the [warning](Self::warn_before), end the gang although restarts are left.
    pub fn resumable(mut self, resumable: bool) -> Self {
        self.restarts.resumable = resumable;
        self
    }

    /// Ends or restarts the ranks when none has printed anything, or touched the file that
    /// `OPENAI4S_HEARTBEAT` names, for this long. By default there is no such timeout.
    pub fn hang_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.timeouts.hang_timeout = timeout.into().map(|timeout| timeout.min(FOREVER));
        self
    }

    /// Sets the absolute path, on the nodes, of a file of [`Secrets`](crate::Secrets). The command
    /// gets these variables, and the setup lines do not.
    pub fn secrets_file(mut self, path: impl AsRef<Path>) -> Self {
        self.secrets_file = Some(path.as_ref().to_owned());
        self
    }

    /// Gives rank 0 a standard input, or a terminal. By default every rank's stdin is empty.
    ///
    /// With a terminal, the other ranks' lines of stdout end in `\r\n` too. Only a
    /// [read-only terminal](Input::read_only_terminal) goes together with [restarts](Self::restarts).
    pub fn input(mut self, input: impl Into<Option<Input>>) -> Self {
        self.input = input.into();
        self
    }

    /// Sets where the ranks' output goes. By default it is discarded.
    pub fn output(mut self, output: Output) -> Self {
        self.output = output;
        self
    }

    /// Starts the controller, which then waits for its workers.
    ///
    /// # Errors
    /// [`Error::TooLarge`] for more than 4,096 nodes, [`Error::InputNotRepeatable`] or
    /// [`Error::Io`].
    pub fn start(self) -> Result<Gang, Error> {
        let nodes = self.gate.size().get();
        let most = gloo_frame::MAX_WORLD_SIZE;
        Error::at_most(nodes as usize, most, "the number of nodes", "run more ranks on each")?;
        if self.restarts.max > 0 && self.input.as_ref().is_some_and(|it| !it.is_read_only()) {
            return Err(Error::InputNotRepeatable);
        }
        self.spawn(nodes).map_err(|cause| Error::Io { cause })
    }

    fn spawn(self, nodes: u32) -> io::Result<Gang> {
        let secrets_file = self.secrets_file.map(OsText::new);
        let (max_restarts, hang_timeout) = (self.restarts.max, self.timeouts.hang_timeout);
        let options = Some(WorkerOptions { max_restarts, hang_timeout });
        let prepare = ToWorker::Prepare { plan: Box::new(self.plan), nodes, secrets_file, options };
        let state = GangState::new(nodes, prepare, self.timeouts)
            .with_restarts(self.restarts)
            .with_input(self.input.is_some());
        let progress = ProgressTracker::new(nodes);

        let (sender, events) = mpsc::channel();
        let (driver, mailbox) =
            Driver::new(state, progress.clone(), self.input, self.output, sender)?;
        let span = tracing::info_span!("gang", epoch = self.gate.epoch());
        let driver = thread::Builder::new()
            .name("gang".into())
            .spawn(move || span.in_scope(|| driver.run()))?;
        let (events, driver) = (Mutex::new(events), Mutex::new(Some(driver)));
        let (gate, grace) = (Arc::new(self.gate), self.timeouts.grace);
        let gang = Gang { mailbox, events, gate, grace, progress, driver };

        let (gate, mailbox) = (gang.gate.clone(), gang.mailbox.clone());
        thread::Builder::new().name("gang-accept".into()).spawn(move || {
            while let Some(admission) = gate.accept(Instant::now() + FOREVER) {
                mailbox.post(DriverMessage::Admitted(admission));
            }
        })?;
        Ok(gang)
    }
}
