//! The public reader and its builder.

use std::io::BufRead;

use super::columns::MAX_COLUMNS;
use super::decode::LineEnds;
use super::detect::Layout;
use super::error::ReadError;
use super::options::ReadOptions;
use super::parser::Parser;
use super::row::Row;
use super::source::Source;
use super::terminated::Terminated;
use crate::tool::Tool;

/// Configures a [`Reader`]. Input that has a header, scontrol's records and JSON need no settings.
///
/// ```
/// use slurm_parse::{Reader, Tool};
///
/// // The output of `squeue --noheader --format=%i,%T`.
/// let builder = Reader::builder(Tool::Squeue).columns(["JobID", "State"]).delimiter(",");
/// let mut reader = builder.build("7,RUNNING\n".as_bytes())?;
/// assert_eq!(reader.next_row()?.and_then(|row| row.get("State")), Some("RUNNING"));
/// # Ok::<(), slurm_parse::ReadError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    options: ReadOptions,
}

impl ReaderBuilder {
    /// Names the columns of input that has no header. Use the names of `sacct --format`, `squeue
    /// --Format` or `sinfo --Format`, in any letter case. A width such as `%30` or `:.10` is
    /// ignored.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.options.columns = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        self
    }

    /// Sets the text between fields. By default it is taken from the header, and is `|` if there is
    /// no header.
    pub fn delimiter(mut self, text: impl Into<String>) -> Self {
        self.options.delimiter = Some(text.into());
        self.options.is_terminator = false;
        self
    }

    /// Sets a delimiter that follows every field, including the last, and that occurs in no value.
    /// Pass a random text `D` here and to `sacct -np --delimiter=D` or `squeue -hO JobID:D,Name:D`.
    ///
    /// Apart from JSON, this is the only format in which a job's name or comment cannot imitate a
    /// row. It requires [`columns`](Self::columns). Values are kept byte for byte, and a site's
    /// banner is skipped.
    pub fn terminator(mut self, text: impl Into<String>) -> Self {
        self.options.delimiter = Some(text.into());
        self.options.is_terminator = true;
        self
    }

    /// Sets whether a delimited row that can be read in several ways is returned with the fields
    /// on which all readings agree. By default it is a [`ReadError::Ambiguous`].
    ///
    /// Each other field [is ambiguous](crate::Field::is_ambiguous): its text is empty, its getter
    /// returns `None`, and [`Row::has`] returns `false` for it. A row is still an error if its job
    /// id or its state is ambiguous, if no field is certain, or if its last line is not clear.
    ///
    /// ```
    /// use slurm_parse::{Property, Reader, Tool};
    ///
    /// // Either the name or the constraint holds a `|`.
    /// let sacct = "JobID|JobName|Constraints|State\n44|fit|a100|h100|PENDING\n";
    /// let mut reader = Reader::builder(Tool::Sacct).partial_rows(true).build(sacct.as_bytes())?;
    /// let row = reader.next_row()?.ok_or("no row")?;
    /// assert_eq!(row.get("State"), Some("PENDING"));
    /// assert!(!row.has(Property::Name));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn partial_rows(mut self, enabled: bool) -> Self {
        self.options.partial_rows = enabled;
        self
    }

    /// Creates a reader of `input`. Nothing is read until the first call of [`Reader::next_row`].
    ///
    /// # Errors
    /// Returns [`ReadError::Options`] for an empty delimiter or column name, a delimiter with a
    /// line break, more than 1,024 columns, or a terminator without columns.
    pub fn build<R: BufRead>(self, input: R) -> Result<Reader<R>, ReadError> {
        let options = self.options;
        let refuse = |problem| Err(ReadError::Options { problem });
        if options.delimiter.as_ref().is_some_and(|text| text.is_empty() || text.contains('\n')) {
            return refuse("the delimiter must not be empty or hold a line break");
        }
        if options.columns.len() > MAX_COLUMNS || options.names().any(str::is_empty) {
            return refuse("give at most 1,024 columns, each with a name such as JobID");
        }
        let (layout, line_ends) = match (options.given_columns(), &options.delimiter) {
            (Some(columns), Some(terminator)) if options.is_terminator => {
                (Layout::Terminated(Terminated::new(columns, terminator)), LineEnds::Untouched)
            }
            _ if options.is_terminator => {
                return refuse("a terminator needs the columns' names");
            }
            _ => (Layout::Unread, LineEnds::LfOrCrLf),
        };
        Ok(Reader { parser: Parser::new(options, layout), source: Source::new(input, line_ends) })
    }
}

/// Reads the rows of sacct, squeue, sinfo or `scontrol show`, one at a time. It detects the layout
/// by itself, and a bad row does not affect the rows after it.
///
/// ```
/// use slurm_parse::{Reader, Tool};
///
/// let text = "JobID|JobName|State\n7|left|right|FAILED\nnonsense\n8|fit|RUNNING\n";
/// let mut reader = Reader::builder(Tool::Sacct).build(text.as_bytes())?;
/// assert_eq!(reader.next_row()?.and_then(|row| row.name()), Some("left|right"));
/// assert_eq!(reader.next_row().unwrap_err().line(), Some(3));
/// assert_eq!(reader.next_row()?.and_then(|row| row.name()), Some("fit"));
/// assert!(reader.next_row()?.is_none());
/// # Ok::<(), slurm_parse::ReadError>(())
/// ```
#[derive(Debug)]
pub struct Reader<R> {
    parser: Parser,
    source: Source<R>,
}

impl Reader<()> {
    /// Creates a builder for a reader of `tool`'s output.
    pub fn builder(tool: Tool) -> ReaderBuilder {
        ReaderBuilder { options: ReadOptions::new(tool) }
    }
}

impl<R: BufRead> Reader<R> {
    /// Reads the next row, or returns `None` at the end of the input. The row is valid until the
    /// next call. Its values are only checked when you call its getters.
    ///
    /// # Errors
    /// Fails, with the line number, if the row cannot be split into its columns or can be split in
    /// several ways. The next call then reads the following row. After an error about the whole
    /// input, the next call returns `None`.
    #[inline(always)]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, ReadError> {
        let found = self.parser.advance(&mut self.source).inspect_err(|error| {
            if matches!(
                error,
                ReadError::Io { .. } | ReadError::NoHeader { .. } | ReadError::Layout { .. }
            ) {
                self.parser.layout = Layout::Ended;
            }
        })?;
        let Some((line, length)) = found else { return Ok(None) };
        let (columns, text) = match &self.parser.layout {
            Layout::Delimited(layout) => {
                (&layout.columns, Some(layout.unquoted.as_str()).filter(|text| !text.is_empty()))
            }
            Layout::Terminated(layout) => (&layout.columns, None),
            Layout::Table(layout) => (&layout.columns, None),
            Layout::Records(layout) => (&layout.columns, None),
            #[cfg(feature = "json")]
            Layout::Json(layout) => (&layout.row.columns, Some(layout.row.text.as_str())),
            Layout::Unread | Layout::Unknown | Layout::Ended => return Ok(None),
        };
        let text = text.unwrap_or(self.source.just_taken(length));
        let (cells, cluster) = (&self.parser.cells, self.parser.cluster.as_deref());
        Ok(Some(Row { text, cells, columns, cluster, line }))
    }
}
