//! The broker itself: finding a tool, running it within bounds, and scancel.

use std::ffi::OsStr;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use bounded_command::{Cancel, Command, Ending, Output};
use rustix::fs::{Access, access};
use slurm_argv::{Invocation, Marker, Recipients, Signal, Targets, Tool, ToolEnv};

use crate::error::Error;

const MAX_STDOUT: usize = 256 << 20;
const MAX_STDERR: usize = 1 << 20;

/// Runs Slurm's tools as the calling user. It keeps no state, and is cheap to clone.
///
/// ```
/// use slurm_broker::{Broker, slurm_argv::Tool};
/// use std::time::Duration;
///
/// let broker = Broker::new(std::env::vars_os()).timeout(Duration::from_secs(60));
/// match broker.locate(Tool::Sbatch) {
///     Ok(path) => println!("sbatch is {}", path.display()),
///     Err(error) => assert_eq!(error.code(), "slurm_missing"),
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Broker {
    pub(crate) env: ToolEnv,
    pub(crate) uid: u32,
    timeout: Duration,
}

impl Broker {
    /// Creates a broker for a caller with these variables, usually [`std::env::vars_os`].
    ///
    /// The broker keeps the variables that [`ToolEnv::new`] keeps, and looks for the tools on that
    /// `PATH`. It runs nothing yet: use [`locate`](Self::locate) to check that a tool is installed.
    pub fn new(caller: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        Self {
            env: with_absolute_conf(ToolEnv::new(caller)),
            uid: rustix::process::geteuid().as_raw(),
            timeout: Duration::from_secs(30),
        }
    }

    /// Sets the timeout for each call to a tool, except for steps. The default is 30 s. Slurm's own
    /// timeouts are 10 to 20 s.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Gives the tools one more variable, as [`ToolEnv::with`] does.
    #[must_use]
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        Self { env: with_absolute_conf(self.env.with(name, value)), ..self }
    }

    /// Returns the environment that the tools run in.
    #[must_use]
    pub fn tool_env(&self) -> &ToolEnv {
        &self.env
    }

    /// Returns the absolute path of a tool, without running it.
    ///
    /// # Errors
    /// [`Error::ToolMissing`] if the tool is not on the `PATH`.
    pub fn locate(&self, tool: Tool) -> Result<PathBuf, Error> {
        env::split_paths(self.env.get("PATH").unwrap_or_default())
            .filter_map(|folder| Some(path::absolute(folder).ok()?.join(tool.as_str())))
            .find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok())
            .ok_or(Error::ToolMissing { tool })
    }

    /// Asks Slurm to end these jobs, and does not wait for them to end. A job that has already
    /// ended or is unknown is not an error. As in every call, `cancel` interrupts the call itself.
    ///
    /// # Errors
    /// The first failure, after every cluster has been tried. Some jobs may have been cancelled
    /// anyway.
    pub fn cancel(&self, jobs: &Targets, cancel: &Cancel) -> Result<(), Error> {
        self.run_all(&jobs.cancel(&self.env), cancel)
    }

    /// Sends these jobs a signal.
    ///
    /// # Errors
    /// As for [`cancel`](Self::cancel).
    pub fn signal(
        &self,
        jobs: &Targets,
        signal: Signal,
        to: Recipients,
        cancel: &Cancel,
    ) -> Result<(), Error> {
        self.run_all(&jobs.signal(&self.env, signal, to), cancel)
    }

    fn run_all(&self, calls: &[Invocation], cancel: &Cancel) -> Result<(), Error> {
        calls.iter().map(|call| self.run(call, cancel).map(drop)).fold(Ok(()), Result::and)
    }

    /// Runs a control call, which must succeed.
    pub(crate) fn run(&self, call: &Invocation, cancel: &Cancel) -> Result<Output, Error> {
        let (tool, command) = (call.tool(), self.command(call)?);
        let output =
            self.output(call, command, cancel).map_err(|error| command_error(tool, error))?;
        self.check_ending(tool, output.ending, &output.stderr.bytes)?;
        if output.stdout.truncated {
            return Err(Error::unreadable(tool, "it is longer than 256 MiB"));
        }
        Ok(output)
    }

    /// Returns the tool with its arguments.
    pub(crate) fn command(&self, call: &Invocation) -> Result<Command, Error> {
        Ok(Command::new(self.locate(call.tool())?).args(call.args()))
    }

    pub(crate) fn output(
        &self,
        call: &Invocation,
        command: Command,
        cancel: &Cancel,
    ) -> Result<Output, bounded_command::Error> {
        tracing::debug!(%call, "running");
        let command = with_environment(command, call).stdin(call.stdin()).cancel_on(cancel);
        command.timeout(self.timeout).max_stdout(MAX_STDOUT).max_stderr(MAX_STDERR).output()
    }

    /// An error for any ending but success.
    pub(crate) fn check_ending(
        &self,
        tool: Tool,
        ending: Ending,
        stderr: &[u8],
    ) -> Result<(), Error> {
        Err(match ending {
            Ending::Exited(0) => return Ok(()),
            Ending::Exited(code) => Error::failed(tool, stderr, format_args!("exit code {code}")),
            Ending::TimedOut => Error::TimedOut { tool, timeout: self.timeout },
            Ending::Cancelled => Error::Cancelled { tool },
            other => Error::failed(tool, b"", format_args!("it {other}")),
        })
    }
}

/// Gives a tool its variables, and a folder: sbatch and srun refuse to start in a deleted one.
pub(crate) fn with_environment(command: Command, call: &Invocation) -> Command {
    let command = command.envs(call.env());
    if std::env::current_dir().is_ok() { command } else { command.current_dir("/") }
}

/// A job reads the same file from another folder.
fn with_absolute_conf(env: ToolEnv) -> ToolEnv {
    match env.get("SLURM_CONF").and_then(|conf| path::absolute(conf).ok()) {
        Some(conf) => env.with("SLURM_CONF", conf),
        None => env,
    }
}

/// The error for a tool that could not be started or followed.
pub(crate) fn command_error(tool: Tool, error: bounded_command::Error) -> Error {
    match error {
        bounded_command::Error::NotFound { .. } => Error::ToolMissing { tool },
        bounded_command::Error::Sink { cause, .. } => Error::Sink { cause: Arc::new(cause) },
        bounded_command::Error::Spawn { cause, .. } => Error::io(tool, cause),
        other => Error::io(tool, io::Error::other(other)),
    }
}

pub(crate) fn random_marker(tool: Tool) -> Result<Marker, Error> {
    getrandom::u64().map(Marker::new).map_err(|error| Error::io(tool, error))
}
