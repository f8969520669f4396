//! Decides which lines make up a row when a line is not plainly one.
//!
//! A line that has something of a row is never swallowed by its neighbour's name or comment, and
//! one that may be the end of such a value is never given out as a job.

use std::io;

use super::Delimited;
use crate::read::columns::Cells;
use crate::read::header;
use crate::read::kind::{Fit, Kind};
use crate::read::scan::Scanned;
use crate::read::solve::Readings;
use crate::read::source::{Input, Span};
use crate::value::is_nothing;

/// How many times a row that is still incomplete is tried with one more line.
const MAX_TRIES: usize = 64;

/// What a line looks like by itself.
#[derive(Clone, Copy, PartialEq)]
enum LineKind {
    /// A whole row.
    Row,
    /// A row that has lost its end, or has a bad value or a field too many.
    Damaged,
    /// The start of a row, up to a line break in a name or comment.
    RowStart,
    /// It has a job id where a row has one, and nothing else of a row.
    HasJobId,
    Text,
    Blank,
    /// A header or a message.
    HeaderOrMessage,
}

impl Delimited {
    fn classify(&self, line: &str) -> LineKind {
        if line.trim().is_empty() {
            return LineKind::Blank;
        }
        if self.is_padding(line) || header::is_message(line) {
            return LineKind::HeaderOrMessage;
        }
        if self.read(line) != Readings::None {
            return LineKind::Row;
        }
        let (mut cells, kinds) = (Vec::new(), &self.columns.kinds);
        self.split(line, &mut cells);
        let fits = |at: usize| {
            cells.get(at).is_some_and(|cell| kinds[at].fits(cell.of(line), Fit::Lenient))
        };
        let state = self.columns.index(Kind::State);
        let (last, has_state) = (cells.len() - 1, state.is_some_and(fits));
        let begins_well =
            last < kinds.len() && self.columns.fit(line, &cells[..last], Fit::Lenient);
        let has_id = last > 0 && self.id.map_or(begins_well && !kinds[0].is_free(), fits);
        if cells.len() >= kinds.len() {
            if has_state || (has_id && state.is_none() && !kinds[kinds.len() - 1].is_multiline()) {
                return LineKind::Damaged;
            }
        } else if has_id && begins_well {
            let rest = cells[last].of(line);
            if kinds[last].is_multiline() {
                return LineKind::RowStart;
            }
            if fits(last) || Some(last) == state || !rest.starts_with(char::is_alphabetic) {
                return LineKind::Damaged;
            }
        }
        match has_id {
            true => LineKind::HasJobId,
            false if header::restarts(self.columns.tool, line) => LineKind::HeaderOrMessage,
            false => LineKind::Text,
        }
    }

    /// The last of the lines after `last` that could only be the rest of a value.
    pub(super) fn end_of_text(&self, input: &mut Input<'_>, last: Span) -> io::Result<Span> {
        Ok(self.tail(input, last)?.0)
    }

    /// Also says whether one of them has a job id.
    fn tail(&self, input: &mut Input<'_>, mut last: Span) -> io::Result<(Span, bool)> {
        let (mut line, mut has_job_id) = (last, false);
        while let Some(next) = input.line_after(line)? {
            match self.classify(next.of(input.rest())) {
                LineKind::Text => last = next,
                LineKind::HasJobId => (last, has_job_id) = (next, true),
                LineKind::Blank => {}
                _ => break,
            }
            line = next;
        }
        Ok((last, has_job_id))
    }

    #[cold]
    pub(super) fn next_unusual(
        &self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let text = line.of(input.rest());
        if self.is_padding(text) {
            return Ok(Scanned::Padding(line.end + 1));
        }
        if header::is_message(text) {
            return Ok(Scanned::message(text));
        }
        match self.read(text) {
            Readings::None if header::restarts(self.columns.tool, text) => Ok(Scanned::NewHeader),
            Readings::None if self.multiline && self.may_open(text) => {
                self.complete(input, line, cells)
            }
            Readings::None => Ok(self.refuse(text, cells)),
            readings => self.finish_row(input, line, readings, cells),
        }
    }

    /// Whether the line has a job id, if a row has one ahead of its first free text.
    fn may_open(&self, line: &str) -> bool {
        let is_early = |&id: &usize| !self.columns.kinds[..id].iter().any(|kind| kind.is_free());
        let mut cells = Vec::new();
        self.split(line, &mut cells);
        let fits = |cell: &Span| Kind::JobId.fits(cell.of(line), Fit::Strict);
        self.id.filter(is_early).is_none_or(|id| cells.len() > id + 1 && fits(&cells[id]))
    }

    /// Adds lines to `first` until they make a row.
    fn complete(
        &self,
        input: &mut Input<'_>,
        first: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let text = first.of(input.rest());
        let opening = self.classify(text);
        let is_whole = self.splitter.pieces(text).len() == self.columns.kinds.len();
        let (mut last, mut tries) = (first, 0);
        while tries < MAX_TRIES
            && let Some(next) = input.line_after(last)?
        {
            let text = next.of(input.rest());
            let line_kind = self.classify(text);
            let is_own =
                matches!(line_kind, LineKind::Row | LineKind::Damaged | LineKind::RowStart);
            if line_kind == LineKind::HeaderOrMessage
                || (is_own && (opening == LineKind::Damaged || is_whole))
            {
                break;
            }
            if text.contains(&self.splitter.delimiter) {
                tries += 1;
                match self.read(&input.rest()[..next.end]) {
                    Readings::None if line_kind == LineKind::Row => break,
                    Readings::None => {}
                    // Either the line is a row and the one above is damaged, or it is no row at all.
                    _ if line_kind == LineKind::Row && opening != LineKind::Text => {
                        return Ok(Scanned::Ambiguous(next.end + 1));
                    }
                    readings => return self.finish_row(input, next, readings, cells),
                }
            }
            last = next;
        }
        let passed = input.rest()[..last.end].trim_end_matches(char::is_whitespace).len();
        Ok(
            if passed <= first.end || is_whole || opening == LineKind::Damaged && tries < MAX_TRIES
            {
                self.refuse(first.of(input.rest()), cells)
            } else {
                Scanned::Malformed(last.end + 1, "these lines do not form a complete row".into())
            },
        )
    }

    /// The lines up to `last` make a row. Decides whether those after it belong to it too.
    fn finish_row(
        &self,
        input: &mut Input<'_>,
        last: Span,
        readings: Readings,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let (end, has_job_id) =
            if self.multiline { self.tail(input, last)? } else { (last, false) };
        let text = input.rest();
        let longer = if end == last { Readings::None } else { self.read(&text[..end.end]) };
        let (spans, length) = match (readings, longer) {
            (Readings::One(spans), Readings::None) => (spans, last.end),
            (Readings::One(short), Readings::One(long)) => {
                let column = short.len() - 1;
                let only_grew = short[..column] == long[..column];
                if only_grew && is_nothing(short[column].of(text)) {
                    (short, last.end)
                } else if only_grew && !has_job_id && !self.columns.kinds[0].is_multiline() {
                    (long, end.end)
                } else {
                    return Ok(Scanned::Ambiguous(end.end + 1));
                }
            }
            (_, Readings::None) => return Ok(self.keep_certain_fields(&text[..last.end], cells)),
            _ => return Ok(Scanned::Ambiguous(end.end + 1)),
        };
        cells.spans = spans;
        Ok(Scanned::Row(length + 1))
    }
}
