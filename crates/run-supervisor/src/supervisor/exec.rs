//! Commands inside a run that is active.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;

use bounded_command::{Cancel, Stream};
use gang_run::{Input, Relay};

use super::input_lease::InputLease;
use super::runs::Supervisor;
use crate::backend::{BackendError, Step, StepOptions};
use crate::error::{At, Error};
use crate::id::{JobId, RunId};
use crate::model::record::RunRecord;
use crate::node::job;
use crate::status::Phase;
use crate::store::program;

/// The node and the input of a command that [`Supervisor::exec_with`] runs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExecOptions {
    node: u32,
    input: Option<Input>,
}

impl ExecOptions {
    /// Creates options for the run's first node, with an empty standard input.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the node by its rank, counted from 0 as in `NODE_RANK`.
    pub fn node(self, node: u32) -> Self {
        Self { node, ..self }
    }

    /// Gives the command a standard input, or a terminal. The call [closes](Input::close) the input
    /// when it returns, so an input serves one command.
    pub fn input(self, input: impl Into<Option<Input>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// Returns the node and the input, for a run on another host.
    #[doc(hidden)]
    #[must_use]
    pub fn into_parts(self) -> (u32, Option<Input>) {
        (self.node, self.input)
    }
}

impl Supervisor {
    /// Runs a command on the first node of an active run, and returns its exit code, or 128 plus the
    /// signal that killed it. The command has the run's folder and variables, but not its secrets.
    ///
    /// # Errors
    /// Fails if the run is not active, or if the command could not be started or was cut off.
    pub fn exec(
        &self,
        run: &RunId,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        cancel: &Cancel,
        sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        self.exec_with(run, command, &ExecOptions::new(), cancel, sink)
    }

    /// Runs a command as [`exec`](Self::exec) does, on a chosen node or with an input.
    ///
    /// ```standalone_crate
    /// use run_supervisor::gang_run::{Input, Plan};
    /// use run_supervisor::{Cancel, ExecOptions, Order, Phase, Placement, Supervisor};
    /// use std::io::Write;
    /// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    /// # if let Some(code) = run_supervisor::worker_entry() { return Ok(code); }
    /// # let folder = tempfile::tempdir()?;
    /// # let runs = Supervisor::builder(folder.path().join("s"), folder.path().join("w")).build()?;
    /// # let plan = Plan::builder(["/bin/sleep", "600"]).build()?;
    /// # let order = Order::builder("demo", Placement::local(), plan).nodes(2.try_into()?).build()?;
    /// # let never = Cancel::new();
    /// # let run = runs.submit(&order, &never)?.run;
    /// # while runs.status(&run, &never)?.phase == Phase::Pending {}
    ///
    /// let (input, mut writer) = Input::pipe();
    /// std::thread::spawn(move || writer.write_all(b"b\na\n"));
    /// let (options, mut sorted) = (ExecOptions::new().node(1).input(input), Vec::new());
    /// let code = runs.exec_with(&run, ["sort"], &options, &never, |_, it| sorted.write_all(it));
    /// # runs.cancel(&run, &never)?;
    /// assert_eq!((code?, &sorted[..]), (0, &b"a\nb\n"[..]));
    /// # Ok(std::process::ExitCode::SUCCESS) }
    /// ```
    ///
    /// # Errors
    /// Fails as `exec` does, or if the run has no such node. An input needs the run's worker
    /// program, and fails with the code `relay_failed` if that is of release 0.1.0.
    pub fn exec_with(
        &self,
        run: &RunId,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        options: &ExecOptions,
        cancel: &Cancel,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        let _input = InputLease::take(options.input.as_ref())?;
        let command: Vec<OsString> = command.into_iter().map(|it| it.as_ref().into()).collect();
        if command.is_empty() {
            return Err(Error::invalid("the command is empty; name a program to run"));
        }
        let (record, job) = self.active_run(run, cancel)?;
        let (node, last) = (options.node, record.spec.gang.nodes.get() - 1);
        if node > last {
            return Err(Error::invalid(format!(
                "the run has no node {node}; its nodes are numbered from 0, and the last is {last}"
            )));
        }
        let backend = self.engine().backend(&record.spec.placement)?;
        let mut refused = None;
        let mut exec = |command: &[OsString], stdin, mut relay: Option<&mut Relay>| {
            let plan = &record.spec.gang.plan;
            let step = Step { job: &job, command, folder: plan.folder(), env: plan.env() };
            let mut sink = |stream, bytes: &[u8]| {
                let relay = relay.as_mut().filter(|_| stream == Stream::Stdout);
                let filtered = relay.map(|relay| relay.filter_stdout(bytes));
                match filtered.as_deref().unwrap_or(bytes) {
                    [] => Ok(()),
                    bytes => sink(stream, bytes).inspect_err(|error| refused = Some(error.kind())),
                }
            };
            let options = StepOptions { node, stdin };
            backend.exec_with(&record.backend_attempt(), &step, options, &mut sink, cancel)
        };
        let ended = match &options.input {
            None => exec(&command, None, None),
            Some(input) => {
                let program = self.relay_program(&record)?;
                let (mut relay, stdin) = Relay::start(input.clone()).at(&program)?;
                let command = [vec![program.into()], relay.args(command)].concat();
                let ended = exec(&command, Some(stdin.into()), Some(&mut relay));
                ended.and_then(|code| relay.has_started().then_some(code).ok_or_else(relay_failed))
            }
        };
        refused.map_or_else(|| Ok(ended?), |kind| Err(Error::Output { cause: kind.into() }))
    }

    /// Returns a run's record and its job, once the scheduler has confirmed that the job runs.
    fn active_run(&self, run: &RunId, cancel: &Cancel) -> Result<(RunRecord, JobId), Error> {
        let status = self.status(run, cancel)?;
        if let (true, Some(cause)) = (status.stale, &status.message) {
            return Err(BackendError::new("stale", cause).into());
        }
        let (Phase::Active, Some(job)) = (status.phase, status.backend_id) else {
            return Err(Error::NotRunning { run: status.run, phase: status.phase });
        };
        // A sweep's status names the first of its jobs that is active.
        let record = self.engine().journal.load(run)?;
        let mut of_sweep = self.engine().jobs_of(&record)?.into_iter();
        let owner = of_sweep.find(|it| it.attempt.main_job().is_some_and(|main| main.id == job));
        Ok((owner.unwrap_or(record), job))
    }

    /// Returns the run's own worker program, which is known to suit its nodes. A run that release
    /// 0.1.0 submitted has one that cannot relay input, so that run gets ours.
    fn relay_program(&self, record: &RunRecord) -> Result<PathBuf, Error> {
        let ours = self.program.as_deref().or(job::has_entry().then_some(program::OWN.as_ref()));
        match ours.filter(|_| record.spec.gang.stop_grace.is_none()) {
            Some(ours) => program::stage(ours, &self.engine().work_folder),
            None => Ok(record.program.clone()),
        }
    }
}

fn relay_failed() -> BackendError {
    let message = "the run's worker program did not start the command; it may be too old for \
                   standard input or a terminal, so use one release for controller and workers";
    BackendError::new("relay_failed", message)
}
