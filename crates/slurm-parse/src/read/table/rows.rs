//! Reads the next row of a table, which may go on over several lines.

use std::io;

use super::grid::Grid;
use super::line::{TableLine, touch};
use super::{Edges, Table};
use crate::read::columns::Cells;
use crate::read::header::{self, words};
use crate::read::kind::{Fit, Kind};
use crate::read::scan::Scanned;
use crate::read::solve::Readings;
use crate::read::source::{Input, Span};
use crate::tool::Tool;
use crate::value::{NodeState, is_nothing};

/// How many lines a row of a table can be broken into.
const MAX_LINES: usize = 16;

impl Table {
    pub(in crate::read) fn is_surely_row(&self, line: &str) -> bool {
        matches!(self.read(line), Readings::One(_))
            && (self.columns.id().is_some()
                || self.columns.has(Kind::State)
                || self.columns.tool == Tool::Sinfo)
    }

    /// Whether a line above the header is a row, which takes an id or a state in its place.
    pub(in crate::read) fn is_row_in_banner(&self, line: &str) -> bool {
        if line.trim().is_empty() || header::is_noise(line) || header::is_rule(line) {
            return false;
        }
        let has_state = |kind| match (self.columns.index(kind), self.read(line)) {
            (Some(at), Readings::One(cells)) => {
                let state = cells[at].of(line);
                let is_known = kind == Kind::State
                    || state.parse().is_ok_and(|state: NodeState| state.is_known());
                is_known && self.columns.fit(line, &cells, Fit::Strict)
            }
            _ => false,
        };
        // A number by itself is as likely the reply of `sbatch --parsable`.
        let is_full = self.columns.kinds.len() == 1 || words(line).count() > 1;
        (self.columns.id().is_some() && is_full && self.read_by_position(line) != Readings::None)
            || has_state(Kind::State)
            || has_state(Kind::NodeState)
    }

    pub(in crate::read) fn next(
        &mut self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Scanned> {
        let text = line.of(input.rest());
        if text.trim().is_empty() || header::is_noise(text) || header::is_rule(text) {
            return Ok(Scanned::Padding(line.end + 1));
        }
        if header::is_message(text) {
            return Ok(Scanned::message(text));
        }
        if !self.header.is_empty() && text.split_whitespace().eq(self.header.split_whitespace()) {
            return Ok(Scanned::NewHeader);
        }
        let (mut readings, mut last) = (self.read(text), line);
        if readings == Readings::None && header::restarts(self.columns.tool, text) {
            return Ok(Scanned::NewHeader);
        }
        if self.columns.kinds.iter().any(|kind| kind.is_multiline()) {
            (readings, last) = self.join(input, line, readings)?;
        }
        Ok(match readings {
            Readings::One(spans) => {
                let text = TableLine::new(&input.rest()[..last.end]);
                let spans = self.check_touching_values(&text, spans, cells);
                let is_essential = |&column: &usize| {
                    matches!(
                        self.columns.kinds[column],
                        Kind::JobId | Kind::RawId | Kind::State | Kind::NodeState
                    )
                };
                let scanned = if cells.ambiguous.is_empty() {
                    self.learn_alignments(&text, &spans);
                    Scanned::Row
                } else if cells.ambiguous.len() == spans.len()
                    || cells.ambiguous.iter().any(is_essential)
                {
                    Scanned::Ambiguous
                } else {
                    Scanned::Partial
                };
                cells.spans = spans;
                scanned(last.end + 1)
            }
            Readings::Many => Scanned::Ambiguous(last.end + 1),
            Readings::None => {
                Scanned::Malformed(line.end + 1, "the row does not fit the columns".into())
            }
        })
    }

    /// Takes in the following lines where a name or comment has a line break.
    fn join(
        &self,
        input: &mut Input<'_>,
        first: Span,
        alone: Readings,
    ) -> io::Result<(Readings, Span)> {
        let column = self.columns.kinds.len() - 1;
        let is_open = |readings: &Readings, text: &str| match readings {
            Readings::None => true,
            Readings::One(spans) => {
                self.columns.kinds[column].is_multiline() && !is_nothing(spans[column].of(text))
            }
            Readings::Many => false,
        };
        let (mut best, mut last) = ((alone, first), first);
        for _ in 1..MAX_LINES {
            if !is_open(&best.0, input.rest()) {
                break;
            }
            let Some(next) = input.line_after(last)? else { break };
            let (text, joined) = (next.of(input.rest()), &input.rest()[..next.end]);
            last = next;
            if text.trim().is_empty() {
                continue;
            }
            let fits_widths =
                |grid: Grid<'_>| grid.compare_layouts(&TableLine::new(text), false).is_some();
            let is_row = self.read(text) != Readings::None || self.grid().is_some_and(fits_widths);
            let has_id =
                words(text).next().is_some_and(|word| Kind::JobId.fits(word.of(text), Fit::Strict));
            let is_complete = best.0 != Readings::None;
            if (is_complete && (is_row || has_id)) || header::interrupts(self.columns.tool, text) {
                break;
            }
            // A row of its own is doubted only if the widths say that it belongs to this one.
            let by_width = is_row || has_id || !matches!(self.edges, Edges::Unknown);
            match if by_width { self.read_by_position(joined) } else { self.read(joined) } {
                Readings::None if is_row || is_complete => break,
                Readings::None => {}
                _ if is_row => return Ok((Readings::Many, next)),
                readings => best = (readings, next),
            }
        }
        Ok(best)
    }

    fn read(&self, text: &str) -> Readings {
        let by_words = || match self.read_by_spaces(text) {
            Readings::One(cells) if self.takes_next_value(text, &cells) => Readings::None,
            readings => readings,
        };
        // Only the grid accepts a value that was cut at any point, such as `1-02:03:`.
        let with_cut_values = || {
            let line = TableLine::new(text);
            let grid = self.grid().filter(|grid| grid.is_as_long(&line) && grid.may_hold(&line));
            grid.map_or(Readings::None, |grid| grid.read(&line))
        };
        self.read_by_position(text).or_else(by_words).or_else(with_cut_values)
    }

    /// Whether a value runs across the start of a column of fixed width, and leaves that one empty.
    /// Two values that touch have then been taken for one.
    fn takes_next_value(&self, text: &str, cells: &[Span]) -> bool {
        let Some(grid) = self.grid() else { return false };
        if touch(&self.names) {
            return cells.iter().any(|cell| cell.len() == 0);
        }
        let line = TableLine::new(text);
        self.names.windows(2).zip(cells.windows(2)).any(|(names, cells)| {
            let value = line.columns(cells[0]);
            let has_width = grid.has_no_separators() || names[1].start > names[0].end + 1;
            has_width
                && cells[1].len() == 0
                && (value.start..value.end).contains(&names[1].start)
                && (value.start == names[0].start || grid.has_no_separators())
        })
    }
}
