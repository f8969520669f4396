//! The crate's front door.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bounded_command::{Cancel, Stream};
use gang_run::Output;

use crate::attached::Controller;
use crate::engine::{Engine, job_request};
use crate::error::At;
use crate::host::CREDENTIAL_LIFETIME;
use crate::network::Endpoint;
use crate::system::Os;
use crate::{
    Backend, Error, Event, Local, Order, Phase, RunId, Status, Step, Submitted, program, prune,
};

/// The runs of one state folder. Any number of threads and processes may use the folder at once.
#[derive(Debug)]
pub struct Supervisor {
    engine: Engine,
    program: PathBuf,
    credential_lifetime: Duration,
}

/// Builds a [`Supervisor`].
#[derive(Debug)]
#[must_use]
pub struct SupervisorBuilder {
    state_folder: PathBuf,
    work_folder: PathBuf,
    program: Option<PathBuf>,
    backends: Vec<Arc<dyn Backend>>,
    poll_interval: Option<Duration>,
    credential_lifetime: Duration,
}

impl SupervisorBuilder {
    /// Adds a backend. [`Local`] is always there.
    pub fn backend(mut self, backend: Arc<dyn Backend>) -> Self {
        self.backends.push(backend);
        self
    }

    /// Names the program that jobs run, which must call [`worker_entry`](crate::worker_entry) first
    /// in its `main`. The default is this process's own.
    pub fn worker_program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = Some(program.into());
        self
    }

    /// Sets how often the scheduler is asked while nothing happens. The default is 10 s.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.poll_interval = Some(interval);
        self
    }

    /// Sets how long an attached run's credentials live, up to 30 days. They are renewed at half
    /// of that for as long as the job waits. The default is 24 hours.
    pub fn credential_lifetime(mut self, lifetime: Duration) -> Self {
        self.credential_lifetime = lifetime;
        self
    }

    /// Makes the supervisor. Nothing is written until there is a run.
    ///
    /// # Errors
    /// If a path is relative and the current folder is gone.
    pub fn build(self) -> Result<Supervisor, Error> {
        let absolute = |path: &Path| path::absolute(path).at(path);
        let mut engine = Engine::new(
            Arc::new(Os),
            &absolute(&self.state_folder)?,
            &absolute(&self.work_folder)?,
        );
        engine.backends = self.backends;
        engine.backends.push(Arc::new(Local));
        engine.poll_interval = self.poll_interval.unwrap_or(engine.poll_interval);
        let program = match self.program {
            Some(program) => absolute(&program)?,
            // This names the running program even after an upgrade has replaced its file.
            None if cfg!(target_os = "linux") => "/proc/self/exe".into(),
            None => std::env::current_exe().at("this program".as_ref())?,
        };
        Ok(Supervisor { engine, program, credential_lifetime: self.credential_lifetime })
    }
}

impl Supervisor {
    /// No job reads the state folder. The work folder must be visible from the nodes, by this path.
    pub fn builder(
        state_folder: impl Into<PathBuf>,
        work_folder: impl Into<PathBuf>,
    ) -> SupervisorBuilder {
        let (state_folder, work_folder) = (state_folder.into(), work_folder.into());
        SupervisorBuilder {
            state_folder,
            work_folder,
            program: None,
            backends: Vec::new(),
            poll_interval: None,
            credential_lifetime: CREDENTIAL_LIFETIME,
        }
    }

    /// Says what would be executed for the order. It writes nothing and asks no scheduler.
    ///
    /// # Errors
    /// If the backend could never submit it.
    pub fn describe(&self, order: &Order) -> Result<String, Error> {
        let program = program::staged_path(&self.engine.work_folder, "DIGEST");
        let record = self.engine.draft(RunId::from_random(0), order, &program, false)?;
        let job =
            self.engine.backend(&order.terms.placement)?.describe(&job_request(&record, None))?;
        let plan = &order.terms.gang.plan;
        let quote = |word: &OsStr| format!("{word:?}");
        let command: Vec<_> = plan.command().iter().map(|word| quote(word)).collect();
        let names: Vec<_> = plan
            .env()
            .keys()
            .chain(order.secrets.keys())
            .map(|name| name.to_string_lossy())
            .collect();
        let setup = plan.setup().iter().map(|line| format!("# after the setup line {line:?}\n"));
        let pins = plan
            .pins()
            .iter()
            .map(|pin| format!("# if {:?} has the digest {}\n", pin.path(), pin.sha256()));
        let conditions: String = setup.chain(pins).collect();
        Ok(format!(
            "{job}# Each worker dials the gate at HOST:PORT, and its ranks run in {}:\n#   {}\n# with the variables {}\n{conditions}",
            quote(plan.folder().as_os_str()),
            command.join(" "),
            names.join(" "),
        ))
    }

