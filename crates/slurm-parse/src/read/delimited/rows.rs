//! Reads the next row: by one split if the line is plainly a row, and otherwise through `lines`.

use std::io;

use super::{Delimited, quoted};
use crate::read::columns::{Cells, Columns};
use crate::read::scan::Scanned;
use crate::read::solve::Readings;
use crate::read::source::{Input, Span};

impl Delimited {
    /// Without a header, the first rows tell whether a delimiter follows the last field.
    pub(in crate::read) fn headless(
        columns: Columns,
        delimiter: &str,
        input: &mut Input<'_>,
    ) -> io::Result<Self> {
        let [bare, ended] =
            [false, true].map(|trailing| Self::new(columns.clone(), delimiter, trailing));
        let (mut next, mut trailing) = (input.line_at(0)?, false);
        for _ in 0..8 {
            let Some(first) = next else { break };
            let last = if bare.multiline { bare.end_of_text(input, first)? } else { first };
            let text = &input.rest()[first.start..last.end];
            let has_ending = text.trim_end_matches(' ').ends_with(delimiter);
            match [&bare, &ended].map(|layout| layout.read(text) != Readings::None) {
                [true, false] => return Ok(bare),
                [false, true] => return Ok(ended),
                [true, true] => trailing = true,
                [false, false] => {
                    trailing |= has_ending && text.matches(delimiter).count() == columns.shown();
                }
            }
            next = input.line_after(last)?;
        }
        Ok(if trailing { ended } else { bare })
    }

    #[inline]
    pub(in crate::read) fn next(
        &mut self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let scanned = self.find_row(input, line, cells)?;
        if let (Some(widths), Scanned::Row(_) | Scanned::Partial(_)) = (&mut self.widths, &scanned)
        {
            widths.mark(input.rest(), cells);
        }
        self.unquoted.clear();
        if let (Some(delimiter), &Scanned::Row(length)) = (self.csv, &scanned) {
            let row = Span { start: 0, end: length - 1 }.of(input.rest());
            quoted::undouble(row, delimiter, &mut cells.spans, &mut self.unquoted);
        }
        Ok(scanned)
    }

    #[inline]
    fn find_row(
        &mut self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        if std::mem::take(&mut self.is_ahead) {
            std::mem::swap(&mut self.ahead, &mut cells.spans);
        } else if !self.is_plain_row(line.of(input.rest()), &mut cells.spans) {
            return self.next_unusual(input, line, cells);
        }
        if self.multiline
            && let Some(next) = input.line_after(line)?
        {
            let mut ahead = std::mem::take(&mut self.ahead);
            self.is_ahead = self.is_plain_row(next.of(input.rest()), &mut ahead);
            self.ahead = ahead;
            if !self.is_ahead {
                return self.next_unusual(input, line, cells);
            }
        }
        Ok(Scanned::Row(line.end + 1))
    }
}
