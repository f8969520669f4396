#![doc = include_str!("../README.md")]

mod consensus;
mod digest;
mod error;
mod frame;
mod gather;
mod ranks;
mod record;
mod tag;
mod threads;

pub use consensus::{Consensus, Tally};
pub use digest::{Digest, ParseDigestError};
pub use error::Error;
pub use frame::{Capacity, FrameError, decode_frame, encode_frame};
pub use gather::{AllGather, GatherError, MAX_WORLD_SIZE};
pub use ranks::{Ranks, Sides, check_rank_order};
pub use record::{Record, RecordError};
pub use tag::Operation;
pub use threads::ThreadRank;
