//! Finds where JSON values end, without reading them. Offsets count from what has not been taken.

use crate::read::error::ReadError;
use crate::read::source::Input;

/// A job's record holds all its steps, at some 10 KiB each.
const MAX_RECORD: usize = 64 << 20;

/// The first offset from `at` whose byte `stops`, with that byte, or else the end of the input.
fn seek(
    input: &mut Input<'_>,
    mut at: usize,
    mut stops: impl FnMut(u8) -> bool,
) -> Result<(usize, Option<u8>), ReadError> {
    loop {
        // A CR at the end may yet be taken off by the decoder.
        let rest = input.rest().trim_end_matches(['\r', '\x1e']).as_bytes();
        let unseen = rest.get(at..).unwrap_or_default();
        if let Some(found) = unseen.iter().position(|&byte| stops(byte)) {
            return Ok((at + found, Some(unseen[found])));
        }
        at = rest.len().max(at);
        if input.rest().len() > MAX_RECORD {
            let problem =
                "the record is longer than the limit of 64 MiB; leave out the steps (sacct -X)";
            return Err(ReadError::Layout { line: input.line_number(), problem });
        }
        if !input.fill()? {
            return Ok((at, None));
        }
    }
}

pub(super) fn skip_space(
    input: &mut Input<'_>,
    at: usize,
) -> Result<(usize, Option<u8>), ReadError> {
    seek(input, at, |byte| !byte.is_ascii_whitespace())
}

/// The end of the value that starts at `start`, or `None` if there is none or it breaks off.
pub(super) fn value_end(input: &mut Input<'_>, start: usize) -> Result<Option<usize>, ReadError> {
    if !matches!(input.rest().as_bytes().get(start), Some(b'{' | b'[' | b'"')) {
        let (end, mark) = seek(input, start, |byte| b",]}".contains(&byte))?;
        return Ok(mark.map(|_| end).filter(|&end| end > start));
    }
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    let (last, mark) = seek(input, start, |byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth -= 1,
            _ => {}
        }
        depth == 0 && !quoted
    })?;
    Ok(mark.map(|_| last + 1))
}

/// The key of the member at `at`, and the offset and first byte of its value.
pub(super) fn key(
    input: &mut Input<'_>,
    at: usize,
) -> Result<Option<(String, usize, u8)>, ReadError> {
    let (start, Some(b'"')) = skip_space(input, at)? else { return Ok(None) };
    let Some(end) = value_end(input, start)? else { return Ok(None) };
    let key = serde_json::from_str::<String>(&input.rest()[start..end]).ok();
    let (colon, Some(b':')) = skip_space(input, end)? else { return Ok(None) };
    let (value, mark) = skip_space(input, colon + 1)?;
    Ok(key.zip(mark).map(|(key, mark)| (key, value, mark)))
}
