//! Rows with a delimiter between their fields, which the fields may hold too.

mod lines;
mod narrow;
mod quoted;
mod split;

use std::io;

use self::narrow::Narrow;
use self::split::Splitter;
use super::Step;
use super::columns::{Cells, Columns};
use super::header::{self, Header};
use super::kind::{Fit, Kind, is_tres_entry};
use super::names::Spelling;
use super::solve::{Readings, common_cells, solve};
use super::source::{Input, Span};
use crate::{Tool, is_nothing};

#[derive(Debug)]
pub(super) struct Delimited {
    pub(super) columns: Columns,
    splitter: Splitter,
    header: Option<String>,
    /// The columns whose values are padded or quoted, as their names were.
    wrapped: Vec<usize>,
    /// Whether one pair of quotes is round each line, as where no shell took them off the format.
    is_enclosed: bool,
    narrow: Option<Narrow>,
    /// The columns that are enough to tell a row from a stray line.
    anchors: Vec<usize>,
    id: Option<usize>,
    /// Whether a value can hold a line break, so that a row ends only where the next begins.
    multiline: bool,
    /// The cells of the next line, where looking ahead has found it to be a plain row.
    ahead: Vec<Span>,
    is_ahead: bool,
    /// The delimiter, if values may be in the quotes of CSV.
    csv: Option<char>,
    /// The row's values where they differ from the input, and otherwise empty.
    pub(super) unquoted: String,
}

impl Delimited {
    fn new(mut columns: Columns, delimiter: &str, trailing: bool) -> Self {
        if trailing {
            columns.push_hidden(Kind::Blank);
        }
        let (id, state) = (columns.id(), columns.index(Kind::State));
        let anchors = match (id, state) {
            (Some(id), Some(state)) => {
                [id, state].into_iter().chain(columns.index(Kind::Blank)).collect()
            }
            _ => (0..columns.kinds.len()).collect(),
        };
        // Where any line would pass for a row, nothing can tell a value's line break from a row's.
        let is_told = columns.kinds.iter().any(|kind| !kind.is_free());
        let multiline = is_told && columns.kinds.iter().any(|kind| kind.is_multiline());
        let splitter = Splitter::new(delimiter);
        let narrow = Narrow::headed(&columns, &[]);
        let (wrapped, ahead) = (Vec::new(), Vec::new());
        Self {
            columns,
            splitter,
            header: None,
            wrapped,
            is_enclosed: false,
            narrow,
            anchors,
            id,
            multiline,
            ahead,
            is_ahead: false,
            csv: quoted::delimiter(delimiter),
            unquoted: String::new(),
        }
    }

    pub(super) fn headed(tool: Tool, header: &Header, delimiter: &str, line: &str) -> Self {
        let mut names: Vec<_> = header.names().collect();
        let trailing = names.pop_if(|name| name.is_empty()).is_some();
        let columns = Columns::named(tool, Spelling::Header, names);
        let cells = if header.cells.len() == 1 { &[line.to_owned()][..] } else { &header.cells };
        let is_wrapped =
            |index: &usize| cells[*index].trim_matches(header::is_wrapping) != cells[*index];
        let wrapped = (0..cells.len()).filter(is_wrapped).collect();
        let narrow = Narrow::headed(&columns, cells);
        let inside = line.strip_prefix('"').and_then(|line| line.strip_suffix('"'));
        Self {
            header: Some(line.to_owned()),
            wrapped,
            is_enclosed: cells.len() > 1 && inside.is_some_and(|names| !names.contains('"')),
            narrow,
            ..Self::new(columns, delimiter, trailing)
        }
    }

