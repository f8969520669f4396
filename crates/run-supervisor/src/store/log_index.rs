//! The index beside a detached run's log, which says what in the log no rank wrote.
//!
//! A label shows whose line follows, so labels need no entry. The index holds only what the log
//! cannot show: whether an attempt has labels, and where a line break or a notice was added.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::system::private;

pub(super) fn index_path(log: &Path) -> PathBuf {
    log.with_extension("index")
}

/// One line of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct IndexEntry {
    pub(super) offset: u64,
    pub(super) kind: EntryKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryKind {
    /// The output of newly started ranks begins here.
    Begin { labelled: bool },
    /// This many bytes are no rank's. The last of them is a newline.
    Added(u64),
}

impl IndexEntry {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let (offset, rest) = str::from_utf8(line).ok()?.split_once(' ')?;
        let kind = match rest {
            "labelled" => EntryKind::Begin { labelled: true },
            "plain" => EntryKind::Begin { labelled: false },
            _ => EntryKind::Added(rest.strip_prefix("added ")?.parse().ok()?),
        };
        Some(Self { offset: offset.parse().ok()?, kind })
    }
}

impl fmt::Display for IndexEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            EntryKind::Begin { labelled: true } => write!(f, "{} labelled", self.offset),
            EntryKind::Begin { labelled: false } => write!(f, "{} plain", self.offset),
            EntryKind::Added(count) => write!(f, "{} added {count}", self.offset),
        }
    }
}

/// Appends to the index of a log. Each call describes the next bytes that the log will get.
#[derive(Debug)]
pub(crate) struct LogIndexWriter {
    log: File,
    index: File,
    /// Whether the index is known to have a `Begin` entry of ours, and if so, its mode.
    labelled: Option<bool>,
}

impl LogIndexWriter {
    pub(crate) fn open(log: &Path) -> io::Result<Self> {
        let open = |path: &Path| private().read(true).append(true).create(true).open(path);
        Ok(Self { log: open(log)?, index: open(&index_path(log))?, labelled: None })
    }

    /// Records that newly started ranks are about to write.
    pub(crate) fn begin(&mut self, labelled: bool) -> io::Result<()> {
        // A restart leaves no line open, so it needs no entry and does not wait for the disk.
        if self.labelled == Some(labelled) {
            return Ok(());
        }
        // An attempt that was killed may have left half a line in either file.
        if has_open_line(&self.index)? {
            self.index.write_all(b"\n")?;
        }
        self.append(EntryKind::Begin { labelled })?;
        if labelled && has_open_line(&self.log)? {
            self.added(1)?;
            self.log.write_all(b"\n")?;
        }
        self.labelled = Some(labelled);
        Ok(())
    }

    /// Records that the log's next `count` bytes are no rank's.
    pub(crate) fn added(&mut self, count: usize) -> io::Result<()> {
        self.append(EntryKind::Added(count as u64))
    }

    fn append(&mut self, kind: EntryKind) -> io::Result<()> {
        let entry = IndexEntry { offset: self.log.metadata()?.len(), kind };
        self.index.write_all(format!("{entry}\n").as_bytes())?;
        // A reader on another host must not see the log's bytes before their entry.
        self.index.sync_data()
    }
}

fn has_open_line(file: &File) -> io::Result<bool> {
    let Some(last) = file.metadata()?.len().checked_sub(1) else { return Ok(false) };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    Ok(byte != *b"\n")
}
