//! The broker's error type.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use slurm_argv::Tool;
use slurm_parse::{ErrorClass, Stderr};

/// An error from a Slurm command: it could not be run, timed out, was refused, or printed something
/// unexpected.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tool is not on the `PATH` that the broker was given. Code `slurm_missing`.
    #[error("{tool} is not on PATH; run this on a login node, or load the site's Slurm module")]
    #[non_exhaustive]
    ToolMissing {
        /// The tool.
        tool: Tool,
    },
    /// The tool could not be started, or its output could not be read. Code `io`.
    #[error("cannot run {tool}: {cause}")]
    #[non_exhaustive]
    Io {
        /// The tool.
        tool: Tool,
        /// The error from the operating system.
        #[source]
        cause: Arc<io::Error>,
    },
    /// The tool ran and failed. The code is that of `class`, or `slurm_failed` for an unknown
    /// class.
    #[error("{tool} failed: {said}{}", remedy(*class))]
    #[non_exhaustive]
    Failed {
        /// The tool.
        tool: Tool,
        /// The kind of failure that the tool's message reports.
        class: ErrorClass,
        /// The end of the tool's standard error, on one line and without control characters.
        said: String,
    },
    /// The tool was killed because it reached the broker's timeout. Code `timed_out`.
    #[error("{tool} gave no answer in {timeout:?}; check the controller with `scontrol ping`")]
    #[non_exhaustive]
    TimedOut {
        /// The tool.
        tool: Tool,
        /// The timeout.
        timeout: Duration,
    },
    /// The tool succeeded, but did not print what was asked. Code `unreadable_answer`.
    #[error("cannot read {tool}'s answer: {problem}; check that no wrapper changes its output")]
    #[non_exhaustive]
    Unreadable {
        /// The tool.
        tool: Tool,
        /// What is wrong with the answer.
        problem: String,
    },
    /// The call was interrupted by its [`Cancel`](crate::Cancel) token. Code `cancelled`.
    #[error("the call to {tool} was cancelled")]
    #[non_exhaustive]
    Cancelled {
        /// The tool.
        tool: Tool,
    },
    /// The callback for a step's output failed, and the step was ended. Code `output_closed`.
    #[error("cannot pass on the step's output: {cause}")]
    #[non_exhaustive]
    Sink {
        /// What the callback returned.
        #[source]
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// Returns a stable identifier for programs to match on. Messages may change, but codes never
    /// do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::ToolMissing { .. } => "slurm_missing",
            Self::Io { .. } => "io",
            Self::Failed { class: ErrorClass::Other, .. } => "slurm_failed",
            Self::Failed { class, .. } => class.code(),
            Self::TimedOut { .. } => "timed_out",
            Self::Unreadable { .. } => "unreadable_answer",
            Self::Cancelled { .. } => "cancelled",
            Self::Sink { .. } => "output_closed",
        }
    }

    /// Returns `true` if the error is temporary and a retry may succeed.
    #[must_use]
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::TimedOut { .. }) || self.class().is_some_and(ErrorClass::is_transient)
    }

    /// Returns `true` if Slurm refused a job because the user has too many jobs queued, or the
    /// partition is closed. The same job may be accepted later.
    #[must_use]
    pub fn is_temporary_refusal(&self) -> bool {
        matches!(self, Self::Failed { said, .. } if Stderr::new(said).is_temporary_refusal())
    }

    /// Returns the kind of failure, if the tool ran and failed.
    #[must_use]
    pub fn class(&self) -> Option<ErrorClass> {
        match self {
            Self::Failed { class, .. } => Some(*class),
            _ => None,
        }
    }

    pub(crate) fn io(tool: Tool, cause: impl Into<io::Error>) -> Self {
        Self::Io { tool, cause: Arc::new(cause.into()) }
    }

    pub(crate) fn unreadable(tool: Tool, problem: impl ToString) -> Self {
        Self::Unreadable { tool, problem: one_line(problem.to_string().as_bytes()) }
    }

    /// `ending` stands in for a tool that said nothing.
    pub(crate) fn failed(tool: Tool, stderr: &[u8], ending: impl ToString) -> Self {
        let message = Some(one_line(stderr)).filter(|message| !message.is_empty());
        let class = ErrorClass::of(parser_tool(tool), stderr);
        Self::Failed { tool, class, said: message.unwrap_or_else(|| ending.to_string()) }
    }
}

/// The same tool, as the parser names it.
pub(crate) fn parser_tool(tool: Tool) -> slurm_parse::Tool {
    match tool {
        Tool::Sbatch => slurm_parse::Tool::Sbatch,
        Tool::Srun => slurm_parse::Tool::Srun,
        Tool::Squeue => slurm_parse::Tool::Squeue,
        Tool::Sacct => slurm_parse::Tool::Sacct,
        Tool::Scancel => slurm_parse::Tool::Scancel,
        Tool::Sinfo => slurm_parse::Tool::Sinfo,
        _ => slurm_parse::Tool::Scontrol,
    }
}

fn remedy(class: ErrorClass) -> &'static str {
    match class {
        ErrorClass::ControllerUnreachable | ErrorClass::ConnectionLost | ErrorClass::TimedOut => {
            "; try again once `scontrol ping` says that the controller is up"
        }
        ErrorClass::Authentication => "; check that munge runs on this host, with `munge -n`",
        ErrorClass::AccountingDown => "; try again once `sacctmgr list cluster` answers",
        ErrorClass::Busy | ErrorClass::JobPending => "; try again later",
        _ => "",
    }
}

/// Returns the end of a tool's output, where the reason for a failure is, on one line that is safe
/// for a terminal or a log.
pub(crate) fn one_line(text: &[u8]) -> String {
    const KEPT: usize = 2000;
    let text = text.trim_ascii();
    let text = String::from_utf8_lossy(&text[text.len().saturating_sub(KEPT)..]);
    let lines = text.lines().map(|line| line.split_once(": error: ").map_or(line, |(_, why)| why));
    let mut lines: Vec<&str> = lines.map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.dedup();
    lines.join("; ").replace(char::is_control, " ")
}
