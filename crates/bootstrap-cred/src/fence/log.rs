//! Reading, appending to and rewriting the log.

use super::format::{ENTRY_LEN, Entry, HEAD_LEN, Header, Marks, entry_offset};
use super::locked_storage::LockedStorage;
use super::state::{FenceState, LogRecord};
use crate::error::Error;
use crate::file_names::{LOG, NEXT_LOG};
use crate::secret::{self, SecretId};

/// Entries read or written in one call, which bounds the memory that a long log needs.
const CHUNK: u64 = 2048;
/// Outdated entries that are always tolerated, so that a small log is seldom rewritten.
const MAX_OUTDATED_ENTRIES: u64 = 2048;
const PAGE: u64 = 4096;
const MAX_ROOM: u64 = 256 * 1024;

/// The start of the file, as it is now.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) header: Header,
    marks: Marks,
    size: u64,
}

impl Head {
    pub(super) fn read(disk: &mut LockedStorage<'_>) -> Result<Option<Self>, Error> {
        let Some(size) = disk.size(LOG)? else { return Ok(None) };
        if size < HEAD_LEN as u64 {
            return Err(disk.damaged(LOG, "is empty or cut short"));
        }
        let mut bytes = [0; HEAD_LEN];
        disk.read(LOG, 0, &mut bytes)?;
        let (header, marks) = Header::decode(&bytes).map_err(|what| disk.damaged(LOG, what))?;
        Ok(Some(Self { header, marks, size }))
    }

    fn capacity(&self) -> u64 {
        (self.size - HEAD_LEN as u64) / ENTRY_LEN as u64
    }
}

/// One generation of the log, and the state that its entries add up to.
pub(super) struct Log {
    head: Head,
    entries: u64,
    /// The file shows a crash or harmless damage, and must be rewritten before it is relied on.
    needs_repair: bool,
    pub(super) state: FenceState,
}

impl Log {
    pub(super) fn load(disk: &mut LockedStorage<'_>, head: Head) -> Result<Self, Error> {
        let mut log = Self { head, entries: 0, needs_repair: false, state: FenceState::default() };
        log.state.raise_floor(head.header.floor);
        log.catch_up(disk, head)?;
        // Pieces of a torn write may lie beyond a gap, where a later append would join up to them.
        let end = entry_offset(log.entries).min(head.size);
        let mut room = vec![0; (head.size - end).min(MAX_ROOM + PAGE) as usize];
        disk.read(LOG, end, &mut room)?;
        log.needs_repair |=
            head.size - end > room.len() as u64 || room.iter().any(|&byte| byte != 0);
        Ok(log)
    }

    pub(super) fn header(&self) -> &Header {
        &self.head.header
    }

    /// Reads what other processes have appended.
    pub(super) fn catch_up(
        &mut self,
        disk: &mut LockedStorage<'_>,
        head: Head,
    ) -> Result<(), Error> {
        self.head = head;
        let mut buffer = Vec::new();
        'read: while self.entries < head.capacity() {
            // One more than the mark promises, to see that the log ends there.
            let promised = head.marks.synced.saturating_sub(self.entries).min(CHUNK);
            let count = (promised + 1).min(head.capacity() - self.entries);
            buffer.resize(count as usize * ENTRY_LEN, 0);
            disk.read(LOG, entry_offset(self.entries), &mut buffer)?;
            for bytes in buffer.as_chunks().0 {
                let entry = head.header.decode_entry(self.entries, bytes);
                self.needs_repair |= !matches!(entry, Entry::Whole(_)) && *bytes != [0; ENTRY_LEN];
                let (Entry::Whole(record) | Entry::Half(record)) = entry else { break 'read };
                self.state.apply(record);
                self.entries += 1;
            }
        }
        if let Some(last) = head.marks.last.filter(|_| self.entries + 1 == head.marks.synced) {
            self.state.apply(last);
            self.entries += 1;
            self.needs_repair = true;
        }
        if self.entries < head.marks.synced {
            let (lost, synced) = (self.entries + 1, head.marks.synced);
            return Err(disk.damaged(LOG, format!("has lost record {lost} of {synced}")));
        }
        // Entries past the mark may never have been synced, or their sync may have failed.
        self.needs_repair |= self.entries > head.marks.synced || self.entries > head.capacity();
        Ok(())
    }

    pub(super) fn needs_rewriting(&self) -> bool {
        self.needs_repair || self.entries > 2 * self.state.record_count() + MAX_OUTDATED_ENTRIES
    }

    /// Makes records durable that are already in the state.
    pub(super) fn append(
        &mut self,
        disk: &mut LockedStorage<'_>,
        records: &[LogRecord],
    ) -> Result<(), Error> {
        let Head { header, marks, size } = self.head;
        let entries = self.entries + records.len() as u64;
        let (start, end) = (entry_offset(self.entries), entry_offset(entries));
        if end > size {
            // Zeros first: a full disk then refuses before anything is spent, and the syncs that
            // follow have no change of length to record.
            disk.write(LOG, size, &vec![0; (with_room(end) - size) as usize])?;
        }
        let mut bytes = Vec::with_capacity(records.len() * ENTRY_LEN);
        for (index, record) in (self.entries..).zip(records) {
            header.encode_entry(index, record, &mut bytes);
        }
        if let Err(error) = disk.write(LOG, start, &bytes) {
            // The callers are refused, so try not to leave their credentials spent.
            bytes.fill(0);
            let _ = disk.write(LOG, start, &bytes);
            return Err(error);
        }
        disk.sync(LOG)?;
        self.entries = entries;
        // Only after the sync, so that no crash leaves the mark ahead of the entries. They are
        // durable without it, and a mark that lags only causes a rewrite.
        let last = records.last().copied();
        let (offset, mark) = header.encode_mark(Marks { synced: entries, last, ..marks });
        let _ = disk.write(LOG, offset, &mark);
        Ok(())
    }

    /// Replaces the log, atomically and durably, with the shortest one that holds `state`.
    pub(super) fn write(
        disk: &mut LockedStorage<'_>,
        fingerprint: SecretId,
        state: FenceState,
    ) -> Result<Self, Error> {
        let header = Header { generation: *secret::random()?, fingerprint, floor: state.floor() };
        let head = stage(disk, header, &state).inspect_err(|_| disk.discard(NEXT_LOG))?;
        disk.rename(NEXT_LOG, LOG)?;
        Ok(Self { head, entries: head.marks.synced, needs_repair: false, state })
    }
}

fn stage(disk: &mut LockedStorage<'_>, header: Header, state: &FenceState) -> Result<Head, Error> {
    disk.create(NEXT_LOG)?;
    let (mut bytes, mut written, mut entries) = (vec![0; HEAD_LEN], 0, 0);
    let mut last = None;
    for record in state.records() {
        last = Some(record);
        header.encode_entry(entries, &record, &mut bytes);
        entries += 1;
        if entries % CHUNK == 0 {
            disk.write(NEXT_LOG, written, &bytes)?;
            written += bytes.len() as u64;
            bytes.clear();
        }
    }
    let size = with_room(entry_offset(entries));
    bytes.resize((size - written) as usize, 0);
    disk.write(NEXT_LOG, written, &bytes)?;
    let marks = Marks { synced: entries, last, spare: 0 };
    disk.write(NEXT_LOG, 0, &header.encode(marks))?;
    disk.sync(NEXT_LOG)?;
    Ok(Head { header, marks, size })
}

/// The size of a file whose entries end at `end`, with room for more.
fn with_room(end: u64) -> u64 {
    (end + (end / 2).min(MAX_ROOM)).next_multiple_of(PAGE)
}
