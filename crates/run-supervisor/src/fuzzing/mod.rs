//! The private readers and their properties, for the fuzz targets. A check panics if it fails.

mod logs;
mod work_folder;

pub use logs::{check_any_log, check_written_log};
pub use work_folder::check_work_folder;

use std::fs;
use std::sync::Arc;

use crate::error::Error;
use crate::model::record::{RunOutline, RunRecord};
use crate::store::entry::{decode, encode};
use crate::store::journal::Journal;
use crate::store::system::Os;

/// Reads `bytes` as a key's file and as a heartbeat. A key never names a path outside the journal,
/// and a damaged heartbeat is no error.
pub fn check_side_files(entry: &[u8], bytes: &[u8]) {
    let record: RunRecord = decode(entry).unwrap();
    let (folder, key) = (tempfile::tempdir().unwrap(), "k".parse().unwrap());
    let journal = Journal::new(Arc::new(Os), folder.path());
    journal.create_folders().unwrap();
    journal.bind_key(&key, &record.run).unwrap();
    journal.write_heartbeat(&record.run, 0).unwrap();
    for file in journal.written_folders().iter().flat_map(|it| fs::read_dir(it).unwrap()) {
        fs::write(file.unwrap().path(), bytes).unwrap();
    }
    match journal.key_owner(&key) {
        Ok(Some(run)) => assert!(run.as_str().as_bytes() == bytes && !bytes.contains(&b'/')),
        other => assert!(matches!(other, Err(Error::Damaged { .. })), "{other:?}"),
    }
    let time = journal.last_heartbeat(&record).unwrap();
    assert!(time == record.created || bytes.ends_with(time.to_string().as_bytes()));
}

/// Reads a journal entry, and writes it again.
pub fn rewrite_entry(bytes: &[u8]) -> Option<Vec<u8>> {
    let record: RunRecord = decode(bytes).ok()?;
    let outline: RunOutline = decode(bytes).unwrap();
    assert_eq!(outline.status(), record.status());
    encode(&record).ok()
}
