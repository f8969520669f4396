//! Starts a job's workers, and sees to it that none of their processes outlives the job.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, io};

use bounded_command::Reaper;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::epilog;
use super::local_job::{self, RANK_VARIABLE};
use super::requeue::Requeuer;
use crate::error::{At, Error};

/// How long after the ranks' grace this machine's workers have to exit.
const EXIT_MARGIN: Duration = Duration::from_secs(3);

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
    /// Becomes readable when a child has exited or the job has been told to end.
    wake: std::os::unix::net::UnixStream,
    launcher: WorkerLauncher,
    grace: Duration,
    ending_since: Option<Instant>,
    /// It is told, once, when the scheduler begins to end the job.
    requeuer: Option<Requeuer>,
}

impl Workers {
    /// From now on a request to terminate is survived, so that the result can still be written.
    pub(super) fn new(launcher: WorkerLauncher, grace: Duration) -> io::Result<Self> {
        let terminated = Arc::new(AtomicBool::new(false));
        let (wake, waker) = std::os::unix::net::UnixStream::pair()?;
        wake.set_read_timeout(Some(Duration::from_millis(500)))?;
        signal_hook::flag::register(SIGTERM, terminated.clone())?;
        // Users send these to a whole job for its ranks' sake.
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        local_job::terminal_signals().thread_unblock()?;
        signal_hook::low_level::pipe::register(SIGTERM, waker.try_clone()?)?;
        signal_hook::low_level::pipe::register(SIGCHLD, waker)?;
        Ok(Self {
            children: Vec::new(),
            reaper: Reaper::new().map_err(io::Error::other)?,
            terminated,
            wake,
            launcher,
            grace,
            ending_since: None,
            requeuer: None,
        })
    }

    /// Prepares for an attempt. A job on this machine runs several, one after the other.
    pub(super) fn begin_attempt(&mut self, requeuer: Requeuer) {
        (self.ending_since, self.requeuer) = (None, Some(requeuer));
    }

    /// Ends every process that the attempt has left.
    pub(super) fn end_all(&mut self) {
        self.reaper.end_all(Duration::from_secs(2));
        self.children.clear();
    }

    /// Returns `true` if the job has had `SIGTERM`, and the first time acts on that.
    pub(super) fn notice_termination(&mut self) -> bool {
        let is_terminated = self.terminated.load(Ordering::Relaxed);
        if let Some(requeuer) = self.requeuer.take_if(|_| is_terminated) {
            requeuer.handle_interruption();
        }
        is_terminated
    }

    /// Starts the workers. A scheduler is to run `epilog` after each.
    pub(super) fn start(
        &mut self,
        nodes: u32,
        args: &[OsString],
        epilog: Option<&Path>,
    ) -> Result<(), Error> {
        let program = env::current_exe().at("/proc/self/exe".as_ref())?;
        match &self.launcher {
            WorkerLauncher::Through(words) => {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).arg(&program).args(args);
                command.envs(epilog.map(|path| (epilog::VARIABLE, path)));
                self.children.push(command.spawn().at(words[0].as_ref())?);
            }
            WorkerLauncher::Here => {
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
        self.are_own_children()
            && (self.terminated.load(Ordering::Relaxed) || local_job::is_disowned())
    }

    /// Whether every worker has exited, or has had its time to.
    pub(super) fn are_gone(&mut self) -> bool {
        self.notice_termination();
        let mut failed = false;
        self.children.retain_mut(|child| match child.try_wait() {
            Ok(None) => true,
            ended => {
                failed |= !matches!(ended, Ok(Some(status)) if status.success());
                false
            }
        });
        // A scheduler signals the workers itself, and its launcher may take SIGTERM as "kill".
        if self.are_own_children()
            && self.ending_since.is_none()
            && (failed || self.are_cancelled())
        {
            self.ending_since = Some(Instant::now());
            for child in &self.children {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
            }
        }
        self.children.is_empty()
            || self
                .ending_since
                .is_some_and(|since| since.elapsed() >= self.grace.saturating_add(EXIT_MARGIN))
    }

    pub(super) fn are_own_children(&self) -> bool {
        matches!(self.launcher, WorkerLauncher::Here)
    }

    /// Waits until a scheduler has begun to end the job, or until `deadline`.
    pub(super) fn wait_for_termination(&mut self, deadline: Instant) {
        while !self.are_own_children() && !self.notice_termination() && Instant::now() < deadline {
            let _ = io::Read::read(&mut self.wake, &mut [0; 256]);
        }
    }

    pub(super) fn wait(&mut self, deadline: Option<Instant>) {
        while !self.are_gone() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let _ = io::Read::read(&mut self.wake, &mut [0; 256]);
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.end_all();
    }
}
