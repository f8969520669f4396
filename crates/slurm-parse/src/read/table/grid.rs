//! Tables whose columns all have a fixed width and nothing between them, as `--Format` prints them.
//!
//! The header does not show the widths. It shows where a left-aligned column starts, and where a
//! right-aligned one ends. So only the boundary between a left-aligned column and a right-aligned
//! one after it is unknown, and it lies somewhere between their names.

use super::line::{TableLine, fits_between_spaces, splits_word, touch};
use crate::read::kind::{Fit, Kind};
use crate::read::solve::{Readings, common_cells};
use crate::read::source::Span;

/// The width of a column of `--Format`, unless one is given.
pub(super) const DEFAULT_WIDTH: usize = 20;

/// The side of its column that a value is printed against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Alignment {
    Left,
    Right,
}

impl Alignment {
    /// The alignment that a value shows, given its columns in the line and those of its name.
    pub(super) fn shown_by(value: Span, name: Span) -> Option<Self> {
        match (value.start == name.start, value.end == name.end) {
            _ if value.len() == 0 => None,
            (true, false) => Some(Self::Left),
            (false, true) => Some(Self::Right),
            _ => None,
        }
    }
}

/// A header, taken as that of a table of fixed widths.
#[derive(Clone, Copy)]
pub(super) struct Grid<'a> {
    pub(super) header: &'a str,
    pub(super) names: &'a [Span],
    pub(super) kinds: &'a [Kind],
    /// For each column whose name was cut short, its width.
    pub(super) widths: &'a [Option<usize>],
    /// What the rows so far have shown.
    pub(super) alignments: &'a [Option<Alignment>],
}

