//! The main thread of a worker's inner process: one poll loop over the link, the ranks' pipes and
//! signals. All that can block is on other threads, so it always keeps its heartbeat and its grace.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use bounded_command::Reaper;
use mio::{Events, Poll, Token};
use worker_gate::Link;

use super::crew::Crew;
use super::farewell::Farewell;
use super::inputs::{Inputs, KEEPER_DIED, Lifeline, node_rank};
use super::lanes::Lanes;
use super::script::{Cue, Script};
use super::{Complaint, dial, system_refused};
use crate::channel::{Frame, Message, Violation};
use crate::mailbox::Mailbox;
use crate::message::{Lane, MAX_ORDER, Order, Report};
use crate::os_text::OsText;
use crate::wire::{STOPPED, Wire, heartbeat, max_silence};
use crate::{Plan, Ticket};

/// Lower tokens are lanes.
const LINK: Token = Token(1 << 30);
const INPUTS: Token = Token(LINK.0 + 1);
const MAILBOX: Token = Token(LINK.0 + 2);

pub(super) enum Note {
    Linked(Link),
    /// An attempt to dial failed, and there will be another.
    NotLinked(String),
    Failed(Complaint),
    Report(Report),
    /// This node's block of an all-gather.
    Share(Vec<u8>),
    /// A rank's stream: some first bytes, and then a pipe.
    Lane(Lane, Vec<u8>, Option<File>),
    Quiet,
}

#[derive(PartialEq)]
enum Stage {
    Working,
    Quiet,
    Drained,
}

struct Uplink {
    poll: Poll,
    mailbox: Mailbox<Note>,
    notes: Receiver<Note>,
    inputs: Inputs,
    ticket: Ticket,
    node: u32,
    wire: Wire,
    redial: Sender<()>,
    /// Since when there has been no link, and why the last attempt failed.
    dialling: Option<(Instant, String)>,
    address: IpAddr,
    crew: Crew,
    script: Option<Sender<Cue>>,
    lanes: Lanes,
    stage: Stage,
    farewell: Farewell,
}

/// Works until the worker is dismissed, or cannot go on.
pub(super) fn run(ticket_path: &Path) -> Result<(), Complaint> {
    // The grace counts from here, however long the ticket takes to show.
    let wire = Wire::new(MAX_ORDER, Instant::now());
    let poll = Poll::new().map_err(system_refused)?;
    let mut inputs = Inputs::watch(poll.registry(), INPUTS).map_err(system_refused)?;
    let ticket = inputs.wait_for_ticket(ticket_path)?;
    let node = node_rank(&ticket)?;
    let uplink = Uplink::new(poll, inputs, wire, ticket, node).map_err(system_refused)?;
    uplink.run().map_err(|complaint| format!("node {node}: {complaint}"))
}

impl Uplink {
    fn new(poll: Poll, inputs: Inputs, wire: Wire, ticket: Ticket, node: u32) -> io::Result<Self> {
        let (mailbox, notes) = Mailbox::new(poll.registry(), MAILBOX)?;
        Ok(Self {
            redial: dial::start(&ticket, node, mailbox.clone())?,
            dialling: Some((wire.heard(), String::new())),
            address: Ipv4Addr::LOCALHOST.into(),
            crew: Crew::start(Reaper::new().map_err(io::Error::other)?, mailbox.clone())?,
            script: None,
            lanes: Lanes::default(),
            stage: Stage::Working,
            farewell: Farewell::new(ticket.grace),
            poll,
            mailbox,
            notes,
            inputs,
            ticket,
            node,
            wire,
        })
    }

    fn run(mut self) -> Result<(), Complaint> {
        let mut events = Events::with_capacity(1024);
        let mut last_turn = Instant::now();
        loop {
            // A whole fraction of the heartbeat, so that pings keep their pace.
            let tick = heartbeat(self.ticket.grace) / 2;
            let left = self.ticket.grace.saturating_sub(self.wire.heard().elapsed());
            let tick =
                if self.farewell.has_begun() { Duration::from_millis(25) } else { tick.min(left) };
            match self.poll.poll(&mut events, Some(tick)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled.map_err(system_refused)?,
            }
            let now = Instant::now();
            let turn = now - std::mem::replace(&mut last_turn, now);
            if turn >= STOPPED {
                self.wire.excuse(turn, now);
            }
            for event in &events {
                match event.token() {
                    LINK => self.receive(),
                    INPUTS => self.take_inputs(),
                    MAILBOX => {}
                    lane => self.lanes.wake(lane),
                }
            }
            self.notice_sigterm();
            while let Ok(note) = self.notes.try_recv() {
                self.take_note(note);
            }
            self.pass_on_output();
            self.watch_the_link(now);
            self.wire.flush();

            let delivered = self.stage == Stage::Drained && self.wire.is_delivered();
            let unlinked_since = self.dialling.as_ref().map(|(since, _)| *since);
            let quiet = self.stage != Stage::Working;
            if let Some(result) = self.farewell.result(now, quiet, delivered, unlinked_since) {
                return result;
            }
        }
    }

    fn take_inputs(&mut self) {
        match self.inputs.drain() {
            Lifeline::Nothing => {}
            Lifeline::Terminated => self.terminate(false),
            Lifeline::Cut => self.leave(KEEPER_DIED.into()),
        }
        self.notice_sigterm();
        self.crew.reap();
    }

