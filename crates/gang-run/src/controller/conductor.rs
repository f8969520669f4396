//! The life of a gang, as a state machine. It is told the time, and does no I/O.

mod clocks;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::Event;
use super::ballot::{Agreed, Ballot};
use super::roster::{Cause, Node, Presence, nodes_where};
use crate::Outcome;
use crate::channel::Violation;
use crate::message::{Exit, Order, Report};

/// What the controller holds of all ranks' output together, unless there are over 6,144 ranks.
const OUTPUT_BUDGET: u32 = 6 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timing {
    pub(super) gang_timeout: Duration,
    pub(super) grace: Duration,
    pub(super) stop_timeout: Duration,
    pub(super) time_limit: Option<Duration>,
    /// How long after the time limit the ranks are ended.
    pub(super) overrun: Duration,
    pub(super) warn_before: Option<Duration>,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            gang_timeout: Duration::from_secs(300),
            grace: Duration::from_secs(120),
            stop_timeout: Duration::from_secs(5),
            time_limit: None,
            overrun: Duration::ZERO,
            warn_before: None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// To every node, now or when it is next linked.
    Broadcast(Order),
    /// The blocks of an all-gather, to every node.
    Relay(Vec<u8>),
    Emit(Event),
    OpenOutput {
        procs: u32,
        window: u32,
    },
    /// No more output will come. Call [`Conductor::output_flushed`] once all of it is written.
    CloseOutput,
}

enum Phase {
    /// Holds the order to send once the gang is whole.
    Gathering(Option<Order>),
    Voting(Ballot),
    Running {
        procs: u32,
        unfinished: u32,
    },
}

#[derive(PartialEq)]
enum Sink {
    Open,
    Closing,
    Flushed,
}

pub(super) struct Conductor {
    timing: Timing,
    nodes: Vec<Node>,
    phase: Phase,
    /// An address of this host that other hosts can reach.
    outward: Option<IpAddr>,
    job_started: Option<Instant>,
    /// The moment for the warning has come, whether or not any rank was there to get it.
    warning_passed: bool,
    /// A `SIGTERM` from outside came at the time limit, so the scheduler was enforcing that limit.
    terminated_at_limit: bool,
    cause: Option<Cause>,
    /// When the nodes resort to `SIGKILL`.
    kill_at: Option<Instant>,
    /// Someone is waiting for the end, so a blocked sink or a missing worker must not delay it.
    impatient: bool,
    workers_gone: bool,
    sink: Sink,
    output_moved: Option<Instant>,
    /// Since when an impatient gang has waited for nothing but its output.
    only_output_left: Option<Instant>,
    ended: bool,
    actions: Vec<Action>,
}

impl Conductor {
    pub(super) fn new(nodes: u32, prepare: Order, timing: Timing) -> Self {
        Self {
            timing,
            nodes: vec![Node::default(); nodes as usize],
            phase: Phase::Gathering(Some(prepare)),
            outward: None,
            job_started: None,
            warning_passed: false,
            terminated_at_limit: false,
            cause: None,
            kill_at: None,
            impatient: false,
            workers_gone: false,
            sink: Sink::Flushed,
            output_moved: None,
            only_output_left: None,
            ended: false,
            actions: Vec::new(),
        }
    }

