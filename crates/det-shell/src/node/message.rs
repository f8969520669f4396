//! What the node's program reports.

use crate::error::{Error, Place};
use serde::Deserialize;
use std::path::PathBuf;

const MESSAGE_PREFIX: &str = "det-shell:";

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Message {
    Hello,
    Staged { hostname: String },
    Step { step: Check },
    Payload { resumed: bool },
    Exited { code: u8 },
    Failed(NodeError),
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Check {
    Verify,
    Preflight,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "fault", rename_all = "snake_case")]
pub(crate) enum NodeError {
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
        serde_json::from_str(String::from_utf8_lossy(line).split_once(MESSAGE_PREFIX)?.1).ok()
    }
}

impl From<NodeError> for Error {
    fn from(fault: NodeError) -> Self {
        let place = Place::Node;
        match fault {
            NodeError::InputUnreadable { path, cause } => {
                Self::InputUnreadable { path, place, cause }
            }
            NodeError::DigestMismatch { path, actual } => {
                Self::DigestMismatch { path, place, actual }
            }
            NodeError::ArchiveRefused { cause } => Self::ArchiveRefused { cause },
            NodeError::Verify { cause } => {
                Self::VerifyFailed { place, cause: cause + "; see the log" }
            }
            NodeError::Preflight { cause } => Self::PreflightFailed { cause },
            NodeError::Payload { cause } => Self::NodeFailed { cause },
            NodeError::BudgetSpent => Self::BudgetSpent,
            NodeError::Stopped => Self::ConnectionLost,
        }
    }
}
