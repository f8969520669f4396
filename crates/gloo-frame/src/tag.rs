//! The block with which every operation of the tagged mode opens.
//!
//! It has one size whatever the operation, so ranks that are out of step can still complete the
//! all-gather and see that they are. Its 40 bytes are a magic number that holds the version, a
//! kind, three zeros, and a body that is padded with zeros. Numbers are big-endian.

use std::fmt;

use crate::digest::Digest;
use crate::frame::Capacity;

pub(crate) const TAG_LEN: usize = 40;

/// Read as a frame's length, this exceeds every capacity: a compatible rank cannot accept a tag.
const MAGIC: [u8; 4] = *b"\xffGF1";

/// The operation that a rank called, as reported by
/// [`Error::OperationsDisagree`](crate::Error::OperationsDisagree).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// A vote.
    Vote,
    /// An agreement on a digest, or on a record by its digest.
    Agreement,
    /// A gather of records.
    #[non_exhaustive]
    Gather {
        /// The capacity that the rank passed.
        capacity: Capacity,
    },
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vote => f.write_str("a vote"),
            Self::Agreement => f.write_str("an agreement"),
            Self::Gather { capacity } => write!(f, "a gather of capacity {}", capacity.get()),
        }
    }
}

/// A rank's vote.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vote {
    pub(crate) sequence: u64,
    pub(crate) accepted: bool,
}

impl Vote {
    pub(crate) const MAX_SEQUENCE: u64 = i64::MAX as u64;

    pub(crate) fn from_words(sequence: u64, accepted: u64) -> Option<Self> {
        (sequence <= Self::MAX_SEQUENCE && accepted <= 1)
            .then_some(Self { sequence, accepted: accepted == 1 })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tag {
    Refusal,
    Vote(Vote),
    Agreement(Digest),
    /// `needed` is the least capacity that holds this rank's record.
    Gather {
        capacity: Capacity,
        needed: Capacity,
    },
}

impl Tag {
    pub(crate) fn operation(&self) -> Option<Operation> {
        match *self {
            Self::Refusal => None,
            Self::Vote(_) => Some(Operation::Vote),
            Self::Agreement(_) => Some(Operation::Agreement),
            Self::Gather { capacity, .. } => Some(Operation::Gather { capacity }),
        }
    }

    pub(crate) fn encode(&self) -> [u8; TAG_LEN] {
        let words = |first: u64, second: u64| {
            let mut body = [0; 32];
            body[..8].copy_from_slice(&first.to_be_bytes());
            body[8..16].copy_from_slice(&second.to_be_bytes());
            body
        };
        let (kind, body) = match *self {
            Self::Refusal => (b'R', [0; 32]),
            Self::Vote(vote) => (b'V', words(vote.sequence, vote.accepted.into())),
            Self::Agreement(digest) => (b'A', *digest.as_bytes()),
            Self::Gather { capacity, needed } => {
                (b'G', words(capacity.get() as u64, needed.get() as u64))
            }
        };
        let mut block = [0; TAG_LEN];
        block[..4].copy_from_slice(&MAGIC);
        block[4] = kind;
        block[8..].copy_from_slice(&body);
        block
    }

    pub(crate) fn decode(block: &[u8; TAG_LEN]) -> Option<Self> {
        let body: &[u8; 32] = block.last_chunk()?;
        let (words, _) = body.as_chunks();
        let [first, second] = [words[0], words[1]].map(u64::from_be_bytes);
        let capacity = |word: u64| Capacity::new(word.try_into().ok()?).ok();
        let tag = match block[4] {
            b'R' => Self::Refusal,
            b'V' => Self::Vote(Vote::from_words(first, second)?),
            b'A' => Self::Agreement((*body).into()),
            b'G' if second <= first => {
                Self::Gather { capacity: capacity(first)?, needed: capacity(second)? }
            }
            _ => return None,
        };
        // This checks the magic number and all the padding.
        (tag.encode() == *block).then_some(tag)
    }
}
