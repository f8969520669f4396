//! The state machine of a gang. It is told the time, and does no I/O.

mod restart;
mod timeouts;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGUSR1;

use super::event::Event;
use super::nodes::{EndCause, LinkState, NodeState, nodes_where};
use super::vote::{PreflightVote, VoteResult};
use crate::channel::ProtocolError;
use crate::message::{Exit, FromWorker, NodeInfo, ToWorker};
use crate::outcome::Outcome;

/// What the controller holds of all ranks' output together, unless there are over 6,144 ranks.
const OUTPUT_BUDGET: u32 = 6 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Timeouts {
    pub(super) gang_timeout: Duration,
    pub(super) grace: Duration,
    pub(super) stop_timeout: Duration,
    pub(super) time_limit: Option<Duration>,
    /// How long after the time limit the ranks are ended.
    pub(super) overrun: Duration,
    pub(super) warn_before: Option<Duration>,
    pub(super) hang_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RestartPolicy {
    pub(super) max: u32,
    pub(super) resumable: bool,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            gang_timeout: Duration::from_secs(300),
            grace: Duration::from_secs(120),
            stop_timeout: Duration::from_secs(30),
            time_limit: None,
            overrun: Duration::ZERO,
            warn_before: None,
            hang_timeout: None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum GangAction {
    /// To every node, now or when it is next linked.
    Broadcast(ToWorker),
    /// The blocks of an all-gather, to every node.
    Relay(Vec<u8>),
    Emit(Event),
    OpenOutput {
        procs: u32,
        window: u32,
        /// A line that goes before the ranks' stderr.
        notice: Option<String>,
    },
    /// No more output will come. Call [`GangState::output_flushed`] once all of it is written.
    CloseOutput,
}

enum GangPhase {
    /// Holds the message to send once every worker has connected.
    Gathering(Option<ToWorker>),
    Voting(PreflightVote),
    Running {
        procs: u32,
        unfinished: u32,
        /// For each rank, whether it has yet to exit.
        running: Vec<bool>,
    },
}

#[derive(PartialEq)]
enum OutputState {
    Open,
    Closing,
    Flushed,
}

pub(super) struct GangState {
    timeouts: Timeouts,
    policy: RestartPolicy,
    has_input: bool,
    restarts: u32,
    /// Why the ranks are starting again, while the nodes vote on that.
    restart_cause: Option<Outcome>,
    nodes: Vec<NodeState>,
    /// How many nodes have connected at least once.
    admitted: u32,
    phase: GangPhase,
    /// An address of this host that other hosts can reach.
    outward: Option<IpAddr>,
    job_started: Option<Instant>,
    /// The moment for the warning has come, whether or not any rank was there to get it.
    warning_passed: bool,
    warning_sent: bool,
    /// A `SIGTERM` from outside came at the time limit, so the scheduler was enforcing that limit.
    /// It is `None` until some node has had one.
    terminated_at_limit: Option<bool>,
    cause: Option<EndCause>,
    /// When the nodes resort to `SIGKILL`.
    kill_at: Option<Instant>,
    /// Someone is waiting for the end, so a blocked sink or a missing worker must not delay it.
    urgent: bool,
    workers_gone: bool,
    sink: OutputState,
    output_moved: Option<Instant>,
    /// Since when an urgent end has waited for nothing but the output.
    only_output_left: Option<Instant>,
    ended: bool,
    actions: Vec<GangAction>,
}

impl GangState {
    pub(super) fn new(nodes: u32, prepare: ToWorker, timeouts: Timeouts) -> Self {
        Self {
            timeouts,
            policy: RestartPolicy::default(),
            has_input: false,
            restarts: 0,
            restart_cause: None,
            nodes: vec![NodeState::default(); nodes as usize],
            admitted: 0,
            phase: GangPhase::Gathering(Some(prepare)),
            outward: None,
            job_started: None,
            warning_passed: false,
            warning_sent: false,
            terminated_at_limit: None,
            cause: None,
            kill_at: None,
            urgent: false,
            workers_gone: false,
            sink: OutputState::Flushed,
            output_moved: None,
            only_output_left: None,
            ended: false,
            actions: Vec::new(),
        }
    }

    pub(super) fn with_input(self, has_input: bool) -> Self {
        Self { has_input, ..self }
    }

    pub(super) fn size(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub(super) fn grace(&self) -> Duration {
        self.timeouts.grace
    }

    pub(super) fn take_actions(&mut self) -> Vec<GangAction> {
        std::mem::take(&mut self.actions)
    }

    /// Whether the node's worker may yet dial again.
    pub(super) fn may_return(&self, node: u32) -> bool {
        let node = &self.nodes[node as usize];
        node.link_state != LinkState::Expected && !node.given_up && !node.lost && !self.workers_gone
    }

    pub(super) fn job_started(&mut self, now: Instant) {
        self.job_started.get_or_insert(now);
    }

    /// Leaves a pause out of the job's time, and out of each node's silence.
    pub(super) fn discount_pause(&mut self, pause: Duration, now: Instant) {
        // Once the gang is ending, nothing may put that off.
        if self.cause.is_none() {
            let last_seen = self.nodes.iter_mut().filter_map(|node| node.last_seen.as_mut());
            last_seen.chain(&mut self.job_started).for_each(|time| *time = now.min(*time + pause));
        }
    }

    pub(super) fn linked(&mut self, node: u32, now: Instant) {
        self.job_started(now);
        self.last_seen(node, now);
        match std::mem::replace(&mut self.nodes[node as usize].link_state, LinkState::Linked) {
            LinkState::Expected => {
                self.admitted += 1;
                self.emit(Event::Admitted { node });
            }
            LinkState::Away { .. } => self.emit(Event::Reconnected { node }),
            LinkState::Linked => {
                self.emit(Event::Disconnected { node });
                self.emit(Event::Reconnected { node });
            }
        }
        if let GangPhase::Gathering(prepare) = &mut self.phase
            && self.cause.is_none()
            && self.admitted as usize == self.nodes.len()
        {
            self.actions.extend(prepare.take().map(GangAction::Broadcast));
            self.phase = GangPhase::Voting(PreflightVote::new(self.nodes.len(), self.outward));
        }
    }

    /// Notes the address at which some node reaches this host.
    pub(super) fn reached_at(&mut self, address: IpAddr) {
        if !address.is_loopback() {
            self.outward = Some(address);
        }
    }

    pub(super) fn last_seen(&mut self, node: u32, at: Instant) {
        self.nodes[node as usize].last_seen = Some(at);
    }

    /// The node has no link. It was last known to be there at `since`.
    pub(super) fn unlinked(&mut self, node: u32, since: Instant, now: Instant) {
        let link_state = &mut self.nodes[node as usize].link_state;
        if *link_state == LinkState::Linked {
            *link_state = LinkState::Away { since, noticed: now };
            self.emit(Event::Disconnected { node });
        }
    }

    pub(super) fn report(
        &mut self,
        node: u32,
        mut report: FromWorker,
        now: Instant,
    ) -> Result<(), ProtocolError> {
        if let FromWorker::Checked(result) = &mut report {
            self.check_worker_release(result);
        }
        let state = &mut self.nodes[node as usize];
        match (report, &mut self.phase) {
            (FromWorker::Quiet, _) => state.quiet = true,
            (FromWorker::Drained, _) => state.drained = true,
            (FromWorker::Usage(_) | FromWorker::InputCredit { .. }, _) => {}
            (FromWorker::Idle(is_idle), _) => {
                state.idle_since = state.last_seen.filter(|_| is_idle)
            }
            (FromWorker::Leaving, _) => self.lose(node, now, now),
            (FromWorker::Terminated, _) => {
                state.terminated = true;
                self.note_sigterm(now);
                self.end_with(Outcome::Terminated { nodes: Vec::new() }, now, now);
            }
            _ if self.cause.is_some() => {}
            (FromWorker::Checked(result), GangPhase::Voting(vote)) => {
                state.host = result.node.as_ref().map(NodeInfo::printable_host).unwrap_or_default();
                vote.checked(node, result)?;
            }
            (FromWorker::Voted { agreed }, GangPhase::Voting(vote)) => {
                match vote.voted(node, agreed)? {
                    Some(Ok(agreed)) => self.start(agreed),
                    Some(Err(problems)) => {
                        self.end_with(Outcome::PreflightFailed { problems }, now, now)
                    }
                    None => {}
                }
            }
            (
                FromWorker::Exited { local_rank, exit },
                GangPhase::Running { procs, unfinished, running },
            ) if local_rank < *procs => {
                let rank = node * *procs + local_rank;
                *unfinished -= u32::from(std::mem::take(&mut running[rank as usize]));
                if exit != Exit::Code(0) {
                    let exit_code = exit.code();
                    // A shell whose command died of the warning exits with the same code.
                    let killed_by_warning =
                        self.warning_sent && exit_code == Exit::Signal(SIGUSR1 as u8).code();
                    let failed = Outcome::RankFailed {
                        rank,
                        exit_code,
                        signal: exit.signal(),
                        killed_by_warning,
                    };
                    self.end_with(failed, now, now);
                } else if *unfinished == 0 {
                    self.end_with(Outcome::Completed, now, now);
                }
            }
            _ => return Err(ProtocolError::Malformed),
        }
        Ok(())
    }

    /// Takes a node's block of the vote's all-gather.
    pub(super) fn share(&mut self, node: u32, block: Vec<u8>) -> Result<(), ProtocolError> {
        let GangPhase::Voting(vote) = &mut self.phase else { return Err(ProtocolError::Malformed) };
        self.actions.extend(vote.share(node, block)?.map(GangAction::Relay));
        Ok(())
    }

    /// Stops waiting for a node, which was last known to be working at `since`.
    pub(super) fn give_up(&mut self, node: u32, since: Instant, now: Instant) {
        self.nodes[node as usize].given_up = true;
        self.lose(node, since, now);
    }

    pub(super) fn stop(&mut self, now: Instant) {
        self.end_urgently(Outcome::Stopped, now);
    }

    pub(super) fn kill(&mut self, now: Instant) {
        self.timeouts.stop_timeout = Duration::ZERO;
        self.stop(now);
        // A command that has completed may have left processes, which nobody has been told to end.
        if self.kill_at.is_none() {
            self.broadcast_stop(false, now);
        }
    }

    pub(super) fn workers_gone(&mut self, now: Instant) {
        self.workers_gone = true;
        // After a SIGTERM, those that had not yet arrived cannot say that they got one too.
        if self.cause.is_none() || self.nodes.iter().any(|node| node.lost) {
            for node in nodes_where(&self.nodes, |node| node.link_state == LinkState::Expected) {
                self.give_up(node, now, now);
            }
        }
    }

    pub(super) fn output_failed(&mut self, now: Instant) {
        self.end_urgently(Outcome::OutputClosed, now);
    }

    pub(super) fn output_moved(&mut self, now: Instant) {
        self.output_moved = Some(now);
    }

    pub(super) fn output_flushed(&mut self) {
        self.sink = OutputState::Flushed;
    }

    fn start(&mut self, VoteResult { procs, master, shared_cpus }: VoteResult) {
        let world_size = self.size() * procs;
        let window = (OUTPUT_BUDGET / (2 * world_size)).clamp(512, 512 << 10);
        let running = vec![true; world_size as usize];
        self.phase = GangPhase::Running { procs, unfinished: world_size, running };
        self.nodes.iter_mut().for_each(|node| node.idle_since = None);
        self.sink = OutputState::Open;
        let cause = self.restart_cause.take();
        self.restarts += u32::from(cause.is_some());
        let (count, max) = (self.restarts, self.policy.max);
        let notice = cause.as_ref().map(|it| format!("openai4s: restart {count} of {max}: {it}\n"));
        self.actions.push(GangAction::OpenOutput { procs, window, notice });
        self.actions.push(GangAction::Broadcast(ToWorker::Start { master, window, shared_cpus }));
        self.emit(
            cause.map_or(Event::Started { world_size }, |cause| Event::Restarted { count, cause }),
        );
    }

    fn lose(&mut self, node: u32, since: Instant, now: Instant) {
        let state = &mut self.nodes[node as usize];
        let done = state.drained && self.cause.as_ref().is_some_and(|cause| !cause.restarts);
        if !state.terminated && !done {
            state.lost = true;
            self.end_with(Outcome::WorkerLost { nodes: Vec::new() }, since, now);
        }
    }

    fn end_urgently(&mut self, outcome: Outcome, now: Instant) {
        self.urgent = true;
        self.end_with(outcome, now, now);
        if self.kill_at.is_some_and(|kill_at| kill_at > now + self.timeouts.stop_timeout) {
            self.broadcast_stop(false, now);
        }
    }

    /// Takes `outcome`, which came about `at`, as the reason to end, unless there is a better one.
    fn end_with(&mut self, outcome: Outcome, at: Instant, now: Instant) {
        let cause = EndCause { restarts: self.calls_for_restart(&outcome), outcome, at };
        if self.ended || self.cause.as_ref().is_some_and(|earlier| !earlier.yields_to(&cause)) {
            return;
        }
        match cause.outcome {
            Outcome::Completed => {}
            Outcome::Terminated { .. } => self.broadcast_stop(!self.urgent, now),
            _ => self.broadcast_stop(false, now),
        }
        self.cause = Some(cause);
    }

    fn broadcast_stop(&mut self, relayed: bool, now: Instant) {
        let timeout = match self.phase {
            GangPhase::Running { .. } if relayed => {
                self.timeouts.grace.max(self.timeouts.stop_timeout)
            }
            GangPhase::Running { .. } => self.timeouts.stop_timeout,
            // At most a setup line is running, and it has nothing to save.
            _ => self.timeouts.stop_timeout.min(Duration::from_millis(500)),
        };
        self.kill_at = Some(now + timeout);
        self.actions.push(GangAction::Broadcast(ToWorker::Stop { timeout, relayed }));
    }

    fn emit(&mut self, event: Event) {
        if !self.ended {
            self.actions.push(GangAction::Emit(event));
        }
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
