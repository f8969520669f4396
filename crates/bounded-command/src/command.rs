//! What to run, and within which bounds.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::cancel::Cancel;
use crate::error::Error;
use crate::output::{Captured, Ending, Output, Stream};
use crate::watch::{self, StopConditions};

/// A program, its arguments, its whole environment, and its bounds.
#[derive(Clone)]
#[must_use]
pub struct Command {
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    folder: Option<PathBuf>,
    stdin: Vec<u8>,
    timeout: Option<Duration>,
    grace: Duration,
    cancel: Option<Cancel>,
    max_stdout: usize,
    max_stderr: usize,
}

impl Command {
    /// A command with no arguments, no variables and an empty input. A bare name is looked up in
    /// the `PATH` that you set, or else in the system's default one, never in the caller's.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            folder: None,
            stdin: Vec::new(),
            timeout: None,
            grace: Duration::from_secs(2),
            cancel: None,
            max_stdout: 8 << 20,
            max_stderr: 64 << 10,
        }
    }

    /// Adds one argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets one variable.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    /// Sets variables. To pass on all of the caller's, give [`std::env::vars_os`].
    pub fn envs(
        mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.env.extend(vars.into_iter().map(|(k, v)| (k.as_ref().into(), v.as_ref().into())));
        self
    }

    /// Sets the child's folder. The default is the caller's.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder = Some(folder.as_ref().to_owned());
        self
    }

    /// Sets the child's whole input.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = bytes.into();
        self
    }

    /// Ends the child this long after it started.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets the time between `SIGTERM` and `SIGKILL` when we end the child. The default is 2 s.
    pub fn kill_grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Ends the child within 50 ms of `cancel` being raised.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.cancel = Some(cancel.clone());
        self
    }

    /// Sets how many bytes of stdout [`output`](Self::output) keeps. The default is 8 MiB.
    pub fn max_stdout(mut self, bytes: usize) -> Self {
        self.max_stdout = bytes;
        self
    }

    /// Sets how many bytes of stderr [`output`](Self::output) keeps. The default is 64 KiB.
    pub fn max_stderr(mut self, bytes: usize) -> Self {
        self.max_stderr = bytes;
        self
    }

    /// Runs the child to its end, and keeps the first bytes of each stream.
    ///
    /// # Errors
    /// If it could not be started or followed.
    pub fn output(&self) -> Result<Output, Error> {
        let (mut stdout, mut stderr) = (Captured::default(), Captured::default());
        let ending = self.stream(|stream, bytes| {
            let (kept, cap) = match stream {
                Stream::Stdout => (&mut stdout, self.max_stdout),
                Stream::Stderr => (&mut stderr, self.max_stderr),
            };
            let room = bytes.len().min(cap - kept.bytes.len());
            kept.bytes.extend_from_slice(&bytes[..room]);
            kept.truncated |= room < bytes.len();
            Ok(())
        })?;
        Ok(Output { ending, stdout, stderr })
    }

    /// Runs the child to its end, and hands its output to `sink` as it comes.
    ///
    /// # Errors
    /// If it could not be started or followed, or if `sink` failed.
    pub fn stream(
        &self,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Ending, Error> {
        if self.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            return Ok(Ending::Cancelled);
        }
        let child = self.spawn()?;
        let conditions = StopConditions {
            deadline: self.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            grace: self.grace,
            cancel: self.cancel.as_ref(),
        };
        watch::run_to_completion(child, &self.stdin, &conditions, &mut sink)
    }

    fn spawn(&self) -> Result<process::Child, Error> {
        let mut command = process::Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env).process_group(0);
        command.stdin(if self.stdin.is_empty() { Stdio::null() } else { Stdio::piped() });
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command.spawn().map_err(|cause| {
            let program = self.program.clone();
            // A missing folder gives the same errno as a missing program.
            let folder_exists = self.folder.as_ref().is_none_or(|folder| folder.is_dir());
            if cause.kind() == io::ErrorKind::NotFound && folder_exists {
                Error::NotFound { program }
            } else {
                Error::Spawn { program, cause }
            }
        })
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("program", &self.program)
            .field("args", &self.args)
            .field("env", &self.env.keys())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
