//! The controller's thread: one poll loop over every worker's link. It never waits for anything
//! else, so heartbeats go on whatever the sinks and the caller do.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Token};
use worker_gate::Admission;

use super::conductor::{Action, Conductor};
use super::pump::Pump;
use super::{Event, Output};
use crate::channel::{Frame, Message, Violation};
use crate::mailbox::Mailbox;
use crate::message::{Lane, MAX_REPORT, Order};
use crate::wire::{STOPPED, Wire, heartbeat, max_silence};

const MAILBOX: Token = Token(usize::MAX - 1);
/// The longest that a clock goes unread.
const TICK: Duration = Duration::from_millis(50);
/// How long a worker that has missed its dismissal gets to come back for it.
const LAST_REDIAL: Duration = Duration::from_secs(3);

pub(super) enum Note {
    Admitted(Admission),
    JobStarted,
    Suspended(bool),
    TimeLimit {
        limit: Option<Duration>,
        overrun: Duration,
    },
    Stop,
    Kill,
    WorkersGone,
    Dismiss(Instant),
    /// A pump has made room for more of a rank's output.
    Room {
        rank: u32,
        stream: usize,
        bytes: u32,
    },
    SinkFailed,
    SinkFlushed,
}

/// The ranks' stdout and stderr, once they have started.
struct Streams {
    pumps: [Pump; 2],
    procs: u32,
    unflushed: usize,
}

pub(super) struct Hub {
    poll: Poll,
    mailbox: Mailbox<Note>,
    notes: Receiver<Note>,
    events: Sender<Event>,
    conductor: Conductor,
    wires: Vec<Wire>,
    /// The wires that have something new to send.
    dirty: BTreeSet<u32>,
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

impl Hub {
    pub(super) fn new(
        conductor: Conductor,
        output: Output,
        events: Sender<Event>,
    ) -> io::Result<(Self, Mailbox<Note>)> {
        let poll = Poll::new()?;
        let (mailbox, notes) = Mailbox::new(poll.registry(), MAILBOX)?;
        let wires = (0..conductor.size()).map(|_| Wire::new(MAX_REPORT, Instant::now())).collect();
        let (dirty, streams, dismissal) = Default::default();
        let hub = Self {
            poll,
            mailbox,
            notes,
            events,
            conductor,
            wires,
            dirty,
            output,
            streams,
            dismissal,
            suspended: false,
        };
        let mailbox = hub.mailbox.clone();
        Ok((hub, mailbox))
    }

    pub(super) fn run(mut self) {
        // Room for every link, so that none is judged silent while its words wait to be read.
        let mut events = Events::with_capacity(self.wires.len() + 1);
        let (mut next_tick, mut last_turn) = (Instant::now(), Instant::now());
        while !self.is_dismissed() {
            match self.poll.poll(&mut events, Some(TICK)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return tracing::error!(%error, "the controller cannot poll"),
                Ok(()) => {}
            }
            let now = Instant::now();
            let turn = now - std::mem::replace(&mut last_turn, now);
            if turn >= STOPPED || self.suspended {
                self.wires.iter_mut().for_each(|wire| wire.excuse(turn, now));
                self.conductor.excuse(turn, now);
            }
            for event in events.iter().filter(|event| event.token() != MAILBOX) {
                self.receive(event.token().0 as u32);
            }
            while let Ok(note) = self.notes.try_recv() {
                self.take_note(note);
            }
            if now >= next_tick {
                next_tick = now + TICK;
                self.tick(now);
            }
            if self.dismissal.is_none() {
                self.conductor.advance(now);
            }
            self.act();
            for node in std::mem::take(&mut self.dirty) {
                self.wires[node as usize].flush();
            }
        }
    }

    fn is_dismissed(&self) -> bool {
        let Some(Dismissal { since, deadline }) = self.dismissal else { return false };
        let now = Instant::now();
        let has_left = |wire: &Wire| {
            let may_redial = !wire.is_delivered() && now - wire.heard().max(since) < LAST_REDIAL;
            wire.link().is_none() && !may_redial
        };
        let mut wires = (0..).zip(&self.wires);
        now >= deadline
            || wires.all(|(node, wire)| has_left(wire) || !self.conductor.may_return(node))
    }

