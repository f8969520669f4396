//! Starts the processes of a job's tasks, stores their output, and sees them end.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bounded_command::Stream;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Signal, WaitOptions, getrlimit, kill_process_group, setrlimit, wait,
};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

use super::log_writer::LogWriter;
use super::setup::Slot;
use crate::error::Error;
use crate::model::record::TaskEvent;
use crate::store::output_file::MAX_CHUNK_BYTES;

const TASK_VARIABLE: &str = "OPENAI4S_TASK";
/// How long after a task's exit its output is waited for, which a `tee` of its own may still write.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
/// A scheduler signals the processes of a job one by one, so the job may get its signal this much
/// later than a task does. A task that was ended along with the job has not failed.
const SIGNAL_DELAY: Duration = Duration::from_secs(1);
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

struct Exit {
    code: u8,
    at: Instant,
    /// It came after the job's `SIGTERM`.
    was_interrupted: bool,
}

struct TaskProcess {
    position: u32,
    /// It is also the id of the task's process group, and `None` if the task could not be started.
    pid: Option<Pid>,
    pipes: [Option<OwnedFd>; 2],
    started: Instant,
    output_end: u64,
    exit: Option<Exit>,
}

impl TaskProcess {
    fn may_share_jobs_signal(&self) -> bool {
        let signal = self.exit.as_ref().map(|exit| i32::from(exit.code) - 128);
        matches!(signal, Some(SIGTERM | SIGKILL))
    }

    /// Returns when the task's slot becomes free, if its process has exited.
    fn ends_at(&self, is_terminated: bool) -> Option<Instant> {
        let delay = if self.pipes.iter().any(Option::is_some) {
            OUTPUT_TIMEOUT
        } else if self.may_share_jobs_signal() && !is_terminated {
            SIGNAL_DELAY
        } else {
            Duration::ZERO
        };
        Some(self.exit.as_ref()?.at + delay)
    }

    fn signal(&self, signal: Signal) {
        // The group is usually empty by now.
        let _ = self.pid.map(|group| kill_process_group(group, signal));
    }
}

pub(super) struct Processes {
    slots: Vec<(Slot, Option<TaskProcess>)>,
    /// Becomes readable when a child has exited, or the job has been told to end.
    wake: UnixStream,
    terminated: Arc<AtomicBool>,
    terminated_at: Option<Instant>,
    grace: Duration,
    buffer: Vec<u8>,
}

impl Processes {
    pub(super) fn new(slots: Vec<Slot>, grace: Duration) -> io::Result<Self> {
        let (terminated, (wake, waker)) = (Arc::default(), UnixStream::pair()?);
        signal_hook::flag::register(SIGTERM, Arc::clone(&terminated))?;
        signal_hook::low_level::pipe::register(SIGTERM, waker.try_clone()?)?;
        signal_hook::low_level::pipe::register(SIGCHLD, waker)?;
        // Users send these to a whole job for its tasks' sake.
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        let (mut limit, needed) = (getrlimit(Resource::Nofile), 2 * slots.len() as u64 + 64);
        if limit.current.is_some_and(|current| current < needed) {
            limit.current = Some(needed);
            setrlimit(Resource::Nofile, limit)?;
        }
        let slots = slots.into_iter().map(|slot| (slot, None)).collect();
        Ok(Self {
            slots,
            wake,
            terminated,
            terminated_at: None,
            grace,
            buffer: vec![0; MAX_CHUNK_BYTES],
        })
    }

    pub(super) fn is_terminated(&self) -> bool {
        self.terminated.load(Ordering::Relaxed)
    }

    /// Starts a task in a free slot. A command that cannot be started counts as one that failed.
    pub(super) fn start(
        &mut self,
        (position, index): (u32, u64),
        command: &[OsString],
        writer: &mut LogWriter,
    ) -> Result<(), Error> {
        let free = self.slots.iter_mut().find(|(_, task)| task.is_none());
        let (slot, place) = free.ok_or_else(|| Error::process(ErrorKind::QuotaExceeded))?;
        let (pipes, started) = ([None, None], Instant::now());
        let mut task =
            TaskProcess { position, pid: None, pipes, started, output_end: 0, exit: None };
        match spawn(command, slot, index) {
            Ok(child) => {
                task.pid = Some(Pid::from_child(&child));
                task.pipes = [child.stdout.map(Into::into), child.stderr.map(Into::into)];
            }
            Err(error) => {
                let (code, remedy) = match error.kind() {
                    ErrorKind::NotFound => {
                        (127, "check its name, and that PATH finds it on this node")
                    }
                    ErrorKind::ArgumentListTooLong => (126, "shorten its arguments"),
                    _ => (126, "check that it is a program that you may run"),
                };
                let message = format!("cannot run {:?}: {error}; {remedy}\n", command[0]);
                for chunk in message.as_bytes().chunks(MAX_CHUNK_BYTES) {
                    task.output_end = writer.append_output(position, Stream::Stderr, chunk)?;
                }
                task.exit = Some(Exit { code, at: started, was_interrupted: false });
            }
        }
        *place = Some(task);
        Ok(())
    }

