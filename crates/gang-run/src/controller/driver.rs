//! The controller's thread: one poll loop over every worker's link. It never waits for anything
//! else, so heartbeats go on whatever the sinks and the caller do.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use worker_gate::Admission;

use super::event::Event;
use super::input::InputSender;
use super::message::DriverMessage;
use super::output::Output;
use super::state::{GangAction, GangState};
use super::tracker::ProgressTracker;
use super::writer::OutputWriter;
use crate::channel::{Frame, Message, ProtocolError};
use crate::connection::{Connection, SUSPEND_THRESHOLD, heartbeat, max_silence};
use crate::input::Input;
use crate::mailbox::Mailbox;
use crate::message::{FromWorker, MAX_FROM_WORKER, StreamId, ToWorker};

const MAILBOX: Token = Token(usize::MAX - 1);
/// How often the timeouts are checked.
const TICK: Duration = Duration::from_millis(50);
/// Deciding what to do next looks at every node. So it is done at most once in this time for each
/// node, or the work would grow with the number of nodes times the number of their messages.
const SCAN_INTERVAL_PER_NODE: Duration = Duration::from_micros(5);
/// How long a worker that has missed its dismissal gets to come back for it.
const DISMISS_TIMEOUT: Duration = Duration::from_secs(3);

/// The ranks' stdout and stderr, once they have started.
struct Streams {
    writers: [OutputWriter; 2],
    procs: u32,
    unflushed: usize,
}

pub(super) struct Driver {
    poll: Poll,
    mailbox: Mailbox<DriverMessage>,
    inbox: Receiver<DriverMessage>,
    events: Sender<Event>,
    state: GangState,
    progress: ProgressTracker,
    connections: Vec<Connection>,
    /// The connections that have something new to send.
    dirty: BTreeSet<u32>,
    input: Option<Input>,
    input_sender: Option<InputSender>,
    output: Output,
    streams: Option<Streams>,
    dismissal: Option<Dismissal>,
    suspended: bool,
}

#[derive(Clone, Copy)]
struct Dismissal {
    since: Instant,
    deadline: Instant,
}

impl Driver {
    pub(super) fn new(
        state: GangState,
        progress: ProgressTracker,
        input: Option<Input>,
        output: Output,
        events: Sender<Event>,
    ) -> io::Result<(Self, Mailbox<DriverMessage>)> {
        let poll = Poll::new()?;
        let (mailbox, inbox) = Mailbox::new(poll.registry(), MAILBOX)?;
        let connections =
            (0..state.size()).map(|_| Connection::new(MAX_FROM_WORKER, Instant::now())).collect();
        let (dirty, streams, dismissal) = Default::default();
        let driver = Self {
            poll,
            mailbox,
            inbox,
            events,
            state,
            progress,
            connections,
            dirty,
            input,
            input_sender: None,
            output,
            streams,
            dismissal,
            suspended: false,
        };
        let mailbox = driver.mailbox.clone();
        Ok((driver, mailbox))
    }

    pub(super) fn run(mut self) {
        // Room for every link, so that none counts as silent while its data waits to be read.
        let mut events = Events::with_capacity(self.connections.len() + 1);
        let (mut next_tick, mut last_turn) = (Instant::now(), Instant::now());
        let (mut next_scan, mut timeout) = (Instant::now(), TICK);
        loop {
            match self.poll.poll(&mut events, Some(timeout)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return tracing::error!(%error, "the controller cannot poll"),
                Ok(()) => {}
            }
            let now = Instant::now();
            let turn = now - std::mem::replace(&mut last_turn, now);
            if turn >= SUSPEND_THRESHOLD || self.suspended {
                self.connections
                    .iter_mut()
                    .for_each(|connection| connection.discount_pause(turn, now));
                self.state.discount_pause(turn, now);
            }
            for event in events.iter().filter(|event| event.token() != MAILBOX) {
                self.receive(event.token().0 as u32);
            }
            while let Ok(message) = self.inbox.try_recv() {
                self.handle_message(message);
            }
            if now >= next_tick {
                next_tick = now + TICK;
                self.tick(now);
            }
            let is_scan_due = now >= next_scan;
            timeout = if is_scan_due { TICK } else { next_scan - now };
            if is_scan_due {
                next_scan = now + SCAN_INTERVAL_PER_NODE * self.state.size();
            }
            if is_scan_due && self.dismissal.is_none() {
                self.state.advance(now);
            }
            self.act();
            while let Some(frame) = self.input_sender.as_mut().and_then(InputSender::next_frame) {
                self.send(0, frame);
            }
            for node in std::mem::take(&mut self.dirty) {
                self.connections[node as usize].flush();
            }
            if is_scan_due && self.is_dismissed() {
                return;
            }
        }
    }

