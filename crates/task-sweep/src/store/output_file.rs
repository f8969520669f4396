//! What the tasks of one attempt of one job have printed, as chunks in one file.
//!
//! Tasks write to pipes and not to this file, because `>/dev/stderr` would truncate it.

use std::io::Write;
use std::path::{Path, PathBuf};

use bounded_command::Stream;

use super::files::FileWindow;
use super::log_file;
use crate::error::Error;
use crate::model::record::field;

/// The task's position, the length of the data, the stream, and a checksum of those three.
pub(crate) const CHUNK_HEADER_BYTES: usize = 13;
pub(crate) const MAX_CHUNK_BYTES: usize = 64 << 10;

pub(crate) fn path(sweep: &Path, log: u32) -> PathBuf {
    log_file::folder(sweep).join(format!("{log}.out"))
}

fn stream_number(stream: Stream) -> u8 {
    match stream {
        Stream::Stdout => 1,
        Stream::Stderr => 2,
    }
}

pub(crate) fn chunk_header(
    position: u32,
    stream: Stream,
    length: usize,
) -> [u8; CHUNK_HEADER_BYTES] {
    let mut header = [0; CHUNK_HEADER_BYTES];
    header[..4].copy_from_slice(&position.to_le_bytes());
    header[4..8].copy_from_slice(&(length as u32).to_le_bytes());
    header[8] = stream_number(stream);
    let checksum = crc32fast::hash(&header[..9]);
    header[9..].copy_from_slice(&checksum.to_le_bytes());
    header
}

/// Returns the position, the stream's number and the length.
fn parse_header(bytes: &[u8]) -> Option<(u32, u8, usize)> {
    let number = |at| field(bytes, at).map(u32::from_le_bytes);
    let length = number(4)? as usize;
    (number(9)? == crc32fast::hash(&bytes[..9]) && length <= MAX_CHUNK_BYTES).then_some((
        number(0)?,
        bytes[8],
        length,
    ))
}

/// The part of an output file that holds the chunks of one attempt of a task, among others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OutputSpan {
    pub(crate) start: u64,
    /// It is `u64::MAX` unless the attempt has ended.
    pub(crate) end: u64,
}

/// Copies one stream of one task, and moves the start of the span past what was read.
pub(crate) fn copy(
    file: &mut FileWindow,
    span: &mut OutputSpan,
    task: (u32, Stream),
    sink: &mut dyn Write,
) -> Result<(), Error> {
    // What follows a chunk that a crash has cut short or damaged cannot be found.
    while span.start < span.end
        && let Some(header) = file.read(span.start, CHUNK_HEADER_BYTES)?
        && let Some((position, stream, length)) = parse_header(header)
    {
        let data_start = span.start + CHUNK_HEADER_BYTES as u64;
        if (position, stream) == (task.0, stream_number(task.1)) {
            let Some(data) = file.read(data_start, length)? else { break };
            sink.write_all(data).map_err(|cause| Error::Output { cause })?;
        }
        span.start = data_start + length as u64;
    }
    Ok(())
}