    fn take_note(&mut self, note: Note) {
        let now = Instant::now();
        match note {
            Note::Admitted(Admission { rank, link, .. }) => {
                if let Ok(own) = link.local_addr() {
                    self.conductor.reached_at(own.ip().to_canonical());
                }
                let wire = &mut self.wires[rank as usize];
                if let Err(error) = wire.attach(link, self.poll.registry(), Token(rank as usize)) {
                    tracing::warn!(node = rank, %error, "cannot watch a worker's link");
                }
                self.conductor.linked(rank, now);
                self.receive(rank);
            }
            Note::JobStarted => self.conductor.job_started(now),
            Note::Suspended(suspended) => self.suspended = suspended,
            Note::Stop => self.conductor.stop(now),
            Note::Kill => self.conductor.kill(now),
            Note::TimeLimit { limit, overrun } => {
                self.conductor.set_time_limit(limit, overrun, now)
            }
            Note::WorkersGone => self.conductor.workers_gone(now),
            Note::Dismiss(deadline) => self.dismiss(deadline),
            Note::Room { rank, stream, bytes } => {
                let Some(Streams { procs, .. }) = self.streams else { return };
                let lane = Lane::new(rank % procs, stream);
                self.send(rank / procs, Frame::control(&Order::Credit { lane, bytes }));
            }
            Note::SinkFailed => self.conductor.output_failed(now),
            Note::SinkFlushed => {
                let Some(streams) = &mut self.streams else { return };
                streams.unflushed -= 1;
                if streams.unflushed == 0 {
                    self.conductor.output_flushed();
                }
            }
        }
    }

    fn dismiss(&mut self, deadline: Instant) {
        self.streams = None;
        self.broadcast(&Frame::control(&Order::Dismiss));
        self.dismissal = Some(Dismissal { since: Instant::now(), deadline });
    }

    fn receive(&mut self, node: u32) {
        let mut messages = Vec::new();
        let wire = &mut self.wires[node as usize];
        let received = wire.receive(&mut messages);
        let (now, heard, linked) = (Instant::now(), wire.heard(), wire.link().is_some());
        self.dirty.insert(node);
        if self.dismissal.is_some() {
            return;
        }
        self.conductor.heard(node, heard);
        let taken = messages.into_iter().try_for_each(|message| match message {
            Message::Control(report) => self.conductor.report(node, report, now),
            Message::Blocks(block) => self.conductor.share(node, block),
            Message::Output(lane, bytes) => self.take_output(node, lane, &bytes, now),
        });
        if let Err(violation) = taken.and(received) {
            tracing::error!(node, %violation, "cannot work with a worker");
            self.conductor.give_up(node, now, now);
        }
        if !linked {
            self.conductor.unlinked(node, now, now);
        }
    }

    fn take_output(
        &self,
        node: u32,
        lane: Lane,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), Violation> {
        let Some(Streams { pumps, procs, .. }) = &self.streams else { return Ok(()) };
        if lane.local_rank() >= *procs {
            return Err(Violation::Malformed);
        }
        pumps[lane.stream()].push(node * procs + lane.local_rank(), bytes, now)
    }

    fn tick(&mut self, now: Instant) {
        let grace = self.conductor.grace();
        for (node, wire) in (0..).zip(&mut self.wires).filter(|(_, wire)| wire.link().is_some()) {
            wire.keep_alive(now, heartbeat(grace));
            if now - wire.heard() >= max_silence(grace) {
                wire.detach();
                self.conductor.unlinked(node, wire.heard(), now);
            }
        }
        let pumps = self.streams.iter().flat_map(|streams| &streams.pumps);
        if pumps.filter(|pump| pump.has_moved()).count() > 0 {
            self.conductor.output_moved(now);
        }
    }

    fn act(&mut self) {
        for action in self.conductor.take_actions() {
            match action {
                Action::Broadcast(order) => self.broadcast(&Frame::control(&order)),
                Action::Relay(blocks) => self.broadcast(&Frame::blocks(&blocks)),
                Action::OpenOutput { procs, window } => self.open_output(procs, window),
                Action::CloseOutput => {
                    self.streams.iter().flat_map(|streams| &streams.pumps).for_each(Pump::close);
                }
                Action::Emit(event) => {
                    tracing::debug!(?event, "gang event");
                    if matches!(event, Event::Ended(_)) {
                        self.streams = None;
                    }
                    let _ = self.events.send(event);
                }
            }
        }
    }

    fn open_output(&mut self, procs: u32, window: u32) {
        let ranks = procs * self.conductor.size();
        let start = |stream| Pump::start(&self.output, stream, ranks, window, self.mailbox.clone());
        match start(0).and_then(|stdout| Ok([stdout, start(1)?])) {
            Ok(pumps) => self.streams = Some(Streams { pumps, procs, unflushed: 2 }),
            Err(error) => {
                tracing::error!(%error, "cannot start a thread for the output");
                self.conductor.output_failed(Instant::now());
            }
        }
    }

    fn send(&mut self, node: u32, frame: Frame) {
        self.wires[node as usize].send(frame);
        self.dirty.insert(node);
    }

    fn broadcast(&mut self, frame: &Frame) {
        (0..self.conductor.size()).for_each(|node| self.send(node, frame.clone()));
    }
}
