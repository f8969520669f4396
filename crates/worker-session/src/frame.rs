//! The frames that follow the gate's handshake. No I/O.
//!
//! A frame is one byte for its type, and then big-endian numbers. Only `DATA` has a body.

const VERSION: u8 = 1;

const RESUME: u8 = 1;
const DATA: u8 = 2;
const ACK: u8 = 3;
const END: u8 = 4;
const PING: u8 = 5;
const KEEP_ALIVE: u8 = 6;

pub(crate) const DATA_HEADER_LEN: usize = 5;
const ACK_LEN: usize = 18;
const RESUME_LEN: usize = 43;
/// No stream gets this long, and sums of such numbers cannot overflow.
const MAX_NUMBER: u64 = 1 << 62;

/// How the other end broke the protocol.
pub(crate) type Violation = &'static str;

/// How far one end has come with the other's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ack {
    /// The bytes that its program has read. The sender may forget these.
    pub(crate) read: u64,
    /// The bytes that have arrived.
    pub(crate) received: u64,
    /// Whether the end of the stream has arrived.
    pub(crate) has_end: bool,
}

/// The first frame of each connection, in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Resume {
    pub(crate) ack: Ack,
    /// The offset of the first byte that the sender can still send again.
    pub(crate) retained_from: u64,
    /// The bytes that the sender's program has written.
    pub(crate) written: u64,
    /// For how many milliseconds the stream has been idle.
    pub(crate) idle_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    Resume(Resume),
    /// The next bytes of the stream. The decoder returns a body in as many pieces as it arrives in.
    Data(&'a [u8]),
    Ack(Ack),
    /// No more data follows.
    End,
    /// Asks for an `Ack`.
    Ping,
    /// Restarts the idle time.
    KeepAlive,
}

impl<'a> Frame<'a> {
    /// Appends the frame's header to `header`, and returns its body.
    pub(crate) fn encode(self, header: &mut Vec<u8>) -> &'a [u8] {
        let encode_ack = |header: &mut Vec<u8>, ack: Ack| {
            header.extend([ack.read, ack.received].map(u64::to_be_bytes).as_flattened());
            header.push(ack.has_end.into());
        };
        match self {
            Self::Resume(Resume { ack, retained_from, written, idle_ms }) => {
                header.extend([RESUME, VERSION]);
                encode_ack(header, ack);
                let numbers = [retained_from, written, idle_ms].map(u64::to_be_bytes);
                header.extend(numbers.as_flattened());
            }
            Self::Data(body) => {
                header.push(DATA);
                header.extend((body.len() as u32).to_be_bytes());
                return body;
            }
            Self::Ack(ack) => {
                header.push(ACK);
                encode_ack(header, ack);
            }
            Self::End => header.push(END),
            Self::Ping => header.push(PING),
            Self::KeepAlive => header.push(KEEP_ALIVE),
        }
        &[]
    }
}

/// Cuts one connection's bytes into frames. It buffers no more than one header.
#[derive(Debug, Default)]
pub(crate) struct FrameDecoder {
    header: Vec<u8>,
    body_left: usize,
}

impl FrameDecoder {
    /// Takes the next frame from the front of `input`. Returns `None` once that is used up.
    pub(crate) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<Frame<'a>>, Violation> {
        while let Some(&first) = input.first() {
            if self.body_left > 0 {
                let body = take(input, self.body_left);
                self.body_left -= body.len();
                return Ok(Some(Frame::Data(body)));
            }
            let length = match self.header.first().copied().unwrap_or(first) {
                RESUME => RESUME_LEN,
                DATA => DATA_HEADER_LEN,
                ACK => ACK_LEN,
                END | PING | KEEP_ALIVE => 1,
                _ => return Err("a frame has an unknown type"),
            };
            let missing = length - self.header.len();
            self.header.extend(take(input, missing));
            if self.header.len() == length {
                let frame = self.parse_header()?;
                self.header.clear();
                if frame.is_some() {
                    return Ok(frame);
                }
            }
        }
        Ok(None)
    }

    /// Returns `None` for the header of a `DATA` frame.
    fn parse_header(&mut self) -> Result<Option<Frame<'static>>, Violation> {
        let fields = &mut &self.header[1..];
        Ok(Some(match self.header[0] {
            RESUME if take(fields, 1) != [VERSION] => {
                return Err("the other end speaks another version of the protocol");
            }
            RESUME => Frame::Resume(Resume {
                ack: parse_ack(fields)?,
                retained_from: parse_number(fields, 8)?,
                written: parse_number(fields, 8)?,
                idle_ms: parse_number(fields, 8)?,
            }),
            DATA => {
                self.body_left = parse_number(fields, 4)? as usize;
                return Ok(None);
            }
            ACK => Frame::Ack(parse_ack(fields)?),
            END => Frame::End,
            PING => Frame::Ping,
            _ => Frame::KeepAlive,
        }))
    }
}

/// Takes up to `count` bytes from the front of `input`.
fn take<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (front, rest) = input.split_at(count.min(input.len()));
    *input = rest;
    front
}

fn parse_number(fields: &mut &[u8], length: usize) -> Result<u64, Violation> {
    let number = take(fields, length).iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
    if number <= MAX_NUMBER { Ok(number) } else { Err("a frame has a number that is too large") }
}

fn parse_ack(fields: &mut &[u8]) -> Result<Ack, Violation> {
    let (read, received) = (parse_number(fields, 8)?, parse_number(fields, 8)?);
    Ok(Ack { read, received, has_end: take(fields, 1) != [0] })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A queued job keeps its worker program, so a later service must still speak this version.
    #[test]
    fn version_one_keeps_its_bytes() {
        let ack = Ack { read: 1, received: 2, has_end: true };
        let resume = Resume { ack, retained_from: 3, written: 4, idle_ms: 5 };
        let frames = [
            Frame::Resume(resume),
            Frame::Data(b"hi"),
            Frame::Ack(ack),
            Frame::End,
            Frame::Ping,
            Frame::KeepAlive,
        ];
        let expected = "01 01 0000000000000001 0000000000000002 01 \
            0000000000000003 0000000000000004 0000000000000005 \
            02 00000002 6869 \
            03 0000000000000001 0000000000000002 01 \
            04 05 06";
        let expected = hex::decode(expected.replace(' ', "")).unwrap();
        let mut encoded = Vec::new();
        for frame in frames {
            let body = frame.encode(&mut encoded);
            encoded.extend(body);
        }
        assert_eq!(encoded, expected);

        let (mut decoder, mut input) = (FrameDecoder::default(), expected.as_slice());
        let decoded: Vec<_> = std::iter::from_fn(|| decoder.next(&mut input).unwrap()).collect();
        assert_eq!(decoded, frames);
    }

    #[test]
    fn unknown_types_versions_and_huge_numbers_are_violations() {
        let later_version = [&[RESUME, 2][..], &[0; 41]].concat();
        let huge = [&[ACK][..], &[0xff; 17]].concat();
        for bytes in [&[0][..], &later_version, &huge] {
            assert!(FrameDecoder::default().next(&mut &*bytes).is_err());
        }
    }
}
