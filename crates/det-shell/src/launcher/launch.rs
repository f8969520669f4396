//! The part of a launch in which the lock is held and the watchdog runs.

use crate::config::Config;
use crate::deadline::Deadline;
use crate::det::list::{ListedShell, State};
use crate::det::ssh_command::{self, Expected};
use crate::error::Error;
use crate::event::Event;
use crate::inputs;
use crate::node::job::NodeJob;
use crate::node::message::{Check, Message};
use crate::node::{ConnectionAttempt, Failure, ssh};
use crate::private_files;
use crate::release::Release;
use crate::report::Report;
use crate::status::{self, StatusFile};
use crate::tools::Tools;
use crate::watchdog::{WatchdogHandle, WatchdogState};
use serde_json::json;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const CONNECT_ATTEMPTS: u32 = 5;
const MAX_CONNECT_BACKOFF: Duration = Duration::from_secs(5);

pub(super) struct Launch<'a> {
    pub(super) config: &'a Config,
    pub(super) job: &'a NodeJob,
    pub(super) tools: &'a Tools,
    pub(super) watchdog_state: &'a WatchdogState,
    /// Has a deadline from the moment that the shell is ours to release.
    pub(super) deadline: Deadline<'a>,
    pub(super) watchdog_handle: WatchdogHandle<'a>,
    pub(super) status: StatusFile,
    pub(super) events: &'a mut dyn FnMut(Event),
}

/// What one poll found.
enum Poll {
    Ready(Box<Command>),
    NotYet,
    Failed(String),
}