    fn is_dismissed(&self) -> bool {
        let Some(Dismissal { since, deadline }) = self.dismissal else { return false };
        let now = Instant::now();
        let has_left = |connection: &Connection| {
            let may_redial = !connection.is_delivered()
                && now - connection.last_seen().max(since) < DISMISS_TIMEOUT;
            connection.link().is_none() && !may_redial
        };
        let mut connections = (0..).zip(&self.connections);
        now >= deadline
            || connections
                .all(|(node, connection)| has_left(connection) || !self.state.may_return(node))
    }

    fn handle_message(&mut self, message: DriverMessage) {
        let now = Instant::now();
        match message {
            DriverMessage::Admitted(Admission { rank, link, .. }) => {
                if let Ok(own) = link.local_addr() {
                    self.state.reached_at(own.ip().to_canonical());
                }
                let connection = &mut self.connections[rank as usize];
                if let Err(error) =
                    connection.attach(link, self.poll.registry(), Token(rank as usize))
                {
                    tracing::warn!(node = rank, %error, "cannot watch a worker's link");
                }
                self.progress.job_started();
                self.state.linked(rank, now);
                self.receive(rank);
            }
            DriverMessage::JobStarted => {
                self.progress.job_started();
                self.state.job_started(now);
            }
            DriverMessage::Suspended(suspended) => self.suspended = suspended,
            DriverMessage::Stop => self.state.stop(now),
            DriverMessage::Kill => self.state.kill(now),
            DriverMessage::TimeLimit { limit, overrun } => {
                self.state.set_time_limit(limit, overrun, now)
            }
            DriverMessage::WorkersGone => self.state.workers_gone(now),
            DriverMessage::Dismiss(deadline) => self.dismiss(deadline),
            DriverMessage::Room { rank, stream, bytes } => {
                let Some(Streams { procs, .. }) = self.streams else { return };
                let stream_id = StreamId::new(rank % procs, stream);
                self.send(rank / procs, Frame::control(&ToWorker::Credit { stream_id, bytes }));
            }
            DriverMessage::SinkFailed => self.state.output_failed(now),
            DriverMessage::SinkFlushed => {
                let Some(streams) = &mut self.streams else { return };
                streams.unflushed -= 1;
                if streams.unflushed == 0 {
                    self.state.output_flushed();
                }
            }
        }
    }

    fn dismiss(&mut self, deadline: Instant) {
        self.streams = None;
        self.broadcast(&Frame::control(&ToWorker::Dismiss));
        self.dismissal = Some(Dismissal { since: Instant::now(), deadline });
    }

