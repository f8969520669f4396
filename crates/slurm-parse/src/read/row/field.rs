use super::Row;
use crate::read::kind::Kind;

/// One field of a [`Row`], from [`Row::fields`].
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub(super) row: Row<'a>,
    pub(super) index: usize,
}

impl<'a> Field<'a> {
    /// The column's name. One that we know has Slurm's letter case. Names can repeat.
    pub fn name(&self) -> &'a str {
        self.row.columns.name(self.index)
    }

    /// The value as printed, without a table's padding.
    #[inline]
    pub fn text(&self) -> &'a str {
        self.row.cells.spans.get(self.index).map_or("", |span| span.of(self.row.text))
    }

    /// Whether a table marks the value as cut short, or it fills a column that cuts without a mark.
    /// Without a header, it is also true of an id of squeue's that may fill its column.
    pub fn is_cut(&self) -> bool {
        self.row.cells.cut.contains(&self.index)
    }

    /// Returns `true` if the row can be read in several ways that give this field different values.
    /// Its text is then empty. See [`ReaderBuilder::partial_rows`](crate::ReaderBuilder::partial_rows).
    pub fn is_ambiguous(&self) -> bool {
        self.row.cells.ambiguous.contains(&self.index)
    }

    /// Whether [`Field::text`] is JSON source, such as `7`, `null` or `["RUNNING"]`. That is so for
    /// each member of a JSON record but its strings, which come decoded, and for no other layout.
    pub fn is_json(&self) -> bool {
        self.row.columns.kinds.get(self.index) == Some(&Kind::Json)
    }
}
