//! The launcher's end of the conversation with `program.py`, which runs in the shell.

pub(crate) mod job;
pub(crate) mod message;
mod session;
pub(crate) mod ssh;

use crate::Error;
use crate::bounds::Bounds;
use job::Job;
use message::{Fault, Message};
use session::Session;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

pub(crate) const PROGRAM: &str = include_str!("program.py");

/// The time for a node to remove its staging folder and hang up, once its commands have ended.
pub(crate) const CLEAN_UP: Duration = Duration::from_secs(20);
const HELLO_TIMEOUT: Duration = Duration::from_secs(180);
const TICK: Duration = Duration::from_millis(50);
/// ssh's exit code for a failure of its own.
const SSH_FAILED: i32 = 255;

/// Makes Python read [`PROGRAM`] from its input, whatever its locale and its variables.
fn python_arguments() -> [String; 5] {
    let loader = format!("import sys; exec(sys.stdin.buffer.read({}))", PROGRAM.len());
    ["-I", "-X", "utf8", "-c", &loader].map(str::to_owned)
}

fn json_line(value: &impl serde::Serialize) -> Result<Vec<u8>, Error> {
    let json = serde_json::to_string(value)
        .map_err(|error| Error::NodeFailed { cause: error.to_string() })?;
    Ok((json + "\n").into_bytes())
}

/// Has this host's Python judge the archive as the node will.
pub(crate) fn inspect_archive(python: &Path, job: &Job, bounds: Bounds) -> Result<(), Error> {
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
        bounds.limit(command, None).output().map_err(|error| unusable(error.to_string()))?;
    bounds.check()?;
    match output.stdout.bytes.split(|&b| b == b'\n').find_map(Message::read) {
        Some(Message::Exited { code: 0 }) => Ok(()),
        Some(Message::Failed(Fault::ArchiveRefused { cause } | Fault::Payload { cause })) => {
            Err(Error::ArchiveRefused { cause })
        }
        _ => Err(unusable("it could not read the archive, which needs Python 3.7".to_owned())),
    }
}

/// One attempt to run a job.
pub(crate) struct Visit<'a> {
    pub(crate) job: &'a Job,
    /// The private folder, in which ssh runs.
    pub(crate) folder: &'a Path,
    pub(crate) log: &'a File,
    pub(crate) bounds: Bounds<'a>,
    pub(crate) stop_grace: Duration,
    pub(crate) silence_timeout: Duration,
}

/// Why a visit gave no exit code.
pub(crate) enum Failure {
    /// ssh failed before the job was sent, so it is safe to try again.
    Unreached(Error),
    Final(Error),
}

impl Visit<'_> {
    /// Returns the payload's exit code. `progress` gets each report, and `None` in between.
    pub(crate) fn run(
        &self,
        ssh: &mut Command,
        mut progress: impl FnMut(Option<Message>),
    ) -> Result<u8, Failure> {
        let heartbeat = (self.silence_timeout / 8).min(Duration::from_secs(5));
        let session = Session::start(ssh, self.log, heartbeat).map_err(|error| {
            Failure::Final(Error::ToolUnusable { tool: "ssh", cause: error.to_string() })
        })?;
        let (started, mut sent) = (Instant::now(), false);
        let result = loop {
            match session.messages.recv_timeout(TICK) {
                Ok(Message::Exited { code }) if sent => break Ok(code),
                Ok(Message::Failed(fault)) => break Err(fault.into()),
                Ok(Message::Hello) if !sent => {
                    let budget_s = self.bounds.left().as_secs_f64();
                    match self
                        .bounds
                        .check()
                        .and_then(|()| json_line(&Order { job: self.job, budget_s }))
                    {
                        Ok(order) => session.send(order),
                        Err(error) => break Err(error),
                    }
                    sent = true;
                }
                Ok(message) => progress(Some(message)),
                Err(RecvTimeoutError::Disconnected) => break Err(Error::ConnectionLost),
                Err(RecvTimeoutError::Timeout) => {
                    if let Err(error) = self.bounds.check() {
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
            (true, _) => self.stop_grace + CLEAN_UP,
            (false, true) => CLEAN_UP,
            (false, false) => Duration::ZERO,
        });
        let said = self.take_ssh_log();
        let failed = |cause: String| Error::ConnectFailed { cause };
        match code {
            _ if !unreached => result.map_err(Failure::Final),
            _ if said.contains("Host key verification failed") => {
                Err(Failure::Final(Error::HostKeyMismatch))
            }
            None | Some(SSH_FAILED) => {
                let cause = said.lines().last().unwrap_or("ssh got no answer");
                Err(Failure::Unreached(failed(cause.chars().take(200).collect())))
            }
            Some(code) => Err(Failure::Final(failed(format!("it exited with code {code}")))),
        }
    }

    /// Moves ssh's own messages to the log.
    fn take_ssh_log(&self) -> String {
        let (path, mut log) = (self.folder.join(ssh::LOG), self.log);
        let said = fs::read(&path).unwrap_or_default();
        let _ = (log.write_all(&said), fs::remove_file(path));
        String::from_utf8_lossy(&said).into_owned()
    }
}

#[derive(serde::Serialize)]
struct Order<'a> {
    job: &'a Job,
    budget_s: f64,
}
