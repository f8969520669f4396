//! The main thread of a worker's inner process: one poll loop over the link, the ranks' pipes and
//! signals. All that can block is on other threads, so it always keeps its heartbeat and its grace.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{mem, thread};

use bounded_command::Reaper;
use mio::{Events, Poll, Token};

use super::activity::ActivityWatch;
use super::dial;
use super::error::{WorkerError, system_error};
use super::external::{ExternalEvents, GUARD_DIED, node_rank};
use super::message::DriverMessage;
use super::pipes::OutputPipes;
use super::pmi::{self, PmiTask, Role};
use super::processes::ProcessHandle;
use super::rank_input::RankInput;
use super::shutdown::Shutdown;
use super::startup::{Startup, StartupMessage};
use crate::channel::{Frame, Message, ProtocolError};
use crate::connection::{Connection, SUSPEND_THRESHOLD, heartbeat, max_silence};
use crate::input::InputMessage;
use crate::mailbox::Mailbox;
use crate::message::{FromWorker, MAX_TO_WORKER, StreamId, ToWorker, WorkerOptions};
use crate::os_text::OsText;
use crate::plan::Plan;
use crate::ticket::Ticket;

/// Lower tokens are the ranks' output streams.
const LINK: Token = Token(1 << 30);
const EXTERNAL: Token = Token(LINK.0 + 1);
const MAILBOX: Token = Token(LINK.0 + 2);

#[derive(PartialEq)]
enum DrainState {
    Working,
    Quiet,
    Drained,
}

struct Driver {
    poll: Poll,
    mailbox: Mailbox<DriverMessage>,
    inbox: Receiver<DriverMessage>,
    external: ExternalEvents,
    ticket: Ticket,
    node: u32,
    /// The node's tasks, until the startup thread takes them.
    tasks: Vec<PmiTask>,
    connection: Connection,
    redial: Sender<()>,
    /// Since when there has been no link, and why the last attempt failed.
    dialing: Option<(Instant, String)>,
    address: IpAddr,
    processes: ProcessHandle,
    startup: Option<Sender<StartupMessage>>,
    input: Option<RankInput>,
    pipes: OutputPipes,
    activity: Option<ActivityWatch>,
    drain: DrainState,
    /// Some process has outlived `SIGKILL`.
    has_stuck_process: bool,
    shutdown: Shutdown,
}

/// Works until the worker is dismissed, or cannot go on.
pub(super) fn run(ticket_path: &Path) -> Result<(), WorkerError> {
    // The grace counts from here, however long the ticket takes to show.
    let connection = Connection::new(MAX_TO_WORKER, Instant::now());
    let poll = Poll::new().map_err(system_error)?;
    let mut external = ExternalEvents::watch(poll.registry(), EXTERNAL).map_err(system_error)?;
    let ticket = external.wait_for_ticket(ticket_path)?;
    let node = node_rank(&ticket)?;
    let Role::Worker { tasks, helpers: _helpers } = pmi::join(&ticket, node, &mut external)? else {
        return Ok(());
    };
    let driver =
        Driver::new(poll, external, connection, ticket, node, tasks).map_err(system_error)?;
    driver.run().map_err(|error| format!("node {node}: {error}"))
}

impl Driver {
    fn new(
        poll: Poll,
        external: ExternalEvents,
        connection: Connection,
        ticket: Ticket,
        node: u32,
        tasks: Vec<PmiTask>,
    ) -> io::Result<Self> {
        let (mailbox, inbox) = Mailbox::new(poll.registry(), MAILBOX)?;
        Ok(Self {
            redial: dial::start(&ticket, node, mailbox.clone())?,
            dialing: Some((connection.last_seen(), String::new())),
            address: Ipv4Addr::LOCALHOST.into(),
            processes: ProcessHandle::start(
                Reaper::new().map_err(io::Error::other)?,
                mailbox.clone(),
            )?,
            startup: None,
            input: None,
            pipes: OutputPipes::default(),
            activity: None,
            drain: DrainState::Working,
            has_stuck_process: false,
            shutdown: Shutdown::new(ticket.grace),
            poll,
            mailbox,
            inbox,
            external,
            ticket,
            node,
            tasks,
            connection,
        })
    }

