//! Rows from a stream of text.
//!
//! `source` holds a window of decoded text, `detect` chooses a layout, and the layout says how much
//! of the window is the next row and where its cells are. `solve` settles what a split cannot.

mod colour;
mod columns;
mod decode;
mod delimited;
mod detect;
mod error;
mod framed;
mod header;
#[cfg(feature = "json")]
mod json;
mod kind;
mod names;
mod records;
mod row;
mod solve;
mod source;
mod table;

use std::io::BufRead;

pub use error::ReadError;
pub use row::{Field, Property, Row};

use self::columns::{Cells, Columns, MAX_COLUMNS};
use self::decode::LineEnds;
use self::header::Header;
use self::names::Spelling;
use self::source::{Input, MAX_ROW, Source};
use crate::Tool;

/// Sets up a [`Reader`]. For input with a header, records or JSON, nothing needs setting.
#[derive(Clone, Debug)]
#[must_use]
pub struct ReaderBuilder {
    tool: Tool,
    columns: Vec<String>,
    delimiter: Option<String>,
    is_terminator: bool,
    partial_rows: bool,
}

impl ReaderBuilder {
    /// Names the columns of input that has no header, as `sacct --format`, `squeue --Format` or
    /// `sinfo --Format` does, in any letter case. A width such as `%30` or `:.10` is ignored.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.columns = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
        self
    }

    /// Sets the text between fields. By default a header tells it, and without one it is `|`.
    pub fn delimiter(self, text: impl Into<String>) -> Self {
        Self { delimiter: Some(text.into()), is_terminator: false, ..self }
    }

    /// Sets a delimiter that ends every field, the last too, and that no value holds: a random one
    /// given to `sacct -np --delimiter=D` or `squeue -hO JobID:D,Name:D`.
    ///
    /// Only this and JSON cannot be misled by what users put in names and comments. It needs
    /// [`columns`](Self::columns). Values are kept exactly, and a banner's lines are passed over.
    pub fn terminator(self, text: impl Into<String>) -> Self {
        Self { delimiter: Some(text.into()), is_terminator: true, ..self }
    }

    /// Sets whether a delimited row that can be read in several ways is returned with the fields
    /// on which all readings agree. By default it is a [`ReadError::Ambiguous`].
    ///
    /// Each other field [is ambiguous](Field::is_ambiguous): its text is empty, its getter returns
    /// `None`, and [`Row::has`] returns `false` for it. A row is still an error if its job id or
    /// its state is ambiguous, if no field is certain, or if it is not clear on which line it ends.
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
    pub fn partial_rows(self, enabled: bool) -> Self {
        Self { partial_rows: enabled, ..self }
    }

    /// Makes a reader of `input`, without reading yet.
    ///
    /// # Errors
    /// [`ReadError::Options`] for an empty delimiter or name, a delimiter with a line break, more
    /// than 1,024 columns, or a terminator without columns.
    pub fn build<R: BufRead>(self, input: R) -> Result<Reader<R>, ReadError> {
        let refuse = |problem| Err(ReadError::Options { problem });
        if self.delimiter.as_ref().is_some_and(|text| text.is_empty() || text.contains('\n')) {
            return refuse("the delimiter must not be empty or hold a line break");
        }
        if self.columns.len() > MAX_COLUMNS || self.names().any(str::is_empty) {
            return refuse("give at most 1,024 columns, each with a name such as JobID");
        }
        let (layout, line_ends) = match (self.given_columns(), &self.delimiter) {
            (Some(columns), Some(terminator)) if self.is_terminator => {
                (Layout::Framed(framed::Framed::new(columns, terminator)), LineEnds::Untouched)
            }
            _ if self.is_terminator => {
                return refuse("a terminator needs the columns' names");
            }
            _ => (Layout::Unread, LineEnds::LfOrCrLf),
        };
        let state = State {
            options: self,
            layout,
            cells: Cells::default(),
            cluster: None,
            overlong: false,
        };
        Ok(Reader { state, source: Source::new(input, line_ends) })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let has_width = |name: &str| names::find(self.tool, Spelling::Field, name).is_none();
        self.columns.iter().map(|name| name.trim()).map(move |name| {
            match name.split_once(['%', ':']) {
                Some((bare, _)) if has_width(name) => bare,
                _ => name,
            }
        })
    }

    fn given_columns(&self) -> Option<Columns> {
        (!self.columns.is_empty()).then(|| Columns::named(self.tool, Spelling::Field, self.names()))
    }
}

/// Reads the rows of sacct, squeue, sinfo or `scontrol show`, one at a time.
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
    state: State,
    source: Source<R>,
}

impl Reader<()> {
    /// Sets up a reader of `tool`'s output.
    pub fn builder(tool: Tool) -> ReaderBuilder {
        ReaderBuilder {
            tool,
            columns: Vec::new(),
            delimiter: None,
            is_terminator: false,
            partial_rows: false,
        }
    }
}

