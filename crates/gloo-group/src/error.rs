use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use gloo_frame::{GatherError, Ranks};

/// An error from joining a group or from an all-gather.
///
/// An all-gather returns it inside a [`GatherError`], with the same code and message.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A variable is not set, or is empty. Code `missing_variable`.
    #[error(
        "{name} is not set; set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or use torchrun"
    )]
    #[non_exhaustive]
    MissingVariable {
        /// The variable's name.
        name: &'static str,
    },
    /// A variable has an invalid value. Code `invalid_variable`.
    #[error("{name} is not valid; set it to {expected}")]
    #[non_exhaustive]
    InvalidVariable {
        /// The variable's name.
        name: &'static str,
        /// A description of the expected value.
        expected: &'static str,
    },
    /// The rank or the world size is out of range. Code `invalid_group`.
    #[error("rank {rank} of {world_size} is out of range; use 1 to 4096 ranks, counted from 0")]
    #[non_exhaustive]
    InvalidGroup {
        /// The rank that was given.
        rank: usize,
        /// The world size that was given.
        world_size: usize,
    },
    /// The master's port is 0, so the other ranks could not find it. Code `invalid_port`.
    #[error("the master's port is 0; give every rank the same free port")]
    InvalidPort,
    /// The address to listen on is a wildcard. Code `wildcard_address`.
    #[error("{address} is a wildcard; listen on an address that the other ranks can reach")]
    #[non_exhaustive]
    WildcardAddress {
        /// The address that was given.
        address: IpAddr,
    },
    /// The master's host name could not be resolved. Code `resolve_failed`.
    #[error("cannot resolve the master {host:?}: {cause}; give a host name or an IP address")]
    #[non_exhaustive]
    Resolve {
        /// The name that was given.
        host: String,
        /// The resolver's error.
        #[source]
        cause: io::Error,
    },
    /// The store's or this rank's socket could not be opened. Code `listen_failed`.
    #[error("cannot listen on {address}: {cause}; use a free port and an address of this host")]
    #[non_exhaustive]
    Listen {
        /// The address that could not be bound.
        address: SocketAddr,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// The rendezvous store could not be reached in time, disconnected, or sent an invalid reply.
    /// Code `store_unavailable`.
    #[error(
        "no answer from the store at {address}{}: {cause}; check that rank 0, or torchrun, is \
         running there",
        while_awaiting(awaited)
    )]
    #[non_exhaustive]
    Store {
        /// The master's address.
        address: SocketAddr,
        /// The rank that this rank was waiting for when the store stopped answering, if any.
        awaited: Ranks,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// Another process has joined as this rank. Code `rank_taken`.
    #[error(
        "rank {rank} has already joined; give each process its own rank, and each group its own \
         port"
    )]
    #[non_exhaustive]
    RankTaken {
        /// This rank.
        rank: usize,
    },
    /// A rank was given another world size. Code `world_size_mismatch`.
    #[error("rank {rank} has a world size of {theirs}, not {ours}; use one world size for all")]
    #[non_exhaustive]
    WorldSizeMismatch {
        /// The other rank.
        rank: usize,
        /// The other rank's world size.
        theirs: usize,
        /// This rank's world size.
        ours: usize,
    },
    /// A rank listens on IPv4 and this one on IPv6, or the other way round. Code `family_mismatch`.
    #[error("rank {rank} is at {theirs} and this rank at {ours}; use one IP family for all ranks")]
    #[non_exhaustive]
    FamilyMismatch {
        /// The other rank.
        rank: usize,
        /// The other rank's address.
        theirs: SocketAddr,
        /// This rank's address.
        ours: SocketAddr,
    },
    /// Some ranks did not join in time. Code `join_timeout`.
    #[error("{ranks} did not join within {timeout:?}; start every rank, or raise the timeout")]
    #[non_exhaustive]
    JoinTimeout {
        /// The ranks that are missing.
        ranks: Ranks,
        /// How long this rank waited.
        timeout: Duration,
    },
    /// A rank could not be reached at the address that it published. Code `peer_unreachable`.
    #[error("cannot reach rank {rank} at {address}: {cause}; check that rank, and the route to it")]
    #[non_exhaustive]
    PeerUnreachable {
        /// The other rank.
        rank: usize,
        /// The address that it published.
        address: SocketAddr,
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
    /// A rank died, failed or dropped its group. Code `peer_lost`.
    #[error("rank {rank} left the group{}; see the error reported there", while_awaiting(awaited))]
    #[non_exhaustive]
    PeerLost {
        /// The first rank that was seen to disconnect.
        rank: usize,
        /// Other ranks that had not responded. The rank that left may have timed out waiting for
        /// them.
        awaited: Ranks,
    },
    /// Some ranks did not do their part of an all-gather in time. Code `peer_timeout`.
    #[error(
        "{ranks} did not take part within {timeout:?}; make the same calls on every rank, or raise \
         the timeout"
    )]
    #[non_exhaustive]
    PeerTimeout {
        /// The ranks that were waited for.
        ranks: Ranks,
        /// How long this rank waited.
        timeout: Duration,
    },
    /// A neighbouring rank sent a block of a different length. Code `length_mismatch`.
    #[error("rank {rank}'s block is not {len} bytes long; make the same calls on every rank")]
    #[non_exhaustive]
    LengthMismatch {
        /// The other rank.
        rank: usize,
        /// The length of this rank's block.
        len: usize,
    },
    /// A neighbour is in a collective other than this all-gather. Code `collective_mismatch`.
    #[error(
        "rank {rank} is running a different collective; use this group only for all-gathers, in \
         the same order on every rank"
    )]
    #[non_exhaustive]
    CollectiveMismatch {
        /// The other rank.
        rank: usize,
    },
    /// A rank sent or published data that does not follow Gloo's protocol. Code `peer_protocol`.
    #[error("rank {rank} sent a malformed message; use a supported version of PyTorch")]
    #[non_exhaustive]
    Protocol {
        /// The other rank.
        rank: usize,
    },
    /// The buffer cannot hold exactly one block for each rank. The group is still usable.
    /// Code `invalid_buffer`.
    #[error("the buffer has the wrong length; it must hold exactly one block per rank")]
    InvalidBuffer,
    /// An earlier all-gather failed. Code `group_broken`.
    #[error("the group is unusable because an earlier all-gather failed; join a new group")]
    Broken,
    /// The caller's [`Cancel`](crate::Cancel) token was cancelled. Code `cancelled`.
    #[error("cancelled while waiting for the group")]
    Cancelled,
    /// A system call for a socket, a thread or polling failed. Code `group_io`.
    #[error("cannot use the network: {cause}; check the limit on open files")]
    #[non_exhaustive]
    Io {
        /// The underlying error.
        #[source]
        cause: io::Error,
    },
}