impl Launch<'_> {
    pub(super) fn run(mut self) -> Report {
        let result = self.wait().and_then(|ssh| {
            inputs::verify(self.job, self.deadline)?;
            self.work(ssh)
        });
        let active = self.deadline.end.is_some();
        self.emit(match &result {
            Ok(0) => Event::Completed { remote_exit_code: 0 },
            Ok(code) => Event::Failed {
                error_code: "payload_failed",
                message: format!("the payload exited with code {code}; see the log"),
                remote_exit_code: Some(*code),
            },
            Err(Error::Interrupted) => Event::Interrupted { before_allocation: !active },
            Err(error) => Event::Failed {
                error_code: error.code(),
                message: error.to_string(),
                remote_exit_code: None,
            },
        });
        let release = if active {
            self.watchdog_state.releaser.release(|event| self.emit(event))
        } else {
            self.emit(Event::QueuePreserved);
            Release::Untouched
        };
        self.watchdog_handle.stop();
        Report { result, release }
    }

    fn emit(&mut self, event: Event) {
        if let Err(error) = self.status.record(&event) {
            (self.events)(write_failed(&self.status.path, &error));
        }
        (self.events)(event);
    }

    /// Polls until the shell is ready, and returns the ssh command that reaches it.
    fn wait(&mut self) -> Result<Command, Error> {
        let limits = &self.config.settings.limits;
        let (mut listed, mut failing_since) = (false, None);
        loop {
            self.watchdog_handle.restart_if_dead();
            let asked = Instant::now();
            let poll = match self
                .watchdog_state
                .releaser
                .det
                .find_shell(self.deadline.end, self.deadline.cancel)
            {
                Ok(Some(row)) => {
                    listed = true;
                    self.observe(row)?
                }
                // A master that has just restarted may not know all of its shells yet.
                Ok(None) if listed => Poll::Failed("det has stopped listing the shell".to_owned()),
                Ok(None) => return Err(Error::ShellNotFound),
                Err(cause) => Poll::Failed(cause),
            };
            self.deadline.check()?;
            match poll {
                Poll::Ready(ssh) => return Ok(*ssh),
                Poll::NotYet => failing_since = None,
                Poll::Failed(cause) => {
                    // However slow it was, one failure is not an outage.
                    if failing_since
                        .is_some_and(|t: Instant| t.elapsed() >= limits.outage_timeout_s.0)
                    {
                        return Err(Error::DetFailed { cause });
                    }
                    failing_since.get_or_insert(asked);
                    self.emit(Event::PollFailed { cause });
                }
            }
            self.deadline.sleep(limits.poll_interval_s.0)?;
        }
    }

    fn observe(&mut self, ListedShell { snapshot, host_key }: ListedShell) -> Result<Poll, Error> {
        let settings = &self.config.settings;
        if snapshot.workspace_id != settings.shell.workspace_id {
            return Err(Error::WrongWorkspace { actual: snapshot.workspace_id });
        }
        if snapshot.resource_pool != *settings.shell.pool {
            return Err(Error::WrongPool { actual: snapshot.resource_pool });
        }
        let state = snapshot.state;
        if state.is_active() && self.deadline.end.is_none() {
            let deadline = Instant::now() + settings.limits.budget_s.0;
            self.deadline.end = Some(deadline);
            self.watchdog_handle.arm(deadline);
        }
        self.emit(Event::Scheduler { snapshot });
        match state {
            State::Terminating | State::Terminated => return Err(Error::ShellEnded),
            State::Running => {}
            _ => return Ok(Poll::NotYet),
        }

        let (det, folder) =
            (&self.watchdog_state.releaser.det, &self.watchdog_state.private_folder);
        let cache = &*folder.join(private_files::CACHE).to_string_lossy().into_owned();
        let output = match det.show_ssh_command(cache, self.deadline.end, self.deadline.cancel) {
            Ok(Some(output)) => output,
            Ok(None) => return Ok(Poll::NotYet),
            Err(cause) => return Ok(Poll::Failed(cause)),
        };
        let (shell, master) = (&det.shell, &settings.master);
        let expected = Expected { shell, master: &master.url, noverify: master.noverify, cache };
        let route = ssh_command::read(&output, &expected)?;
        let ssh = ssh::prepare(self.config, self.tools, folder, shell, &route, host_key.as_ref())?;
        Ok(Poll::Ready(Box::new(ssh)))
    }

    fn work(&mut self, mut ssh: Command) -> Result<u8, Error> {
        let (limits, log_path) = (&self.config.settings.limits, &self.watchdog_state.log_path);
        let log = private_files::options()
            .create_new(true)
            .open(log_path)
            .map_err(Error::folder(log_path))?;
        // ssh inherits the lock, which shows a watchdog when it has gone.
        let _ = log.try_lock();
        self.emit(Event::WorkerStart { log_path: log_path.clone() });
        let attempt = ConnectionAttempt {
            job: self.job,
            folder: &self.watchdog_state.private_folder,
            log: &log,
            deadline: self.deadline,
            stop_grace: limits.stop_grace_s.0,
            silence_timeout: limits.silence_timeout_s.0,
        };
        let (mut attempts, mut hostname) = (1, String::new());
        loop {
            match attempt.run(&mut ssh, |message| self.progress(message, &mut hostname)) {
                Ok(code) => return Ok(code),
                Err(Failure::Retryable(error)) if attempts < CONNECT_ATTEMPTS => {
                    attempts += 1;
                    self.emit(Event::PollFailed { cause: error.to_string() });
                    self.deadline.sleep(limits.poll_interval_s.0.min(MAX_CONNECT_BACKOFF))?;
                }
                Err(Failure::Retryable(error) | Failure::Fatal(error)) => return Err(error),
            }
        }
    }

    fn progress(&mut self, message: Option<Message>, node: &mut String) {
        match message {
            Some(Message::Step { step: Check::Verify }) => self.emit(Event::Verify),
            Some(Message::Step { step: Check::Preflight }) => self.emit(Event::Preflight),
            Some(Message::Staged { hostname }) => {
                node.clone_from(&hostname);
                let record_path = self.record(node, None);
                self.emit(Event::Staged { hostname, record_path });
            }
            Some(Message::Payload { resumed }) => {
                self.record(node, Some(resumed));
                self.emit(Event::Payload { resumed });
            }
            _ => self.watchdog_handle.restart_if_dead(),
        }
    }

    /// Writes down what runs, and once the payload starts, its command. Variables may be secret, so
    /// only their names are kept.
    fn record(&mut self, hostname: &str, resumed: Option<bool>) -> PathBuf {
        let job = self.job;
        let mut record = self.watchdog_state.identity.clone();
        let pinned: BTreeMap<_, _> =
            job.pinned().map(|(path, sum)| (path.to_string_lossy(), sum)).collect();
        for (key, value) in [
            ("hostname", json!(hostname)),
            ("archive_sha256", json!(job.archive.as_ref().map(|archive| &archive.sha256))),
            ("pinned", json!(pinned)),
            ("overlay", json!(job.stage())),
            ("shared_library_links", json!(job.links)),
            ("preflight", json!(job.preflight.as_ref().map(|step| step.command()))),
            ("payload", json!(resumed.map(|resumed| job.payload_command(resumed)))),
            ("variables", json!(job.payload.env.keys().collect::<Vec<_>>())),
        ] {
            record[key] = value;
        }
        let path = self.config.output_dir().join(format!("launcher-node-{}.json", job.stamp));
        if let Err(error) = status::write_json(&path, &record) {
            self.emit(write_failed(&path, &error));
        }
        path
    }
}

fn write_failed(path: &Path, error: &io::Error) -> Event {
    Event::WriteFailed { cause: format!("{}: {error}", path.display()) }
}
