use std::io;

use crate::stderr::ErrorClass;

/// An error in reading a row, or the whole input. Lines are counted from 1.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// Reading from the input failed, and nothing more is read. Code `io`.
    #[error("cannot read the input: {cause}")]
    #[non_exhaustive]
    Io {
        /// The error from the input.
        #[source]
        cause: io::Error,
    },
    /// The builder's settings are invalid. Code `invalid_options`.
    #[error("{problem}")]
    #[non_exhaustive]
    Options {
        /// What is wrong, and the remedy.
        problem: &'static str,
    },
    /// The input has rows but no header, and no columns were named. Nothing more is read.
    /// Code `no_header`.
    #[error(
        "line {line}: the input has no header, record or JSON that this tool prints; if it has no header, name its columns"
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
    /// The row cannot be split into its columns. Code `malformed_row`.
    #[error("line {line}{}: {problem}", through(*line, *last))]
    #[non_exhaustive]
    Malformed {
        /// Where the row starts.
        line: u64,
        /// The last line that was skipped.
        last: u64,
        /// What is wrong.
        problem: String,
    },
    /// The row can be split into its columns in more than one way. Code `ambiguous_row`.
    #[error(
        "line {line}{}: the row can be split in more than one way, as when a name or comment \
         contains the delimiter or a line break; ask Slurm for JSON, or for a delimiter that no \
         value contains",
        through(*line, *last)
    )]
    #[non_exhaustive]
    Ambiguous {
        /// Where the row starts.
        line: u64,
        /// The last line that was skipped.
        last: u64,
    },
    /// The row is longer than the limit. Code `row_too_long`.
    #[error("line {line}: the row is longer than the limit of {limit_mib} MiB; {remedy}")]
    #[non_exhaustive]
    TooLong {
        /// Where the row starts.
        line: u64,
        /// The limit, in MiB.
        limit_mib: usize,
        /// What to do about it.
        remedy: &'static str,
    },
    /// A JSON reply lists an error from Slurm, so a job may exist although the reply lacks it. Code
    /// `slurm_error`.
    #[error("line {line}: Slurm reports {message:?}")]
    #[non_exhaustive]
    Reported {
        /// Where the list of errors starts.
        line: u64,
        /// What kind of error it is.
        class: ErrorClass,
        /// Slurm's message.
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
    /// Returns an identifier for programs to match on. Messages may change, but codes never do.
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

    /// Returns the number of the line that the error is about, if there is one.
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
