//! Counts the ways in which a row's text can be shared among its columns.

use std::collections::BTreeMap;

use super::kind::Fit;
use super::source::Span;

/// Bounds the memory that one row can take.
const MAX_PATHS: usize = 1 << 14;

#[derive(Debug, PartialEq)]
pub(super) enum Readings {
    None,
    One(Vec<Span>),
    /// More than one, or too many possibilities to try.
    Many,
}

impl Readings {
    pub(super) fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        if self == Self::None { other() } else { self }
    }

    /// Gives the benefit of the doubt only where there is no reading without it.
    pub(super) fn strict_or_open(read: impl Fn(Fit) -> Self) -> Self {
        read(Fit::Strict).or_else(|| read(Fit::Open))
    }
}

/// The ways to reach a position after some columns, and the last cell of the first of them.
struct Path {
    many: bool,
    from: usize,
    cell: Span,
}

/// Finds the paths of `columns` cells from position `start` to position `goal`.
///
/// `cells(column, position)` lists the cells that could start there, each with the position after
/// it, and `fits` judges one. The work is held to a multiple of `length`, the size of the row.
pub(super) fn solve<I: Iterator<Item = (Span, usize)>>(
    columns: usize,
    (start, goal): (usize, usize),
    length: usize,
    cells: impl Fn(usize, usize) -> I,
    fits: impl Fn(usize, Span) -> bool,
) -> Readings {
    let mut budget = 8192 + 32 * length.min(1 << 16);
    let mut kept = 0;
    let origin = Path { many: false, from: start, cell: Span::default() };
    let mut layers = vec![BTreeMap::from([(start, origin)])];
    for column in 0..columns {
        let mut reached = BTreeMap::<usize, Path>::new();
        for (&from, path) in &layers[column] {
            for (cell, to) in cells(column, from) {
                let Some(left) = budget.checked_sub(1 + cell.len() / 64) else {
                    return Readings::Many;
                };
                budget = left;
                if (column + 1 < columns || to == goal) && fits(column, cell) {
                    let first = Path { many: path.many, from, cell };
                    reached.entry(to).and_modify(|path| path.many = true).or_insert(first);
                }
            }
        }
        kept += reached.len();
        if kept > MAX_PATHS {
            return Readings::Many;
        }
        if reached.is_empty() {
            return Readings::None;
        }
        layers.push(reached);
    }
    let (mut spans, mut at) = (Vec::with_capacity(columns), goal);
    for layer in layers[1..].iter().rev() {
        match layer.get(&at) {
            Some(Path { many: false, from, cell }) => {
                spans.push(*cell);
                at = *from;
            }
            _ => return Readings::Many,
        }
    }
    spans.reverse();
    Readings::One(spans)
}
