//! Counts the ways in which a row's text can be shared among its columns.

use std::collections::{BTreeMap, BTreeSet};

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

    /// Reads leniently only if there is no strict reading.
    pub(super) fn strict_or_lenient(read: impl Fn(Fit) -> Self) -> Self {
        read(Fit::Strict).or_else(|| read(Fit::Lenient))
    }
}

/// The ways to reach a position after some columns, and the last cell of the first of them.
struct PathEnd {
    many: bool,
    from: usize,
    cell: Span,
}

/// For each number of columns from 0, the positions that can be reached after so many.
type Layers = Vec<BTreeMap<usize, PathEnd>>;

/// Finds the paths of `columns` cells from position `start` to position `goal`.
///
/// `cells(column, position)` lists the cells that could start there, each with the position after
/// it, and `fits` checks one. The work is held to a multiple of `length`, the size of the row.
pub(super) fn solve<I: Iterator<Item = (Span, usize)>>(
    columns: usize,
    (start, goal): (usize, usize),
    length: usize,
    cells: impl Fn(usize, usize) -> I,
    fits: impl Fn(usize, Span) -> bool,
) -> Readings {
    let Some(layers) = search(columns, (start, goal), length, &cells, &fits) else {
        return Readings::Many;
    };
    if layers.len() <= columns {
        return Readings::None;
    }
    let (mut spans, mut at) = (Vec::with_capacity(columns), goal);
    for layer in layers[1..].iter().rev() {
        match layer.get(&at) {
            Some(PathEnd { many: false, from, cell }) => {
                spans.push(*cell);
                at = *from;
            }
            _ => return Readings::Many,
        }
    }
    spans.reverse();
    Readings::One(spans)
}

/// Like [`solve`], but returns for each column the cell whose text is the same on every path, if
/// there is one. The list is empty if there is no path, and `None` if there are too many to try.
pub(super) fn common_cells<I: Iterator<Item = (Span, usize)>>(
    columns: usize,
    (start, goal): (usize, usize),
    text: &str,
    cells: impl Fn(usize, usize) -> I,
    fits: impl Fn(usize, Span) -> bool,
) -> Option<Vec<Option<Span>>> {
    let layers = search(columns, (start, goal), text.len(), &cells, &fits)?;
    if layers.len() <= columns {
        return Some(Vec::new());
    }
    // Walking back from the goal leaves out the cells that lead nowhere.
    let (mut common, mut targets) = (vec![None; columns], BTreeSet::from([goal]));
    for column in (0..columns).rev() {
        let (mut sources, mut first, mut all_agree) = (BTreeSet::new(), None::<Span>, true);
        for &from in layers[column].keys() {
            for (cell, to) in cells(column, from) {
                if targets.contains(&to) && fits(column, cell) {
                    sources.insert(from);
                    all_agree = all_agree && first.get_or_insert(cell).of(text) == cell.of(text);
                }
            }
        }
        common[column] = first.filter(|_| all_agree);
        targets = sources;
    }
    Some(common)
}

/// Stops early, with fewer layers, at a column that nothing fits. Returns `None` past its limits.
fn search<I: Iterator<Item = (Span, usize)>>(
    columns: usize,
    (start, goal): (usize, usize),
    length: usize,
    cells: &impl Fn(usize, usize) -> I,
    fits: &impl Fn(usize, Span) -> bool,
) -> Option<Layers> {
    let mut budget = 8192 + 32 * length.min(1 << 16);
    let mut kept = 0;
    let origin = PathEnd { many: false, from: start, cell: Span::default() };
    let mut layers = vec![BTreeMap::from([(start, origin)])];
    for column in 0..columns {
        let mut reached = BTreeMap::<usize, PathEnd>::new();
        for (&from, path) in &layers[column] {
            for (cell, to) in cells(column, from) {
                budget = budget.checked_sub(1 + cell.len() / 64)?;
                if (column + 1 < columns || to == goal) && fits(column, cell) {
                    let first = PathEnd { many: path.many, from, cell };
                    reached.entry(to).and_modify(|path| path.many = true).or_insert(first);
                }
            }
        }
        kept += reached.len();
        if kept > MAX_PATHS {
            return None;
        }
        if reached.is_empty() {
            break;
        }
        layers.push(reached);
    }
    Some(layers)
}