    fn notice_sigterm(&mut self) {
        if self.inputs.is_terminated() {
            self.terminate(true);
        }
    }

    fn take_note(&mut self, note: Note) {
        match note {
            Note::Linked(link) => {
                self.address =
                    link.local_addr().map_or(self.address, |own| own.ip().to_canonical());
                self.dialling = None;
                if let Err(error) = self.wire.attach(link, self.poll.registry(), LINK) {
                    self.leave(system_refused(error));
                }
                self.receive();
            }
            Note::NotLinked(why) => {
                self.dialling.iter_mut().for_each(|(_, last)| last.clone_from(&why))
            }
            Note::Share(block) => self.wire.send(Frame::blocks(&block)),
            Note::Failed(complaint) => self.leave(complaint),
            Note::Report(report) => {
                if matches!(report, Report::Exited { .. }) {
                    self.inputs.await_sigterm_if_due();
                }
                self.notice_sigterm();
                self.report(&report);
            }
            Note::Lane(lane, first, pipe) => {
                if let Err(error) = self.lanes.add(lane, first, pipe, self.poll.registry()) {
                    self.leave(system_refused(error));
                }
            }
            Note::Quiet => {
                self.stage = Stage::Quiet;
                self.lanes.finish();
                self.report(&Report::Quiet);
            }
        }
    }

    fn receive(&mut self) {
        let mut messages = Vec::new();
        let received = self.wire.receive(&mut messages);
        let obeyed = messages.into_iter().try_for_each(|message| match message {
            Message::Control(order) => self.obey(order),
            Message::Blocks(blocks) => self.cue(Cue::Gathered(blocks)),
            Message::Output(..) => Err(Violation::Malformed),
        });
        if let Err(violation) = obeyed.and(received) {
            self.leave(format!("cannot work with the controller: {violation}"));
        }
    }

    fn obey(&mut self, order: Order) -> Result<(), Violation> {
        match order {
            Order::Prepare { .. } if self.script.is_some() => return Err(Violation::Malformed),
            Order::Prepare { plan, nodes, secrets_file } => {
                if let Err(error) = self.prepare(plan, nodes, secrets_file) {
                    self.leave(system_refused(error));
                }
            }
            Order::Start { master, window } => {
                self.lanes.window = window;
                self.cue(Cue::Start { master })?;
            }
            Order::Credit { lane, bytes } => self.lanes.credit(lane, bytes),
            Order::Warn => self.crew.warn(),
            Order::Stop { patience, relayed } => {
                self.crew.end(self.farewell.stop(patience, relayed, Instant::now()));
            }
            Order::Dismiss => self.crew.end(self.farewell.dismiss(Instant::now())),
        }
        Ok(())
    }

    fn cue(&self, cue: Cue) -> Result<(), Violation> {
        let _ = self.script.as_ref().ok_or(Violation::Malformed)?.send(cue);
        Ok(())
    }

    fn prepare(&mut self, plan: Box<Plan>, nodes: u32, secrets: Option<OsText>) -> io::Result<()> {
        let (sender, cues) = mpsc::channel();
        self.script = Some(sender);
        let script = Script {
            epoch: self.ticket.epoch,
            node: self.node,
            nodes,
            address: self.address,
            crew: self.crew.clone(),
            uplink: self.mailbox.clone(),
            cues,
        };
        let run = move || script.run(&plan, secrets.map(OsText::into_path));
        thread::Builder::new().name("preflight".into()).spawn(run).map(drop)
    }

    fn pass_on_output(&mut self) {
        self.lanes.pump(|frame| self.wire.send(frame));
        if self.stage == Stage::Quiet && self.lanes.is_empty() {
            self.stage = Stage::Drained;
            self.report(&Report::Drained);
        }
    }

    fn watch_the_link(&mut self, now: Instant) {
        let (grace, silence) = (self.ticket.grace, now - self.wire.heard());
        self.wire.keep_alive(now, heartbeat(grace));
        if silence >= max_silence(grace) {
            self.wire.detach();
        }
        if self.wire.link().is_none() && self.dialling.is_none() {
            self.dialling = Some((now, String::new()));
            let _ = self.redial.send(());
        }
        if silence >= grace && !self.farewell.is_leaving() {
            let why =
                self.dialling.as_ref().map(|(_, why)| why.as_str()).filter(|why| !why.is_empty());
            let why = why.unwrap_or("it did not answer; check the network between the two hosts");
            self.leave(format!("no controller for {grace:?}, so the worker gave up: {why}"));
        }
    }

    fn terminate(&mut self, first_hand: bool) {
        if !self.farewell.is_terminated() {
            self.report(&Report::Terminated);
        }
        if let Some(ending) = self.farewell.terminate(first_hand, Instant::now()) {
            self.crew.end(ending);
        }
    }

    fn leave(&mut self, complaint: Complaint) {
        if !self.farewell.is_leaving() {
            self.report(&Report::Leaving);
            self.crew.end(self.farewell.leave(complaint, Instant::now()));
        }
    }

    fn report(&mut self, report: &Report) {
        self.wire.send(Frame::control(report));
    }
}
