//! Rows from a stream of text.

use std::io::{self, BufRead};

use crate::{
    Exit, HostList, JobId, Reason, State, TimeSpan, Timestamp, Tool, ValueError, is_nothing,
};

const MAX_ROW: usize = 2 << 20;

/// Why a row could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The input failed.
    #[error("cannot read the input: {0}")]
    Io(#[from] io::Error),
    /// The row does not fit the columns.
    #[error("line {line}: the row does not fit the columns")]
    #[non_exhaustive]
    Malformed {
        /// Where the row starts.
        line: u64,
    },
    /// The reader was set up wrongly.
    #[error("{0}")]
    Options(&'static str),
}

impl ReadError {
    /// An identifier for programs to match on. Messages may change; codes never do.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Io(_) => "io",
            Self::Malformed { .. } => "malformed_row",
            Self::Options(_) => "invalid_options",
        }
    }
}

/// Sets up a [`Reader`].
#[derive(Clone, Debug)]
pub struct ReaderBuilder {
    tool: Tool,
    columns: Vec<String>,
    terminator: String,
}

impl ReaderBuilder {
    /// Names the columns of input that has no header.
    #[must_use]
    pub fn columns<S: Into<String>>(mut self, names: impl IntoIterator<Item = S>) -> Self {
        self.columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// Sets a delimiter that ends every field, the last too, and that no value holds.
    #[must_use]
    pub fn terminator(mut self, text: impl Into<String>) -> Self {
        self.terminator = text.into();
        self
    }

    /// Starts to read.
    ///
    /// # Errors
    /// There are no columns, or no terminator.
    pub fn build<R: BufRead>(self, input: R) -> Result<Reader<R>, ReadError> {
        if self.columns.is_empty() || self.terminator.is_empty() {
            return Err(ReadError::Options("name the columns and the terminator"));
        }
        Ok(Reader { options: self, input, text: String::new(), line: 0 })
    }
}

/// Reads rows one at a time.
#[derive(Debug)]
pub struct Reader<R> {
    options: ReaderBuilder,
    input: R,
    text: String,
    line: u64,
}

impl Reader<()> {
    /// Sets up a reader of `tool`'s output.
    pub fn builder(tool: Tool) -> ReaderBuilder {
        ReaderBuilder { tool, columns: Vec::new(), terminator: String::new() }
    }
}

impl<R: BufRead> Reader<R> {
    /// Reads one row, which is valid until the next call.
    ///
    /// # Errors
    /// A row that does not fit. The next call reads the row after it.
    pub fn next_row(&mut self) -> Result<Option<Row<'_>>, ReadError> {
        let ReaderBuilder { tool, columns, terminator } = &self.options;
        let (mut line, mut count) = (0, 0);
        self.text.clear();
        while count < columns.len() && self.text.len() < MAX_ROW {
            let mut bytes = Vec::new();
            if self.input.read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            self.line += 1;
            let text = String::from_utf8_lossy(&bytes);
            count += text.matches(terminator.as_str()).count();
            if self.text.is_empty() {
                line = self.line;
            }
            if count > 0 {
                self.text += &text;
            }
        }
        match count {
            0 => Ok(None),
            _ if count != columns.len() => Err(ReadError::Malformed { line }),
            _ => Ok(Some(Row { tool: *tool, columns, terminator, text: &self.text, line })),
        }
    }
}

/// One row. A typed getter gives `None` for an absent column or a word for "nothing".
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    tool: Tool,
    columns: &'a [String],
    terminator: &'a str,
    text: &'a str,
    line: u64,
}

#[allow(clippy::missing_errors_doc, reason = "each fails alike, as the type's page says")]
impl<'a> Row<'a> {
    /// The tool that printed it.
    pub fn tool(&self) -> Tool {
        self.tool
    }

    /// The line on which it starts, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The field at an index, as printed.
    pub fn field(&self, index: usize) -> Option<&'a str> {
        self.text.split(self.terminator).take(self.columns.len()).nth(index)
    }

    /// The field of a name in any letter case, as printed.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.field(self.columns.iter().position(|column| column.eq_ignore_ascii_case(name))?)
    }

    fn first(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.get(name)).filter(|text| !is_nothing(text))
    }

    /// The job's id.
    pub fn job_id(&self) -> Result<Option<JobId>, ValueError> {
        self.first(&["JobArrayID", "JobID", "JobIDRaw"]).map(str::parse).transpose()
    }

    /// The job's state.
    pub fn state(&self) -> Result<Option<State>, ValueError> {
        self.first(&["State", "StateCompact"]).map(str::parse).transpose()
    }

    /// The exit code and signal.
    pub fn exit(&self) -> Result<Option<Exit>, ValueError> {
        self.first(&["ExitCode", "exit_code"]).map(str::parse).transpose()
    }

    /// The job's name.
    pub fn name(&self) -> Option<&'a str> {
        self.first(&["JobName", "Name"])
    }

    /// The job's comment.
    pub fn comment(&self) -> Option<&'a str> {
        self.first(&["Comment"])
    }

    /// Why the job waits or failed.
    pub fn reason(&self) -> Option<Reason<'a>> {
        Reason::new(self.first(&["Reason"])?)
    }

    /// When it was submitted.
    pub fn submit(&self) -> Result<Option<Timestamp>, ValueError> {
        self.first(&["Submit", "SubmitTime"]).map(str::parse).transpose()
    }

    /// When it started.
    pub fn start(&self) -> Result<Option<Timestamp>, ValueError> {
        self.first(&["Start", "StartTime"]).map(str::parse).transpose()
    }

    /// When it ended.
    pub fn end(&self) -> Result<Option<Timestamp>, ValueError> {
        self.first(&["End", "EndTime"]).map(str::parse).transpose()
    }

    /// How long it has run.
    pub fn elapsed(&self) -> Result<Option<TimeSpan>, ValueError> {
        self.first(&["Elapsed", "TimeUsed"]).map(str::parse).transpose()
    }

    /// How long it may run.
    pub fn time_limit(&self) -> Result<Option<TimeSpan>, ValueError> {
        self.first(&["TimeLimit"]).map(str::parse).transpose()
    }

    /// Its nodes.
    pub fn nodes(&self) -> Result<Option<HostList>, ValueError> {
        self.first(&["NodeList"]).map(str::parse).transpose()
    }
}
