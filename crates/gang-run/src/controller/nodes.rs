//! What the controller knows of each node, and which of two reasons to end is the true one.

use std::time::{Duration, Instant};

use crate::outcome::Outcome;

/// A signal to a whole job reaches its processes one by one, and a dead worker breaks its peers'
/// ranks before it is missed. Within this time, a rank's exit is taken for the effect.
const CAUSE_WINDOW: Duration = Duration::from_secs(1);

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
}

impl NodeState {
    /// Whether it may still have a process that we can learn the end of.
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
}

impl EndCause {
    pub(super) fn yields_to(&self, later: &Self) -> bool {
        use Outcome::{
            Completed, OutputClosed, PreflightFailed, RankFailed, Terminated, WorkerLost,
        };
        match (&self.outcome, &later.outcome) {
            (Completed, WorkerLost { .. } | OutputClosed) => true,
            (Terminated { .. }, WorkerLost { .. }) => true,
            (
                Completed | RankFailed { .. } | PreflightFailed { .. },
                Terminated { .. } | WorkerLost { .. },
            ) => later.at <= self.at + CAUSE_WINDOW,
            _ => false,
        }
    }

    /// Whether the command ended by itself, so that its output is owed to however slow a reader.
    pub(super) fn is_command_exit(&self) -> bool {
        matches!(self.outcome, Outcome::Completed | Outcome::RankFailed { .. })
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
