//! The records of a job's log: one before each task starts, and one after it has ended.

use std::collections::BTreeSet;

use super::positions::Positions;

pub(crate) const RECORD_BYTES: usize = 40;
const STARTED: u8 = b'S';
const ENDED: u8 = b'E';

/// The counts of one log. Every record carries them, so a status reads only the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) running: u32,
    pub(crate) completed: u32,
    pub(crate) failed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskEvent {
    /// `output_start` is the size that the job's output file had.
    Started { unix_ms: u64, output_start: u64 },
    /// `output_end` is where the task's last output ends, or 0 if it printed nothing.
    Ended { exit_code: u8, elapsed_ms: u64, output_end: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) position: u32,
    /// The number of the task's attempt, from 1.
    pub(crate) attempt: u16,
    pub(crate) event: TaskEvent,
    pub(crate) tally: Tally,
}

impl Record {
    pub(crate) fn encode(&self) -> [u8; RECORD_BYTES] {
        let (kind, code, time, offset) = match self.event {
            TaskEvent::Started { unix_ms, output_start } => (STARTED, 0, unix_ms, output_start),
            TaskEvent::Ended { exit_code, elapsed_ms, output_end } => {
                (ENDED, exit_code, elapsed_ms, output_end)
            }
        };
        let mut bytes = [0; RECORD_BYTES];
        bytes[..2].copy_from_slice(&[kind, code]);
        bytes[2..4].copy_from_slice(&self.attempt.to_le_bytes());
        bytes[4..8].copy_from_slice(&self.position.to_le_bytes());
        bytes[8..16].copy_from_slice(&time.to_le_bytes());
        bytes[16..24].copy_from_slice(&offset.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.tally.running.to_le_bytes());
        bytes[28..32].copy_from_slice(&self.tally.completed.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.tally.failed.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..36]);
        bytes[36..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Returns `None` for a record that was cut short or damaged.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let u32_at = |at| field(bytes, at).map(u32::from_le_bytes);
        if u32_at(36)? != crc32fast::hash(&bytes[..36]) {
            return None;
        }
        let time = u64::from_le_bytes(field(bytes, 8)?);
        let offset = u64::from_le_bytes(field(bytes, 16)?);
        Some(Self {
            position: u32_at(4)?,
            attempt: u16::from_le_bytes(field(bytes, 2)?),
            event: match field(bytes, 0)? {
                [STARTED, 0] => TaskEvent::Started { unix_ms: time, output_start: offset },
                [ENDED, exit_code] => {
                    TaskEvent::Ended { exit_code, elapsed_ms: time, output_end: offset }
                }
                _ => return None,
            },
            tally: Tally { running: u32_at(24)?, completed: u32_at(28)?, failed: u32_at(32)? },
        })
    }
}

/// Returns the `N` bytes at an offset, if they are there.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// What a whole log shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogSummary {
    pub(crate) started: Positions,
    pub(crate) running: BTreeSet<u32>,
    pub(crate) completed: u32,
    pub(crate) failed: u32,
}

impl LogSummary {
    pub(crate) fn apply(&mut self, position: u32, event: TaskEvent) {
        self.started.insert(position);
        match event {
            TaskEvent::Started { .. } => drop(self.running.insert(position)),
            TaskEvent::Ended { exit_code, .. } => {
                self.running.remove(&position);
                let count = if exit_code == 0 { &mut self.completed } else { &mut self.failed };
                *count = count.saturating_add(1);
            }
        }
    }

    pub(crate) fn tally(&self) -> Tally {
        Tally { running: self.running.len() as u32, completed: self.completed, failed: self.failed }
    }
}
