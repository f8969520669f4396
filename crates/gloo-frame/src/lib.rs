#![doc = include_str!("../README.md")]

// Values and their encodings.
mod digest;
mod frame;
mod ranks;

// The transport trait and the messages that are sent over it.
mod gather;
mod record;
mod tag;

// Errors.
mod error;

// The operations, and a transport for tests.
mod consensus;
mod rank_order;
mod threads;

pub use consensus::{Consensus, Tally};
pub use digest::{Digest, ParseDigestError};
pub use error::Error;
pub use frame::{Capacity, FrameError, decode_frame, encode_frame};
pub use gather::{AllGather, GatherError, MAX_WORLD_SIZE};
pub use rank_order::check_rank_order;
pub use ranks::{Ranks, Sides};
pub use record::{Record, RecordError};
pub use tag::Operation;
pub use threads::ThreadRank;