    /// Refuses whatever can be refused before anything is written.
    fn backend_for(&self, order: &Order) -> Result<&dyn Backend, Error> {
        self.describe(order)?;
        let backend = self.engine.backend(&order.terms.placement)?;
        backend.check_installed()?;
        Ok(backend)
    }

    /// Checks all that [`run`](Self::run) checks before it submits, and gives the host that workers
    /// would dial. It makes the two folders, if they are not there.
    ///
    /// # Errors
    /// If the order is refused, a folder cannot be written, or the nodes could not reach the gate.
    pub fn check(&self, order: &Order) -> Result<String, Error> {
        let (endpoint, _) = self.prepare_attached(order)?;
        Ok(endpoint.dial)
    }

    /// Gives the gate's address and the staged program.
    fn prepare_attached(&self, order: &Order) -> Result<(Endpoint, PathBuf), Error> {
        if order.terms.key.is_some() || order.terms.after.is_some() {
            return Err(Error::InvalidOrder(
                "only a detached run can have a key or wait for another; submit it".into(),
            ));
        }
        let endpoint = Endpoint::of_controller(order, self.backend_for(order)?)?;
        self.engine.authority()?;
        Ok((endpoint, program::stage(&self.program, &self.engine.work_folder)?))
    }

    /// Runs the order attached, and returns once its jobs have been seen to end. Raising `cancel`
    /// ends the run.
    ///
    /// # Errors
    /// If it could not be submitted; or [`Error::NotReleased`] if the scheduler gave no answer for
    /// 30 s, or showed a job still ending after ten minutes. A run that fails is not an error.
    pub fn run(
        &self,
        order: &Order,
        output: Output,
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        let (endpoint, program) = self.prepare_attached(order)?;
        let held = self.engine.enrol_attached(order, &program)?;
        Controller {
            engine: &self.engine,
            held,
            endpoint,
            output,
            credential_lifetime: self.credential_lifetime,
            interrupt: cancel,
            events: &mut events,
            told: None,
        }
        .run()
    }

    /// Starts the order detached. It needs no process of ours to go on.
    ///
    /// # Errors
    /// If it was refused, by us or by the scheduler. No answer from the scheduler is not an error.
    pub fn submit(&self, order: &Order, cancel: &Cancel) -> Result<Submitted, Error> {
        self.backend_for(order)?;
        let owner = order.terms.key.as_ref().map(|key| self.engine.journal.key_owner(key));
        // A repeat needs nothing of the other run, which may have been pruned since.
        if let (Some(after), None) = (&order.terms.after, owner.transpose()?.flatten()) {
            self.engine.journal.load(after)?;
        }
        self.engine.submit(order, &program::stage(&self.program, &self.engine.work_folder)?, cancel)
    }

    /// The id of every run in the journal.
    ///
    /// # Errors
    /// If the journal's folders cannot be listed.
    pub fn runs(&self) -> Result<Vec<RunId>, Error> {
        let mut runs = self.engine.journal.live_runs()?;
        runs.extend(self.engine.journal.ended_runs()?);
        runs.sort();
        runs.dedup();
        Ok(runs)
    }

    /// Brings the runs up to date with one lookup, and gives their statuses in order. That may
    /// release a run, retry it, or submit it. If it cancels a job, it looks again for up to 10 s.
    #[must_use]
    pub fn status(&self, runs: &[RunId], cancel: &Cancel) -> Vec<Result<Status, Error>> {
        self.engine.reconcile(runs, cancel)
    }

