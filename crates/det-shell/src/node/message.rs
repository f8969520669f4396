//! What the node's program reports.

use crate::{Error, Place};
use serde::Deserialize;
use std::path::PathBuf;

const MARK: &str = "det-shell:";

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Message {
    Hello,
    Staged { hostname: String },
    Step { step: Check },
    Payload { resumed: bool },
    Exited { code: u8 },
    Failed(Fault),
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    Verify,
    Preflight,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub(crate) enum Fault {
    InputUnreadable { path: PathBuf, cause: String },
    DigestMismatch { path: PathBuf, actual: String },
    ArchiveRefused { cause: String },
    Verify { cause: String },
    Preflight { cause: String },
    Payload { cause: String },
    BudgetSpent,
    Stopped,
}

impl Message {
    /// The report on a line, where it may follow what a login script printed.
    pub(crate) fn read(line: &[u8]) -> Option<Self> {
        serde_json::from_str(String::from_utf8_lossy(line).split_once(MARK)?.1).ok()
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let place = Place::Node;
        match fault {
            Fault::InputUnreadable { path, cause } => Self::InputUnreadable { path, place, cause },
            Fault::DigestMismatch { path, actual } => Self::DigestMismatch { path, place, actual },
            Fault::ArchiveRefused { cause } => Self::ArchiveRefused { cause },
            Fault::Verify { cause } => Self::VerifyFailed { place, cause: cause + "; see the log" },
            Fault::Preflight { cause } => Self::PreflightFailed { cause },
            Fault::Payload { cause } => Self::NodeFailed { cause },
            Fault::BudgetSpent => Self::BudgetSpent,
            Fault::Stopped => Self::ConnectionLost,
        }
    }
}
