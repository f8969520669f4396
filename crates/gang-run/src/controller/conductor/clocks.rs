//! What the passing of time does to a gang: its limits, overdue nodes, and the last wait for output.

use std::time::{Duration, Instant};

use super::{Action, Conductor, Phase, Sink};
use crate::controller::roster::{Cause, Node, Presence, nodes_where};
use crate::message::Order;
use crate::wire::heartbeat;
use crate::{Event, Outcome};

/// How long a missing worker is waited for once the gang is in a hurry.
const HURRIED_ABSENCE: Duration = Duration::from_secs(1);
const HURRIED_SILENCE: Duration = Duration::from_secs(10);
/// How long after its `SIGKILL` a node has to say that its processes are gone.
const UNKILLABLE: Duration = Duration::from_secs(15);
/// How long an impatient gang waits for a sink that takes nothing, and for one that is slow.
const BLOCKED_OUTPUT: Duration = Duration::from_secs(2);
const SLOW_OUTPUT: Duration = Duration::from_secs(10);
/// The scheduler's clock started a little before ours, so its `SIGTERM` can seem this early.
const CLOCK_LEAD: Duration = Duration::from_secs(2);

impl Conductor {
    pub(in crate::controller) fn set_time_limit(
        &mut self,
        limit: Option<Duration>,
        overrun: Duration,
        now: Instant,
    ) {
        (self.timing.time_limit, self.timing.overrun) = (limit, overrun);
        // A limit that moves so little that the warning is still due does not repeat the warning.
        self.warning_passed &= self.is_warning_due(now);
    }

    pub(super) fn note_sigterm(&mut self, now: Instant) {
        let is_first = self.nodes.iter().filter(|node| node.terminated).count() == 1;
        if is_first && let Some((limit, left)) = self.timing.time_limit.zip(self.time_left(now)) {
            self.terminated_at_limit = left <= CLOCK_LEAD.min(limit / 10);
        }
    }

    fn time_left(&self, now: Instant) -> Option<Duration> {
        Some(self.timing.time_limit?.saturating_sub(now - self.job_started?))
    }

    fn is_warning_due(&self, now: Instant) -> bool {
        self.time_left(now).zip(self.timing.warn_before).is_some_and(|(left, lead)| left <= lead)
    }

    /// Acts on the clocks, and on all that was reported since the last call.
    pub(in crate::controller) fn advance(&mut self, now: Instant) {
        if !self.ended {
            self.watch_the_clock(now);
            self.watch_the_nodes(now);
            self.finish_if_done(now);
        }
    }

    fn watch_the_clock(&mut self, now: Instant) {
        let Some(elapsed) = self.job_started.map(|started| now - started) else { return };
        if matches!(self.phase, Phase::Gathering(_)) && elapsed >= self.timing.gang_timeout {
            let missing = nodes_where(&self.nodes, |node| node.presence == Presence::Awaited);
            self.conclude(Outcome::GangTimeout { missing }, now, now);
        }
        let Some(limit) = self.timing.time_limit else { return };
        if elapsed >= limit + self.timing.overrun {
            if !self.cause.as_ref().is_some_and(Cause::is_the_commands_own) {
                self.hurry(Outcome::TimeLimit, now);
            }
        } else if self.is_warning_due(now)
            && !std::mem::replace(&mut self.warning_passed, true)
            && matches!(self.phase, Phase::Running { .. })
            && self.cause.is_none()
        {
            self.actions.push(Action::Broadcast(Order::Warn));
            self.emit(Event::Warned);
        }
    }

    fn watch_the_nodes(&mut self, now: Instant) {
        // A worker counts its grace from our last word, which may follow its own by a heartbeat.
        let grace = self.timing.grace + 2 * heartbeat(self.timing.grace);
        let job_is_ending = self.nodes.iter().any(|node| node.terminated || node.lost);
        let hurried = self.impatient || self.workers_gone || job_is_ending;
        let unkillable = self.kill_at.is_some_and(|kill_at| now >= kill_at + UNKILLABLE);
        for rank in 0..self.size() {
            let node = &self.nodes[rank as usize];
            let Some(heard) = node.heard.filter(|_| !node.given_up) else { continue };
            let (since, overdue) = match node.presence {
                Presence::Away { since, noticed } => {
                    (since, self.workers_gone || (hurried && now - noticed >= HURRIED_ABSENCE))
                }
                _ if self.workers_gone => (heard, now - heard >= 2 * HURRIED_ABSENCE),
                _ => (heard, hurried && now - heard >= HURRIED_SILENCE),
            };
            if overdue || now - heard >= grace {
                self.give_up(rank, since, now);
            } else if unkillable && node.presence == Presence::Linked && node.is_busy() {
                self.nodes[rank as usize].given_up = true;
            }
        }
    }

    fn finish_if_done(&mut self, now: Instant) {
        let Some(cause) = &self.cause else { return };
        if self.nodes.iter().any(Node::is_busy) {
            return;
        }
        let all_sent = !self.nodes.iter().any(Node::owes_output);
        if all_sent && self.sink == Sink::Open {
            self.sink = Sink::Closing;
            self.actions.push(Action::CloseOutput);
        }
        let mut outcome = cause.outcome(&self.nodes);
        if self.terminated_at_limit && matches!(outcome, Outcome::Terminated { .. }) {
            outcome = Outcome::TimeLimit;
        }
        if !all_sent || self.sink != Sink::Flushed {
            if !self.impatient {
                return;
            }
            let since = *self.only_output_left.get_or_insert(now);
            let moved = self.output_moved.map_or(since, |moved| moved.max(since));
            if now - moved < BLOCKED_OUTPUT && now - since < SLOW_OUTPUT {
                return;
            } else if outcome == Outcome::Completed {
                outcome = Outcome::Stopped;
            }
        }
        self.emit(Event::Ended(outcome));
        self.ended = true;
    }
}
