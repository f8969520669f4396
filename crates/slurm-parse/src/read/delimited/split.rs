//! Finds the delimiters in a row.

use std::mem;

use memchr::memmem::Finder;
use wide::u8x16;

use crate::read::source::Span;

/// How many pieces a row is split into at most. The last then holds the rest.
const MAX_PIECES: usize = 1 << 16;

const BLOCK: usize = u64::BITS as usize;

#[derive(Debug)]
pub(in crate::read) struct Splitter {
    pub(in crate::read) delimiter: String,
    finder: Box<Finder<'static>>,
}

impl Splitter {
    pub(in crate::read) fn new(delimiter: &str) -> Self {
        Self {
            delimiter: delimiter.to_owned(),
            finder: Box::new(Finder::new(delimiter).into_owned()),
        }
    }

    /// Replaces `pieces` with the texts between the delimiters.
    pub(super) fn split(&self, text: &str, pieces: &mut Vec<Span>) {
        pieces.clear();
        let mut start = 0;
        for end in self.finder.find_iter(text.as_bytes()).take(MAX_PIECES) {
            pieces.push(Span { start, end });
            start = end + self.delimiter.len();
        }
        pieces.push(Span { start, end: text.len() });
    }

    /// Fills `pieces` with the texts between the delimiters, and says whether there are just so many.
    #[inline]
    pub(super) fn split_exactly(&self, text: &str, count: usize, pieces: &mut Vec<Span>) -> bool {
        let &[delimiter] = self.delimiter.as_bytes() else {
            self.split(text, pieces);
            return pieces.len() == count;
        };
        pieces.resize(count, Span::default());
        let (mut slots, mut start) = (pieces.iter_mut(), 0);
        let (mut offset, mut next) = (0, positions(text.as_bytes(), 0, delimiter));
        while offset < text.len() {
            // Searching a block ahead keeps the processor busy while it misjudges the loop's end.
            let mut found =
                mem::replace(&mut next, positions(text.as_bytes(), offset + BLOCK, delimiter));
            while found != 0 {
                let Some(slot) = slots.next() else { return false };
                let end = offset + found.trailing_zeros() as usize;
                (*slot, start) = (Span { start, end }, end + 1);
                found &= found - 1;
            }
            offset += BLOCK;
        }
        let [last] = slots.into_slice() else { return false };
        *last = Span { start, end: text.len() };
        true
    }

    pub(super) fn pieces(&self, text: &str) -> Vec<Span> {
        let mut pieces = Vec::new();
        self.split(text, &mut pieces);
        pieces
    }
}

/// A bit for each of the next 64 bytes from `offset`, set where it is `byte`. Fields are too short
/// for `memchr` to repay starting anew for each.
#[inline(always)]
fn positions(text: &[u8], offset: usize, byte: u8) -> u64 {
    if offset >= text.len() {
        return 0;
    }
    // The last block overlaps the one before it.
    let start = offset.min(text.len().saturating_sub(BLOCK));
    match text[start..].first_chunk() {
        Some(block) => matches(block, byte) >> (offset - start),
        None => {
            let mut block = [!byte; BLOCK];
            block[..text.len()].copy_from_slice(text);
            matches(&block, byte)
        }
    }
}

#[inline]
fn matches(block: &[u8; BLOCK], byte: u8) -> u64 {
    let bits =
        |lanes: &[u8; 16]| u8x16::from_array(*lanes).simd_eq(u8x16::splat(byte)).to_bitmask();
    block
        .as_chunks()
        .0
        .iter()
        .enumerate()
        .fold(0, |all, (at, lanes)| all | u64::from(bits(lanes)) << (16 * at))
}
