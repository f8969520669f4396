//! The thread that starts, signals and reaps every process of a node. One thread does all three, so
//! no child is reaped before it is known, and none is started after the end has begun.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use bounded_command::Reaper;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use super::complain;
use super::uplink::Note;
use crate::FOREVER;
use crate::environment::Place;
use crate::mailbox::Mailbox;
use crate::message::{Exit, Lane, Report};
use crate::os_text::Env;

/// What the ranks leave behind has this long to finish by itself, as a `tee` of their output will,
/// and then this long between `SIGTERM` and `SIGKILL`.
const LEFTOVERS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// A process that outlives `SIGKILL` this long is stuck in the kernel, or is another user's.
const UNKILLABLE: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(20);

pub(super) struct Launch {
    pub(super) command: Vec<OsString>,
    pub(super) folder: PathBuf,
    pub(super) env: Env,
    pub(super) place: Place,
    /// Goes before the first rank's stderr.
    pub(super) preamble: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) struct Ending {
    /// When to send `SIGTERM`. No process gets it from us twice.
    pub(super) ask_at: Instant,
    /// Whether to ask every descendant, rather than each as it becomes our own child.
    pub(super) ask_all: bool,
    pub(super) kill_at: Instant,
}

enum Job {
    Run(Command, Sender<io::Result<Exit>>),
    Launch(Launch),
    Warn,
    End(Ending),
    Reap,
}

#[derive(Clone)]
pub(super) struct Crew(Sender<Job>);

impl Crew {
    pub(super) fn start(reaper: Reaper, uplink: Mailbox<Note>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (ranks, helpers, asked) = Default::default();
        let foreman =
            Foreman { reaper, uplink, ranks, helpers, asked, launched: false, ending: None };
        thread::Builder::new().name("crew".into()).spawn(move || foreman.run(&queue))?;
        Ok(Self(jobs))
    }

    /// Runs a process that is no rank.
    pub(super) fn run(&self, command: Command) -> Receiver<io::Result<Exit>> {
        let (done, exit) = mpsc::channel();
        self.give(Job::Run(command, done));
        exit
    }

    pub(super) fn launch(&self, launch: Launch) {
        self.give(Job::Launch(launch));
    }

    pub(super) fn warn(&self) {
        self.give(Job::Warn);
    }

    /// Ends every process, and then posts [`Note::Quiet`]. A later call changes the times.
    pub(super) fn end(&self, ending: Ending) {
        self.give(Job::End(ending));
    }

    /// To be called on `SIGCHLD`.
    pub(super) fn reap(&self) {
        self.give(Job::Reap);
    }

    fn give(&self, job: Job) {
        // Once no process is left, there is nothing to do.
        let _ = self.0.send(job);
    }
}

struct Foreman {
    reaper: Reaper,
    uplink: Mailbox<Note>,
    /// Local ranks, by process id.
    ranks: HashMap<u32, u32>,
    helpers: HashMap<u32, Sender<io::Result<Exit>>>,
    asked: HashSet<u32>,
    launched: bool,
    ending: Option<Ending>,
}

