//! Works out each task's state, from the ledger and the records of all logs.

use super::ledger::Ledger;
use super::record::{Record, TaskEvent};
use crate::task::TaskState;

/// The latest attempt of one task. It is small, because there is one for each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TaskRow {
    /// When the attempt started, in milliseconds since 1970, or else how long it took.
    pub(crate) time_ms: u64,
    pub(crate) log: u32,
    /// It is 0 for a task that has never started.
    pub(crate) attempts: u16,
    pub(crate) exit_code: Option<u8>,
}

impl TaskRow {
    /// Takes a record of this task. The logs may be read in any order.
    pub(crate) fn apply(&mut self, log: u32, record: &Record) {
        let (time_ms, exit_code) = match record.event {
            TaskEvent::Started { unix_ms, .. } => (unix_ms, None),
            TaskEvent::Ended { exit_code, elapsed_ms, .. } => (elapsed_ms, Some(exit_code)),
        };
        if (exit_code.is_some(), record.attempt) >= (self.exit_code.is_some(), self.attempts) {
            *self = Self { time_ms, log, attempts: record.attempt, exit_code };
        }
    }

    /// `ledger` must have been read before the logs were.
    pub(crate) fn state(&self, position: u32, ledger: &Ledger) -> TaskState {
        match self.exit_code {
            Some(0) => TaskState::Completed,
            Some(_) => TaskState::Failed,
            None if self.attempts > 0 && ledger.member(self.log).is_some() => TaskState::Running,
            None if self.attempts == 0 || ledger.is_waiting(position) => {
                if ledger.stopped {
                    TaskState::Cancelled
                } else {
                    TaskState::Pending
                }
            }
            None if ledger.cancelled.contains(position) => TaskState::Cancelled,
            None => TaskState::Lost,
        }
    }
}
