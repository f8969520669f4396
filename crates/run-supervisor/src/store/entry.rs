//! The bytes of one journal entry: a header with a version and a checksum, and a record as JSON.

use std::path::PathBuf;

use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::id::RunId;
use crate::model::record::RunRecord;

const MAGIC: &str = "openai4s-run";
/// The version of a sweep's entries. The first release would run a sweep's command as it stands.
const SWEEP_VERSION: u32 = 2;

#[derive(Debug, PartialEq)]
pub(crate) enum UnreadableEntry {
    Damaged(&'static str),
    TooNew(u32),
}

/// An entry that has been read, but not decoded.
pub(crate) struct Entry<'a> {
    pub(super) run: &'a RunId,
    pub(super) path: PathBuf,
    pub(super) bytes: Vec<u8>,
}

impl Entry<'_> {
    pub(super) fn record<G: DeserializeOwned>(&self) -> Result<RunRecord<G>, Error> {
        let damaged = |cause: &str| Error::Damaged { path: self.path.clone(), cause: cause.into() };
        match decode(&self.bytes) {
            Ok(record) if record.run == *self.run => Ok(record),
            Ok(_) => Err(damaged("it holds another run")),
            Err(UnreadableEntry::Damaged(cause)) => Err(damaged(cause)),
            Err(UnreadableEntry::TooNew(version)) => {
                Err(Error::TooNew { path: self.path.clone(), version })
            }
        }
    }
}

fn version_of<G>(record: &RunRecord<G>) -> u32 {
    if record.role.is_gang() { 1 } else { SWEEP_VERSION }
}

pub(crate) fn encode(record: &RunRecord) -> serde_json::Result<Vec<u8>> {
    let body = serde_json::to_string(record)? + "\n";
    let (version, checksum) = (version_of(record), crc32fast::hash(body.as_bytes()));
    Ok(format!("{MAGIC} {version} {checksum:08x}\n{body}").into_bytes())
}

pub(crate) fn decode<G: DeserializeOwned>(bytes: &[u8]) -> Result<RunRecord<G>, UnreadableEntry> {
    use UnreadableEntry::{Damaged, TooNew};
    let text = str::from_utf8(bytes).map_err(|_| Damaged("it is not text"))?;
    let (header, body) = text.split_once('\n').ok_or(Damaged("it is cut short"))?;
    let [MAGIC, version, checksum] = header.split(' ').collect::<Vec<_>>()[..] else {
        return Err(Damaged("its first line is not a header"));
    };
    let version = match version.parse() {
        Ok(version @ 1..=SWEEP_VERSION) => version,
        Ok(version) if version > SWEEP_VERSION => return Err(TooNew(version)),
        _ => return Err(Damaged("its version is not a number")),
    };
    if checksum != format!("{:08x}", crc32fast::hash(body.as_bytes())) {
        return Err(Damaged("its checksum does not match"));
    }
    // The parser's own message could quote a value, and values may be private.
    match serde_json::from_str(body) {
        Ok(record) if version == version_of(&record) => Ok(record),
        _ if version == SWEEP_VERSION => Err(TooNew(version)),
        _ => Err(Damaged("it does not describe a run")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_entries_of_a_sweep_open() {
        let sweep: RunRecord =
            decode(include_bytes!("../../tests/supervisor/fixtures/sweep-entry")).unwrap();
        let job: RunRecord =
            decode(include_bytes!("../../tests/supervisor/fixtures/sweep-job-entry")).unwrap();
        assert_eq!(sweep.status().tasks.unwrap().to_string(), "1 completed, 1 failed, 3 cancelled");
        assert_eq!(sweep.sweep_jobs(), std::slice::from_ref(&job.run));
        assert_eq!(job.as_sweep_job().unwrap().folder, sweep.folder.sweep());
        assert!(encode(&sweep).unwrap().starts_with(b"openai4s-run 2 "));
    }
}
