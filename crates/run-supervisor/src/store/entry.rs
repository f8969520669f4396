//! The bytes of one journal entry: a header with a version and a checksum, and a record as JSON.

use crate::model::record::RunRecord;

const MAGIC: &str = "openai4s-run";
const VERSION: u32 = 1;

#[derive(Debug, PartialEq)]
pub(crate) enum UnreadableEntry {
    Damaged(&'static str),
    TooNew(u32),
}

pub(crate) fn encode(record: &RunRecord) -> serde_json::Result<Vec<u8>> {
    let body = serde_json::to_string(record)? + "\n";
    Ok(format!("{MAGIC} {VERSION} {:08x}\n{body}", crc32fast::hash(body.as_bytes())).into_bytes())
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RunRecord, UnreadableEntry> {
    use UnreadableEntry::{Damaged, TooNew};
    let text = str::from_utf8(bytes).map_err(|_| Damaged("it is not text"))?;
    let (header, body) = text.split_once('\n').ok_or(Damaged("it is cut short"))?;
    let [MAGIC, version, checksum] = header.split(' ').collect::<Vec<_>>()[..] else {
        return Err(Damaged("its first line is not a header"));
    };
    match version.parse() {
        Ok(VERSION) => {}
        Ok(version) if version > VERSION => return Err(TooNew(version)),
        _ => return Err(Damaged("its version is not a number")),
    }
    if checksum != format!("{:08x}", crc32fast::hash(body.as_bytes())) {
        return Err(Damaged("its checksum does not match"));
    }
    // The parser's own message could quote a value, and values may be private.
    serde_json::from_str(body).map_err(|_| Damaged("it does not describe a run"))
}
