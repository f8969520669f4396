//! The thread that starts, signals and reaps every process of a node. One thread does all three, so
//! no child is reaped before it is known, and none is started after the end has begun.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use bounded_command::Reaper;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};

use super::error::print_error;
use super::launch::Launch;
use super::message::DriverMessage;
use super::pty::PseudoTerminal;
use super::spawn::{Spawned, describe_failure};
use super::stdin::Stdin;
use super::usage::UsageMeter;
use super::warning::{self, ProcessInfo};
use crate::limits::FOREVER;
use crate::mailbox::Mailbox;
use crate::message::{Exit, FromWorker, StreamId};

/// What the ranks leave behind has this long to finish by itself, as a `tee` of their output will,
/// and then this long between `SIGTERM` and `SIGKILL`.
const LEFTOVERS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));
/// A process that outlives `SIGKILL` this long is stuck in the kernel, or is another user's.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub(super) struct SignalSchedule {
    /// When to send `SIGTERM`. No process gets it from us twice.
    pub(super) term_at: Instant,
    pub(super) kill_at: Instant,
}

enum ProcessRequest {
    Run(Command, Sender<io::Result<Exit>>),
    Launch(Box<Launch>),
    Warn,
    End(SignalSchedule),
    MarkSignalled,
    Reap,
    MeasureUsage,
    Reset,
}

#[derive(Clone)]
pub(super) struct ProcessHandle(Sender<ProcessRequest>);

impl ProcessHandle {
    pub(super) fn start(reaper: Reaper, driver: Mailbox<DriverMessage>) -> io::Result<Self> {
        let (requests, queue) = mpsc::channel();
        let (ranks, helpers, signalled) = Default::default();
        let manager = ProcessManager {
            reaper,
            driver,
            ranks,
            helpers,
            signalled,
            all_signalled: false,
            launched: false,
            schedule: None,
            is_quiet: false,
            meter: None,
            terminal: None,
        };
        thread::Builder::new().name("processes".into()).spawn(move || manager.run(&queue))?;
        Ok(Self(requests))
    }

    /// Runs a process that is not a rank.
    pub(super) fn run(&self, command: Command) -> Receiver<io::Result<Exit>> {
        let (done, exit) = mpsc::channel();
        self.request(ProcessRequest::Run(command, done));
        exit
    }

    pub(super) fn launch(&self, launch: Launch) {
        self.request(ProcessRequest::Launch(Box::new(launch)));
    }

    pub(super) fn warn(&self) {
        self.request(ProcessRequest::Warn);
    }

    /// Ends every process, and then posts [`DriverMessage::Quiet`]. A later call changes the times.
    pub(super) fn end(&self, schedule: SignalSchedule) {
        self.request(ProcessRequest::End(schedule));
    }

    /// Notes that every process has had `SIGTERM` from outside, so that none gets it again.
    pub(super) fn mark_signalled(&self) {
        self.request(ProcessRequest::MarkSignalled);
    }

    /// To be called on `SIGCHLD`.
    pub(super) fn reap(&self) {
        self.request(ProcessRequest::Reap);
    }

    /// Starts to report what the processes use.
    pub(super) fn measure_usage(&self) {
        self.request(ProcessRequest::MeasureUsage);
    }

    /// Allows new ranks, after [`DriverMessage::Quiet`].
    pub(super) fn reset(&self) {
        self.request(ProcessRequest::Reset);
    }

    fn request(&self, request: ProcessRequest) {
        let _ = self.0.send(request);
    }
}

struct ProcessManager {
    reaper: Reaper,
    driver: Mailbox<DriverMessage>,
    /// Local ranks, by process id.
    ranks: HashMap<u32, u32>,
    helpers: HashMap<u32, Sender<io::Result<Exit>>>,
    /// The processes that have had `SIGTERM`.
    signalled: HashSet<u32>,
    /// `SIGTERM` has gone to the whole tree once.
    all_signalled: bool,
    launched: bool,
    schedule: Option<SignalSchedule>,
    /// Every process has been ended, and the driver has been told.
    is_quiet: bool,
    meter: Option<UsageMeter>,
    terminal: Option<Arc<PseudoTerminal>>,
}

