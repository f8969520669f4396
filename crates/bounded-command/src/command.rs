//! The builder for a child process.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::cancel::Cancel;
use crate::error::Error;
use crate::output::{Captured, Ending, Output, Stream};
use crate::watch::{self, StopConditions};

/// A child process to run, with a timeout, cancellation and limits on its output. Unlike
/// [`std::process::Command`], it inherits no environment variables.
///
/// ```
/// use bounded_command::{Command, Ending};
///
/// let output = Command::new("cat").stdin("hello world").max_stdout(5).output()?;
/// assert_eq!(output.ending, Ending::Exited(0));
/// assert_eq!(output.stdout.bytes, b"hello");
/// assert!(output.stdout.truncated);
/// # Ok::<(), bounded_command::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Command {
    program: PathBuf,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    folder: Option<PathBuf>,
    stdin: StdinSource,
    timeout: Option<Duration>,
    grace: Duration,
    cancel: Option<Cancel>,
    max_stdout: usize,
    max_stderr: usize,
}

#[derive(Clone)]
enum StdinSource {
    Bytes(Vec<u8>),
    File(Arc<OwnedFd>),
}

impl Command {
    /// Creates a command with no arguments, no environment variables and empty stdin.
    ///
    /// A program name without a `/` is looked up in the `PATH` that you set on the command, or else
    /// in the system's default path. The caller's `PATH` is never used.
    pub fn new(program: impl AsRef<Path>) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            folder: None,
            stdin: StdinSource::Bytes(Vec::new()),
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

    /// Sets one environment variable.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    /// Sets environment variables. To inherit the caller's, pass [`std::env::vars_os`].
    pub fn envs(
        mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        self.env.extend(vars.into_iter().map(|(k, v)| (k.as_ref().into(), v.as_ref().into())));
        self
    }

    /// Sets the child's working directory. The default is the caller's.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder = Some(folder.as_ref().to_owned());
        self
    }

    /// Sets the bytes that the child reads from stdin.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = StdinSource::Bytes(bytes.into());
        self
    }

    /// Makes an open file or pipe the child's stdin. It stays open until the command is dropped.
    pub fn stdin_from(mut self, file: impl Into<OwnedFd>) -> Self {
        self.stdin = StdinSource::File(Arc::new(file.into()));
        self
    }

    /// Terminates the child if it is still running after `timeout`. The default is no timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets the delay between `SIGTERM` and `SIGKILL` when the child is terminated. The default is
    /// 2 s.
    pub fn kill_grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Terminates the child when `cancel` is cancelled. Cancellation is noticed within 50 ms.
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

    /// Runs the child until it ends, and captures stdout and stderr up to their limits.
    ///
    /// # Errors
    /// Fails if the child could not be started or monitored. A non-zero exit code is not an error.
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

    /// Runs the child until it ends, and passes its output to `sink` as it arrives.
    ///
    /// ```
    /// use bounded_command::Command;
    ///
    /// let mut total = 0;
    /// Command::new("echo").arg("hello").stream(|_stream, bytes| {
    ///     total += bytes.len();
    ///     Ok(())
    /// })?;
    /// assert_eq!(total, 6);
    /// # Ok::<(), bounded_command::Error>(())
    /// ```
    ///
    /// # Errors
    /// Fails if the child could not be started or monitored, or if `sink` returned an error.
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
        let input = match &self.stdin {
            StdinSource::Bytes(bytes) => &bytes[..],
            StdinSource::File(_) => &[],
        };
        watch::run_to_completion(child, input, &conditions, &mut sink)
    }

    fn spawn(&self) -> Result<process::Child, Error> {
        let mut command = process::Command::new(&self.program);
        command.args(&self.args).env_clear().envs(&self.env).process_group(0);
        command.stdin(match &self.stdin {
            StdinSource::Bytes(bytes) if bytes.is_empty() => Stdio::null(),
            StdinSource::Bytes(_) => Stdio::piped(),
            StdinSource::File(file) => {
                file.try_clone().map_err(|cause| Error::Io { cause })?.into()
            }
        });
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
