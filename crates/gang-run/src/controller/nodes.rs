//! The controller's view of each node, and the rules that choose among several reasons to end.

use std::time::{Duration, Instant};

use crate::outcome::Outcome;

/// A signal to a whole job reaches its processes one by one, and a dead worker breaks its peers'
/// ranks before it is missed. A rank's exit this shortly before either is treated as its effect.
pub(super) const CAUSE_WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LinkState {
    #[default]
    Expected,
    Linked,
    /// It was last known to be there at `since`, and was missed at `noticed`.
    Away {
        since: Instant,
        noticed: Instant,
    },
}

#[derive(Clone, Default)]
pub(super) struct NodeState {
    pub(super) link_state: LinkState,
    pub(super) last_seen: Option<Instant>,
    pub(super) terminated: bool,
    pub(super) lost: bool,
    /// Nothing more is expected of it.
    pub(super) given_up: bool,
    pub(super) quiet: bool,
    pub(super) drained: bool,
    pub(super) host: String,
    /// When the node reported that its ranks had been idle for the hang timeout.
    pub(super) idle_since: Option<Instant>,
}

impl NodeState {
    /// Returns `true` if the node may still have a process, and can still report its exit.
    pub(super) fn is_busy(&self) -> bool {
        self.owes_output() && !self.quiet
    }

    pub(super) fn owes_output(&self) -> bool {
        self.link_state != LinkState::Expected && !self.given_up && !self.drained
    }
}

pub(super) fn nodes_where(nodes: &[NodeState], test: impl Fn(&NodeState) -> bool) -> Vec<u32> {
    (0..).zip(nodes).filter(|(_, node)| test(node)).map(|(rank, _)| rank).collect()
}

/// Why the gang is ending. The lists of nodes are filled in by [`EndCause::outcome`].
pub(super) struct EndCause {
    pub(super) outcome: Outcome,
    pub(super) at: Instant,
    /// Only the ranks are ending, and they are to start again.
    pub(super) restarts: bool,
}

impl EndCause {
    pub(super) fn yields_to(&self, later: &Self) -> bool {
        use Outcome::{
            Completed, OutputClosed, PreflightFailed, RankFailed, Terminated, WorkerLost,
        };
        match (&self.outcome, &later.outcome) {
            _ if self.restarts => true,
            (Completed, WorkerLost { .. } | OutputClosed) => true,
            (Terminated { .. }, WorkerLost { .. }) => true,
            (
                Completed | RankFailed { .. } | PreflightFailed { .. },
                Terminated { .. } | WorkerLost { .. },
            ) => later.at <= self.at + CAUSE_WINDOW,
            _ => false,
        }
    }

    /// Returns `true` if the command ended by itself. All its output is then written, however slow
    /// the reader is.
    pub(super) fn is_command_exit(&self) -> bool {
        !self.restarts && matches!(self.outcome, Outcome::Completed | Outcome::RankFailed { .. })
    }

    pub(super) fn outcome(&self, nodes: &[NodeState]) -> Outcome {
        let terminated =
            || Outcome::Terminated { nodes: nodes_where(nodes, |node| node.terminated) };
        match &self.outcome {
            Outcome::WorkerLost { .. } => {
                Outcome::WorkerLost { nodes: nodes_where(nodes, |node| node.lost) }
            }
            Outcome::Terminated { .. } => terminated(),
            // The job was ended from outside while a slow reader held back its output.
            Outcome::Completed if nodes.iter().any(|node| node.terminated && !node.drained) => {
                terminated()
            }
            other => other.clone(),
        }
    }
}
