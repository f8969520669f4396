//! Rows with a delimiter between their fields, which the fields may hold too.

// Helpers that know nothing of `Delimited`.
mod quoted;
mod split;
mod widths;

// Its methods: for one row, for a row on several lines, and for the next row.
mod readings;

mod lines;

mod rows;

use self::split::Splitter;
use self::widths::KnownWidths;
use super::columns::Columns;
use super::header::{self, Header};
use super::kind::{Fit, Kind};
use super::names::Spelling;
use super::source::Span;
use crate::tool::Tool;

#[derive(Debug)]
pub(super) struct Delimited {
    pub(super) columns: Columns,
    splitter: Splitter,
    header: Option<String>,
    /// The columns whose values are padded or quoted, as their names were.
    wrapped: Vec<usize>,
    /// Whether one pair of quotes is round each line, as where no shell took them off the format.
    is_enclosed: bool,
    widths: Option<KnownWidths>,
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
        let has_typed_column = columns.kinds.iter().any(|kind| !kind.is_free());
        let multiline = has_typed_column && columns.kinds.iter().any(|kind| kind.is_multiline());
        let splitter = Splitter::new(delimiter);
        let widths = KnownWidths::headed(&columns, &[]);
        let (wrapped, ahead) = (Vec::new(), Vec::new());
        Self {
            columns,
            splitter,
            header: None,
            wrapped,
            is_enclosed: false,
            widths,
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
        let widths = KnownWidths::headed(&columns, cells);
        let inside = line.strip_prefix('"').and_then(|line| line.strip_suffix('"'));
        Self {
            header: Some(line.to_owned()),
            wrapped,
            is_enclosed: cells.len() > 1 && inside.is_some_and(|names| !names.contains('"')),
            widths,
            ..Self::new(columns, delimiter, trailing)
        }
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
                    && Kind::JobId.fits(cells[id].of(line), Fit::Lenient)
            })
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
                let fits =
                    |&at: &usize| self.columns.kinds[at].fits(cells[at].of(line), Fit::Lenient);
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

    /// Whether the line carries no data: blank, the header again, or a spreadsheet's empty row.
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
}