fn while_awaiting(ranks: &Ranks) -> String {
    if ranks.is_empty() { String::new() } else { format!(" while this rank waited for {ranks}") }
}

impl Error {
    pub(crate) fn io(cause: io::Error) -> Self {
        Self::Io { cause }
    }

    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::MissingVariable { .. } => "missing_variable",
            Self::InvalidVariable { .. } => "invalid_variable",
            Self::InvalidGroup { .. } => "invalid_group",
            Self::InvalidPort => "invalid_port",
            Self::WildcardAddress { .. } => "wildcard_address",
            Self::Resolve { .. } => "resolve_failed",
            Self::Listen { .. } => "listen_failed",
            Self::Store { .. } => "store_unavailable",
            Self::RankTaken { .. } => "rank_taken",
            Self::WorldSizeMismatch { .. } => "world_size_mismatch",
            Self::FamilyMismatch { .. } => "family_mismatch",
            Self::JoinTimeout { .. } => "join_timeout",
            Self::PeerUnreachable { .. } => "peer_unreachable",
            Self::PeerLost { .. } => "peer_lost",
            Self::PeerTimeout { .. } => "peer_timeout",
            Self::LengthMismatch { .. } => "length_mismatch",
            Self::CollectiveMismatch { .. } => "collective_mismatch",
            Self::Protocol { .. } => "peer_protocol",
            Self::InvalidBuffer => "invalid_buffer",
            Self::Broken => "group_broken",
            Self::Cancelled => "cancelled",
            Self::Io { .. } => "group_io",
        }
    }

    /// Returns the ranks that caused the error. The set is empty if the error names no rank.
    #[must_use]
    pub fn ranks(&self) -> Ranks {
        match self {
            Self::JoinTimeout { ranks, .. } | Self::PeerTimeout { ranks, .. } => ranks.clone(),
            Self::RankTaken { rank }
            | Self::WorldSizeMismatch { rank, .. }
            | Self::FamilyMismatch { rank, .. }
            | Self::PeerUnreachable { rank, .. }
            | Self::PeerLost { rank, .. }
            | Self::LengthMismatch { rank, .. }
            | Self::CollectiveMismatch { rank }
            | Self::Protocol { rank } => Ranks::from_iter([*rank]),
            _ => Ranks::default(),
        }
    }
}

impl From<Error> for GatherError {
    fn from(error: Error) -> Self {
        let ranks = error.ranks();
        Self::new(error.code(), error).blaming(ranks.as_slice().iter().copied())
    }
}
