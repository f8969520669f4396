//! Finds a row's cells by where the header, or its rule, says that the columns are.

use super::grid::splits_word;
use super::{Edges, Table, fits_between_spaces, skip_spaces, touch};
use crate::read::header::words;
use crate::read::kind::{Fit, Kind};
use crate::read::solve::{Readings, solve};
use crate::read::source::Span;

/// The line as Slurm counted it: one byte for each U+FFFD, which stands for a byte.
pub(super) struct Widths<'a> {
    pub(super) text: &'a str,
    replaced: Vec<usize>,
}

impl<'a> Widths<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, replaced: text.match_indices('\u{fffd}').map(|(at, _)| at).collect() }
    }

    pub(super) fn column(&self, offset: usize) -> usize {
        offset - 2 * self.replaced.partition_point(|&at| at < offset)
    }

    pub(super) fn columns(&self, span: Span) -> Span {
        Span { start: self.column(span.start), end: self.column(span.end) }
    }

    pub(super) fn offset(&self, column: usize) -> Option<usize> {
        let before = self.replaced.iter().enumerate().take_while(|(n, at)| *at - 2 * n < column);
        let offset = (column + 2 * before.count()).min(self.text.len());
        self.text.is_char_boundary(offset).then_some(offset)
    }
}

impl Table {
    pub(super) fn read_by_position(&self, text: &str) -> Readings {
        let text = Widths::new(text);
        match &self.edges {
            Edges::Ruled(dashes) => {
                self.read_ruled(&text, dashes).map_or(Readings::None, Readings::One)
            }
            // Where names touch, a padded row that the grid cannot split has been shifted.
            Edges::Aligned if touch(&self.names) && text.text.ends_with(' ') => {
                self.read_grid(&text)
            }
            Edges::Aligned => self.read_grid(&text).or_else(|| {
                self.read_aligned(&text, false, Fit::Open).or_else(|| {
                    if touch(&self.names) {
                        return Readings::None;
                    }
                    Readings::strict_or_open(|fit| self.read_aligned(&text, true, fit))
                })
            }),
            Edges::Unknown => self.read_grid(&text),
        }
    }

    /// Reads the row as one of fixed widths, if its length or the header shows that it is.
    fn read_grid(&self, line: &Widths<'_>) -> Readings {
        let Some(grid) = self.grid().filter(|grid| grid.may_hold(line)) else {
            return Readings::None;
        };
        let readings = grid.read(line);
        if grid.has_no_separators() {
            return readings;
        }
        let Readings::One(cells) = &readings else { return Readings::None };
        // `read_aligned` does better where nothing touches: it knows of separators and overflow.
        let is_needed = cells.iter().any(|cell| splits_word(line.text, cell.end))
            || (matches!(self.edges, Edges::Unknown) && self.header.ends_with(' '));
        let fills_every_column = |other: Readings| match other {
            Readings::None => false,
            Readings::One(cells) => cells.iter().all(|cell| cell.len() > 0),
            Readings::Many => true,
        };
        let has_spaced_reading = || {
            fills_every_column(self.read_aligned(line, false, Fit::Open))
                || (grid.may_be_shifted(line) && fills_every_column(self.read_by_words(line.text)))
        };
        if is_needed && !has_spaced_reading() { readings } else { Readings::None }
    }

    fn read_ruled(&self, line: &Widths<'_>, dashes: &[Span]) -> Option<Vec<Span>> {
        let (text, mut shift, mut cells) = (line.text, 0, Vec::new());
        for (dashes, kind) in dashes.iter().zip(&self.columns.kinds) {
            let (start, edge) =
                (line.offset(dashes.start + shift)?, line.offset(dashes.end + shift)?);
            let overflow = text[edge..].find(' ').unwrap_or(text.len() - edge);
            let cell = Span { start, end: edge + overflow }.trim(text, |c| c == ' ');
            let is_flush = cell.start == start || cell.end == edge || cell.len() == 0;
            let is_anchor = matches!(kind, Kind::JobId | Kind::RawId | Kind::State);
            let may_overflow =
                cell.start == start && !kind.is_free() && !cell.of(text).contains(' ');
            if (overflow > 0 && !may_overflow)
                || (!is_flush && !kind.is_free())
                || ((is_anchor || cell.of(text).contains('\n'))
                    && !kind.fits(cell.of(text), Fit::Open))
            {
                return None;
            }
            shift += overflow;
            cells.push(cell);
        }
        let end = line.offset(dashes.last()?.end + shift)?;
        text[end..].trim().is_empty().then_some(cells)
    }

    /// Each value starts where its name starts, or ends where it ends. If `glued`, it may end in
    /// the middle of a word.
    fn read_aligned(&self, line: &Widths<'_>, glued: bool, fit: Fit) -> Readings {
        let (text, names, kinds) = (line.text, &self.names, &self.columns.kinds);
        let cells = |column: usize, start: usize| {
            let next = names.get(column + 1);
            let room = next.map_or(Some(text.len()), |next| line.offset(next.start)).unwrap_or(0);
            let inside = text.get(start..room).unwrap_or_default();
            let spaced = words(inside).map(move |word| start + word.end);
            let mut ends: Vec<_> = spaced.filter(|&end| is_word_end(text, end)).collect();
            let is_wide = next.is_some_and(|next| next.start != names[column].end + 1);
            if glued && is_wide && !kinds[column].is_span() {
                let edges = [line.offset(names[column].end).unwrap_or(0), room];
                ends.extend(edges.into_iter().filter(|&end| {
                    let splits =
                        end > start && !is_word_end(text, end) && !text[..end].ends_with(' ');
                    splits && (!kinds[column].is_hosts() || text[..end].ends_with([']', ')']))
                }));
            }
            ends.dedup();
            ends.into_iter()
                .chain([start])
                .map(move |end| (Span { start, end }, skip_spaces(text, end)))
        };
        let fits = |column: usize, cell: Span| {
            let (start, end) = (line.column(cell.start), line.column(cell.end));
            // A name can be cut just after one of its spaces.
            let is_right =
                (end..=end + usize::from(kinds[column].is_free())).contains(&names[column].end);
            let is_placed = (start == names[column].start || is_right)
                && (column == 0 || start >= names[column - 1].end);
            (is_placed || cell.len() == 0) && fits_between_spaces(kinds[column], cell.of(text), fit)
        };
        solve(kinds.len(), (skip_spaces(text, 0), text.len()), text.len(), cells, fits)
    }
}

fn is_word_end(text: &str, at: usize) -> bool {
    text.as_bytes().get(at).is_none_or(u8::is_ascii_whitespace)
}
