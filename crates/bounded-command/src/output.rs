//! The result of running a command.

use std::fmt;

/// Identifies stdout or stderr.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a child process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "ExitStatus")]
pub enum Ending {
    /// The child exited with this code.
    Exited(u8),
    /// The child was killed by this signal, which this crate did not send.
    Signalled(u8),
    /// The child was terminated because it reached its timeout.
    TimedOut,
    /// The child was terminated because its [`Cancel`](crate::Cancel) token was cancelled.
    Cancelled,
}

impl fmt::Display for Ending {
    /// Formats a phrase to follow the program's name, such as `exited with code 3`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Cancelled => f.write_str("was cancelled"),
        }
    }
}

/// The captured part of stdout or stderr.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Captured {
    /// The start of the stream, up to the limit.
    pub bytes: Vec<u8>,
    /// Whether the stream was longer than the limit.
    pub truncated: bool,
}

/// How a child ended, and what it printed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How the child ended.
    pub ending: Ending,
    /// The child's standard output.
    pub stdout: Captured,
    /// The child's standard error.
    pub stderr: Captured,
}
