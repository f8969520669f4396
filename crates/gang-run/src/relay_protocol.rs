//! What a [`Relay`](crate::Relay) and its process on the node say to each other. No I/O of its own.
//!
//! The process reads frames on its stdin. Each has a kind and four more bytes, and may have a
//! payload. The process writes [`GREETING`] on its stdout, and then the command's stdout unchanged.

use std::io::{self, ErrorKind, Read};

use crate::input::InputMessage;
use crate::terminal::WindowSize;

/// It is one line, so that a launcher which buffers lines passes it on at once.
pub(crate) const GREETING: &[u8] = b"\0openai4s-relay 1\n";
pub(crate) const MAX_PAYLOAD: usize = 64 << 10;

/// The payload's length, and then the payload.
const BYTES: u8 = 0;
const END: u8 = 1;
/// The rows, and then the columns.
const RESIZE: u8 = 2;

pub(crate) fn encode(message: &InputMessage) -> Vec<u8> {
    match message {
        InputMessage::Bytes(bytes) => {
            [&[BYTES][..], &(bytes.len() as u32).to_be_bytes(), bytes].concat()
        }
        InputMessage::End => vec![END, 0, 0, 0, 0],
        InputMessage::Resize(size) => {
            [&[RESIZE][..], &size.rows.to_be_bytes(), &size.columns.to_be_bytes()].concat()
        }
    }
}

pub(crate) fn decode(source: &mut impl Read) -> io::Result<InputMessage> {
    let mut header = [0; 5];
    source.read_exact(&mut header)?;
    let [kind, value @ ..] = header;
    match (kind, u32::from_be_bytes(value)) {
        (BYTES, length) if length as usize <= MAX_PAYLOAD => {
            let mut bytes = vec![0; length as usize];
            source.read_exact(&mut bytes).map(|()| InputMessage::Bytes(bytes))
        }
        (END, 0) => Ok(InputMessage::End),
        (RESIZE, size) => {
            Ok(InputMessage::Resize(WindowSize::new((size >> 16) as u16, size as u16)))
        }
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

/// Takes the greeting out of a stream. A site's prolog may print before it.
#[derive(Debug, Default)]
pub(crate) struct GreetingFilter {
    pub(crate) was_seen: bool,
    /// The end of the last piece, which may be the start of the greeting.
    held: Vec<u8>,
}

impl GreetingFilter {
    pub(crate) fn strip(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.held);
        text.extend(piece);
        if self.was_seen {
            return text;
        } else if let Some(at) = memchr::memmem::find(&text, GREETING) {
            text.drain(at..at + GREETING.len());
            self.was_seen = true;
        } else {
            let begun = (1..GREETING.len()).rfind(|&count| text.ends_with(&GREETING[..count]));
            self.held = text.split_off(text.len() - begun.unwrap_or(0));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_greeting_is_removed_however_the_stream_is_cut() {
        let stream = [b"prolog\0open\n", GREETING, b"a", GREETING, b"\0"].concat();
        for size in 1..=stream.len() {
            let mut filter = GreetingFilter::default();
            let passed: Vec<u8> = stream.chunks(size).flat_map(|it| filter.strip(it)).collect();
            assert_eq!(passed, [b"prolog\0open\na", GREETING, b"\0"].concat());
        }
    }

    #[test]
    fn a_frame_that_is_cut_short_or_too_long_is_an_error() {
        let frame = encode(&InputMessage::Bytes(b"abc".to_vec()));
        assert!((0..frame.len()).all(|length| decode(&mut &frame[..length]).is_err()));
        let long = encode(&InputMessage::Bytes(vec![0; MAX_PAYLOAD + 1]));
        assert_eq!(decode(&mut &long[..]).unwrap_err().kind(), ErrorKind::InvalidData);
    }
}
