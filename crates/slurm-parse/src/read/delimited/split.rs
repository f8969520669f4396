//! Finds the delimiters in a row.

use memchr::memmem::Finder;

use crate::read::source::Span;

/// How many pieces a row is split into at most. The last then holds the rest.
const MAX_PIECES: usize = 1 << 16;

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
    #[inline]
    pub(super) fn split(&self, text: &str, pieces: &mut Vec<Span>) {
        pieces.clear();
        let (mut start, width) = (0, self.delimiter.len());
        let mut cut = |at: usize| {
            if pieces.len() < MAX_PIECES {
                pieces.push(Span { start, end: at });
                start = at + width;
            }
        };
        match *self.delimiter.as_bytes() {
            [byte] => each_position(text.as_bytes(), byte, cut),
            _ => self.finder.find_iter(text.as_bytes()).for_each(&mut cut),
        }
        pieces.push(Span { start, end: text.len() });
    }

    pub(super) fn pieces(&self, text: &str) -> Vec<Span> {
        let mut pieces = Vec::new();
        self.split(text, &mut pieces);
        pieces
    }
}

/// Fields are too short for `memchr` to repay starting anew for each, so this tests eight bytes at
/// a time and reports every match among them.
#[inline]
fn each_position(bytes: &[u8], byte: u8, mut found: impl FnMut(usize)) {
    const LOW: u64 = u64::from_ne_bytes([0x7f; 8]);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let differences = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
        // The top bit of each byte that is zero.
        let mut matches = !(((differences & LOW) + LOW) | differences | LOW);
        while matches != 0 {
            found(index * 8 + matches.trailing_zeros() as usize / 8);
            matches &= matches - 1;
        }
    }
    let offset = words.len() * 8;
    (0..tail.len()).filter(|&at| tail[at] == byte).for_each(|at| found(offset + at));
}
