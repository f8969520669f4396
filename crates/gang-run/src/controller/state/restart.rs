//! When a gang counts as hung, and when its ranks start again.

use std::time::Instant;

use signal_hook::consts::SIGTERM;

use super::{GangAction, GangPhase, GangState, RestartPolicy};
use crate::controller::nodes::{CAUSE_WINDOW, LinkState};
use crate::controller::vote::PreflightVote;
use crate::message::{Exit, PreflightError, PreflightResult, ToWorker};
use crate::outcome::{HungNode, Outcome};

/// `EX_TEMPFAIL`, with which a program asks to be resumed in a new allocation.
const EXIT_RESUME: u8 = 75;

impl GangState {
    pub(in crate::controller) fn with_restarts(self, policy: RestartPolicy) -> Self {
        Self { policy, ..self }
    }

    /// A worker of the first release would ignore the hang timeout, and knows neither restarts nor
    /// input.
    pub(super) fn check_worker_release(&self, result: &mut PreflightResult) {
        let feature = match result.node {
            None if self.has_input => "standard input or a terminal",
            None if self.policy.max > 0 || self.timeouts.hang_timeout.is_some() => {
                "restarts or a hang timeout"
            }
            _ => return,
        };
        let message = format!(
            "the worker program is too old for {feature}; use one release for controller and workers"
        );
        result.faults.push(PreflightError::new("worker_too_old", message));
    }

    pub(super) fn check_hang(&mut self, now: Instant) {
        let (Some(timeout), GangPhase::Running { procs, running, .. }, None) =
            (self.timeouts.hang_timeout, &self.phase, &self.cause)
        else {
            return;
        };
        let all_idle =
            self.nodes.iter().try_fold(None, |at, node| Some(at.max(Some(node.idle_since?))));
        // A node that is cut off or suspended may have activity that it has yet to report.
        let is_confirmed = |since| {
            self.nodes.iter().all(|it| it.link_state == LinkState::Linked && it.last_seen >= since)
        };
        if !all_idle.is_some_and(is_confirmed) {
            return;
        }
        let nodes = (0..).zip(&self.nodes).map(|(node, state)| HungNode {
            node,
            host: state.host.clone(),
            ranks: (node * procs..(node + 1) * procs).filter(|&it| running[it as usize]).collect(),
        });
        let nodes = nodes.filter(|node| !node.ranks.is_empty()).collect();
        self.end_with(Outcome::Hung { timeout, nodes }, now, now);
    }

    /// Returns `true` if a restart is the answer to this outcome.
    pub(super) fn calls_for_restart(&self, outcome: &Outcome) -> bool {
        let is_warned = self.warning_sent && self.warning_passed;
        let wants_resume = match outcome {
            Outcome::RankFailed { exit_code, .. } => is_warned || *exit_code == EXIT_RESUME,
            Outcome::Hung { .. } => is_warned,
            _ => return false,
        };
        self.restarts < self.policy.max && !(self.policy.resumable && wants_resume)
    }

    /// To be called once no process or output is left. Returns `false` if the gang is to end.
    pub(super) fn try_restart(&mut self, now: Instant) -> bool {
        let Some(cause) = self.cause.as_ref().filter(|cause| cause.restarts) else { return false };
        if self.workers_gone || self.nodes.iter().any(|node| node.given_up) {
            return false;
        }
        // The rank may only be the first that a signal to the whole job has reached.
        let sigterm = Exit::Signal(SIGTERM as u8).code();
        if matches!(cause.outcome, Outcome::RankFailed { exit_code, .. } if exit_code == sigterm)
            && now < cause.at + CAUSE_WINDOW
        {
            return true;
        }
        self.restart_cause = self.cause.take().map(|cause| cause.outcome);
        self.kill_at = None;
        self.nodes.iter_mut().for_each(|node| (node.quiet, node.drained) = (false, false));
        self.phase = GangPhase::Voting(PreflightVote::new(self.nodes.len(), self.outward));
        self.actions.push(GangAction::Broadcast(ToWorker::Restart));
        true
    }
}
