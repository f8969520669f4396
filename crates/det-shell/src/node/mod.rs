//! The launcher's side of the protocol with `program.py`, which runs in the shell.

pub(crate) mod job;
pub(crate) mod message;
pub(crate) mod program;
mod session;
pub(crate) mod ssh;

use crate::deadline::Deadline;
use crate::error::Error;
use job::NodeJob;
use message::{Message, NodeError};
use program::{PROGRAM, python_arguments};
use session::Session;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

/// The time for a node to remove its staging folder and hang up, once its commands have ended.
pub(crate) const CLEANUP_TIMEOUT: Duration = Duration::from_secs(20);
const HELLO_TIMEOUT: Duration = Duration::from_secs(180);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// ssh's exit code for a failure of its own.
const SSH_FAILED: i32 = 255;

fn json_line(value: &impl serde::Serialize) -> Result<Vec<u8>, Error> {
    let json = serde_json::to_string(value)
        .map_err(|error| Error::NodeFailed { cause: error.to_string() })?;
    Ok((json + "\n").into_bytes())
}

/// Checks the archive with this host's Python, by the same rules as the node will use.
pub(crate) fn inspect_archive(
    python: &Path,
    job: &NodeJob,
    deadline: Deadline,
) -> Result<(), Error> {
    if job.archive.is_none() {
        return Ok(());
    }
    let command = bounded_command::Command::new(python)
        .args(python_arguments())
        .arg("inspect")
        .envs(std::env::vars_os())
        .stdin([PROGRAM.as_bytes(), &json_line(job)?].concat());
    let unusable = |cause| Error::ToolUnusable { tool: "python", cause };
    let output =
        deadline.limit(command, None).output().map_err(|error| unusable(error.to_string()))?;
    deadline.check()?;
    match output.stdout.bytes.split(|&b| b == b'\n').find_map(Message::read) {
        Some(Message::Exited { code: 0 }) => Ok(()),
        Some(Message::Failed(
            NodeError::ArchiveRefused { cause } | NodeError::Payload { cause },
        )) => Err(Error::ArchiveRefused { cause }),
        _ => Err(unusable("it could not read the archive, which needs Python 3.7".to_owned())),
    }
}

/// One attempt to run a job.
pub(crate) struct ConnectionAttempt<'a> {
    pub(crate) job: &'a NodeJob,
    /// The private folder, in which ssh runs.
    pub(crate) folder: &'a Path,
    pub(crate) log: &'a File,
    pub(crate) deadline: Deadline<'a>,
    pub(crate) stop_grace: Duration,
    pub(crate) silence_timeout: Duration,
}

/// The reason why a connection attempt returned no exit code.
pub(crate) enum Failure {
    /// ssh failed before the job was sent, so it is safe to try again.
    Retryable(Error),
    Fatal(Error),
}

impl ConnectionAttempt<'_> {
    /// Returns the payload's exit code. `progress` gets each report, and `None` in between.
    pub(crate) fn run(
        &self,
        ssh: &mut Command,
        mut progress: impl FnMut(Option<Message>),
    ) -> Result<u8, Failure> {
        let heartbeat = (self.silence_timeout / 8).min(Duration::from_secs(5));
        let session = Session::start(ssh, self.log, heartbeat).map_err(|error| {
            Failure::Fatal(Error::ToolUnusable { tool: "ssh", cause: error.to_string() })
        })?;
        let (started, mut sent) = (Instant::now(), false);
        let result = loop {
            match session.messages.recv_timeout(POLL_INTERVAL) {
                Ok(Message::Exited { code }) if sent => break Ok(code),
                Ok(Message::Failed(fault)) => break Err(fault.into()),
                Ok(Message::Hello) if !sent => {
                    let budget_s = self.deadline.left().as_secs_f64();
                    match self
                        .deadline
                        .check()
                        .and_then(|()| json_line(&RunRequest { job: self.job, budget_s }))
                    {
                        Ok(request) => session.send(request),
                        Err(error) => break Err(error),
                    }
                    sent = true;
                }
                Ok(message) => progress(Some(message)),
                Err(RecvTimeoutError::Disconnected) => break Err(Error::ConnectionLost),
                Err(RecvTimeoutError::Timeout) => {
                    if let Err(error) = self.deadline.check() {
                        break Err(error);
                    }
                    if !sent && started.elapsed() > HELLO_TIMEOUT {
                        break Err(Error::ConnectionLost);
                    }
                    progress(None);
                }
            }
        };
        let unreached = !sent && matches!(result, Err(Error::ConnectionLost));
        let code = session.close(match (sent, unreached) {
            (true, _) => self.stop_grace + CLEANUP_TIMEOUT,
            (false, true) => CLEANUP_TIMEOUT,
            (false, false) => Duration::ZERO,
        });
        let ssh_log = self.take_ssh_log();
        let failed = |cause: String| Error::ConnectFailed { cause };
        match code {
            _ if !unreached => result.map_err(Failure::Fatal),
            _ if ssh_log.contains("Host key verification failed") => {
                Err(Failure::Fatal(Error::HostKeyMismatch))
            }
            None | Some(SSH_FAILED) => {
                let cause = ssh_log.lines().last().unwrap_or("ssh got no answer");
                Err(Failure::Retryable(failed(cause.chars().take(200).collect())))
            }
            Some(code) => Err(Failure::Fatal(failed(format!("it exited with code {code}")))),
        }
    }

    /// Moves ssh's own messages to the log.
    fn take_ssh_log(&self) -> String {
        let (path, mut log) = (self.folder.join(ssh::LOG), self.log);
        let ssh_log = fs::read(&path).unwrap_or_default();
        let _ = (log.write_all(&ssh_log), fs::remove_file(path));
        String::from_utf8_lossy(&ssh_log).into_owned()
    }
}

#[derive(serde::Serialize)]
struct RunRequest<'a> {
    job: &'a NodeJob,
    budget_s: f64,
}
