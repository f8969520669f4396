//! Every layout of fixed widths under which Slurm could have printed a header and a row.
//!
//! Where values touch, the most likely reading of a row can still be wrong. A value is therefore
//! given only if all layouts agree on it, and counts as cut if it fills its column in any of them.

use std::collections::BTreeSet;

use super::grid::{Alignment, Grid};
use super::line::{TableLine, fits_between_spaces};
use crate::read::kind::{Fit, Kind};
use crate::read::source::Span;

/// Bounds the work for one row.
const MAX_TRIES: usize = 1 << 14;

/// What the layouts say about one column of a row.
#[derive(Clone, Copy, Debug)]
pub(super) enum Finding {
    Agreed { value: Span, may_be_cut: bool },
    Disputed,
}

/// Where a column starts, in the header and in the row. The two differ after an overflow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    header: usize,
    row: usize,
}

/// One way for a column to lie in the header and in the row.
struct Placement {
    from: Edge,
    to: Edge,
    value: Span,
    is_full: bool,
}

impl Grid<'_> {
    /// Returns a finding for each column, or `None` if no layout of fixed widths prints this row.
    /// If `may_be_trimmed`, an editor may have removed the spaces at the ends of the lines.
    pub(super) fn compare_layouts(
        self,
        line: &TableLine<'_>,
        may_be_trimmed: bool,
    ) -> Option<Vec<Finding>> {
        let length = line.column(line.text.len());
        let trimmed_length = (may_be_trimmed && !line.text.ends_with(' ')).then_some(length);
        let (mut edges, mut tries) = (BTreeSet::from([Edge { header: 0, row: 0 }]), MAX_TRIES);
        let mut columns = Vec::new();
        for column in 0..self.names.len() {
            let mut placements = Vec::new();
            for &from in &edges {
                for (side, to) in self.ends(line, column, from, trimmed_length) {
                    let Some(left) = tries.checked_sub(1) else {
                        return Some(vec![Finding::Disputed; self.names.len()]);
                    };
                    tries = left;
                    placements.extend(self.place(line, column, side, (from, to)));
                }
            }
            edges = placements.iter().map(|placement| placement.to).collect();
            columns.push(placements);
        }
        edges.retain(|end| end.row == length || (end.row > length && trimmed_length.is_some()));

        // Walking back from the end leaves out the placements that lead nowhere.
        let mut findings = Vec::new();
        for mut placements in columns.into_iter().rev() {
            placements.retain(|placement| edges.contains(&placement.to));
            edges = placements.iter().map(|placement| placement.from).collect();
            let value = placements.first()?.value;
            let agrees = |other: &Placement| other.value.of(line.text) == value.of(line.text);
            findings.push(if placements.iter().all(agrees) {
                Finding::Agreed { value, may_be_cut: placements.iter().any(|it| it.is_full) }
            } else {
                Finding::Disputed
            });
        }
        findings.reverse();
        Some(findings)
    }

    /// Returns the alignments and the ends that the header allows a column that starts at `from`.
    fn ends(
        self,
        line: &TableLine<'_>,
        column: usize,
        from: Edge,
        trimmed_length: Option<usize>,
    ) -> Vec<(Alignment, Edge)> {
        let (name, kind) = (self.names[column], self.kinds[column]);
        let at = |header: usize| Edge { header, row: from.row + header - from.header };
        // A name such as `TIME_L` is too short to tell whether its column can overflow.
        let is_unknown = kind == Kind::Line && self.widths[column].is_some();
        let may_overflow = kind.is_span() || kind.is_hosts() || is_unknown;
        let mut ends = Vec::new();
        if from.header == name.start {
            let header_ends = match self.names.get(column + 1) {
                _ if self.widths[column].is_some() => name.end..=name.end,
                Some(next) => name.end..=next.start,
                None if self.header.ends_with(' ') => self.header.len()..=self.header.len(),
                // The header was trimmed, or ends with a column that is as wide as its name.
                None => {
                    let width = trimmed_length.unwrap_or(0).saturating_sub(from.row);
                    let end = name.end.max(name.start + width);
                    end..=end
                }
            };
            ends.extend(header_ends.map(|end| (Alignment::Left, at(end))));
        }
        if from.header == name.start || self.widths[column].is_none() {
            let end = at(name.end);
            ends.push((Alignment::Right, end));
            if may_overflow {
                // The name of a host list overflows too. Either pushes the rest of its line along.
                let name_overflows = kind.is_hosts() && from.header == name.start;
                let shortest = if name_overflows { from.row + 1 } else { end.row };
                let rest = line.offset(from.row).map_or("", |start| &line.text[start..]);
                let longest = end.row.max(from.row + rest.find(' ').unwrap_or(rest.len()));
                let others = (shortest..=longest).filter(|&row| row != end.row);
                ends.extend(others.map(|row| (Alignment::Right, Edge { row, ..end })));
            }
        }
        // A value that overflows starts where its name does, as if it were aligned left.
        let shown =
            self.alignments[column].filter(|&side| side == Alignment::Right || !may_overflow);
        ends.retain(|(side, _)| shown.is_none_or(|shown| shown == *side));
        ends
    }

    /// Returns the column's placement between two edges, if the row's text there can be its value.
    fn place(
        self,
        line: &TableLine<'_>,
        column: usize,
        side: Alignment,
        (from, to): (Edge, Edge),
    ) -> Option<Placement> {
        let kind = self.kinds[column];
        let padded = Span { start: line.offset(from.row)?, end: line.offset(to.row)? };
        let value = padded.trim(line.text, |c| c == ' ');
        let (text, placed) = (value.of(line.text), line.columns(value));
        // A job's name can be cut just after one of its spaces.
        let is_cut_at_space =
            kind.is_free() && (placed.start, placed.end + 1) == (from.row, to.row);
        let is_flush = match side {
            Alignment::Left => placed.start == from.row,
            Alignment::Right => placed.end == to.row || is_cut_at_space,
        };
        let overflows = side == Alignment::Right && (kind.is_span() || kind.is_hosts());
        let is_full =
            !overflows && !text.is_empty() && (placed.start, placed.end) == (from.row, to.row);
        let fits =
            fits_between_spaces(kind, text, Fit::Lenient) || (is_full && kind.may_start_with(text));
        let is_possible = (is_flush || (text.is_empty() && !kind.is_never_empty()))
            && fits
            && !text.contains("  ")
            && !(kind.is_time() && text.contains(['_', '[', ']']));
        is_possible.then_some(Placement { from, to, value, is_full })
    }
}
