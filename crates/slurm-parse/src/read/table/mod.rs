//! Aligned tables.
//!
//! Slurm counts widths in bytes. sacct rules its columns, and marks a cut value with `+`. squeue
//! and sinfo show only where each name starts and ends, cut without a mark, and may leave no space
//! between full columns. All three let durations and some lists overflow, which shifts what follows.

mod cut;
mod grid;
mod placed;
mod spaced;

use std::io;

use self::grid::{Alignment, Grid};
use self::placed::Widths;
use super::Step;
use super::columns::{Cells, Columns, MAX_COLUMNS};
use super::header::{self, words};
use super::kind::{Fit, Kind};
use super::names::{self, Spelling};
use super::solve::Readings;
use super::source::{Input, Span};
use crate::{NodeState, Tool, is_nothing};

/// How many lines a row of a table can be broken into.
const MAX_LINES: usize = 16;

#[derive(Debug)]
pub(super) struct Table {
    pub(super) columns: Columns,
    edges: Edges,
    header: String,
    /// Where the names are in the header.
    names: Vec<Span>,
    /// For each column whose name was cut short, its width.
    widths: Vec<Option<usize>>,
    /// For each column, the alignment that the rows so far have shown.
    alignments: Vec<Option<Alignment>>,
}

#[derive(Debug)]
enum Edges {
    /// The runs of dashes.
    Ruled(Vec<Span>),
    /// The names in the header.
    Aligned,
    /// Only spaces part the fields.
    Unknown,
}

impl Table {
    pub(super) fn unaligned(columns: Columns) -> Self {
        Self {
            columns,
            edges: Edges::Unknown,
            header: String::new(),
            names: Vec::new(),
            widths: Vec::new(),
            alignments: Vec::new(),
        }
    }

    pub(super) fn headed(tool: Tool, line: &str, rule: Option<&str>) -> Self {
        let line = line.trim_start_matches('\u{feff}');
        let names = header::table_names(tool, line);
        let columns =
            Columns::named(tool, Spelling::Header, names.iter().map(|name| name.of(line)));
        let width = |name: &Span| names::is_cut(tool, name.of(line)).then_some(name.len());
        let widths = names.iter().map(width).collect();
        let alignments = vec![None; names.len()];
        let dashes = rule.map(|rule| words(rule).take(MAX_COLUMNS + 1).collect::<Vec<_>>());
        let edges = match dashes {
            Some(dashes) if dashes.len() == names.len() => Edges::Ruled(dashes),
            _ if line.trim_end().contains("  ") || line.starts_with(' ') || touch(&names) => {
                Edges::Aligned
            }
            _ => Edges::Unknown,
        };
        Self { columns, edges, header: line.to_owned(), names, widths, alignments }
    }

    fn grid(&self) -> Option<Grid<'_>> {
        let Self { header, names, widths, alignments, columns, .. } = self;
        let grid = Grid { header, names, kinds: &columns.kinds, widths, alignments };
        (columns.tool != Tool::Sacct && !names.is_empty()).then_some(grid)
    }

    /// Notes the alignments that a row shows, which help to split later rows whose values touch.
    fn learn_alignments(&mut self, line: &Widths<'_>, cells: &[Span]) {
        // A row of another length may have been shifted.
        if line.column(line.text.len()) != self.header.len() && self.header.ends_with(' ') {
            return;
        }
        for ((alignment, &name), &cell) in self.alignments.iter_mut().zip(&self.names).zip(cells) {
            *alignment = alignment.or(Alignment::shown_by(line.columns(cell), name));
        }
    }

    pub(super) fn is_surely_row(&self, line: &str) -> bool {
        matches!(self.read(line), Readings::One(_))
            && (self.columns.id().is_some()
                || self.columns.has(Kind::State)
                || self.columns.tool == Tool::Sinfo)
    }

    /// Whether a line above the header is a row, which takes an id or a state in its place.
    pub(super) fn is_row_in_banner(&self, line: &str) -> bool {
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

    pub(super) fn next(
        &mut self,
        input: &mut Input<'_>,
        line: Span,
        cells: &mut Cells,
    ) -> io::Result<Step> {
        let text = line.of(input.rest());
        if text.trim().is_empty() || header::is_noise(text) || header::is_rule(text) {
            return Ok(Step::Padding(line.end + 1));
        }
        if header::is_message(text) {
            return Ok(Step::message(text));
        }
        if !self.header.is_empty() && text.split_whitespace().eq(self.header.split_whitespace()) {
            return Ok(Step::Restart);
        }
        let (mut readings, mut last) = (self.read(text), line);
        if readings == Readings::None && header::restarts(self.columns.tool, text) {
            return Ok(Step::Restart);
        }
        if self.columns.kinds.iter().any(|kind| kind.is_multiline()) {
            (readings, last) = self.join(input, line, readings)?;
        }
        Ok(match readings {
            Readings::One(spans) => {
                let text = Widths::new(&input.rest()[..last.end]);
                self.mark_cut_values(&text, &spans, cells);
                self.learn_alignments(&text, &spans);
                cells.spans = spans;
                Step::Row(last.end + 1)
            }
            Readings::Many => Step::Ambiguous(last.end + 1),
            Readings::None => {
                Step::Malformed(line.end + 1, "the row does not fit the columns".into())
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
            let is_row = self.read(text) != Readings::None;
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
        let by_words = || match self.read_by_words(text) {
            Readings::One(cells) if self.takes_next_value(text, &cells) => Readings::None,
            readings => readings,
        };
        // Only the grid accepts a value that was cut at any point, such as `1-02:03:`.
        let with_cut_values = || {
            let line = Widths::new(text);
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
        let line = Widths::new(text);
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

/// Whether some name follows another without a space.
fn touch(names: &[Span]) -> bool {
    names.windows(2).any(|pair| pair[0].end == pair[1].start)
}

/// A line break is not skipped, since it is a part of a value.
fn skip_spaces(text: &str, from: usize) -> usize {
    text.len() - text[from..].trim_start_matches([' ', '\t', '\r', '\x0c']).len()
}

/// Like [`Kind::fits`], where a value with a space in it needs a reason.
fn fits_between_spaces(kind: Kind, text: &str, fit: Fit) -> bool {
    let may_have_spaces = kind.may_hold(" ") || is_nothing(text);
    let is_closed = kind != Kind::NodesOrReason || !text.contains(' ') || text.contains(['(']);
    (may_have_spaces || !text.contains([' ', '\t'])) && is_closed && kind.fits(text, fit)
}
