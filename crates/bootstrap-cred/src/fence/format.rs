//! The bytes of the log, version 1. Numbers are little-endian, and every check is a CRC-32.
//!
//! ```text
//! head   magic[8] version:u32 mark mark generation[16] fingerprint[16] floor:f64 check:u32
//! mark   entries:u64 check:u32 record
//! entry  record record
//! record key[16] epoch:u64 horizon:u32 group:u32 bits:u32 kind:u32 check:u32
//! ```
//!
//! Entries follow the head, and zeros follow the entries. A damaged last entry would pass for a
//! torn write, so each holds its record twice. A log that lost its end would pass for a shorter
//! one, so a mark counts the entries that were synced, and repeats the last of them. The two marks
//! are written in turn, so that a torn write spoils only one. They lie inside the head, so that no
//! run of damage takes a mark and an entry but spares the head's check.

use super::state::{AllocationStatus, Hour, Key, LogRecord, RankBitmap};
use crate::secret::SecretId;

const MAGIC: [u8; 8] = *b"O4SFENCE";
const VERSION: u32 = 1;
const RECORD_LEN: usize = 44;
const MARK_LEN: usize = 12 + RECORD_LEN;
const MARK_OFFSETS: [usize; 2] = [12, 12 + MARK_LEN];
pub(super) const HEAD_LEN: usize = 56 + 2 * MARK_LEN;
pub(super) const ENTRY_LEN: usize = 2 * RECORD_LEN;

/// A record's kind is never zero, so blank space is never a record.
const OPEN: u32 = 1;
const REVOKED: u32 = 2;

/// The part of the head that is written once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    /// Random, and new in each rewritten log.
    pub(super) generation: [u8; 16],
    pub(super) fingerprint: SecretId,
    pub(super) floor: f64,
}

/// What the two marks say together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Marks {
    pub(super) synced: u64,
    /// The record of entry `synced - 1`.
    pub(super) last: Option<LogRecord>,
    /// The mark that is behind or spoilt, and so is written next.
    pub(super) spare: usize,
}

pub(super) enum Entry {
    Whole(LogRecord),
    /// One copy of the two is readable.
    Half(LogRecord),
    Unreadable,
}

pub(super) fn entry_offset(index: u64) -> u64 {
    HEAD_LEN as u64 + index * ENTRY_LEN as u64
}

impl Header {
    pub(super) fn encode(&self, marks: Marks) -> Vec<u8> {
        let (_, mark) = self.encode_mark(marks);
        let Self { generation, fingerprint, floor } = self;
        let (version, check) = (VERSION.to_le_bytes(), self.check().to_le_bytes());
        [&MAGIC[..], &version, &mark, &mark, generation, fingerprint, &floor.to_le_bytes(), &check]
            .concat()
    }

    /// On failure, says what is wrong with the file.
    pub(super) fn decode(head: &[u8; HEAD_LEN]) -> Result<(Self, Marks), &'static str> {
        let mut fields = Fields(head);
        if fields.bytes() != MAGIC {
            return Err("is not a fence log");
        }
        if fields.u32() != VERSION {
            return Err("is damaged, or was written by a later release (if so, use that one)");
        }
        let marks: [[u8; MARK_LEN]; 2] = [fields.bytes(), fields.bytes()];
        let header = Self {
            generation: fields.bytes(),
            fingerprint: fields.bytes(),
            floor: f64::from_bits(fields.u64()),
        };
        let readable = (0..).zip(marks).filter_map(|(at, mark)| header.decode_mark(at, &mark));
        match readable.max_by_key(|marks| marks.synced) {
            Some(marks) if fields.u32() == header.check() && header.floor >= 0.0 => {
                Ok((header, marks))
            }
            _ => Err("has a damaged header"),
        }
    }

    /// The spare mark's offset in the file, and the bytes that bring it up to date.
    pub(super) fn encode_mark(&self, Marks { synced, last, spare }: Marks) -> (u64, Vec<u8>) {
        let mut mark = synced.to_le_bytes().to_vec();
        mark.extend_from_slice(&self.check_at(synced, &[]).to_le_bytes());
        if let Some(last) = last {
            self.encode_record(synced - 1, &last, &mut mark);
        }
        mark.resize(MARK_LEN, 0);
        (MARK_OFFSETS[spare] as u64, mark)
    }

    fn decode_mark(&self, which: usize, mark: &[u8; MARK_LEN]) -> Option<Marks> {
        let mut fields = Fields(mark);
        let (synced, check) = (fields.u64(), fields.u32());
        let last = synced.checked_sub(1).and_then(|index| self.decode_record(index, fields.0));
        (check == self.check_at(synced, &[])).then_some(Marks { synced, last, spare: 1 - which })
    }

    pub(super) fn encode_entry(&self, index: u64, record: &LogRecord, out: &mut Vec<u8>) {
        self.encode_record(index, record, out);
        out.extend_from_within(out.len() - RECORD_LEN..);
    }

    fn encode_record(&self, index: u64, record: &LogRecord, out: &mut Vec<u8>) {
        let LogRecord { key: Key(key), status, spent } = record;
        let kind = if status.revoked { REVOKED } else { OPEN };
        let start = out.len();
        for word in [key[0], key[1], status.epoch] {
            out.extend_from_slice(&word.to_le_bytes());
        }
        for word in [status.horizon.0, spent.group, spent.bits, kind] {
            out.extend_from_slice(&word.to_le_bytes());
        }
        let check = self.check_at(index, &out[start..]);
        out.extend_from_slice(&check.to_le_bytes());
    }

    pub(super) fn decode_entry(&self, index: u64, entry: &[u8; ENTRY_LEN]) -> Entry {
        let (first, second) = entry.split_at(RECORD_LEN);
        match self.decode_record(index, first) {
            Some(record) if first == second => Entry::Whole(record),
            record => record
                .or_else(|| self.decode_record(index, second))
                .map_or(Entry::Unreadable, Entry::Half),
        }
    }

    fn decode_record(&self, index: u64, bytes: &[u8]) -> Option<LogRecord> {
        let mut fields = Fields(bytes);
        let key = Key([fields.u64(), fields.u64()]);
        let (epoch, horizon) = (fields.u64(), Hour(fields.u32()));
        let spent = RankBitmap { group: fields.u32(), bits: fields.u32() };
        let revoked = match fields.u32() {
            OPEN => false,
            REVOKED => true,
            _ => return None,
        };
        (fields.u32() == self.check_at(index, &bytes[..RECORD_LEN - 4])).then_some(LogRecord {
            key,
            status: AllocationStatus { epoch, horizon, revoked },
            spent,
        })
    }

    fn check(&self) -> u32 {
        crc(&[&self.generation, &self.fingerprint, &self.floor.to_le_bytes()])
    }

    /// Covers the generation and the position, so that bytes from elsewhere do not pass.
    fn check_at(&self, position: u64, bytes: &[u8]) -> u32 {
        crc(&[&self.generation, &position.to_le_bytes(), bytes])
    }
}

fn crc(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

/// Takes fields off the front of a head or a record, whose length is fixed.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_at(N);
        self.0 = rest;
        std::array::from_fn(|i| field[i])
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.bytes())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes())
    }
}