impl Foreman {
    fn run(mut self, jobs: &Receiver<Job>) {
        loop {
            match jobs.recv_timeout(if self.ending.is_some() { TICK } else { FOREVER }) {
                Ok(job) => self.take(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let any_left = self.reap();
            let now = Instant::now();
            if self.launched && self.ranks.is_empty() {
                let ask_at = now + LEFTOVERS.0;
                self.ending.get_or_insert(Ending {
                    ask_at,
                    ask_all: true,
                    kill_at: ask_at + LEFTOVERS.1,
                });
            }
            let Some(ending) = &mut self.ending else { continue };
            if !any_left {
                break;
            } else if now >= ending.kill_at + UNKILLABLE {
                complain(&format!(
                    "cannot end processes {:?}; tell the site's administrators",
                    self.reaper.descendants()
                ));
                break;
            } else if now >= ending.kill_at {
                self.reaper.descendants().into_iter().for_each(|pid| send(pid, Signal::KILL));
            } else if now >= ending.ask_at {
                // After the first round only orphans are asked: what a handler starts is its cleanup.
                let all = std::mem::take(&mut ending.ask_all);
                let pids = if all { self.reaper.descendants() } else { self.reaper.children() };
                for pid in pids.into_iter().filter(|&pid| self.asked.insert(pid)) {
                    send(pid, Signal::TERM);
                    send(pid, Signal::CONT);
                }
            }
        }
        self.uplink.post(Note::Quiet);
    }

    fn take(&mut self, job: Job) {
        match job {
            Job::Run(..) | Job::Launch(_) if self.ending.is_some() => {}
            Job::Run(mut command, done) => match command.process_group(0).spawn() {
                Ok(child) => drop(self.helpers.insert(child.id(), done)),
                Err(error) => drop(done.send(Err(error))),
            },
            Job::Launch(mut launch) => {
                self.launched = true;
                (0..launch.place.procs)
                    .for_each(|local_rank| self.start_rank(&mut launch, local_rank));
            }
            // The ranks alone: it would kill their children, which do not expect it.
            Job::Warn => self.ranks.keys().for_each(|&pid| send(pid, Signal::USR1)),
            Job::End(ending) => self.ending = Some(ending),
            Job::Reap => {}
        }
    }

    fn start_rank(&mut self, launch: &mut Launch, local_rank: u32) {
        let mut preamble = std::mem::take(&mut launch.preamble);
        let (pipes, failure) = match launch.spawn(local_rank) {
            Ok(child) => {
                self.ranks.insert(child.id(), local_rank);
                ([child.stdout.map(OwnedFd::from), child.stderr.map(OwnedFd::from)], None)
            }
            Err(error) => {
                let (code, remedy) = match error.kind() {
                    ErrorKind::NotFound => {
                        (127, "check its name, and that PATH finds it on this node")
                    }
                    _ => (126, "check that it is a program that you may run"),
                };
                let program = &launch.command[0];
                preamble.extend(format!("cannot run {program:?}: {error}; {remedy}\n").bytes());
                ([None, None], Some(Exit::Code(code)))
            }
        };
        for (stream, (pipe, first)) in pipes.into_iter().zip([Vec::new(), preamble]).enumerate() {
            self.uplink.post(Note::Lane(
                Lane::new(local_rank, stream),
                first,
                pipe.map(File::from),
            ));
        }
        if let Some(exit) = failure {
            self.uplink.post(Note::Report(Report::Exited { local_rank, exit }));
        }
    }

    /// Collects the children that have exited, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => (pid.as_raw_pid() as u32, status),
                Ok(None) => return true,
                Err(Errno::INTR) => continue,
                Err(_) => return false,
            };
            let exit = match status.terminating_signal() {
                Some(signal) => Exit::Signal(signal as u8),
                None => Exit::Code(status.exit_status().unwrap_or(1) as u8),
            };
            if let Some(local_rank) = self.ranks.remove(&pid) {
                self.uplink.post(Note::Report(Report::Exited { local_rank, exit }));
            } else if let Some(done) = self.helpers.remove(&pid) {
                let _ = done.send(Ok(exit));
            }
        }
    }
}

impl Launch {
    fn spawn(&self, local_rank: u32) -> io::Result<Child> {
        let spawn = |mut command: Command, args| {
            command
                .args(args)
                .current_dir(&self.folder)
                .env_clear()
                .envs(&self.env)
                .envs(self.place.variables(local_rank))
                .stdin(Stdio::null())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                // So that a script's `kill 0` reaches neither the worker nor another rank.
                .process_group(0)
                .spawn()
        };
        spawn(Command::new(&self.command[0]), &self.command[1..]).or_else(|error| {
            if Errno::from_io_error(&error) != Some(Errno::NOEXEC) {
                return Err(error);
            }
            // A script without `#!`, which every shell and `execvp` would run.
            let mut shell = Command::new("/bin/sh");
            shell.arg("--");
            spawn(shell, &self.command[..])
        })
    }
}

fn send(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        // It may have exited since it was listed.
        let _ = kill_process(pid, signal);
    }
}
