//! squeue and sinfo cut a value to its column's width, with no mark, between delimiters too.

use crate::read::columns::{Cells, Columns};
use crate::read::kind::Kind;
use crate::read::names;
use crate::tool::Tool;

/// The columns in which a value may have been cut.
#[derive(Debug)]
pub(super) struct KnownWidths {
    known: Vec<Column>,
    /// The id's column, while neither the header nor a row has shown a width for it.
    id: Option<usize>,
}

#[derive(Debug)]
struct Column {
    index: usize,
    kind: Kind,
    width: usize,
}

impl KnownWidths {
    /// `header` has the names with their padding, and is empty if there are none.
    pub(super) fn headed(columns: &Columns, header: &[String]) -> Option<Self> {
        let tool = Some(columns.tool).filter(|&tool| tool != Tool::Sacct)?;
        let column = |(index, (name, &kind)): (usize, (&String, &Kind))| {
            // One space may be the format's own, as in `%i | %T`.
            let (width, is_left) = match name.trim() {
                _ if name.starts_with("  ") => (name.trim_end().len(), false),
                _ if name.ends_with("  ") => (name.trim_start().len(), true),
                name if names::is_cut(tool, name) => (name.len(), false),
                _ => return None,
            };
            let cuts =
                kind.is_cut_silently(tool) || (kind.is_hosts() && is_left && tool == Tool::Squeue);
            cuts.then_some(Column { index, kind, width })
        };
        let known: Vec<_> =
            header.iter().zip(&columns.kinds).enumerate().filter_map(column).collect();
        let id = columns.id().filter(|&id| known.iter().all(|column| column.index != id));
        (id.is_some() || !known.is_empty()).then_some(Self { known, id })
    }

    /// Notes the values of a row that fill their columns.
    #[inline]
    pub(super) fn mark(&mut self, text: &str, cells: &mut Cells) {
        if let Some(index) = self.id
            && let Some(cell) = cells.spans.get(index).map(|cell| cell.of(text))
            && (cell.starts_with(' ') || cell.ends_with("  "))
        {
            self.known.push(Column { index, kind: Kind::JobId, width: cell.len() });
            self.known.sort_by_key(|column| column.index);
            self.id = None;
        }
        for &Column { index, kind, width } in &self.known {
            let value = cells.spans.get(index).map_or("", |cell| cell.of(text).trim_matches(' '));
            if value.len() >= width && !kind.is_surely_whole(value) {
                cells.cut.push(index);
            }
        }
    }
}
