//! Tells which of a row's values were cut short.

use super::grid::DEFAULT_WIDTH;
use super::layouts::Finding;
use super::line::{TableLine, splits_word, touch};
use super::{Edges, Table};
use crate::read::columns::Cells;
use crate::read::kind::Kind;
use crate::read::solve::Readings;
use crate::read::source::Span;
use crate::tool::Tool;

impl Table {
    /// Holds the likeliest reading of a row against every layout that could have printed it, if
    /// some of its values may touch. It returns the values, and notes in `cells` which of them are
    /// ambiguous or may have been cut.
    pub(super) fn check_touching_values(
        &self,
        line: &TableLine<'_>,
        mut spans: Vec<Span>,
        cells: &mut Cells,
    ) -> Vec<Span> {
        let touches =
            |span: Span| splits_word(line.text, span.start) || splits_word(line.text, span.end);
        let surely_touch = touch(&self.names) || spans.iter().copied().any(touches);
        let grid =
            self.grid().filter(|_| surely_touch || self.may_have_joined_values(line, &spans));
        let findings = grid.and_then(|grid| grid.compare_layouts(line, surely_touch));
        let mut full = Vec::new();
        for (column, finding) in findings.into_iter().flatten().enumerate() {
            match finding {
                Finding::Agreed { value, may_be_cut }
                    if surely_touch || value.of(line.text) == spans[column].of(line.text) =>
                {
                    spans[column] = value;
                    full.extend((may_be_cut && touches(value)).then_some(column));
                }
                _ => cells.ambiguous.push(column),
            }
        }
        self.mark_cut_values(line, &spans, full, cells);
        for &column in &cells.ambiguous {
            spans[column] = Span::default();
        }
        spans
    }

    /// Whether a reading leaves one column empty, while a value lies outside its own.
    fn may_have_joined_values(&self, line: &TableLine<'_>, spans: &[Span]) -> bool {
        let has_widths =
            matches!(self.edges, Edges::Aligned) || self.widths.iter().any(Option::is_some);
        let overlap = |(values, names): (&[Span], &[Span])| {
            let [first, second] = [values[0], values[1]].map(|value| line.columns(value));
            (first.len() > 0 && first.end > names[1].start)
                || (second.len() > 0 && second.start < names[0].end)
        };
        has_widths
            && spans.iter().any(|span| span.len() == 0)
            && (self.has_misplaced_value(line, spans)
                || spans.windows(2).zip(self.names.windows(2)).any(overlap))
    }

    /// Notes in `cells` which of the row's values may have been cut. `full` has some that fill
    /// their columns.
    fn mark_cut_values(
        &self,
        line: &TableLine<'_>,
        spans: &[Span],
        mut full: Vec<usize>,
        cells: &mut Cells,
    ) {
        full.extend(self.full_columns(line, spans));
        for (column, span) in spans.iter().enumerate() {
            let kind = self.columns.kinds[column];
            // What is left of a job's state shows by itself whether it is enough.
            let is_full = full.contains(&column)
                && kind != Kind::State
                && !kind.is_surely_whole(span.of(line.text));
            if !cells.ambiguous.contains(&column) && (is_full || self.is_cut(line, column, spans)) {
                cells.cut.push(column);
                cells.full.extend((is_full || splits_word(line.text, span.end)).then_some(column));
            }
        }
    }

    /// The columns that have no separator and are filled by their values, which may have lost their ends.
    fn full_columns(&self, line: &TableLine<'_>, cells: &[Span]) -> Vec<usize> {
        let Some(grid) = self.grid().filter(|grid| grid.may_hold(line)) else { return Vec::new() };
        let is_full = |&column: &usize| grid.is_full(line, column, cells);
        let mut full: Vec<_> = (0..cells.len()).filter(is_full).collect();
        // In a row that was shifted, a value can end at the edge of a column by chance.
        if !full.is_empty()
            && !matches!(grid.read(line), Readings::One(read) if has_same_values(line, &read, cells))
        {
            full.clear();
        }
        full
    }

    /// Whether the value is marked as cut, or fills a column in which it would be cut unmarked.
    fn is_cut(&self, line: &TableLine<'_>, column: usize, cells: &[Span]) -> bool {
        let cell = cells[column];
        let (kind, start) = (self.columns.kinds[column], line.column(cell.start));
        let length = line.column(cell.end) - start;
        let (tool, text) = (self.columns.tool, cell.of(line.text));
        let cuts = kind.is_cut_silently(tool) && !kind.is_surely_whole(text);
        let names = match &self.edges {
            Edges::Ruled(dashes) if length < dashes[column].len() => return false,
            Edges::Ruled(_) if cuts => return true,
            _ if tool == Tool::Sacct => return text.ends_with('+'),
            _ if (cuts || kind.is_hosts()) && self.widths.get(column) == Some(&Some(length)) => {
                return true;
            }
            Edges::Aligned if cuts || kind.is_hosts() => &self.names,
            _ => {
                let is_headless = self.header.is_empty();
                return cuts && is_headless && kind.is_id() && may_fill(line.text, column, cells);
            }
        };
        let is_sinfo = tool == Tool::Sinfo;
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
        let is_placed = |((cell, name), kind): ((&Span, &Span), &Kind)| {
            let end = line.column(cell.end);
            // A name can be cut just after one of its spaces.
            let is_right = (end..=end + usize::from(kind.is_free())).contains(&name.end);
            cell.len() == 0 || line.column(cell.start) == name.start || is_right
        };
        if !cells.iter().zip(names).zip(&self.columns.kinds).take(column + 2).all(is_placed) {
            // A value without a width has shifted the row, so only the lengths can be compared.
            let is_right = name.start > before && length == name.end - before;
            return is_right || after.is_some_and(|after| name.start + length == after);
        }
        // The spaces after a name that fills its column belong to a next one that is set right.
        let next = cells.get(column + 1).zip(names.get(column + 1));
        if name.start <= before
            && (start, length) == (name.start, name.len())
            && next
                .is_some_and(|(cell, name)| cell.len() > 0 && line.column(cell.start) != name.start)
        {
            return true;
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

/// Without a header, whether the row has columns of fixed width and shows no room in this one.
fn may_fill(text: &str, column: usize, cells: &[Span]) -> bool {
    let cell = cells[column];
    let is_padded =
        |pair: &[Span]| pair[0].len() > 0 && pair[1].len() > 0 && pair[1].start > pair[0].end + 1;
    let has_room = match (column, cells.get(column + 1)) {
        (0, _) if cell.start > 0 => true,
        _ if text[..cell.start].ends_with("  ") => true,
        (_, None) => text[cell.end..].starts_with(' '),
        (_, Some(next)) => next.start == cell.start + DEFAULT_WIDTH,
    };
    !has_room && (text.starts_with(' ') || cells.windows(2).any(is_padded))
}

fn has_same_values(line: &TableLine<'_>, some: &[Span], others: &[Span]) -> bool {
    some.iter().zip(others).all(|(one, other)| one.of(line.text) == other.of(line.text))
}