    /// Waits until every run has ended, through any outage, retrying those that allow it.
    ///
    /// # Errors
    /// If a run cannot be read, the deadline passes or `cancel` is raised. The runs go on.
    pub fn wait(
        &self,
        runs: &[RunId],
        deadline: Option<Instant>,
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Vec<Status>, Error> {
        let mut told: Vec<Status> = Vec::new();
        self.engine.wait(runs, cancel, |statuses, fresh| {
            if fresh {
                let news = statuses
                    .iter()
                    .enumerate()
                    .filter(|(index, now)| told.get(*index) != Some(now));
                news.for_each(|(_, status)| events(Event::Status(status.clone())));
                told = statuses.to_vec();
            }
            let waiting = statuses.iter().any(|status| !status.phase.is_terminal());
            if waiting && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                Err(Error::TimedOut)
            } else {
                Ok(())
            }
        })
    }

    /// Ends the runs, and returns once their jobs have been seen to end. A run that has ended is
    /// left as it is.
    ///
    /// # Errors
    /// If a run is unknown, and then none is cancelled. [`Error::NotReleased`], as for
    /// [`run`](Self::run): the request is kept, and a later reconciliation carries it out.
    pub fn cancel(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        self.engine.cancel(runs, cancel)
    }

    /// Copies a detached run's log to `sink`; with `follow`, until the run ends.
    ///
    /// # Errors
    /// If the run is unknown or was attached, `sink` fails, or `cancel` is raised.
    pub fn logs(
        &self,
        run: &RunId,
        stream: Stream,
        follow: bool,
        sink: &mut dyn Write,
        cancel: &Cancel,
    ) -> Result<(), Error> {
        let record = self.engine.journal.load(run)?;
        if record.attached {
            return Err(Error::NoLogs { run: record.run });
        }
        let (path, mut copied) = (record.folder.log(stream), 0);
        let mut copy = || {
            // Opened anew each time, which is what makes NFS show what a node has appended.
            let mut log = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                log => log.at(&path)?,
            };
            log.seek(SeekFrom::Start(copied)).at(&path)?;
            copied += io::copy(&mut log, sink).map_err(Error::Output)?;
            sink.flush().map_err(Error::Output)
        };
        if follow {
            self.engine.wait(&[record.run], cancel, |_, _| copy()).map(drop)
        } else {
            self.status_of(run, cancel).and_then(|_| copy())
        }
    }

    /// Runs a command on one node of an active run, in the run's folder and with its variables but
    /// not its secrets. It returns the command's exit code, or 128+signal.
    ///
    /// # Errors
    /// If the run is not active, or the step could not start or was cut off.
    pub fn exec(
        &self,
        run: &RunId,
        command: &[OsString],
        cancel: &Cancel,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        if command.is_empty() {
            return Err(Error::InvalidOrder("a step needs a command".into()));
        }
        let status = self.status_of(run, cancel)?;
        if let (true, Some(cause)) = (status.stale, &status.message) {
            return Err(crate::BackendError::new("stale", cause).into());
        }
        let record = self.engine.journal.load(run)?;
        let (Phase::Active, Some(job)) = (status.phase, &status.backend_id) else {
            return Err(Error::NotRunning { run: status.run, phase: status.phase });
        };
        let plan = &record.terms.gang.plan;
        let step = Step { job, command, folder: plan.folder(), env: plan.env() };
        let mut refused = None;
        let mut sink = |stream, bytes: &[u8]| {
            sink(stream, bytes).inspect_err(|error| refused = Some(error.kind()))
        };
        let ended = self.engine.backend(&record.terms.placement)?.exec(
            &record.attempt(),
            &step,
            &mut sink,
            cancel,
        );
        refused.map_or_else(|| Ok(ended?), |kind| Err(Error::Output(kind.into())))
    }

    fn status_of(&self, run: &RunId, cancel: &Cancel) -> Result<Status, Error> {
        let status = self.engine.reconcile(std::slice::from_ref(run), cancel).pop();
        status.unwrap_or_else(|| Err(Error::UnknownRun { run: run.clone() }))
    }

    /// Forgets the runs that ended at least `age` ago, with their logs and keys, and returns their
    /// ids. It keeps a run that a live one waits for, and an entry that it cannot read.
    ///
    /// # Errors
    /// If a file cannot be removed.
    pub fn prune(&self, age: Duration) -> Result<Vec<RunId>, Error> {
        prune::prune(&self.engine, age)
    }
}
