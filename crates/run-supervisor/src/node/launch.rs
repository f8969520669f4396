//! Starts a job's workers, and sees to it that none of their processes outlives the job.

use std::ffi::OsString;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, io};

use bounded_command::Reaper;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use crate::Error;
use crate::error::At;
use crate::local::{self, RANK_VARIABLE};

/// How long this machine's workers get to end their ranks and exit, once they are asked to.
const LOCAL_KILL_WAIT: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub(super) enum WorkerLauncher {
    /// The workers are our own children.
    Here,
    /// These words start the workers on their nodes.
    Through(Vec<OsString>),
}

#[derive(Debug)]
pub(super) struct Workers {
    children: Vec<Child>,
    reaper: Reaper,
    terminated: Arc<AtomicBool>,
    /// Readable whenever a signal has come, and so whenever a child has exited.
    wake: std::os::unix::net::UnixStream,
    own_children: bool,
    ending_since: Option<Instant>,
}

impl Workers {
    /// From now on a request to terminate is survived, so that the result can still be written.
    pub(super) fn new() -> io::Result<Self> {
        let terminated = Arc::new(AtomicBool::new(false));
        let (wake, waker) = std::os::unix::net::UnixStream::pair()?;
        wake.set_read_timeout(Some(Duration::from_millis(500)))?;
        signal_hook::flag::register(SIGTERM, terminated.clone())?;
        // Users send these to a whole job for its ranks' sake.
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        signal_hook::low_level::pipe::register(SIGCHLD, waker)?;
        Ok(Self {
            children: Vec::new(),
            reaper: Reaper::new().map_err(io::Error::other)?,
            terminated,
            wake,
            own_children: false,
            ending_since: None,
        })
    }

    pub(super) fn start(
        &mut self,
        launcher: &WorkerLauncher,
        nodes: u32,
        args: &[OsString],
    ) -> Result<(), Error> {
        let program = env::current_exe().at("/proc/self/exe".as_ref())?;
        match launcher {
            WorkerLauncher::Through(words) => {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).arg(&program).args(args);
                self.children.push(command.spawn().at(words[0].as_ref())?);
            }
            WorkerLauncher::Here => {
                self.own_children = true;
                for node in (0..nodes).take_while(|_| !self.terminated.load(Ordering::Relaxed)) {
                    let mut command = Command::new(&program);
                    command.args(args).env(RANK_VARIABLE, node.to_string());
                    self.children.push(command.spawn().at(&program)?);
                }
            }
        }
        Ok(())
    }

    /// Whether this machine's job was cancelled. On a cluster, the scheduler decides how long the
    /// ranks have to end.
    pub(super) fn are_cancelled(&self) -> bool {
        self.own_children && (self.terminated.load(Ordering::Relaxed) || local::job_is_disowned())
    }

    /// Whether every worker has exited, or has had its time to.
    pub(super) fn are_gone(&mut self) -> bool {
        let mut failed = false;
        self.children.retain_mut(|child| match child.try_wait() {
            Ok(None) => true,
            ended => {
                failed |= !matches!(ended, Ok(Some(status)) if status.success());
                false
            }
        });
        // A scheduler signals the workers itself, and its launcher may take SIGTERM as "kill".
        if self.own_children && self.ending_since.is_none() && (failed || self.are_cancelled()) {
            self.ending_since = Some(Instant::now());
            for child in &self.children {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
            }
        }
        self.children.is_empty()
            || self.ending_since.is_some_and(|since| since.elapsed() >= LOCAL_KILL_WAIT)
    }

    pub(super) fn wait(&mut self, deadline: Option<Instant>) {
        while !self.are_gone() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let _ = io::Read::read(&mut self.wake, &mut [0; 256]);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.reaper.end_all(Duration::from_secs(2));
    }
}
