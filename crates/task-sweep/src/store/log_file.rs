//! The log of one attempt of one job: a line that names its node, and then records of a fixed size.
//!
//! It has one writer, which only appends. A record that a crash has damaged is skipped.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::files::{FileWindow, private};
use crate::error::{At, Error};
use crate::model::record::{RECORD_BYTES, Record, Tally};

const MAGIC: &str = "openai4s-tasks 1 ";
const HEADER_BYTES: usize = 4 * RECORD_BYTES;

pub(crate) fn folder(sweep: &Path) -> PathBuf {
    sweep.join("logs")
}

pub(crate) fn path(sweep: &Path, log: u32) -> PathBuf {
    folder(sweep).join(format!("{log}.log"))
}

pub(crate) fn create(path: &Path, node: &str) -> Result<File, Error> {
    let mut header = format!("{MAGIC}{node}").into_bytes();
    header.resize(HEADER_BYTES - 1, b' ');
    header.push(b'\n');
    let mut file = private().append(true).create_new(true).open(path).at(path)?;
    file.write_all(&header).at(path)?;
    Ok(file)
}

/// Calls `take` with each record, and returns the name of the log's node. A job that was killed
/// early may have left no log.
pub(crate) fn read(
    sweep: &Path,
    log: u32,
    take: impl FnMut(Record),
) -> Result<Option<String>, Error> {
    let Some(mut file) = FileWindow::open(&path(sweep, log))? else { return Ok(None) };
    let header = file.read(0, HEADER_BYTES)?.and_then(|it| it.strip_prefix(MAGIC.as_bytes()));
    let node = header.map(|name| String::from_utf8_lossy(name.trim_ascii_end()).into_owned());
    read_from(&mut file, 0, take)?;
    Ok(node)
}

/// Calls `take` with each record after the first `skipped`, and returns how many there are in all.
pub(crate) fn read_from(
    file: &mut FileWindow,
    skipped: u64,
    mut take: impl FnMut(Record),
) -> Result<u64, Error> {
    let mut count = skipped;
    while let Some(bytes) = file.read(offset_of(count), RECORD_BYTES)? {
        Record::decode(bytes).into_iter().for_each(&mut take);
        count += 1;
    }
    Ok(count)
}

/// Returns the counts in the log's last whole record.
pub(crate) fn tally(sweep: &Path, log: u32) -> Result<Tally, Error> {
    let Some(mut file) = FileWindow::open(&path(sweep, log))? else { return Ok(Tally::default()) };
    let count = file.size()?.saturating_sub(HEADER_BYTES as u64) / RECORD_BYTES as u64;
    for number in (0..count).rev() {
        if let Some(record) = file.read(offset_of(number), RECORD_BYTES)?.and_then(Record::decode) {
            return Ok(record.tally);
        }
    }
    Ok(Tally::default())
}

fn offset_of(record: u64) -> u64 {
    HEADER_BYTES as u64 + record * RECORD_BYTES as u64
}
