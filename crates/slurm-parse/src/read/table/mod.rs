//! Aligned tables.
//!
//! Slurm counts widths in bytes. sacct rules its columns, and marks a cut value with `+`. squeue
//! and sinfo show only where each name starts and ends, cut without a mark, and may leave no space
//! between full columns. All three let durations and some lists overflow, which shifts what follows.

mod spaced;

use std::io;

use super::Step;
use super::columns::{Cells, Columns, MAX_COLUMNS};
use super::header::{self, words};
use super::kind::{Fit, Kind};
use super::names::Spelling;
use super::solve::{Readings, solve};
use super::source::{Input, Span};
use crate::{NodeState, Tool, is_nothing};

/// How many lines a row of a table can be broken into.
const MAX_LINES: usize = 16;
/// The width of a column of `-O`, unless one is given. Nothing stands between two of them.
const DEFAULT_WIDTH: usize = 20;

#[derive(Debug)]
pub(super) struct Table {
    pub(super) columns: Columns,
    edges: Edges,
    header: String,
}

#[derive(Debug)]
enum Edges {
    /// The runs of dashes.
    Ruled(Vec<Span>),
    /// The names in the header.
    Aligned(Vec<Span>),
    /// Only spaces part the fields.
    Unknown,
}

/// The line as Slurm counted it: one byte for each U+FFFD, which stands for a byte.
struct Widths<'a> {
    text: &'a str,
    replaced: Vec<usize>,
}

impl<'a> Widths<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, replaced: text.match_indices('\u{fffd}').map(|(at, _)| at).collect() }
    }

    fn column(&self, offset: usize) -> usize {
        offset - 2 * self.replaced.partition_point(|&at| at < offset)
    }

    fn offset(&self, column: usize) -> Option<usize> {
        let before = self.replaced.iter().enumerate().take_while(|(n, at)| *at - 2 * n < column);
        let offset = (column + 2 * before.count()).min(self.text.len());
        self.text.is_char_boundary(offset).then_some(offset)
    }
}

impl Table {
    pub(super) fn unaligned(columns: Columns) -> Self {
        Self { columns, edges: Edges::Unknown, header: String::new() }
    }

    pub(super) fn headed(tool: Tool, line: &str, rule: Option<&str>) -> Self {
        let line = line.trim_start_matches('\u{feff}');
        let names = header::table_names(tool, line);
        let columns =
            Columns::named(tool, Spelling::Header, names.iter().map(|name| name.of(line)));
        let dashes = rule.map(|rule| words(rule).take(MAX_COLUMNS + 1).collect::<Vec<_>>());
        let edges = match dashes {
            Some(dashes) if dashes.len() == names.len() => Edges::Ruled(dashes),
            _ if line.trim_end().contains("  ") || line.starts_with(' ') || touch(&names) => {
                Edges::Aligned(names)
            }
            _ => Edges::Unknown,
        };
        Self { columns, edges, header: line.to_owned() }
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
        &self,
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
                cells.cut.extend((0..spans.len()).filter(|&at| self.is_cut(&text, at, &spans)));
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
        self.read_by_position(text).or_else(|| self.read_by_words(text))
    }

    fn read_by_position(&self, text: &str) -> Readings {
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

    /// Whether the value is marked as cut, or fills a column in which it would be cut unmarked.
    fn is_cut(&self, line: &Widths<'_>, column: usize, cells: &[Span]) -> bool {
        let cell = cells[column];
        let (kind, start) = (self.columns.kinds[column], line.column(cell.start));
        let length = line.column(cell.end) - start;
        let names = match &self.edges {
            Edges::Aligned(names) if self.columns.tool != Tool::Sacct => names,
            Edges::Ruled(dashes) if length < dashes[column].len() => return false,
            _ => return self.columns.tool == Tool::Sacct && cell.of(line.text).ends_with('+'),
        };
        let is_label =
            matches!(kind, Kind::JobId | Kind::User | Kind::Account | Kind::Partition | Kind::Qos);
        let is_sinfo = self.columns.tool == Tool::Sinfo;
        // sinfo makes the columns of such labels as wide as their longest value.
        let cuts =
            kind.is_free() || kind.is_tres() || (is_label && !is_sinfo) || kind == Kind::Memory;
        if !cuts && !kind.is_hosts() {
            return false;
        }
        let name = names[column];
        let is_default = names.iter().all(|name| name.start.is_multiple_of(DEFAULT_WIDTH));
        let gap = usize::from(!is_default && !touch(names));
        let before = column.checked_sub(1).map_or(0, |previous| names[previous].end + gap);
        let padded = (self.header.len() > name.end + 1).then_some(self.header.len());
        let after = names.get(column + 1).map(|next| next.start - gap).or(padded);
        if kind.is_hosts() {
            // Only a list that is set left in a column of fixed width is cut. Others overflow.
            let stays = |(next, name): (&Span, &Span)| line.column(next.start) == name.start;
            return (!is_sinfo || (is_default && padded.is_some()))
                && start == name.start
                && after.is_some_and(|after| after > name.end && start + length == after)
                && cells.get(column + 1).zip(names.get(column + 1)).is_none_or(stays);
        }
        if start == name.start || (start < name.start && name.start <= before) {
            after.is_some_and(|after| start + length >= after)
                && (start + length != name.end
                    || name.start <= before
                    || (gap == 0 && after == Some(name.end)))
        } else {
            start <= before && length > 0
        }
    }
}

/// Whether some name follows another without a space.
fn touch(names: &[Span]) -> bool {
    names.windows(2).any(|pair| pair[0].end == pair[1].start)
}

fn is_word_end(text: &str, at: usize) -> bool {
    text.as_bytes().get(at).is_none_or(u8::is_ascii_whitespace)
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
