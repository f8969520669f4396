use std::io;

use crate::stderr::ErrorClass;

/// Why a row, or the whole input, could not be read. Lines are counted from 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The input failed. Nothing more is read. Code `io`.
    #[error("cannot read the input: {cause}")]
    #[non_exhaustive]
    Io {
        /// What the system said.
        cause: io::Error,
    },
    /// The reader was set up wrongly. Code `invalid_options`.
    #[error("{problem}")]
    #[non_exhaustive]
    Options {
        /// What is wrong, and the remedy.
        problem: &'static str,
    },
    /// The input has rows but no header, and no columns were named. Nothing more is read.
    /// Code `no_header`.
    #[error(
        "line {line}: found no header, record or JSON of this tool; for output without a header, name its columns"
    )]
    #[non_exhaustive]
    NoHeader {
        /// The first line that is not blank.
        line: u64,
    },
    /// The input is not in the layout that it should have. Nothing more is read.
    /// Code `unknown_layout`.
    #[error("line {line}: {problem}")]
    #[non_exhaustive]
    Layout {
        /// The first line that could not be understood.
        line: u64,
        /// What is wrong, and the remedy.
        problem: &'static str,
    },
    /// The row has no reading. Code `malformed_row`.
    #[error("line {line}{}: {problem}", through(*line, *last))]
    #[non_exhaustive]
    Malformed {
        /// Where the row starts.
        line: u64,
        /// The last line that was passed over.
        last: u64,
        /// What is wrong.
        problem: String,
    },
    /// The row has more than one reading. Code `ambiguous_row`.
    #[error(
        "line {line}{}: the row has more than one reading, as when a name or comment holds the \
         delimiter or a line break; ask Slurm for a delimiter that no value holds, or for JSON",
        through(*line, *last)
    )]
    #[non_exhaustive]
    Ambiguous {
        /// Where the row starts.
        line: u64,
        /// The last line that was passed over.
        last: u64,
    },
    /// The row is past a limit. Code `row_too_long`.
    #[error("line {line}: the row is longer than the limit of {limit_mib} MiB; {remedy}")]
    #[non_exhaustive]
    TooLong {
        /// Where the row starts.
        line: u64,
        /// The limit.
        limit_mib: usize,
        /// What follows from it.
        remedy: &'static str,
    },
    /// A JSON reply lists an error of Slurm's, so that a job's absence from it may mean nothing.
    /// Code `slurm_error`.
    #[error("line {line}: Slurm reports {message:?}")]
    #[non_exhaustive]
    Reported {
        /// Where the list of errors starts.
        line: u64,
        /// What kind of error it is.
        class: ErrorClass,
        /// Slurm's words.
        message: String,
    },
}

fn through(line: u64, last: u64) -> String {
    if last > line { format!(" (through line {last})") } else { String::new() }
}

impl From<io::Error> for ReadError {
    fn from(cause: io::Error) -> Self {
        Self::Io { cause }
    }
}

impl ReadError {
    /// An identifier for programs to match on. Messages may change; codes never do.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Io { .. } => "io",
            Self::Options { .. } => "invalid_options",
            Self::NoHeader { .. } => "no_header",
            Self::Layout { .. } => "unknown_layout",
            Self::Malformed { .. } => "malformed_row",
            Self::Ambiguous { .. } => "ambiguous_row",
            Self::TooLong { .. } => "row_too_long",
            Self::Reported { .. } => "slurm_error",
        }
    }

    /// The line that the error is about.
    pub fn line(&self) -> Option<u64> {
        match self {
            Self::Io { .. } | Self::Options { .. } => None,
            Self::NoHeader { line }
            | Self::Layout { line, .. }
            | Self::Malformed { line, .. }
            | Self::Ambiguous { line, .. }
            | Self::TooLong { line, .. }
            | Self::Reported { line, .. } => Some(*line),
        }
    }
}
