//! Rows in which a text that no value holds ends every field, so that there is only one reading.

use std::io;

use memchr::memmem::Finder;

use super::columns::{Cells, Columns};
use super::kind::{Fit, Kind};
use super::scan::Scanned;
use super::source::{Input, MAX_ROW, Span};

#[derive(Debug)]
pub(super) struct Terminated {
    pub(super) columns: Columns,
    terminator: Box<Finder<'static>>,
}

impl Terminated {
    pub(super) fn new(columns: Columns, terminator: &str) -> Self {
        Self { columns, terminator: Box::new(Finder::new(terminator).into_owned()) }
    }

    pub(super) fn next(
        &self,
        input: &mut Input<'_>,
        first: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let (width, wanted) = (self.terminator.needle().len(), self.columns.kinds.len());
        let (mut line, mut start) = (first, 0);
        cells.spans.clear();
        loop {
            let text = input.rest();
            for at in self.terminator.find_iter(line.of(text).as_bytes()).take(wanted + 1) {
                cells.spans.push(Span { start, end: line.start + at });
                start = line.start + at + width;
            }
            if cells.spans.is_empty() && !self.columns.kinds[0].is_multiline() {
                return Ok(stray(text, line));
            }
            if cells.spans.len() == wanted && text[start..line.end].trim().is_empty() {
                return Ok(Scanned::Row(line.end + 1));
            }
            // A value that starts with a line break is a user's. Elsewhere the row is short.
            let next_kind = self.columns.kinds.get(cells.spans.len());
            let goes_on = next_kind.is_some_and(|kind| kind.is_free() || start < line.end);
            match input.line_after(line)? {
                Some(next) if goes_on => line = next,
                None if line.end > MAX_ROW => return Ok(Scanned::TooLong(line.end + 1)),
                None if input.rest().trim().is_empty() => {
                    return Ok(Scanned::Padding(line.end + 1));
                }
                _ => {
                    let problem = format!("expected {wanted} fields, each with its terminator");
                    return Ok(Scanned::Malformed(line.end + 1, problem));
                }
            }
        }
    }
}

/// A line with no terminator is a site's banner, unless it is a row in another layout or the start
/// of one that was cut off.
fn stray(text: &str, line: Span) -> Scanned {
    let mut words = line.of(text).split([' ', '|']).filter(|word| !word.is_empty());
    let has_id = words.next().is_some_and(|word| Kind::JobId.fits(word, Fit::Strict));
    let is_cut = line.end == text.len() && !line.of(text).trim().is_empty();
    if is_cut || (has_id && words.any(|word| Kind::State.fits(word, Fit::Strict))) {
        return Scanned::Malformed(line.end + 1, "the row lacks the terminator".into());
    }
    Scanned::Padding(line.end + 1)
}
