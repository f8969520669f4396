//! A gang's timeouts: the time limit, overdue nodes, and the last wait for output.

use std::time::{Duration, Instant};

use super::{GangAction, GangPhase, GangState, OutputState};
use crate::connection::heartbeat;
use crate::controller::event::Event;
use crate::controller::nodes::{EndCause, LinkState, NodeState, nodes_where};
use crate::message::ToWorker;
use crate::outcome::Outcome;

/// How long a missing worker is waited for once the end is urgent.
const URGENT_RECONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const URGENT_SILENCE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after its `SIGKILL` a node has to say that its processes are gone.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long an urgent end waits for a sink that takes nothing, and for one that is slow.
const BLOCKED_OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);
const SLOW_OUTPUT_TIMEOUT: Duration = Duration::from_secs(10);
/// The scheduler's clock started a little before ours, so its `SIGTERM` can seem this early.
const CLOCK_LEAD: Duration = Duration::from_secs(2);

impl GangState {
    pub(in crate::controller) fn set_time_limit(
        &mut self,
        limit: Option<Duration>,
        overrun: Duration,
        now: Instant,
    ) {
        (self.timeouts.time_limit, self.timeouts.overrun) = (limit, overrun);
        // A limit that moves so little that the warning is still due does not repeat the warning.
        self.warning_passed &= self.is_warning_due(now);
    }

    pub(super) fn note_sigterm(&mut self, now: Instant) {
        let limit_and_left = self.timeouts.time_limit.zip(self.time_left(now));
        let is_due = limit_and_left.is_some_and(|(limit, left)| left <= CLOCK_LEAD.min(limit / 10));
        self.terminated_at_limit.get_or_insert(is_due);
    }

    fn time_left(&self, now: Instant) -> Option<Duration> {
        Some(self.timeouts.time_limit?.saturating_sub(now - self.job_started?))
    }

    fn is_warning_due(&self, now: Instant) -> bool {
        self.time_left(now).zip(self.timeouts.warn_before).is_some_and(|(left, lead)| left <= lead)
    }

    /// Acts on the timeouts, and on all that was reported since the last call.
    pub(in crate::controller) fn advance(&mut self, now: Instant) {
        if !self.ended {
            self.check_time_limits(now);
            self.check_nodes(now);
            self.check_hang(now);
            self.finish_if_done(now);
        }
    }

    fn check_time_limits(&mut self, now: Instant) {
        let Some(elapsed) = self.job_started.map(|started| now - started) else { return };
        if matches!(self.phase, GangPhase::Gathering(_)) && elapsed >= self.timeouts.gang_timeout {
            let missing = nodes_where(&self.nodes, |node| node.link_state == LinkState::Expected);
            self.end_with(Outcome::GangTimeout { missing }, now, now);
        }
        let Some(limit) = self.timeouts.time_limit else { return };
        if elapsed >= limit + self.timeouts.overrun {
            if !self.cause.as_ref().is_some_and(EndCause::is_command_exit) {
                self.end_urgently(Outcome::TimeLimit, now);
            }
        } else if self.is_warning_due(now)
            && !std::mem::replace(&mut self.warning_passed, true)
            && matches!(self.phase, GangPhase::Running { .. })
            && self.cause.is_none()
        {
            self.actions.push(GangAction::Broadcast(ToWorker::Warn));
            self.warning_sent = true;
            self.emit(Event::Warned);
        }
    }

    fn check_nodes(&mut self, now: Instant) {
        // A worker counts its grace from our last message, which may follow its own by a heartbeat.
        let grace = self.timeouts.grace + 2 * heartbeat(self.timeouts.grace);
        let job_is_ending = self.nodes.iter().any(|node| node.terminated || node.lost);
        let urgent = self.urgent || self.workers_gone || job_is_ending;
        let unkillable = self.kill_at.is_some_and(|kill_at| now >= kill_at + KILL_TIMEOUT);
        for rank in 0..self.size() {
            let node = &self.nodes[rank as usize];
            let Some(last_seen) = node.last_seen.filter(|_| !node.given_up) else { continue };
            let (since, overdue) = match node.link_state {
                LinkState::Away { since, noticed } => (
                    since,
                    self.workers_gone || (urgent && now - noticed >= URGENT_RECONNECT_TIMEOUT),
                ),
                _ if self.workers_gone => {
                    (last_seen, now - last_seen >= 2 * URGENT_RECONNECT_TIMEOUT)
                }
                _ => (last_seen, urgent && now - last_seen >= URGENT_SILENCE_TIMEOUT),
            };
            if overdue || now - last_seen >= grace {
                self.give_up(rank, since, now);
            } else if unkillable && node.link_state == LinkState::Linked && node.is_busy() {
                self.nodes[rank as usize].given_up = true;
            }
        }
    }

    fn finish_if_done(&mut self, now: Instant) {
        let Some(cause) = &self.cause else { return };
        if self.nodes.iter().any(NodeState::is_busy) {
            return;
        }
        let all_sent = !self.nodes.iter().any(NodeState::owes_output);
        if all_sent && self.sink == OutputState::Open {
            self.sink = OutputState::Closing;
            self.actions.push(GangAction::CloseOutput);
        }
        let mut outcome = cause.outcome(&self.nodes);
        if self.terminated_at_limit == Some(true) && matches!(outcome, Outcome::Terminated { .. }) {
            outcome = Outcome::TimeLimit;
        }
        if !all_sent || self.sink != OutputState::Flushed {
            if !self.urgent {
                return;
            }
            let since = *self.only_output_left.get_or_insert(now);
            let moved = self.output_moved.map_or(since, |moved| moved.max(since));
            if now - moved < BLOCKED_OUTPUT_TIMEOUT && now - since < SLOW_OUTPUT_TIMEOUT {
                return;
            } else if outcome == Outcome::Completed {
                outcome = Outcome::Stopped;
            }
        } else if self.try_restart(now) {
            return;
        }
        self.emit(Event::Ended(outcome));
        self.ended = true;
    }
}
