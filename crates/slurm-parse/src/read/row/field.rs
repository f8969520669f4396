//! A row's fields as text, by position or by name.

use std::fmt;
use std::str::FromStr;

use super::Row;
use crate::read::kind::Kind;
use crate::value::{ValueError, is_nothing};

/// One field of a [`Row`], from [`Row::fields`].
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    row: Row<'a>,
    index: usize,
}

impl<'a> Field<'a> {
    /// The column's name. A known column has Slurm's letter case. Two columns can have the same
    /// name.
    pub fn name(&self) -> &'a str {
        self.row.columns.name(self.index)
    }

    /// The value as printed, without a table's padding.
    #[inline]
    pub fn text(&self) -> &'a str {
        self.row.cells.spans.get(self.index).map_or("", |span| span.of(self.row.text))
    }

    /// Returns `true` if the value may have been cut short: it ends in sacct's `+`, or it fills a
    /// column that Slurm cuts without a mark. In input without a header, this is also true of an id
    /// from squeue that may fill its column.
    pub fn is_cut(&self) -> bool {
        self.row.cells.cut.contains(&self.index)
    }

    /// Returns `true` if the row can be read in several ways that give this field different values.
    /// Its text is then empty. See [`ReaderBuilder::partial_rows`](crate::ReaderBuilder::partial_rows).
    pub fn is_ambiguous(&self) -> bool {
        self.row.cells.ambiguous.contains(&self.index)
    }

    /// Returns `true` if [`Field::text`] is JSON source, such as `7`, `null` or `["RUNNING"]`. This
    /// is so for every member of a JSON record except strings, which are decoded.
    pub fn is_json(&self) -> bool {
        self.row.columns.kinds.get(self.index) == Some(&Kind::Json)
    }
}

#[allow(clippy::missing_errors_doc, reason = "they all fail alike, as the type's page says")]
impl<'a> Row<'a> {
    /// Returns every field, including those of unknown columns, in the order printed.
    #[inline]
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field<'a>> + use<'a> {
        let row = *self;
        (0..self.columns.shown()).map(move |index| Field { row, index })
    }

    /// Returns the text of the field at `index`, counted from 0.
    #[inline]
    pub fn get_index(&self, index: usize) -> Option<&'a str> {
        (index < self.columns.shown()).then(|| Field { row: *self, index }.text())
    }

    /// Returns the text of the first field that has this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.named(name).map(|field| field.text())
    }

    /// Parses the first field that has this name. Use it for a column that has no getter.
    ///
    /// `T` reads a bare number in its own unit, whatever the column is. So take counts such as
    /// `CPUTimeRAW` from [`get`](Self::get) instead.
    ///
    /// ```
    /// use slurm_parse::{Memory, Reader, Tool};
    ///
    /// let sacct = "JobID|MaxRSS\n7|\n7.batch|2048K\n";
    /// let mut reader = Reader::builder(Tool::Sacct).build(sacct.as_bytes())?;
    /// let mut peaks = Vec::new();
    /// while let Some(row) = reader.next_row()? {
    ///     peaks.push(row.parse::<Memory>("MaxRSS")?.map(Memory::mib));
    /// }
    /// assert_eq!(peaks, [None, Some(2.0)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn parse<T: FromStr<Err = ValueError>>(&self, name: &str) -> Result<Option<T>, ValueError> {
        let Some(field) = self.named(name) else { return Ok(None) };
        match field.text().trim_ascii() {
            text if is_nothing(text) => Ok(None),
            text if field.is_cut() => Err(ValueError::truncated(text)),
            text => text.parse().map(Some),
        }
    }

    fn named(&self, name: &str) -> Option<Field<'a>> {
        self.fields().find(|field| field.name().eq_ignore_ascii_case(name))
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: ", self.line)?;
        f.debug_map().entries(self.fields().map(|field| (field.name(), field.text()))).finish()
    }
}
