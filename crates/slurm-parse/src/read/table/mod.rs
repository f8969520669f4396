//! Aligned tables.
//!
//! Slurm counts widths in bytes. sacct rules its columns, and marks a cut value with `+`. squeue
//! and sinfo show only where each name starts and ends, cut without a mark, and may leave no space
//! between full columns. All three let durations and some lists overflow, which shifts what follows.

// Helpers that know nothing of `Table`.
mod line;

mod grid;

mod layouts;

// Its methods: for splitting a row, for finding cut values, and for the next row.
mod by_spaces;

mod by_position;
mod cut;

mod rows;

use self::grid::{Alignment, Grid};
use self::line::{TableLine, splits_word, touch};
use super::columns::{Columns, MAX_COLUMNS};
use super::header::{self, words};
use super::names::{self, Spelling};
use super::source::Span;
use crate::tool::Tool;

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

    /// Whether some value neither starts nor ends where its name does.
    fn has_misplaced_value(&self, line: &TableLine<'_>, cells: &[Span]) -> bool {
        let cells = cells.iter().map(|&cell| line.columns(cell));
        cells
            .zip(&self.names)
            .any(|(cell, name)| cell.len() > 0 && cell.start != name.start && cell.end != name.end)
    }

    /// Notes the alignments that a row shows, which help to split later rows whose values touch.
    fn learn_alignments(&mut self, line: &TableLine<'_>, cells: &[Span]) {
        // Such a row may have been shifted.
        if (line.column(line.text.len()) != self.header.len() && self.header.ends_with(' '))
            || self.has_misplaced_value(line, cells)
            || (line.column(line.text.len()) > self.header.len()
                && cells.iter().any(|cell| splits_word(line.text, cell.end)))
        {
            return;
        }
        for ((alignment, &name), &cell) in self.alignments.iter_mut().zip(&self.names).zip(cells) {
            *alignment = alignment.or(Alignment::shown_by(line.columns(cell), name));
        }
    }
}
