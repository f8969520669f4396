use crate::digest::Digest;
use crate::frame::FrameError;
use crate::gather::GatherError;
use crate::ranks::{Ranks, Sides};
use crate::record::RecordError;
use crate::tag::Operation;

/// An error from a vote, an agreement or a gather. A vote in which some ranks say no is not an
/// error, and returns a [`Tally`](crate::Tally).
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
    /// This rank's value cannot be converted to a [`Record`](crate::Record).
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
    /// Other ranks reported that their own input is invalid. Tagged mode only. Code `peer_refused`.
    #[error("the input on {ranks} is invalid; see the error reported there")]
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
    #[error(
        "the ranks' vote sequences disagree: {sides}; use the same sequence number on every rank"
    )]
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
    /// Some ranks sent data that is not valid for this operation and mode. Code
    /// `malformed_message`.
    #[error("{ranks} sent a malformed message; make the same calls in the same mode on every rank")]
    #[non_exhaustive]
    MalformedMessage {
        /// The ranks that sent one.
        ranks: Ranks,
    },
    /// A rank sent data that is not a valid frame. Code `malformed_frame`.
    #[error("rank {rank} sent a malformed frame: {cause}; make the same calls on every rank")]
    #[non_exhaustive]
    MalformedFrame {
        /// The first rank that sent one.
        rank: usize,
        /// What is wrong with it.
        #[source]
        cause: FrameError,
    },
    /// The number of records differs from the number of ranks. Code `record_count`.
    #[error("there are {count} records for {world_size} ranks; give one for each rank")]
    #[non_exhaustive]
    RecordCount {
        /// The number of records.
        count: usize,
        /// The number of ranks.
        world_size: usize,
    },
    /// The records are not in rank order. Code `rank_order`.
    #[error("record {position} names rank {found}; list each rank's record once, in rank order")]
    #[non_exhaustive]
    RankOrder {
        /// The record's index in the list.
        position: usize,
        /// The rank that the record contains.
        found: usize,
    },
}

impl Error {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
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
