//! Reads one rank's exact bytes out of a detached run's log.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use gang_run::Procs;

use super::log_index::{EntryKind, IndexEntry, index_path};
use super::system::OS;
use crate::error::{At, Error};
use crate::model::spec::GangSpec;

const BUFFER: usize = 64 << 10;

/// A log, and how much of it has been searched for one rank's output.
#[derive(Debug)]
pub(crate) struct RankLogReader {
    log: PathBuf,
    index_position: u64,
    filter: RankFilter,
}

impl RankLogReader {
    /// A log of the first release has no index, so `spec` says whether it has labels.
    pub(crate) fn new(log: PathBuf, rank: u32, spec: &GangSpec) -> Self {
        let is_alone = spec.nodes.get() == 1 && spec.plan.procs_per_node() == Procs::default();
        Self { log, index_position: 0, filter: RankFilter::new(rank, !is_alone) }
    }

    /// Skips the log up to `offset`, at which one of its lines must start.
    pub(crate) fn starting_at(mut self, offset: u64) -> Self {
        self.filter.position = offset;
        self
    }

    /// Returns how many bytes of the whole log have been read.
    pub(crate) fn position(&self) -> u64 {
        self.filter.position
    }

    /// Copies what the rank has written since the last call, through all attempts and restarts.
    pub(crate) fn copy_to(&mut self, sink: &mut impl Write) -> Result<(), Error> {
        let Some(log) = open_at(&self.log, self.position())? else { return Ok(()) };
        let unread = log.metadata().at(&self.log)?.len().saturating_sub(self.position());
        if unread == 0 {
            return Ok(());
        }
        // An entry is written before its bytes, so the index now covers all of `unread`.
        self.read_index()?;
        let mut log = BufReader::with_capacity(BUFFER, log.take(unread));
        let mut sink = BufWriter::with_capacity(BUFFER, sink);
        loop {
            let bytes = log.fill_buf().at(&self.log)?;
            let count = bytes.len();
            if count == 0 {
                return sink.flush().map_err(|cause| Error::Output { cause });
            }
            self.filter.feed(bytes, &mut sink).map_err(|cause| Error::Output { cause })?;
            log.consume(count);
        }
    }

    fn read_index(&mut self) -> Result<(), Error> {
        let path = index_path(&self.log);
        let Some(index) = open_at(&path, self.index_position)? else { return Ok(()) };
        let (mut index, mut line) = (BufReader::new(index), Vec::new());
        loop {
            line.clear();
            self.index_position += match index.read_until(b'\n', &mut line).at(&path)? {
                count if line.pop() == Some(b'\n') => count as u64,
                _ => return Ok(()),
            };
            IndexEntry::parse(&line).inspect(|entry| self.filter.add_entry(*entry));
        }
    }
}

/// Opening a file again is what makes NFS show what a node has appended.
fn open_at(path: &Path, position: u64) -> Result<Option<File>, Error> {
    let opened = File::open(path).or_else(|_| {
        path.parent().inspect(|folder| OS.refresh(folder));
        File::open(path)
    });
    match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => {
            let mut file = opened.at(path)?;
            file.seek(SeekFrom::Start(position)).at(path)?;
            Ok(Some(file))
        }
    }
}

/// Picks one rank's bytes from a log that arrives in pieces of any size.
#[derive(Debug)]
struct RankFilter {
    rank: u32,
    position: u64,
    entries: VecDeque<IndexEntry>,
    labelled: bool,
    /// The bytes before this offset were added.
    added_until: u64,
    line: Line,
}

#[derive(Debug)]
enum Line {
    /// The start of a line, which so far looks like a label.
    Label(Vec<u8>),
    Of(u32),
}

impl RankFilter {
    fn new(rank: u32, labelled: bool) -> Self {
        let line = Line::Label(Vec::new());
        Self { rank, position: 0, entries: VecDeque::new(), labelled, added_until: 0, line }
    }

    fn add_entry(&mut self, entry: IndexEntry) {
        if let EntryKind::Begin { .. } = entry.kind {
            // An attempt that was killed may have indexed bytes that never reached the log.
            self.entries.retain(|earlier| earlier.offset < entry.offset);
        }
        self.entries.push_back(entry);
    }