    /// Without a header, the first rows tell whether a delimiter follows the last field.
    pub(super) fn headless(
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

    /// Whether a line of input without a header has something of a row, and so is no banner.
    pub(super) fn is_like_row(columns: &Columns, delimiter: &str, line: &str) -> bool {
        match (columns.id(), line.split(delimiter).nth(columns.id().unwrap_or(0))) {
            (Some(_), cell) => cell.is_some_and(|cell| Kind::JobId.fits(cell, Fit::Strict)),
            (None, _) => line.contains(delimiter) || columns.shown() == 1,
        }
    }

    pub(super) fn is_surely_row(&self, line: &str) -> bool {
        let mut cells = Vec::new();
        self.columns.shown() > 1
            && self.id.is_some_and(|id| {
                self.is_plain_row(line, &mut cells)
                    && Kind::JobId.fits(cells[id].of(line), Fit::Open)
            })
    }

    #[inline]
    pub(super) fn next(
        &mut self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Step> {
        let step = self.find_row(input, line, cells)?;
        if let (Some(narrow), Step::Row(_) | Step::Partial(_)) = (&mut self.narrow, &step) {
            narrow.mark(input.rest(), cells);
        }
        self.unquoted.clear();
        if let (Some(delimiter), &Step::Row(length)) = (self.csv, &step) {
            let row = Span { start: 0, end: length - 1 }.of(input.rest());
            quoted::undouble(row, delimiter, &mut cells.spans, &mut self.unquoted);
        }
        Ok(step)
    }

    #[inline]
    fn find_row(
        &mut self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Step> {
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
        Ok(Step::Row(line.end + 1))
    }

    /// Splits the line, and says whether it has one field for each column and looks like a row.
    #[inline]
    fn is_plain_row(&self, line: &str, cells: &mut Vec<Span>) -> bool {
        if !self.splitter.split_exactly(line, self.columns.kinds.len(), cells) {
            return false;
        }
        self.unwrap_all(line, cells);
        match self.id {
            Some(id) if !self.multiline && self.columns.shown() == cells.len() => {
                line.as_bytes().get(cells[id].start).is_some_and(u8::is_ascii_digit)
            }
            _ => {
                let fits = |&at: &usize| self.columns.kinds[at].fits(cells[at].of(line), Fit::Open);
                self.anchors.iter().all(fits) && (self.id.is_some() || !self.is_padding(line))
            }
        }
    }

    fn split(&self, text: &str, cells: &mut Vec<Span>) {
        self.splitter.split(text, cells);
        self.unwrap_all(text, cells);
    }

    #[inline]
    fn unwrap_all(&self, text: &str, cells: &mut [Span]) {
        for &column in &self.wrapped {
            if let Some(cell) = cells.get_mut(column) {
                *cell = self.unwrap(text, column, *cell);
            }
        }
    }

    fn unwrap(&self, text: &str, column: usize, cell: Span) -> Span {
        if !self.wrapped.contains(&column) {
            return cell;
        }
        let cell = cell.trim(text, |c| c == ' ');
        if self.is_enclosed {
            let first = column == 0 && cell.of(text).starts_with('"');
            let last = column + 1 == self.columns.kinds.len() && cell.of(text).ends_with('"');
            return Span {
                start: cell.start + usize::from(first),
                end: cell.end - usize::from(last),
            };
        }
        let is_quoted = self.header.as_ref().is_some_and(|header| header.contains('"'));
        match cell.of(text).as_bytes() {
            [b'"', .., b'"'] if is_quoted => Span { start: cell.start + 1, end: cell.end - 1 },
            _ => cell,
        }
    }

    /// Whether the line is there for the eye: blank, the header again, or a spreadsheet's empty row.
    fn is_padding(&self, line: &str) -> bool {
        let cells = || line.split(&self.splitter.delimiter);
        let is_empty = || {
            cells().all(|cell| cell.trim().is_empty()) && cells().count() >= self.columns.shown()
        };
        line.trim().is_empty()
            || self
                .header
                .as_ref()
                .is_some_and(|header| header.trim().eq_ignore_ascii_case(line.trim()))
            || header::is_noise(line)
            || ((self.id.is_some() || self.columns.has(Kind::State)) && is_empty())
    }

    /// The ways to read `text` as one row, in which fields may hold the delimiter.
    fn read(&self, text: &str) -> Readings {
        let (pieces, kinds) = (self.splitter.pieces(text), &self.columns.kinds);
        if pieces.len() < kinds.len() {
            return Readings::None;
        }
        let saved = self.csv.and_then(|delimiter| quoted::split(text, delimiter, kinds.len()));
        if let Some(cells) = saved.filter(|cells| self.columns.fit(text, cells, Fit::Open)) {
            return Readings::One(cells);
        }
        let cells = self.candidate_cells(text, &pieces);
        Readings::strict_or_open(|fit| {
            let fits = |column, cell: Span| self.fits(column, cell.of(text), fit);
            solve(kinds.len(), (0, pieces.len()), text.len(), &cells, fits)
        })
    }

    /// Fills `cells` with the fields that all readings of an ambiguous row agree on.
    fn keep_certain_fields(&self, text: &str, cells: &mut Cells) -> Step {
        let (pieces, columns) = (self.splitter.pieces(text), self.columns.kinds.len());
        let candidates = self.candidate_cells(text, &pieces);
        let common = |fit| {
            let fits = |column, cell: Span| self.fits(column, cell.of(text), fit);
            common_cells(columns, (0, pieces.len()), text, &candidates, fits)
        };
        let common = match common(Fit::Strict) {
            Some(none) if none.is_empty() => common(Fit::Open),
            common => common,
        };
        let common = common.unwrap_or_default();
        // A caller who filters by id or state would pass over such a row without noticing.
        let lacks = |column| common.get(column).is_none_or(Option::is_none);
        let states = [Kind::State, Kind::NodeState].map(|kind| self.columns.index(kind));
        let mut essential = states.into_iter().chain([self.id]).flatten();
        if essential.any(lacks) || (0..self.columns.shown()).all(lacks) {
            return Step::Ambiguous(text.len() + 1);
        }
        cells.ambiguous.extend((0..columns).filter(|&column| common[column].is_none()));
        cells.spans = common.into_iter().map(Option::unwrap_or_default).collect();
        Step::Partial(text.len() + 1)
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

    /// The verdict on a line that has no reading, alone or with others.
    fn refuse(&self, line: &str, cells: &mut Cells) -> Step {
        self.split(line, &mut cells.spans);
        let (wanted, found) = (self.columns.kinds.len(), cells.spans.len());
        let lacks = |&(column, cell): &(usize, &Span)| match self.columns.kinds[column] {
            Kind::State => is_nothing(cell.of(line).trim()),
            kind @ (Kind::JobId | Kind::RawId | Kind::Blank) => {
                !kind.fits(cell.of(line), Fit::Open)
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
            None => return Step::Row(line.len() + 1),
            Some((column, _)) if column < shown => {
                format!("{} has no valid value", self.columns.name(column))
            }
            Some(_) => "the row lacks its final delimiter, or has a field too many".into(),
        };
        Step::Malformed(line.len() + 1, problem)
    }
}