impl Grid<'_> {
    /// Whether the header alone shows that no separator stands between the columns.
    pub(super) fn has_no_separators(self) -> bool {
        touch(self.names)
            || (self.names.len() > 1
                && self.names.iter().all(|name| name.start.is_multiple_of(DEFAULT_WIDTH)))
    }

    /// Whether the last column is known to have a width.
    pub(super) fn has_fixed_end(self) -> bool {
        self.header.ends_with(' ')
            || self.widths.last().is_some_and(Option::is_some)
            || self.alignments.last() == Some(&Some(Alignment::Right))
    }

    /// Whether columns without a width could explain why the row does not line up with the header.
    pub(super) fn may_be_shifted(self, line: &TableLine<'_>) -> bool {
        // It takes two to give the row the header's length again. Each has one space after its name.
        let gaps = self.names.windows(2).filter(|pair| pair[1].start == pair[0].end + 1);
        let is_space = |at| line.offset(at).is_some_and(|at| line.text[at..].starts_with(' '));
        let from_first_shift = gaps.skip_while(|pair| is_space(pair[0].end)).count();
        !self.has_fixed_end() || !self.is_as_long(line) || from_first_shift > 1
    }

    /// Whether the row may be one of fixed widths, as far as its length and the rows so far tell.
    pub(super) fn may_hold(self, line: &TableLine<'_>) -> bool {
        let is_trimmed = !self.header.ends_with(' ') && !line.text.ends_with(' ');
        // The end of a right-aligned column is the start of a left-aligned one after it.
        let has_separator = |(sides, names): (&[Option<Alignment>], &[Span])| {
            sides == [Some(Alignment::Right), Some(Alignment::Left)]
                && names[0].end < names[1].start
        };
        (self.is_as_long(line) || is_trimmed)
            && !self.alignments.windows(2).zip(self.names.windows(2)).any(has_separator)
    }

    /// Whether the row is as long as the header. It is not if something overflowed, or if an editor
    /// trimmed the lines.
    pub(super) fn is_as_long(self, line: &TableLine<'_>) -> bool {
        line.column(line.text.len()) == self.header.len()
    }

    /// Splits a row. Unlikely boundaries are tried only if there is no reading without them.
    pub(super) fn read(self, line: &TableLine<'_>) -> Readings {
        self.split(line, false).or_else(|| self.split(line, true))
    }

    fn split(self, line: &TableLine<'_>, allow_unlikely: bool) -> Readings {
        let row_end = line.column(line.text.len()).max(self.header.len());
        let last_end = if self.header.ends_with(' ') { self.header.len() } else { row_end };
        let cells = |column: usize, start: usize| {
            let name = self.names[column];
            let ends = match self.names.get(column + 1) {
                _ if start < name.start => name.end..=name.end,
                Some(next) => name.end..=next.start,
                None => last_end..=last_end,
            };
            ends.filter_map(move |end| {
                Some((self.cell(line, column, Span { start, end }, allow_unlikely)?, end))
            })
        };
        match common_cells(self.names.len(), (0, row_end), line.text, cells, |_, _| true) {
            Some(cells) if cells.is_empty() => Readings::None,
            cells => cells
                .and_then(|cells| cells.into_iter().collect())
                .map_or(Readings::Many, Readings::One),
        }
    }

    /// The value that a column has if it lies within `bounds`, or `None` if it cannot lie there.
    fn cell(
        self,
        line: &TableLine<'_>,
        column: usize,
        bounds: Span,
        allow_unlikely: bool,
    ) -> Option<Span> {
        let (name, kind) = (self.names[column], self.kinds[column]);
        if self.widths[column].is_some() && bounds != name {
            return None;
        }
        let padded = Span { start: line.offset(bounds.start)?, end: line.offset(bounds.end)? };
        let cell = padded.trim(line.text, |c| c == ' ');
        let (value, placed) = (cell.of(line.text), line.columns(cell));

        let may_be = |side| self.alignments[column].is_none_or(|shown| shown == side);
        let is_left = may_be(Alignment::Left) && bounds.start == name.start;
        let is_right = may_be(Alignment::Right) && bounds.end == name.end;
        // A job's name can be cut just after one of its spaces.
        let is_cut_at_space =
            kind.is_free() && placed.end + 1 == bounds.end && placed.start <= bounds.start + 1;
        let is_placed = (is_left && (value.is_empty() || placed.start == bounds.start))
            || (is_right && (value.is_empty() || placed.end == bounds.end || is_cut_at_space));

        // A word is most likely split where a name starts, or where a right-aligned value ends.
        let is_at_likely_edge = (bounds.end == name.end && bounds.start < name.start)
            || self.widths[column].is_some()
            || self.names.get(column + 1).is_none_or(|next| next.start == bounds.end);
        let is_unlikely =
            splits_word(line.text, padded.end) && (!is_at_likely_edge || value.contains("  "));
        let fits = || {
            fits_between_spaces(kind, value, Fit::Lenient)
                || (cell == padded && kind.may_start_with(value))
        };
        (is_placed && (allow_unlikely || !is_unlikely) && fits()).then_some(cell)
    }

    /// Whether the value takes up the whole of its column, with no room for a separator. Slurm has
    /// then cut it, unless it happened to have just that length.
    pub(super) fn is_full(self, line: &TableLine<'_>, column: usize, cells: &[Span]) -> bool {
        let (cell, name) = (cells[column], self.names[column]);
        let Span { start, end } = line.columns(cell);
        let is_fixed = || {
            self.has_no_separators() || cells.iter().any(|cell| splits_word(line.text, cell.end))
        };
        // Beside a separator, an id or a count that fills its column is still given, with a mark.
        let kind = self.kinds[column];
        let is_all_or_nothing =
            kind.is_hosts() || kind.is_span() || kind.is_tres() || kind == Kind::NodeState;
        let reaches_next = match self.names.get(column + 1) {
            Some(next) => end == next.start || splits_word(line.text, cell.end),
            None => {
                end == self.header.len() && (is_fixed() || (end > name.end && is_all_or_nothing))
            }
        };
        let reaches_previous = match column.checked_sub(1) {
            Some(previous) if start == name.start => self.names[previous].end == start,
            Some(previous) => {
                self.names[previous].end == start || splits_word(line.text, cell.start)
            }
            None => start == 0 && (reaches_next || is_fixed()),
        };
        match (start == name.start, end == name.end) {
            _ if cell.len() == 0 => false,
            (true, false) => reaches_next,
            (false, true) => reaches_previous,
            (true, true) if self.widths[column].is_some() => is_fixed() || is_all_or_nothing,
            (true, true) => reaches_next,
            (false, false) => false,
        }
    }
}
