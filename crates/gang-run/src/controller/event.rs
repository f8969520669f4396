//! What a gang tells its caller.

use crate::outcome::Outcome;

/// Something that happened to a gang.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A node's worker connected with a valid credential.
    #[non_exhaustive]
    Admitted {
        /// The node's rank.
        node: u32,
    },
    /// The vote passed, and the nodes were told to start their ranks.
    #[non_exhaustive]
    Started {
        /// The number of ranks.
        world_size: u32,
    },
    /// A worker's connection closed or went silent. The worker may reconnect within the
    /// [grace](crate::GangBuilder::grace).
    #[non_exhaustive]
    Disconnected {
        /// The node's rank.
        node: u32,
    },
    /// A disconnected worker connected again.
    #[non_exhaustive]
    Reconnected {
        /// The node's rank.
        node: u32,
    },
    /// The ranks were ended, and the nodes were told to start them again.
    #[non_exhaustive]
    Restarted {
        /// The number of this restart, starting from 1.
        count: u32,
        /// The failure or hang that caused it.
        cause: Outcome,
    },
    /// The nodes were told to send `SIGUSR1` to their ranks.
    Warned,
    /// The last event. No reachable worker has a process left, and their output has been written.
    Ended(Outcome),
}