    fn run(mut self) -> Result<(), WorkerError> {
        let mut events = Events::with_capacity(1024);
        let mut last_turn = Instant::now();
        loop {
            // The controller's ping usually comes first, so an idle worker wakes once for each.
            let tick = heartbeat(self.ticket.grace) * 5 / 4;
            let tick = self.activity.as_ref().map_or(tick, |watch| tick.min(watch.interval()));
            let left = self.ticket.grace.saturating_sub(self.connection.last_seen().elapsed());
            let tick =
                if self.shutdown.has_begun() { Duration::from_millis(25) } else { tick.min(left) };
            match self.poll.poll(&mut events, Some(tick)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled.map_err(system_error)?,
            }
            let now = Instant::now();
            let turn = now - mem::replace(&mut last_turn, now);
            if turn >= SUSPEND_THRESHOLD {
                self.connection.discount_pause(turn, now);
            }
            for event in &events {
                match event.token() {
                    LINK => self.receive(),
                    EXTERNAL => self.take_external_events(),
                    MAILBOX => {}
                    stream_id => self.pipes.wake(stream_id),
                }
            }
            self.notice_sigterm();
            while let Ok(message) = self.inbox.try_recv() {
                self.handle_message(message);
            }
            self.pass_on_output(turn);
            self.check_link(now);
            self.connection.flush();

            let delivered = self.drain == DrainState::Drained && self.connection.is_delivered();
            let unlinked_since = self.dialing.as_ref().map(|(since, _)| *since);
            let quiet = self.drain != DrainState::Working;
            if let Some(result) = self.shutdown.result(now, quiet, delivered, unlinked_since) {
                return result;
            }
        }
    }

    fn take_external_events(&mut self) {
        let guard = self.external.drain();
        if guard.all_got_sigterm {
            self.processes.mark_signalled();
        }
        if guard.got_sigterm {
            self.terminate(false);
        }
        if guard.is_dead {
            self.leave(GUARD_DIED.into());
        }
        self.notice_sigterm();
        self.processes.reap();
    }

    fn notice_sigterm(&mut self) {
        if self.external.is_terminated() {
            self.terminate(true);
        }
    }

    fn handle_message(&mut self, message: DriverMessage) {
        match message {
            DriverMessage::Linked(link) => {
                self.address =
                    link.local_addr().map_or(self.address, |own| own.ip().to_canonical());
                self.dialing = None;
                if let Err(error) = self.connection.attach(link, self.poll.registry(), LINK) {
                    self.leave(system_error(error));
                }
                self.receive();
            }
            DriverMessage::NotLinked(why) => {
                self.dialing.iter_mut().for_each(|(_, last)| last.clone_from(&why))
            }
            DriverMessage::Share(block) => self.connection.send(Frame::blocks(&block)),
            DriverMessage::Failed(error) => self.leave(error),
            DriverMessage::Report(report) => {
                if matches!(report, FromWorker::Exited { .. }) {
                    self.external.wait_for_expected_sigterm();
                }
                self.notice_sigterm();
                self.report(&report);
            }
            DriverMessage::Pipe(stream_id, first, pipe) => {
                if let Err(error) = self.pipes.add(stream_id, first, pipe, self.poll.registry()) {
                    self.leave(system_error(error));
                }
            }
            DriverMessage::Quiet { stuck } => {
                self.has_stuck_process = stuck;
                self.drain = DrainState::Quiet;
                self.pipes.finish();
                self.report(&FromWorker::Quiet);
            }
        }
    }

    fn receive(&mut self) {
        let mut messages = Vec::new();
        let received = self.connection.receive(&mut messages);
        let handled = messages.into_iter().try_for_each(|message| match message {
            Message::Control(message) => self.handle_control(message),
            Message::Blocks(blocks) => self.tell_startup(StartupMessage::Gathered(blocks)),
            Message::Output(StreamId::INPUT, bytes) if bytes.is_empty() => {
                self.send_input(InputMessage::End)
            }
            Message::Output(StreamId::INPUT, bytes) => self.send_input(InputMessage::Bytes(bytes)),
            Message::Output(..) => Err(ProtocolError::Malformed),
        });
        if let Err(error) = handled.and(received) {
            self.leave(format!("cannot work with the controller: {error}"));
        }
    }

    fn handle_control(&mut self, message: ToWorker) -> Result<(), ProtocolError> {
        match message {
            ToWorker::Prepare { .. } if self.startup.is_some() => {
                return Err(ProtocolError::Malformed);
            }
            ToWorker::Prepare { plan, nodes, secrets_file, options } => {
                if let Err(error) = self.prepare(plan, nodes, secrets_file, options) {
                    self.leave(system_error(error));
                }
            }
            ToWorker::OpenInput { terminal } => {
                match RankInput::open(terminal, self.mailbox.clone()) {
                    Ok(input) => self.input = Some(input),
                    Err(error) => self.leave(format!(
                        "cannot create a pipe or a terminal for rank 0: {error}; \
                     check the job's limits, and that the node has /dev/pts"
                    )),
                }
            }
            ToWorker::Resize(size) => self.send_input(InputMessage::Resize(size))?,
            ToWorker::Start { master, window, shared_cpus } => {
                self.pipes.window = window;
                self.activity.iter_mut().for_each(ActivityWatch::start);
                let stdin = self.input.as_mut().map(|input| mem::take(&mut input.stdin));
                let stdin = stdin.unwrap_or_default();
                self.tell_startup(StartupMessage::Start { master, shared_cpus, stdin })?;
            }
            ToWorker::Credit { stream_id, bytes } => self.pipes.credit(stream_id, bytes),
            ToWorker::Warn => self.processes.warn(),
            ToWorker::Stop { timeout, relayed } => {
                self.processes.end(self.shutdown.stop(timeout, relayed, Instant::now()));
            }
            ToWorker::Restart => self.restart()?,
            ToWorker::Dismiss => self.processes.end(self.shutdown.dismiss(Instant::now())),
        }
        Ok(())
    }