    pub(super) fn size(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub(super) fn grace(&self) -> Duration {
        self.timing.grace
    }

    pub(super) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Whether the node's worker may yet dial again.
    pub(super) fn may_return(&self, node: u32) -> bool {
        let node = &self.nodes[node as usize];
        node.presence != Presence::Awaited && !node.given_up && !node.lost && !self.workers_gone
    }

    pub(super) fn job_started(&mut self, now: Instant) {
        self.job_started.get_or_insert(now);
    }

    /// Leaves a pause out of the job's time, and out of each node's silence.
    pub(super) fn excuse(&mut self, pause: Duration, now: Instant) {
        // Once the gang is ending, nothing may put that off.
        if self.cause.is_none() {
            let heard = self.nodes.iter_mut().filter_map(|node| node.heard.as_mut());
            heard.chain(&mut self.job_started).for_each(|time| *time = now.min(*time + pause));
        }
    }

    pub(super) fn linked(&mut self, node: u32, now: Instant) {
        self.job_started(now);
        self.heard(node, now);
        match std::mem::replace(&mut self.nodes[node as usize].presence, Presence::Linked) {
            Presence::Awaited => self.emit(Event::Admitted { node }),
            Presence::Away { .. } => self.emit(Event::Reconnected { node }),
            Presence::Linked => {
                self.emit(Event::Disconnected { node });
                self.emit(Event::Reconnected { node });
            }
        }
        if let Phase::Gathering(prepare) = &mut self.phase
            && self.cause.is_none()
            && self.nodes.iter().all(|node| node.presence != Presence::Awaited)
        {
            self.actions.extend(prepare.take().map(Action::Broadcast));
            self.phase = Phase::Voting(Ballot::new(self.nodes.len(), self.outward));
        }
    }

    /// Notes the address at which some node reaches this host.
    pub(super) fn reached_at(&mut self, address: IpAddr) {
        if !address.is_loopback() {
            self.outward = Some(address);
        }
    }

    pub(super) fn heard(&mut self, node: u32, at: Instant) {
        self.nodes[node as usize].heard = Some(at);
    }

    /// The node has no link. It was last known to be there at `since`.
    pub(super) fn unlinked(&mut self, node: u32, since: Instant, now: Instant) {
        let presence = &mut self.nodes[node as usize].presence;
        if *presence == Presence::Linked {
            *presence = Presence::Away { since, noticed: now };
            self.emit(Event::Disconnected { node });
        }
    }

    pub(super) fn report(
        &mut self,
        node: u32,
        report: Report,
        now: Instant,
    ) -> Result<(), Violation> {
        let state = &mut self.nodes[node as usize];
        match (report, &mut self.phase) {
            (Report::Quiet, _) => state.quiet = true,
            (Report::Drained, _) => state.drained = true,
            (Report::Leaving, _) => self.lose(node, now, now),
            (Report::Terminated, _) => {
                state.terminated = true;
                self.note_sigterm(now);
                self.conclude(Outcome::Terminated { nodes: Vec::new() }, now, now);
            }
            _ if self.cause.is_some() => {}
            (Report::Checked(findings), Phase::Voting(ballot)) => ballot.checked(node, findings)?,

            (Report::Voted { agreed }, Phase::Voting(ballot)) => {
                match ballot.voted(node, agreed)? {
                    Some(Ok(agreed)) => self.start(agreed),
                    Some(Err(problems)) => {
                        self.conclude(Outcome::PreflightFailed { problems }, now, now)
                    }
                    None => {}
                }
            }
            (Report::Exited { local_rank, exit }, Phase::Running { procs, unfinished })
                if local_rank < *procs =>
            {
                *unfinished -= 1;
                if exit != Exit::Code(0) {
                    let (rank, exit_code) = (node * *procs + local_rank, exit.code());
                    let failed = Outcome::RankFailed { rank, exit_code, signal: exit.signal() };
                    self.conclude(failed, now, now);
                } else if *unfinished == 0 {
                    self.conclude(Outcome::Completed, now, now);
                }
            }
            _ => return Err(Violation::Malformed),
        }
        Ok(())
    }

    /// Takes a node's block of the vote's all-gather.
    pub(super) fn share(&mut self, node: u32, block: Vec<u8>) -> Result<(), Violation> {
        let Phase::Voting(ballot) = &mut self.phase else { return Err(Violation::Malformed) };
        self.actions.extend(ballot.share(node, block)?.map(Action::Relay));
        Ok(())
    }

    /// Expects nothing more of a node, which was last known to be sound at `since`.
    pub(super) fn give_up(&mut self, node: u32, since: Instant, now: Instant) {
        self.nodes[node as usize].given_up = true;
        self.lose(node, since, now);
    }

    pub(super) fn stop(&mut self, now: Instant) {
        self.hurry(Outcome::Stopped, now);
    }

    pub(super) fn kill(&mut self, now: Instant) {
        self.timing.stop_timeout = Duration::ZERO;
        self.stop(now);
        // A command that has completed may have left processes, which nobody has been told to end.
        if self.kill_at.is_none() {
            self.order_stop(false, now);
        }
    }

    pub(super) fn workers_gone(&mut self, now: Instant) {
        self.workers_gone = true;
        for node in nodes_where(&self.nodes, |node| node.presence == Presence::Awaited) {
            // After a SIGTERM, those that had not yet arrived cannot say that they got one too.
            if self.cause.is_none() || self.nodes.iter().any(|node| node.lost) {
                self.give_up(node, now, now);
            }
        }
    }

    pub(super) fn output_failed(&mut self, now: Instant) {
        self.hurry(Outcome::OutputClosed, now);
    }

    pub(super) fn output_moved(&mut self, now: Instant) {
        self.output_moved = Some(now);
    }

    pub(super) fn output_flushed(&mut self) {
        self.sink = Sink::Flushed;
    }

    fn start(&mut self, Agreed { procs, master }: Agreed) {
        let world_size = self.size() * procs;
        let window = (OUTPUT_BUDGET / (2 * world_size)).clamp(512, 512 << 10);
        self.phase = Phase::Running { procs, unfinished: world_size };
        self.sink = Sink::Open;
        self.actions.push(Action::OpenOutput { procs, window });
        self.actions.push(Action::Broadcast(Order::Start { master, window }));
        self.emit(Event::Started { world_size });
    }

    fn lose(&mut self, node: u32, since: Instant, now: Instant) {
        let state = &mut self.nodes[node as usize];
        let done = state.drained && self.cause.is_some();
        if !state.terminated && !done {
            state.lost = true;
            self.conclude(Outcome::WorkerLost { nodes: Vec::new() }, since, now);
        }
    }

    fn hurry(&mut self, outcome: Outcome, now: Instant) {
        self.impatient = true;
        self.conclude(outcome, now, now);
        if self.kill_at.is_some_and(|kill_at| kill_at > now + self.timing.stop_timeout) {
            self.order_stop(false, now);
        }
    }

    /// Takes `outcome`, which came about `at`, as the reason to end, unless there is a better one.
    fn conclude(&mut self, outcome: Outcome, at: Instant, now: Instant) {
        let cause = Cause { outcome, at };
        if self.ended || self.cause.as_ref().is_some_and(|earlier| !earlier.yields_to(&cause)) {
            return;
        }
        match cause.outcome {
            Outcome::Completed => {}
            Outcome::Terminated { .. } => self.order_stop(!self.impatient, now),
            _ => self.order_stop(false, now),
        }
        self.cause = Some(cause);
    }

    fn order_stop(&mut self, relayed: bool, now: Instant) {
        let patience = match self.phase {
            Phase::Running { .. } if relayed => self.timing.grace,
            Phase::Running { .. } => self.timing.stop_timeout,
            // At most a setup line is running, and it has nothing to save.
            _ => self.timing.stop_timeout.min(Duration::from_millis(500)),
        };
        self.kill_at = Some(now + patience);
        self.actions.push(Action::Broadcast(Order::Stop { patience, relayed }));
    }

    fn emit(&mut self, event: Event) {
        if !self.ended {
            self.actions.push(Action::Emit(event));
        }
    }
}

#[cfg(test)]
mod tests;
