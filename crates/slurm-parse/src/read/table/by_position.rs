//! Finds a row's cells by where the header, or its rule, says that the columns are.

use super::line::{TableLine, fits_between_spaces, skip_spaces, splits_word, touch};
use super::{Edges, Table};
use crate::read::header::words;
use crate::read::kind::{Fit, Kind};
use crate::read::solve::{Readings, solve};
use crate::read::source::Span;

impl Table {
    pub(super) fn read_by_position(&self, text: &str) -> Readings {
        let text = TableLine::new(text);
        match &self.edges {
            Edges::Ruled(dashes) => {
                self.read_ruled(&text, dashes).map_or(Readings::None, Readings::One)
            }
            // Where names touch, a padded row that the grid cannot split has been shifted.
            Edges::Aligned if touch(&self.names) && text.text.ends_with(' ') => {
                self.read_grid(&text)
            }
            Edges::Aligned => self.read_grid(&text).or_else(|| {
                self.read_aligned(&text, false, Fit::Lenient).or_else(|| {
                    if touch(&self.names) {
                        return Readings::None;
                    }
                    Readings::strict_or_lenient(|fit| self.read_aligned(&text, true, fit))
                })
            }),
            Edges::Unknown => self.read_grid(&text),
        }
    }

    /// Reads the row as one of fixed widths, if its length or the header shows that it is.
    fn read_grid(&self, line: &TableLine<'_>) -> Readings {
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
            || (matches!(self.edges, Edges::Unknown) && grid.has_fixed_end());
        let fills_every_column = |other: Readings| match other {
            Readings::None => false,
            Readings::One(cells) => cells.iter().all(|cell| cell.len() > 0),
            Readings::Many => true,
        };
        let has_spaced_reading = || {
            grid.may_be_shifted(line)
                && (fills_every_column(self.read_aligned(line, false, Fit::Lenient))
                    || fills_every_column(self.read_by_spaces(line.text)))
        };
        if is_needed && !has_spaced_reading() { readings } else { Readings::None }
    }

    fn read_ruled(&self, line: &TableLine<'_>, dashes: &[Span]) -> Option<Vec<Span>> {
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
                    && !kind.fits(cell.of(text), Fit::Lenient))
            {
                return None;
            }
            shift += overflow;
            cells.push(cell);
        }
        let end = line.offset(dashes.last()?.end + shift)?;
        text[end..].trim().is_empty().then_some(cells)
    }

    /// Each value starts where its name starts, or ends where it ends. If `may_touch`, it may end in
    /// the middle of a word.
    fn read_aligned(&self, line: &TableLine<'_>, may_touch: bool, fit: Fit) -> Readings {
        let (text, names, kinds) = (line.text, &self.names, &self.columns.kinds);
        let cells = |column: usize, start: usize| {
            let next = names.get(column + 1);
            let room = next.map_or(Some(text.len()), |next| line.offset(next.start)).unwrap_or(0);
            let inside = text.get(start..room).unwrap_or_default();
            let spaced = words(inside).map(move |word| start + word.end);
            let mut ends: Vec<_> = spaced.filter(|&end| is_word_end(text, end)).collect();
            let is_wide = next.is_some_and(|next| next.start != names[column].end + 1);
            if may_touch && is_wide && !kinds[column].is_span() {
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
