//! Splits a row whose fields may hold the delimiter.

use super::{Delimited, quoted};
use crate::read::columns::Cells;
use crate::read::kind::{Fit, Kind, is_tres_entry};
use crate::read::scan::Scanned;
use crate::read::solve::{Readings, common_cells, solve};
use crate::read::source::Span;
use crate::value::is_nothing;

impl Delimited {
    /// The ways to read `text` as one row, in which fields may hold the delimiter.
    pub(super) fn read(&self, text: &str) -> Readings {
        let (pieces, kinds) = (self.splitter.pieces(text), &self.columns.kinds);
        if pieces.len() < kinds.len() {
            return Readings::None;
        }
        let saved = self.csv.and_then(|delimiter| quoted::split(text, delimiter, kinds.len()));
        if let Some(cells) = saved.filter(|cells| self.columns.fit(text, cells, Fit::Lenient)) {
            return Readings::One(cells);
        }
        let cells = self.candidate_cells(text, &pieces);
        Readings::strict_or_lenient(|fit| {
            let fits = |column, cell: Span| self.fits(column, cell.of(text), fit);
            solve(kinds.len(), (0, pieces.len()), text.len(), &cells, fits)
        })
    }

    /// Fills `cells` with the fields that all readings of an ambiguous row agree on.
    pub(super) fn keep_certain_fields(&self, text: &str, cells: &mut Cells) -> Scanned {
        let (pieces, columns) = (self.splitter.pieces(text), self.columns.kinds.len());
        let candidates = self.candidate_cells(text, &pieces);
        let common = |fit| {
            let fits = |column, cell: Span| self.fits(column, cell.of(text), fit);
            common_cells(columns, (0, pieces.len()), text, &candidates, fits)
        };
        let common = match common(Fit::Strict) {
            Some(none) if none.is_empty() => common(Fit::Lenient),
            common => common,
        };
        let common = common.unwrap_or_default();
        // A caller who filters by id or state would pass over such a row without noticing.
        let lacks = |column| common.get(column).is_none_or(Option::is_none);
        let states = [Kind::State, Kind::NodeState].map(|kind| self.columns.index(kind));
        let mut essential = states.into_iter().chain([self.id]).flatten();
        if essential.any(lacks) || (0..self.columns.shown()).all(lacks) {
            return Scanned::Ambiguous(text.len() + 1);
        }
        cells.ambiguous.extend((0..columns).filter(|&column| common[column].is_none()));
        cells.spans = common.into_iter().map(Option::unwrap_or_default).collect();
        Scanned::Partial(text.len() + 1)
    }

    /// Returns a function that lists a column's possible cells from a piece on, each with the index
    /// of the piece after it. There must be at least as many pieces as columns.
    fn candidate_cells<'a>(
        &'a self,
        text: &'a str,
        pieces: &'a [Span],
    ) -> impl Fn(usize, usize) -> Box<dyn Iterator<Item = (Span, usize)> + 'a> {
        let kinds = &self.columns.kinds;
        let holds = |kind: &Kind| kind.may_hold(&self.splitter.delimiter);
        let last_holder = kinds.iter().rposition(holds);
        move |column, first| {
            let latest = pieces.len() - (kinds.len() - column);
            let lasts = match holds(&kinds[column]) {
                true if Some(column) == last_holder => latest..=latest,
                true => first..=latest,
                false => first..=first,
            };
            Box::new(lasts.map(move |last| {
                let cell = Span { start: pieces[first].start, end: pieces[last].end };
                (self.unwrap(text, column, cell), last + 1)
            }))
        }
    }

    fn fits(&self, column: usize, value: &str, fit: Fit) -> bool {
        self.columns.kinds[column].fits(value, fit) && !self.takes_from_list(column, value)
    }

    /// Whether free text has taken an entry of the list beside it, whose commas are the delimiter.
    fn takes_from_list(&self, column: usize, text: &str) -> bool {
        let kinds = &self.columns.kinds;
        let is_list =
            |at: Option<usize>| at.and_then(|at| kinds.get(at)).is_some_and(|kind| kind.is_tres());
        self.splitter.delimiter == ","
            && kinds[column].is_free()
            && ((is_list(Some(column + 1))
                && text.rsplit_once(',').is_some_and(|(_, last)| is_tres_entry(last)))
                || (is_list(column.checked_sub(1))
                    && text.split_once(',').is_some_and(|(first, _)| is_tres_entry(first))))
    }

    /// The result for a line that has no reading, alone or with others.
    pub(super) fn refuse(&self, line: &str, cells: &mut Cells) -> Scanned {
        self.split(line, &mut cells.spans);
        let (wanted, found) = (self.columns.kinds.len(), cells.spans.len());
        let lacks = |&(column, cell): &(usize, &Span)| match self.columns.kinds[column] {
            Kind::State => is_nothing(cell.of(line).trim()),
            kind @ (Kind::JobId | Kind::RawId | Kind::Blank) => {
                !kind.fits(cell.of(line), Fit::Lenient)
            }
            _ => false,
        };
        let shown = self.columns.shown();
        let problem = match cells.spans.iter().enumerate().take(wanted).find(lacks) {
            _ if found != wanted => match (found + shown - wanted).max(1) {
                found if found == shown => "the row lacks its final delimiter".into(),
                found => format!("expected {shown} fields, found {found}"),
            },
            // The fields are beyond doubt, and the getter of the bad one names it.
            None => return Scanned::Row(line.len() + 1),
            Some((column, _)) if column < shown => {
                format!("{} has no valid value", self.columns.name(column))
            }
            Some(_) => "the row lacks its final delimiter, or has a field too many".into(),
        };
        Scanned::Malformed(line.len() + 1, problem)
    }
}