    fn receive(&mut self, node: u32) {
        let mut messages = Vec::new();
        let connection = &mut self.connections[node as usize];
        let received = connection.receive(&mut messages);
        let (now, last_seen, linked) =
            (Instant::now(), connection.last_seen(), connection.link().is_some());
        self.dirty.insert(node);
        if self.dismissal.is_some() {
            return;
        }
        self.state.last_seen(node, last_seen);
        let taken = messages.into_iter().try_for_each(|message| match message {
            Message::Control(FromWorker::InputCredit { bytes }) => {
                self.input_sender.iter_mut().for_each(|sender| sender.add_credit(bytes));
                Ok(())
            }
            Message::Control(report) => {
                self.progress.report(node, &report);
                self.state.report(node, report, now)
            }
            Message::Blocks(block) => self.state.share(node, block),
            Message::Output(stream_id, bytes) => self.take_output(node, stream_id, &bytes, now),
        });
        if let Err(error) = taken.and(received) {
            tracing::error!(node, %error, "cannot work with a worker");
            self.state.give_up(node, now, now);
        }
        if !linked {
            self.state.unlinked(node, now, now);
        }
    }

    fn take_output(
        &self,
        node: u32,
        stream_id: StreamId,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let Some(Streams { writers, procs, .. }) = &self.streams else { return Ok(()) };
        if stream_id.local_rank() >= *procs {
            return Err(ProtocolError::Malformed);
        }
        let rank = node * procs + stream_id.local_rank();
        if !bytes.is_empty() {
            self.progress.output(rank);
        }
        writers[stream_id.stream()].push(rank, bytes, now)
    }

    fn tick(&mut self, now: Instant) {
        let grace = self.state.grace();
        for (node, connection) in
            (0..).zip(&mut self.connections).filter(|(_, connection)| connection.link().is_some())
        {
            connection.keep_alive(now, heartbeat(grace));
            if now - connection.last_seen() >= max_silence(grace) {
                connection.detach();
                self.state.unlinked(node, connection.last_seen(), now);
            }
        }
        let writers = self.streams.iter().flat_map(|streams| &streams.writers);
        if writers.filter(|writer| writer.has_moved()).count() > 0 {
            self.state.output_moved(now);
        }
    }

    fn act(&mut self) {
        for action in self.state.take_actions() {
            match action {
                GangAction::Broadcast(message) => self.broadcast(&Frame::control(&message)),
                GangAction::Relay(blocks) => self.broadcast(&Frame::blocks(&blocks)),
                GangAction::OpenOutput { procs, window, notice } => {
                    self.open_input();
                    self.open_output(procs, window, notice);
                }
                GangAction::CloseOutput => {
                    self.streams
                        .iter()
                        .flat_map(|streams| &streams.writers)
                        .for_each(OutputWriter::close);
                }
                GangAction::Emit(event) => {
                    tracing::debug!(?event, "gang event");
                    if matches!(event, Event::Ended(_)) {
                        self.streams = None;
                        self.progress.ended();
                    }
                    let _ = self.events.send(event);
                }
            }
        }
    }

    fn open_input(&mut self) {
        let Some(input) = &self.input else { return };
        let (sender, frame) = InputSender::open(input, self.mailbox.clone());
        self.input_sender = Some(sender);
        self.send(0, frame);
    }

    fn open_output(&mut self, procs: u32, window: u32, notice: Option<String>) {
        self.progress.ranks_started(procs);
        let ranks = procs * self.state.size();
        let start = |stream, notice, input| {
            let driver = self.mailbox.clone();
            OutputWriter::start(&self.output, stream, ranks, window, notice, input, driver)
        };
        let stdout = start(0, None, self.input.clone());
        match stdout.and_then(|stdout| Ok([stdout, start(1, notice, None)?])) {
            Ok(writers) => self.streams = Some(Streams { writers, procs, unflushed: 2 }),
            Err(error) => {
                tracing::error!(%error, "cannot start a thread for the output");
                self.state.output_failed(Instant::now());
            }
        }
    }

    fn send(&mut self, node: u32, frame: Frame) {
        self.connections[node as usize].send(frame);
        self.dirty.insert(node);
    }

    fn broadcast(&mut self, frame: &Frame) {
        (0..self.state.size()).for_each(|node| self.send(node, frame.clone()));
    }
}