impl<R: BufRead> Reader<R> {
    /// Reads one row, which is valid until the next call. Its values are checked by its getters.
    ///
    /// # Errors
    /// A row with no reading or more than one, with its line number. The next call reads the row
    /// after it, or gives `None` if the error was about the whole input.
    #[inline(always)]
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, ReadError> {
        let found = self.state.advance(&mut self.source).inspect_err(|error| {
            if matches!(
                error,
                ReadError::Io { .. } | ReadError::NoHeader { .. } | ReadError::Layout { .. }
            ) {
                self.state.layout = Layout::Ended;
            }
        })?;
        let Some((line, length)) = found else { return Ok(None) };
        let (columns, text) = match &self.state.layout {
            Layout::Delimited(layout) => {
                (&layout.columns, Some(layout.unquoted.as_str()).filter(|text| !text.is_empty()))
            }
            Layout::Framed(layout) => (&layout.columns, None),
            Layout::Table(layout) => (&layout.columns, None),
            Layout::Records(layout) => (&layout.columns, None),
            #[cfg(feature = "json")]
            Layout::Json(layout) => (&layout.row.columns, Some(layout.row.text.as_str())),
            Layout::Unread | Layout::Unknown | Layout::Ended => return Ok(None),
        };
        let text = text.unwrap_or(self.source.just_taken(length));
        let (cells, cluster) = (&self.state.cells, self.state.cluster.as_deref());
        Ok(Some(Row { text, cells, columns, cluster, line }))
    }
}

#[derive(Debug)]
enum Layout {
    Unread,
    Unknown,
    Delimited(delimited::Delimited),
    Framed(framed::Framed),
    Table(table::Table),
    Records(records::Records),
    #[cfg(feature = "json")]
    Json(json::Json),
    Ended,
}

/// What a layout makes of the next so many bytes.
enum Step {
    Row(usize),
    /// A row of which only some fields are certain.
    Partial(usize),
    Padding(usize),
    Malformed(usize, String),
    Ambiguous(usize),
    TooLong(usize),
    /// Another header is next.
    Restart,
}

impl Step {
    fn message(line: &str) -> Self {
        let start: String = line.chars().take(200).collect();
        Self::Malformed(line.len() + 1, format!("the tool reports {start:?}"))
    }
}

/// The part of a reader that does not depend on the type of its input.
#[derive(Debug)]
struct State {
    options: ReaderBuilder,
    layout: Layout,
    cells: Cells,
    cluster: Option<String>,
    /// Whether the input stands in a line that was refused for its length.
    overlong: bool,
}

impl State {
    /// Takes the next row from the input, and returns its line number and length.
    fn advance(&mut self, input: &mut Input<'_>) -> Result<Option<(u64, usize)>, ReadError> {
        loop {
            self.cells.clear_marks();
            match &mut self.layout {
                Layout::Ended => return Ok(None),
                #[cfg(feature = "json")]
                Layout::Json(layout) => {
                    return Ok(layout.next(input, &mut self.cells)?.map(|line| (line, 0)));
                }
                Layout::Unread => {
                    input.choose_line_ends()?;
                    self.layout = Layout::Unknown;
                }
                _ if std::mem::take(&mut self.overlong) => input.skip_line()?,
                _ => {}
            }
            let Some(first) = input.line_at(0)? else { return Ok(None) };
            let line = input.line_number();
            let too_long = || ReadError::TooLong {
                line,
                limit_mib: MAX_ROW >> 20,
                remedy: "ask for fewer columns",
            };
            let step = match &mut self.layout {
                // JSON may be all on one line, and has a limit of its own.
                Layout::Unknown
                    if first.len() <= MAX_ROW || detect::opens_json(first.of(input.rest())) =>
                {
                    self.layout = detect::detect(&self.options, input, &mut self.cluster)?;
                    continue;
                }
                _ if first.len() > MAX_ROW => {
                    self.overlong = true;
                    return Err(too_long());
                }
                Layout::Delimited(layout) => layout.next(input, first, &mut self.cells)?,
                Layout::Framed(layout) => layout.next(input, first, &mut self.cells)?,
                Layout::Table(layout) => layout.next(input, first, &mut self.cells)?,
                Layout::Records(layout) => layout.next(input, first, &mut self.cells)?,
                _ => return Ok(None),
            };
            let mut pass = |length: usize| {
                let passed = input.take(length);
                input.line_number() - u64::from(input.just_taken(passed)[..passed].ends_with('\n'))
            };
            match step {
                Step::Partial(length) if self.options.partial_rows => {
                    return Ok(Some((line, input.take(length))));
                }
                Step::Row(length) if length == first.end + 1 => {
                    return Ok(Some((line, input.take_line(length))));
                }
                Step::Row(length) => return Ok(Some((line, input.take(length)))),
                Step::Malformed(length, problem) => {
                    return Err(ReadError::Malformed { line, last: pass(length), problem });
                }
                Step::Ambiguous(length) | Step::Partial(length) => {
                    return Err(ReadError::Ambiguous { line, last: pass(length) });
                }
                Step::TooLong(length) => {
                    pass(length);
                    return Err(too_long());
                }
                Step::Padding(length) => {
                    if let Some(name) = header::cluster(first.of(input.rest())) {
                        self.cluster = Some(name.to_owned());
                    }
                    input.take(length);
                }
                Step::Restart => {
                    let (tool, delimiter) = (self.options.tool, self.options.delimiter.as_deref());
                    if Header::parse(tool, first.of(input.rest()), delimiter).is_some() {
                        self.layout = detect::detect(&self.options, input, &mut self.cluster)?;
                    }
                    if input.line_number() == line && input.take(first.end + 1) > 0 {
                        let problem = "the header does not go with the options given".into();
                        return Err(ReadError::Malformed { line, last: line, problem });
                    }
                }
            }
        }
    }
}
