//! Tells which of a row's values were cut short.

use super::{Edges, Table, Widths, touch};
use crate::Tool;
use crate::read::kind::Kind;
use crate::read::source::Span;

/// The width of a column of `-O`, unless one is given. Nothing stands between two of them.
const DEFAULT_WIDTH: usize = 20;

impl Table {
    /// Whether the value is marked as cut, or fills a column in which it would be cut unmarked.
    pub(super) fn is_cut(&self, line: &Widths<'_>, column: usize, cells: &[Span]) -> bool {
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
