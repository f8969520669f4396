use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use gloo_frame::{GatherError, Ranks};

/// Why a group could not be joined, or an all-gather failed.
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
        /// Its name.
        name: &'static str,
    },
    /// A variable cannot be read. Code `invalid_variable`.
    #[error("{name} is not valid; set it to {expected}")]
    #[non_exhaustive]
    InvalidVariable {
        /// Its name.
        name: &'static str,
        /// What it should hold, in words.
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
    /// The master's name has no address. Code `resolve_failed`.
    #[error("cannot resolve the master {host:?}: {cause}; give a host name or an IP address")]
    #[non_exhaustive]
    Resolve {
        /// The name that was given.
        host: String,
        /// What the resolver said.
        cause: io::Error,
    },
    /// The store's or this rank's socket could not be opened. Code `listen_failed`.
    #[error("cannot listen on {address}: {cause}; use a free port and an address of this host")]
    #[non_exhaustive]
    Listen {
        /// Where it was to listen.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// The store could not be reached in time, went away, or is not a store.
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
        /// The rank that was being waited for, if the store had answered until then.
        awaited: Ranks,
        /// What went wrong.
        cause: io::Error,
    },
    /// Another process has joined as this rank. Code `rank_taken`.
    #[error(
        "rank {rank} has joined already; give each process its own rank, and each group a port"
    )]
    #[non_exhaustive]
    RankTaken {
        /// This rank.
        rank: usize,
    },
    /// A rank was given another world size. Code `world_size_mismatch`.
    #[error("rank {rank} has a world size of {theirs}, not {ours}; give every rank the same")]
    #[non_exhaustive]
    WorldSizeMismatch {
        /// That rank.
        rank: usize,
        /// Its world size.
        theirs: usize,
        /// This rank's.
        ours: usize,
    },
    /// A rank listens on IPv4 and this one on IPv6, or the other way round. Code `family_mismatch`.
    #[error("rank {rank} is at {theirs} and this rank at {ours}; use one IP family for all ranks")]
    #[non_exhaustive]
    FamilyMismatch {
        /// That rank.
        rank: usize,
        /// Its address.
        theirs: SocketAddr,
        /// This rank's.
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
    /// A rank published an address that takes no connection. Code `peer_unreachable`.
    #[error("cannot reach rank {rank} at {address}: {cause}; check that rank, and the route to it")]
    #[non_exhaustive]
    PeerUnreachable {
        /// That rank.
        rank: usize,
        /// The address that it published.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// A rank died, failed or dropped its group. Code `peer_lost`.
    #[error("rank {rank} left the group{}; see the error there", while_awaiting(awaited))]
    #[non_exhaustive]
    PeerLost {
        /// The first rank that was seen to go.
        rank: usize,
        /// Other ranks that had not been heard from. The first may have tired of waiting for them.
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
    /// A neighbour's block has another length. Code `length_mismatch`.
    #[error("rank {rank}'s block is not {len} bytes long; make the same calls on every rank")]
    #[non_exhaustive]
    LengthMismatch {
        /// That rank.
        rank: usize,
        /// The length of this rank's block.
        len: usize,
    },
    /// A neighbour is in a collective other than this all-gather. Code `collective_mismatch`.
    #[error("rank {rank} is in another collective; use this group for the same all-gathers only")]
    #[non_exhaustive]
    CollectiveMismatch {
        /// That rank.
        rank: usize,
    },
    /// What a rank published or sent is not Gloo's protocol. Code `peer_protocol`.
    #[error("rank {rank} sent a malformed message; use a supported version of PyTorch")]
    #[non_exhaustive]
    Protocol {
        /// That rank.
        rank: usize,
    },
    /// The buffer cannot hold exactly one block for each rank. The group is still usable.
    /// Code `invalid_buffer`.
    #[error("the buffer has the wrong length; make room for one block for each rank")]
    InvalidBuffer,
    /// An earlier all-gather failed. Code `group_broken`.
    #[error("the group failed earlier; join a new one")]
    Broken,
    /// The caller's [`Cancel`](crate::Cancel) was raised. Code `cancelled`.
    #[error("cancelled while waiting for the group")]
    Cancelled,
    /// The system refused a socket, a thread or a wait. Code `group_io`.
    #[error("cannot use the network: {cause}; check the limit on open files")]
    #[non_exhaustive]
    Io {
        /// What the system said.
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

    /// An identifier for programs to match on. Messages may change; codes never do.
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

    /// The ranks that are missing, gone, silent or at fault, if the error names any.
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