    /// Waits up to `timeout` for anything to happen, and returns the tasks that have ended. A task
    /// that was ended along with the job has no event.
    pub(super) fn wait(
        &mut self,
        timeout: Duration,
        writer: &mut LogWriter,
    ) -> Result<Vec<(u32, Option<TaskEvent>)>, Error> {
        let now = Instant::now();
        let kill_at = self.terminated_at.and_then(|at| at.checked_add(self.grace));
        let ends = self.tasks().filter_map(|task| task.ends_at(self.terminated_at.is_some()));
        let deadlines = ends.chain(kill_at.filter(|at| *at > now));
        let timeout =
            deadlines.map(|at| at.saturating_duration_since(now)).fold(timeout, Duration::min);
        if self.read_pipes(timeout, writer)? {
            self.reap();
        }

        let now = Instant::now();
        if self.is_terminated() && self.terminated_at.is_none() {
            self.terminated_at = Some(now);
            // Whoever signals the job signals all its processes, but may have missed the newest.
            let newest = self.tasks().filter(|task| now - task.started < SIGNAL_DELAY);
            newest.for_each(|task| task.signal(Signal::TERM));
        } else if kill_at.is_some_and(|at| now >= at) {
            self.tasks().for_each(|task| task.signal(Signal::KILL));
        }
        let is_terminated = self.terminated_at.is_some();
        let has_ended =
            |task: &mut TaskProcess| task.ends_at(is_terminated).is_some_and(|at| at <= now);
        let ended = self.slots.iter_mut().filter_map(|(_, task)| task.take_if(has_ended));
        let report = |task: TaskProcess| {
            // What the task has left in the background must not keep its slot's CPU or GPU.
            task.signal(Signal::KILL);
            let was_cut_off = is_terminated && task.may_share_jobs_signal();
            let exit = task.exit.filter(|exit| !exit.was_interrupted && !was_cut_off);
            let event = exit.map(|exit| TaskEvent::Ended {
                exit_code: exit.code,
                elapsed_ms: (exit.at - task.started).as_millis() as u64,
                output_end: task.output_end,
            });
            (task.position, event)
        };
        Ok(ended.map(report).collect())
    }

    fn tasks(&self) -> impl Iterator<Item = &TaskProcess> {
        self.slots.iter().filter_map(|(_, task)| task.as_ref())
    }

    /// Stores the output that arrives within `timeout`, and returns `true` if a signal has come.
    fn read_pipes(&mut self, timeout: Duration, writer: &mut LogWriter) -> Result<bool, Error> {
        let pipes = self.tasks().flat_map(|task| task.pipes.iter().flatten());
        let mut polled = vec![PollFd::new(&self.wake, PollFlags::IN)];
        polled.extend(pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)));
        match poll(&mut polled, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) => {}
            // The signal has also written to `wake`, which the next call sees.
            Err(Errno::INTR) => return Ok(false),
            Err(errno) => return Err(Error::process(errno)),
        }
        let mut ready = Vec::from_iter(polled.iter().map(PollFd::revents)).into_iter();
        let was_woken = ready.next().is_some_and(|events| !events.is_empty());
        for task in self.slots.iter_mut().filter_map(|(_, task)| task.as_mut()) {
            for (place, stream) in task.pipes.iter_mut().zip(STREAMS) {
                let Some(pipe) = place else { continue };
                let length = match ready.next() {
                    Some(events) if events.contains(PollFlags::IN) => {
                        rustix::io::read(pipe, &mut self.buffer[..]).map_err(Error::process)?
                    }
                    Some(events) if !events.is_empty() => 0,
                    _ => continue,
                };
                if length == 0 {
                    *place = None;
                } else {
                    let data = &self.buffer[..length];
                    task.output_end = writer.append_output(task.position, stream, data)?;
                }
            }
        }
        if was_woken {
            let _ = self.wake.read(&mut self.buffer);
        }
        Ok(was_woken)
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let signalled = status.terminating_signal().map(|signal| 128 + signal);
            let code = signalled.or(status.exit_status()).unwrap_or(1) as u8;
            let exit = Exit { code, at: Instant::now(), was_interrupted: self.is_terminated() };
            let mut tasks = self.slots.iter_mut().filter_map(|(_, task)| task.as_mut());
            if let Some(task) = tasks.find(|task| task.pid == Some(pid) && task.exit.is_none()) {
                task.exit = Some(exit);
            }
        }
    }
}

/// After an error, no task may go on without being watched.
impl Drop for Processes {
    fn drop(&mut self) {
        self.tasks().for_each(|task| task.signal(Signal::KILL));
    }
}

fn spawn(words: &[OsString], slot: &Slot, index: u64) -> io::Result<Child> {
    // Clearing the environment, or setting PATH, would make `Command` fork, which is far slower.
    let start = |mut command: Command, args| {
        for (name, value) in &slot.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.args(args).env(TASK_VARIABLE, index.to_string()).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    start(Command::new(&words[0]), &words[1..]).or_else(|error| {
        if Errno::from_io_error(&error) != Some(Errno::NOEXEC) {
            return Err(error);
        }
        // A script without `#!`, which `execvp` would run too. The shell reads only the file.
        let mut shell = Command::new("/bin/sh");
        shell.arg("--");
        start(shell, words)
    })
}
