//! The six words with which each of Gloo's messages begins: its whole size, its kind, its slot, an
//! unused offset, the length of the data that it carries or announces, and another unused offset.

pub(crate) const HEADER_LEN: usize = 48;

const ALL_GATHER: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Data = 1,
    ReadyToSend = 2,
    ReadyToReceive = 3,
}

/// Which collective a message belongs to: its type and its number in the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(u64);

impl Slot {
    pub(crate) fn all_gather(tag: u32) -> Self {
        Self(ALL_GATHER << 56 | u64::from(tag) << 24)
    }

    /// Whether this collective comes after `other`. Numbers wrap round.
    pub(crate) fn is_after(self, other: Self) -> bool {
        let tag = |slot: Self| (slot.0 >> 24) as u32;
        tag(self).wrapping_sub(tag(other)).cast_signed() > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) kind: Kind,
    pub(crate) slot: Slot,
    pub(crate) length: u64,
}

impl Header {
    fn size(&self) -> Option<u64> {
        (HEADER_LEN as u64).checked_add(if self.kind == Kind::Data { self.length } else { 0 })
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        let words = [self.size().unwrap_or(0), self.kind as u64, self.slot.0, 0, self.length, 0];
        out.extend_from_slice(words.map(u64::to_ne_bytes).as_flattened());
    }

    pub(crate) fn decode(bytes: &[u8; HEADER_LEN]) -> Option<Self> {
        let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
        let kinds = [Kind::Data, Kind::ReadyToSend, Kind::ReadyToReceive];
        let kind = kinds.into_iter().find(|&kind| kind as u64 == word(1))?;
        let header = Self { kind, slot: Slot(word(2)), length: word(4) };
        (header.size() == Some(word(0))).then_some(header)
    }
}