impl ProcessManager {
    fn run(mut self, requests: &Receiver<ProcessRequest>) {
        loop {
            let timeout = match (self.schedule, &self.meter) {
                _ if self.is_quiet => FOREVER,
                (Some(_), _) => TICK,
                (None, Some(meter)) => meter.next_sample.saturating_duration_since(Instant::now()),
                (None, None) => FOREVER,
            };
            match requests.recv_timeout(timeout) {
                Ok(request) => self.handle(request),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if !self.is_quiet {
                self.advance();
            }
        }
    }

    fn advance(&mut self) {
        let any_left = self.reap();
        let now = Instant::now();
        if self.meter.as_ref().is_some_and(|meter| now >= meter.next_sample) {
            self.report_usage(&if any_left { self.reaper.descendants() } else { Vec::new() });
        }
        if self.launched && self.ranks.is_empty() {
            let term_at = now + LEFTOVERS.0;
            self.schedule.get_or_insert(SignalSchedule { term_at, kill_at: term_at + LEFTOVERS.1 });
        }
        let Some(schedule) = self.schedule else { return };
        if !any_left || now >= schedule.kill_at + KILL_TIMEOUT {
            if any_left {
                print_error(&format!(
                    "cannot end processes {:?}; tell the site's administrators",
                    self.reaper.descendants()
                ));
            }
            self.report_usage(&[]);
            self.is_quiet = true;
            self.driver.post(DriverMessage::Quiet { stuck: any_left });
        } else if now >= schedule.kill_at {
            self.reaper.descendants().into_iter().for_each(|pid| send(pid, Signal::KILL));
        } else if now >= schedule.term_at {
            // After the first round only orphans get it: what a handler starts is its cleanup.
            let all = !std::mem::replace(&mut self.all_signalled, true);
            let pids = if all { self.reaper.descendants() } else { self.reaper.children() };
            for pid in pids.into_iter().filter(|&pid| self.signalled.insert(pid)) {
                send(pid, Signal::TERM);
                send(pid, Signal::CONT);
            }
            self.terminal.as_deref().and_then(PseudoTerminal::hang_up_idle_shell);
        }
    }

    fn report_usage(&mut self, live: &[u32]) {
        if let Some(usage) = self.meter.as_mut().and_then(|meter| meter.sample(live)) {
            self.driver.post(DriverMessage::Report(FromWorker::Usage(usage)));
        }
    }

    fn handle(&mut self, request: ProcessRequest) {
        match request {
            ProcessRequest::Run(..) | ProcessRequest::Launch(_) if self.schedule.is_some() => {}
            ProcessRequest::Run(mut command, done) => match command.process_group(0).spawn() {
                Ok(child) => drop(self.helpers.insert(child.id(), done)),
                Err(error) => drop(done.send(Err(error))),
            },
            ProcessRequest::Launch(mut launch) => {
                self.launched = true;
                if let Stdin::Terminal(terminal) = &launch.stdin {
                    self.terminal = Some(terminal.clone());
                }
                (0..launch.layout.procs)
                    .for_each(|local_rank| self.start_rank(&mut launch, local_rank));
            }
            ProcessRequest::Warn => self.warn(),
            ProcessRequest::MarkSignalled => {
                self.signalled.extend(self.reaper.descendants());
                self.all_signalled = true;
            }
            ProcessRequest::End(schedule) => self.schedule = Some(schedule),
            ProcessRequest::Reap => {}
            ProcessRequest::MeasureUsage => self.meter = Some(UsageMeter::new()),
            ProcessRequest::Reset => {
                self.signalled.clear();
                (self.all_signalled, self.launched, self.is_quiet) = (false, false, false);
                self.schedule = None;
            }
        }
    }

    fn warn(&self) {
        let descendants = self.reaper.descendants().into_iter();
        let processes: Vec<_> = descendants.filter_map(ProcessInfo::read).collect();
        let recipients = self.ranks.keys().flat_map(|&rank| warning::recipients(rank, &processes));
        recipients.for_each(|pid| send(pid, Signal::USR1));
    }

    fn start_rank(&mut self, launch: &mut Launch, local_rank: u32) {
        let mut preamble = std::mem::take(&mut launch.preamble);
        let driver = self.driver.clone();
        let on_abort = move |code| {
            let exit = Exit::Code(code);
            driver.post(DriverMessage::Report(FromWorker::Exited { local_rank, exit }));
        };
        let (pipes, failure) = match launch.spawn(local_rank, on_abort) {
            Ok(Spawned { child, outputs }) => {
                self.ranks.insert(child.id(), local_rank);
                (outputs, None)
            }
            Err(error) => {
                let (code, message) = describe_failure(&launch.command, &error);
                preamble.extend(message.bytes());
                ([None, None], Some(Exit::Code(code)))
            }
        };
        for (stream, (pipe, first)) in pipes.into_iter().zip([Vec::new(), preamble]).enumerate() {
            self.driver.post(DriverMessage::Pipe(StreamId::new(local_rank, stream), first, pipe));
        }
        if let Some(exit) = failure {
            self.driver.post(DriverMessage::Report(FromWorker::Exited { local_rank, exit }));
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
                self.driver.post(DriverMessage::Report(FromWorker::Exited { local_rank, exit }));
            } else if let Some(done) = self.helpers.remove(&pid) {
                let _ = done.send(Ok(exit));
            }
        }
    }
}

fn send(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        // It may have exited since it was listed.
        let _ = kill_process(pid, signal);
    }
}
