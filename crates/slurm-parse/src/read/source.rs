//! A window of text over the input, in which a layout may look ahead before it takes a row.

use std::io::{self, BufRead};

use super::decode::{Decoder, LineEnds};
use super::error::ReadError;

pub(super) const MAX_ROW: usize = 2 << 20;
/// How much of an overlong row is passed over in search of its end.
const MAX_SKIP: usize = 256 << 20;
/// How much of the input's start decides what a line end is.
const CHUNK: usize = 64 << 10;
/// How much is decoded at once: little enough to be in the first-level cache when it is split.
const STEP: usize = 8 << 10;

/// A range of bytes, counted from the start of what has not been taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
}

impl Span {
    #[inline]
    pub(super) fn of(self, text: &str) -> &str {
        text.get(self.start..self.end).unwrap_or_default()
    }

    pub(super) fn len(self) -> usize {
        self.end - self.start
    }

    /// The span without the characters at either end that match.
    pub(super) fn trim(self, text: &str, matches: impl Fn(char) -> bool + Copy) -> Self {
        let rest = self.of(text).trim_start_matches(matches);
        let start = self.end - rest.len();
        Self { start, end: start + rest.trim_end_matches(matches).len() }
    }
}

#[derive(Debug)]
pub(super) struct Source<R: ?Sized> {
    text: String,
    taken: usize,
    line: u64,
    ended: bool,
    decoder: Decoder,
    input: R,
}

/// The layouts read through this, so that they are compiled once.
pub(super) type Input<'a> = Source<dyn BufRead + 'a>;

impl<R> Source<R> {
    pub(super) fn new(input: R, line_ends: LineEnds) -> Self {
        let mut decoder = Decoder::default();
        decoder.line_ends = line_ends;
        Self { text: String::new(), taken: 0, line: 1, ended: false, decoder, input }
    }
}

impl<R: BufRead + ?Sized> Source<R> {
    /// What has been read and not taken.
    #[inline]
    pub(super) fn rest(&self) -> &str {
        &self.text[self.taken..]
    }

    /// The last `length` bytes that were taken, until more is read.
    #[inline]
    pub(super) fn just_taken(&self, length: usize) -> &str {
        &self.text[self.taken - length..]
    }

    /// The number of the line on which `rest` starts.
    pub(super) fn line_number(&self) -> u64 {
        self.line
    }

    /// Takes bytes, and returns how many there were.
    #[inline]
    pub(super) fn take(&mut self, length: usize) -> usize {
        let bytes = &self.text.as_bytes()[self.taken..];
        let bytes = bytes.get(..length).unwrap_or(bytes);
        self.line += memchr::memchr_iter(b'\n', bytes).count() as u64;
        self.taken += bytes.len();
        bytes.len()
    }

    /// Like `take`, for bytes that are known to be one line and its end.
    #[inline]
    pub(super) fn take_line(&mut self, length: usize) -> usize {
        let length = length.min(self.text.len() - self.taken);
        self.taken += length;
        self.line += 1;
        length
    }

    /// Reads more. Returns false at the end.
    pub(super) fn fill(&mut self) -> io::Result<bool> {
        if self.ended {
            return Ok(false);
        }
        if self.taken >= self.text.len() / 2 {
            self.text.drain(..std::mem::take(&mut self.taken));
        }
        let bytes = match self.input.fill_buf() {
            Ok(bytes) => &bytes[..bytes.len().min(STEP)],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            Err(error) => return Err(error),
        };
        let length = bytes.len();
        self.decoder.decode(bytes, &mut self.text, self.taken);
        self.input.consume(length);
        self.ended = length == 0;
        Ok(true)
    }

    /// Takes a lone CR for the line end if the start of the input has no other.
    pub(super) fn choose_line_ends(&mut self) -> io::Result<()> {
        let mut searched = 0;
        while searched < CHUNK && !self.rest().as_bytes()[searched..].contains(&b'\n') {
            searched = self.rest().trim_end_matches(['\r', '\x1e']).len();
            if self.rest().len() > 2 * CHUNK || !self.fill()? {
                break;
            }
        }
        let start = &self.text.as_bytes()[..self.text.len().min(CHUNK)];
        if !start.contains(&b'\n') && start.contains(&b'\r') {
            self.decoder.line_ends = LineEnds::Cr;
            self.text = self.text.replace('\r', "\n");
        }
        Ok(())
    }

    /// Removes escape sequences from all that has not been taken, and from all that is yet to come.
    pub(super) fn remove_colours(&mut self) {
        self.decoder.remove_colours(&mut self.text, self.taken);
    }

    /// The line that starts at `start`, without its end. One past the limit may be incomplete.
    #[inline]
    pub(super) fn line_at(&mut self, start: usize) -> io::Result<Option<Span>> {
        let mut from = start;
        loop {
            let rest = &self.text.as_bytes()[self.taken..];
            let end = rest.len();
            if let Some(found) = memchr::memchr(b'\n', rest.get(from..).unwrap_or_default()) {
                return Ok(Some(Span { start, end: from + found }));
            }
            // The decoder may yet take a CR off the end.
            from = self.rest().trim_end_matches(['\r', '\x1e']).len().max(start);
            if end > start + MAX_ROW || !self.fill()? {
                return Ok((end > start).then_some(Span { start, end }));
            }
        }
    }

    /// The line after `line`, unless the input or the room to look ahead ends first.
    pub(super) fn line_after(&mut self, line: Span) -> io::Result<Option<Span>> {
        if line.end > MAX_ROW {
            return Ok(None);
        }
        Ok(self.line_at(line.end + 1)?.filter(|next| next.len() <= MAX_ROW))
    }

    /// Passes over the rest of an overlong line.
    pub(super) fn skip_line(&mut self) -> Result<(), ReadError> {
        let mut skipped = 0;
        while skipped <= MAX_SKIP {
            if let Some(end) = self.rest().find('\n') {
                self.take(end + 1);
                return Ok(());
            }
            skipped += self.rest().len();
            self.taken = self.text.len();
            if !self.fill()? {
                return Ok(());
            }
        }
        let problem = "the row has not ended after 256 MiB, so the rest of the input is not read";
        Err(ReadError::Layout { line: self.line, problem })
    }
}