    fn restart(&mut self) -> Result<(), ProtocolError> {
        if self.drain != DrainState::Drained {
            return Err(ProtocolError::Malformed);
        } else if self.has_stuck_process {
            self.leave("cannot restart the ranks while a process of theirs is left".into());
        }
        if self.shutdown.has_begun() {
            // The controller had not yet heard of this, and waits for the node to drain again.
            self.report(&FromWorker::Drained);
            return Ok(());
        }
        (self.drain, self.shutdown) = (DrainState::Working, Shutdown::new(self.ticket.grace));
        self.activity.iter_mut().for_each(ActivityWatch::stop);
        self.processes.reset();
        self.tell_startup(StartupMessage::Restart)
    }

    fn send_input(&self, message: InputMessage) -> Result<(), ProtocolError> {
        self.input.as_ref().map(|input| input.send(message)).ok_or(ProtocolError::Malformed)
    }

    fn tell_startup(&self, message: StartupMessage) -> Result<(), ProtocolError> {
        let _ = self.startup.as_ref().ok_or(ProtocolError::Malformed)?.send(message);
        Ok(())
    }

    fn prepare(
        &mut self,
        plan: Box<Plan>,
        nodes: u32,
        secrets: Option<OsText>,
        options: Option<WorkerOptions>,
    ) -> io::Result<()> {
        if options.is_some() {
            self.processes.measure_usage();
        }
        let WorkerOptions { max_restarts, hang_timeout } = options.unwrap_or_default();
        self.activity = hang_timeout.map(ActivityWatch::new).transpose()?;
        let (sender, messages) = mpsc::channel();
        self.startup = Some(sender);
        let startup = Startup {
            run_id: self.ticket.allocation.to_string(),
            tasks: mem::take(&mut self.tasks),
            epoch: self.ticket.epoch,
            max_restarts,
            heartbeat_file: self.activity.as_ref().map(|watch| watch.heartbeat_file().into()),
            node: self.node,
            nodes,
            address: self.address,
            processes: self.processes.clone(),
            driver: self.mailbox.clone(),
            messages,
        };
        let run = move || startup.run(&plan, secrets.map(OsText::into_path));
        thread::Builder::new().name("preflight".into()).spawn(run).map(drop)
    }

    fn pass_on_output(&mut self, turn: Duration) {
        let had_output = self.pipes.forward(|frame| self.connection.send(frame));
        if let Some(is_idle) = self.activity.as_mut().and_then(|it| it.update(turn, had_output)) {
            self.report(&FromWorker::Idle(is_idle));
        }
        if self.drain == DrainState::Quiet && self.pipes.is_empty() {
            self.drain = DrainState::Drained;
            self.report(&FromWorker::Drained);
        }
    }

    fn check_link(&mut self, now: Instant) {
        let (grace, silence) = (self.ticket.grace, now - self.connection.last_seen());
        self.connection.keep_alive(now, heartbeat(grace));
        if silence >= max_silence(grace) {
            self.connection.detach();
        }
        if self.connection.link().is_none() && self.dialing.is_none() {
            self.dialing = Some((now, String::new()));
            let _ = self.redial.send(());
        }
        if silence >= grace && !self.shutdown.is_leaving() {
            let why =
                self.dialing.as_ref().map(|(_, why)| why.as_str()).filter(|why| !why.is_empty());
            let why = why.unwrap_or("it did not answer; check the network between the two hosts");
            self.leave(format!("no controller for {grace:?}, so the worker gave up: {why}"));
        }
    }

    fn terminate(&mut self, first_hand: bool) {
        if !self.shutdown.is_terminated() {
            self.report(&FromWorker::Terminated);
        }
        if let Some(schedule) = self.shutdown.terminate(first_hand, Instant::now()) {
            self.processes.end(schedule);
        }
    }

    fn leave(&mut self, error: WorkerError) {
        if !self.shutdown.is_leaving() {
            self.report(&FromWorker::Leaving);
            self.processes.end(self.shutdown.leave(error, Instant::now()));
        }
    }

    fn report(&mut self, report: &FromWorker) {
        self.connection.send(Frame::control(report));
    }
}
