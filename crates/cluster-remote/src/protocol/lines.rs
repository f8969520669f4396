//! Splits a stream of bytes into lines of a limited length, and reads messages from them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::limits::MAX_MESSAGE_BYTES;

/// How every message that this crate writes begins.
const MESSAGE_START: &[u8] = br#"{"type":""#;

/// Collects bytes, and hands them out line by line.
#[derive(Default)]
pub(crate) struct LineBuffer {
    bytes: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// How much of that line is known to hold no newline.
    scanned: usize,
}

impl LineBuffer {
    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend_from_slice(bytes);
    }

    /// Returns the next complete line, without its newline.
    pub(crate) fn next_line(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let rest = &self.bytes[self.start..];
        let newline = rest[self.scanned..].iter().position(|byte| *byte == b'\n');
        let length = newline.map_or(rest.len(), |at| self.scanned + at);
        if length > MAX_MESSAGE_BYTES {
            return Err(Error::MessageTooLarge);
        }
        if newline.is_none() {
            self.scanned = length;
            return Ok(None);
        }
        let line = rest[..length].to_vec();
        (self.start, self.scanned) = (self.start + length + 1, 0);
        Ok(Some(line))
    }
}

/// Returns the message as a line, with its newline.
pub(crate) fn encode(message: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut line = serde_json::to_vec(message).map_err(Error::protocol)?;
    if line.len() > MAX_MESSAGE_BYTES {
        return Err(Error::MessageTooLarge);
    }
    line.push(b'\n');
    Ok(line)
}

/// Reads a line that must be one message.
pub(crate) fn decode<T: DeserializeOwned>(line: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(line).map_err(Error::protocol)
}

/// Reads a line of the server's output, which login scripts also write to. Returns `None` for a
/// line that holds no message. Noise without a newline may come before the message.
pub(crate) fn decode_amid_noise<T: DeserializeOwned>(line: &[u8]) -> Result<Option<T>, Error> {
    let start = line.windows(MESSAGE_START.len()).position(|window| window == MESSAGE_START);
    start.map(|start| decode(&line[start..])).transpose()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn lines_are_the_same_however_the_bytes_arrive() {
        for size in 1..12 {
            let (mut buffer, mut lines) = (LineBuffer::default(), Vec::new());
            for chunk in b"one\n\nthree\nopen".chunks(size) {
                buffer.push(chunk);
                lines.extend(std::iter::from_fn(|| buffer.next_line().unwrap()));
            }
            assert_eq!(lines, [&b"one"[..], b"", b"three"]);
        }
    }

    #[test]
    fn a_line_past_the_limit_is_refused_before_it_ends() {
        let mut buffer = LineBuffer::default();
        buffer.push(&vec![b'x'; MAX_MESSAGE_BYTES]);
        assert_eq!(buffer.next_line().unwrap(), None);
        buffer.push(b"x");
        assert_eq!(buffer.next_line().unwrap_err().code(), "message_too_large");
    }

    #[test]
    fn noise_is_skipped_but_a_damaged_message_is_not() {
        let read = decode_amid_noise::<Value>;
        assert_eq!(read(b"Welcome \xff {\"quota\": 1}").unwrap(), None);
        assert_eq!(read(b"\x1b[0m{\"type\":\"ping\"}\r").unwrap(), Some(json!({"type": "ping"})));
        assert_eq!(read(b"{\"type\":\"piWelcome").unwrap_err().code(), "protocol");
    }
}
