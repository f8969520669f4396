//! The columns of a row.

use super::kind::{Fit, Kind};
use super::names::{self, Spelling};
use super::source::Span;
use crate::tool::Tool;

pub(super) const MAX_COLUMNS: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Columns {
    pub(super) tool: Tool,
    pub(super) kinds: Vec<Kind>,
    /// The names, end to end. Columns past the last name are for the getters only.
    text: String,
    names: Vec<Span>,
    /// The first column of each kind.
    first: [Option<u32>; Kind::COUNT],
}

impl Columns {
    pub(super) fn new(tool: Tool) -> Self {
        let first = [None; Kind::COUNT];
        Self { tool, kinds: Vec::new(), text: String::new(), names: Vec::new(), first }
    }

    pub(super) fn named<'a>(
        tool: Tool,
        spelling: Spelling,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut columns = Self::new(tool);
        let found: Vec<_> =
            names.into_iter().map(|name| (name, names::find(tool, spelling, name))).collect();
        let elapsed = found.iter().filter(|(_, found)| matches!(found, Some((Kind::Elapsed, _))));
        // Four characters of `TIME_LIMIT` are `TIME` too, and nothing tells which is which.
        let is_doubtful =
            tool == Tool::Squeue && spelling == Spelling::Header && elapsed.count() > 1;
        for (name, found) in found {
            match found {
                Some((Kind::Elapsed, name)) if is_doubtful => columns.push(&name, Kind::Word),
                // squeue heads both `%A` and `%i` with JOBID.
                Some((Kind::JobId, name)) if columns.has(Kind::JobId) => {
                    columns.push(&name, Kind::RawId);
                }
                Some((kind, name)) => columns.push(&name, kind),
                None => columns.push(name, Kind::Line),
            }
        }
        columns
    }

    pub(super) fn push(&mut self, name: &str, kind: Kind) {
        self.names.push(Span { start: self.text.len(), end: self.text.len() + name.len() });
        self.text.push_str(name);
        self.push_hidden(kind);
    }

    pub(super) fn push_hidden(&mut self, kind: Kind) {
        self.first[kind as usize].get_or_insert(self.kinds.len() as u32);
        self.kinds.push(kind);
    }

    /// How many columns have names.
    #[inline]
    pub(super) fn shown(&self) -> usize {
        self.names.len()
    }

    pub(super) fn name(&self, index: usize) -> &str {
        self.names.get(index).map_or("", |name| name.of(&self.text))
    }

    #[inline]
    pub(super) fn index(&self, kind: Kind) -> Option<usize> {
        self.first[kind as usize].map(|index| index as usize)
    }

    #[inline]
    pub(super) fn has(&self, kind: Kind) -> bool {
        self.index(kind).is_some()
    }

    /// The leftmost column that holds a job's id.
    pub(super) fn id(&self) -> Option<usize> {
        self.index(Kind::JobId).into_iter().chain(self.index(Kind::RawId)).min()
    }

    /// The kind of the column that tells a job's whole id, where no other adds to it.
    #[inline]
    pub(super) fn sole_id(&self) -> Option<Kind> {
        match (self.has(Kind::JobId), self.has(Kind::RawId)) {
            (true, false) => Some(Kind::JobId),
            (false, true) if !self.has(Kind::ArrayJob) && !self.has(Kind::HetJob) => {
                Some(Kind::RawId)
            }
            _ => None,
        }
    }

    /// Whether each cell, as far as there are cells, can stand in its column.
    pub(super) fn fit(&self, text: &str, cells: &[Span], fit: Fit) -> bool {
        self.kinds.iter().zip(cells).all(|(kind, cell)| kind.fits(cell.of(text), fit))
    }
}

/// What a layout fills in for a row.
#[derive(Debug, Default)]
pub(super) struct Cells {
    pub(super) spans: Vec<Span>,
    /// The columns whose values were, or may have been, cut short.
    pub(super) cut: Vec<usize>,
    /// Those of them that fill a column with no separator. A getter does not trust these at all.
    pub(super) full: Vec<usize>,
    /// The columns whose values differ between the row's readings. Their spans are empty.
    pub(super) ambiguous: Vec<usize>,
}

impl Cells {
    #[inline]
    pub(super) fn clear_marks(&mut self) {
        self.cut.clear();
        self.full.clear();
        self.ambiguous.clear();
    }
}
