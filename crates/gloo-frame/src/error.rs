use crate::digest::Digest;
use crate::frame::FrameError;
use crate::gather::GatherError;
use crate::ranks::{Ranks, Sides};
use crate::record::RecordError;
use crate::tag::Operation;

/// Why the ranks reached no result. A vote that is lost is a [`Tally`](crate::Tally), not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The transport's rank or world size is out of range. Code `invalid_group`.
    #[error("rank {rank} of {world_size} is out of range; use 1 to 4096 ranks, counted from 0")]
    #[non_exhaustive]
    InvalidGroup {
        /// The transport's rank.
        rank: usize,
        /// The transport's world size.
        world_size: usize,
    },
    /// This rank's record has no canonical form.
    #[error(transparent)]
    Record(#[from] RecordError),
    /// This rank's vote sequence does not fit the format. Code `invalid_sequence`.
    #[error("vote sequence {sequence} is too large; use at most 2^63 - 1")]
    #[non_exhaustive]
    InvalidSequence {
        /// The sequence that was given.
        sequence: u64,
    },
    /// The compatible mode has no way to send a refusal. Code `not_tagged`.
    #[error("a refusal cannot be sent in the compatible mode; vote no, or use the tagged mode")]
    NotTagged,
    /// The transport failed.
    #[error(transparent)]
    Gather(#[from] GatherError),
    /// Other ranks refused their own input. Tagged mode only. Code `peer_refused`.
    #[error("the input was refused on {ranks}; see the error there")]
    #[non_exhaustive]
    PeerRefused {
        /// The ranks that refused.
        ranks: Ranks,
    },
    /// The ranks made different calls. Tagged mode only. Code `operations_disagree`.
    #[error("the ranks are in different operations: {sides}; make the same calls on every rank")]
    #[non_exhaustive]
    OperationsDisagree {
        /// Each operation, and the ranks that were in it.
        sides: Sides<Operation>,
    },
    /// The ranks voted on different sequences. Code `sequences_disagree`.
    #[error("the ranks' vote sequences disagree: {sides}; number the votes alike on every rank")]
    #[non_exhaustive]
    SequencesDisagree {
        /// Each sequence, and the ranks that voted on it.
        sides: Sides<u64>,
    },
    /// The ranks gave different digests, or records. Code `digests_disagree`.
    #[error("the ranks' digests disagree: {sides}; give every rank the same input")]
    #[non_exhaustive]
    DigestsDisagree {
        /// Each digest, and the ranks that gave it.
        sides: Sides<Digest>,
    },
    /// What some ranks sent is not a message of this operation and mode. Code `malformed_message`.
    #[error("{ranks} sent a malformed message; make the same calls in the same mode on every rank")]
    #[non_exhaustive]
    MalformedMessage {
        /// The ranks that sent one.
        ranks: Ranks,
    },
    /// What a rank sent is not a frame. Code `malformed_frame`.
    #[error("rank {rank} sent a malformed frame: {cause}; make the same calls on every rank")]
    #[non_exhaustive]
    MalformedFrame {
        /// The first rank that sent one.
        rank: usize,
        /// What is wrong with it.
        cause: FrameError,
    },
    /// There is not one record for each rank. Code `record_count`.
    #[error("there are {count} records for {world_size} ranks; give one for each rank")]
    #[non_exhaustive]
    RecordCount {
        /// The number of records.
        count: usize,
        /// The number of ranks.
        world_size: usize,
    },
    /// A record is not in its rank's place. Code `rank_order`.
    #[error("record {position} names rank {found}; list each rank's record once, in rank order")]
    #[non_exhaustive]
    RankOrder {
        /// The record's place in the list.
        position: usize,
        /// The rank that it names.
        found: usize,
    },
}

impl Error {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidGroup { .. } => "invalid_group",
            Self::Record(error) => error.code(),
            Self::InvalidSequence { .. } => "invalid_sequence",
            Self::NotTagged => "not_tagged",
            Self::Gather(error) => error.code(),
            Self::PeerRefused { .. } => "peer_refused",
            Self::OperationsDisagree { .. } => "operations_disagree",
            Self::SequencesDisagree { .. } => "sequences_disagree",
            Self::DigestsDisagree { .. } => "digests_disagree",
            Self::MalformedMessage { .. } => "malformed_message",
            Self::MalformedFrame { .. } => "malformed_frame",
            Self::RecordCount { .. } => "record_count",
            Self::RankOrder { .. } => "rank_order",
        }
    }
}
