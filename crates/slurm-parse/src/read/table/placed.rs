//! Finds a row's cells by where the header, or its rule, says that the columns are.

use super::{Edges, Table, fits_between_spaces, skip_spaces};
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

    fn offset(&self, column: usize) -> Option<usize> {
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
            Edges::Aligned(names) => {
                self.read_aligned(&text, names, false, Fit::Open).or_else(|| {
                    Readings::strict_or_open(|fit| self.read_aligned(&text, names, true, fit))
                })
            }
            Edges::Unknown => Readings::None,
        }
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
    fn read_aligned(&self, line: &Widths<'_>, names: &[Span], glued: bool, fit: Fit) -> Readings {
        let (text, kinds) = (line.text, &self.columns.kinds);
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