    fn feed(&mut self, mut bytes: &[u8], sink: &mut impl Write) -> io::Result<()> {
        while !bytes.is_empty() {
            while let Some(entry) = self.entries.pop_front_if(|it| it.offset <= self.position) {
                self.line = Line::Label(Vec::new());
                match entry.kind {
                    EntryKind::Begin { labelled } => {
                        (self.labelled, self.added_until) = (labelled, 0);
                    }
                    EntryKind::Added(count) => {
                        self.added_until = entry.offset.saturating_add(count)
                    }
                }
            }
            let until_entry = self.entries.front().map_or(u64::MAX, |it| it.offset - self.position);
            let piece = &bytes[..until_entry.min(bytes.len() as u64) as usize];
            let count = match self.added_until.saturating_sub(self.position) {
                0 => self.take(piece, sink)?,
                added => added.min(piece.len() as u64) as usize,
            };
            self.position += count as u64;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    /// Takes some of `bytes`, which were not added, and returns how many.
    fn take(&mut self, bytes: &[u8], sink: &mut impl Write) -> io::Result<usize> {
        let (owner, count) = match &mut self.line {
            _ if !self.labelled => (0, bytes.len()),
            Line::Of(owner) => {
                let (owner, end) = (*owner, bytes.iter().position(|&byte| byte == b'\n'));
                if end.is_some() {
                    self.line = Line::Label(Vec::new());
                }
                (owner, end.map_or(bytes.len(), |end| end + 1))
            }
            Line::Label(label) => {
                match (label.last(), bytes[0]) {
                    (None, b'[') | (Some(b'0'..=b'9'), b']') => label.push(bytes[0]),
                    (Some(b'[' | b'0'..=b'9'), b'0'..=b'9') if label.len() < 10 => {
                        label.push(bytes[0]);
                    }
                    (Some(b']'), b' ') => {
                        let digits = label.iter().filter(|byte| byte.is_ascii_digit());
                        let rank =
                            digits.fold(0, |rank, digit| rank * 10 + u32::from(digit - b'0'));
                        self.line = Line::Of(rank);
                    }
                    // A log without an index, of a run that turned out to have a single rank.
                    _ => {
                        if self.rank == 0 {
                            sink.write_all(label)?;
                        }
                        self.line = Line::Of(0);
                        return Ok(0);
                    }
                }
                return Ok(1);
            }
        };
        if owner == self.rank {
            sink.write_all(&bytes[..count])?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::log_index::LogIndexWriter;

    fn reader(log: &Path, rank: u32) -> RankLogReader {
        RankLogReader { log: log.into(), index_position: 0, filter: RankFilter::new(rank, true) }
    }

    #[test]
    fn a_follower_and_a_later_reader_get_exact_bytes_across_a_killed_attempt() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("stdout");
        let mut followers = [0, 1].map(|rank| (reader(&log, rank), Vec::new()));
        let mut append = |bytes: &[u8]| {
            for byte in bytes {
                File::options().append(true).open(&log).unwrap().write_all(&[*byte]).unwrap();
                followers.iter_mut().for_each(|(reader, seen)| reader.copy_to(seen).unwrap());
            }
        };
        let mut index = LogIndexWriter::open(&log).unwrap();
        index.begin(true).unwrap();
        append(b"[0] [1] \xff\n[1] bro");
        index.added(1).unwrap();
        append(b"\n[10] other\n[1] ken\n[0] cut");
        // The attempt is killed after it has indexed a notice, and before it has written it.
        index.added(40).unwrap();
        LogIndexWriter::open(&log).unwrap().begin(true).unwrap();
        append(b"[1] again\n");
        LogIndexWriter::open(&log).unwrap().begin(false).unwrap();
        append(b"[1] alone");

        let expected: [&[u8]; 2] = [b"[1] \xff\ncut[1] alone", b"broken\nagain\n"];
        for (rank, (_, followed)) in (0..).zip(followers) {
            let mut later = Vec::new();
            reader(&log, rank).copy_to(&mut later).unwrap();
            assert_eq!([followed, later], [expected[rank as usize]; 2]);
        }
        assert!(fs::read(&log).unwrap().ends_with(b"[0] cut\n[1] again\n[1] alone"));
    }

    #[test]
    fn a_log_without_an_index_is_read_by_its_labels() {
        let mut seen = Vec::new();
        RankFilter::new(0, true).feed(b"[1] a\n[0] b\n[3%] c\n\n", &mut seen).unwrap();
        assert_eq!(seen, b"b\n[3%] c\n\n");
    }
}
