//! An ordered stream of messages that outlives its connections. No I/O.
//!
//! A frame is a big-endian `u32` length, a kind and a payload. Messages are numbered by their
//! offset in the stream, and kept until the peer acknowledges that offset. Each connection opens
//! with the offset that it starts from; the receiver skips what it already has.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::StreamId;

const VERSION: u32 = 1;

/// The version, then the offset of the next message. The version's place never changes.
const OPEN: u8 = 0;
/// How many messages have arrived.
const ACK: u8 = 1;
/// Asks for an `ACK`.
const PING: u8 = 2;
/// A message, as JSON.
const CONTROL: u8 = 3;
/// A message: a stream's id, then its bytes. No bytes means that the stream has ended. A worker
/// sends its ranks' output this way, and a controller sends rank 0's input.
const OUTPUT: u8 = 4;
/// A message: one node's block of an all-gather or, from the controller, the blocks that it relays.
const BLOCKS: u8 = 5;

#[derive(Debug, PartialEq)]
pub(crate) enum Message<T> {
    Control(T),
    Output(StreamId, Vec<u8>),
    Blocks(Vec<u8>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ProtocolError {
    #[error("it speaks protocol {0}, not {VERSION}; use one release for controller and workers")]
    Version(u32),
    #[error("it sent a message that is malformed, too long or out of turn")]
    Malformed,
}

/// An encoded message. Clones share the bytes, so a broadcast holds one copy.
#[derive(Clone)]
pub(crate) struct Frame(Arc<Vec<u8>>);

impl Frame {
    pub(crate) fn control(message: &impl Serialize) -> Self {
        // Our messages have string keys and infallible fields, so they always serialise.
        Self::new(CONTROL, &[], &serde_json::to_vec(message).unwrap_or_default())
    }

    pub(crate) fn output(stream_id: StreamId, bytes: &[u8]) -> Self {
        Self::new(OUTPUT, &stream_id.0.to_be_bytes(), bytes)
    }

    pub(crate) fn blocks(bytes: &[u8]) -> Self {
        Self::new(BLOCKS, &[], bytes)
    }

    fn new(kind: u8, head: &[u8], body: &[u8]) -> Self {
        let length = (1 + head.len() + body.len()) as u32;
        Self(Arc::new([&length.to_be_bytes()[..], &[kind], head, body].concat()))
    }
}

pub(crate) struct Channel {
    /// The messages from offset `first` on.
    kept: VecDeque<Frame>,
    first: u64,
    acknowledged: u64,
    received: u64,
    max_frame: usize,
    connection: ConnectionState,
}

/// What starts afresh with each connection.
#[derive(Default)]
struct ConnectionState {
    opened: bool,
    /// The index in `kept`, and the byte in that frame, to send next.
    cursor: (usize, usize),
    owe_ack: bool,
    want_ping: bool,
    /// The offset of the next message to arrive, once the peer has opened.
    incoming: Option<u64>,
    partial: Vec<u8>,
}

impl Channel {
    /// `max_frame` bounds what the peer may send.
    pub(crate) fn new(max_frame: usize) -> Self {
        let (kept, connection) = Default::default();
        Self { kept, first: 0, acknowledged: 0, received: 0, max_frame, connection }
    }

    pub(crate) fn reconnect(&mut self) {
        self.connection = ConnectionState::default();
        self.forget_acknowledged();
    }

    pub(crate) fn send(&mut self, frame: Frame) {
        self.kept.push_back(frame);
    }

    pub(crate) fn ping(&mut self) {
        self.connection.want_ping = true;
    }

    /// Whether the peer has everything that was sent.
    pub(crate) fn is_delivered(&self) -> bool {
        self.acknowledged == self.first + self.kept.len() as u64
    }

    /// Appends the next bytes to send, until `out` holds about `room`.
    pub(crate) fn fill(&mut self, out: &mut Vec<u8>, room: usize) {
        let connection = &mut self.connection;
        if !std::mem::replace(&mut connection.opened, true) {
            out.extend(&*Frame::new(OPEN, &VERSION.to_be_bytes(), &self.first.to_be_bytes()).0);
        }
        while out.len() < room {
            let (index, at) = connection.cursor;
            if at == 0 && std::mem::take(&mut connection.owe_ack) {
                out.extend(&*Frame::new(ACK, &self.received.to_be_bytes(), &[]).0);
            }
            if at == 0 && std::mem::take(&mut connection.want_ping) {
                out.extend(&*Frame::new(PING, &[], &[]).0);
            }
            let Some(Frame(frame)) = self.kept.get(index) else { break };
            let end = frame.len().min(at + room.saturating_sub(out.len()));
            out.extend_from_slice(&frame[at..end]);
            connection.cursor = if end == frame.len() { (index + 1, 0) } else { (index, end) };
        }
        self.forget_acknowledged();
    }

    /// Takes bytes from the peer, cut anywhere, and appends the new messages in them.
    pub(crate) fn receive<T: DeserializeOwned>(
        &mut self,
        bytes: &[u8],
        messages: &mut Vec<Message<T>>,
    ) -> Result<(), ProtocolError> {
        let mut partial = std::mem::take(&mut self.connection.partial);
        partial.extend_from_slice(bytes);
        let mut rest = &partial[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > self.max_frame {
                return Err(ProtocolError::Malformed);
            }
            let Some((frame, after)) = after.split_at_checked(length) else { break };
            messages.extend(self.take_frame(frame)?);
            rest = after;
        }
        self.connection.partial = if rest.len() == partial.len() { partial } else { rest.to_vec() };
        Ok(())
    }

    fn take_frame<T: DeserializeOwned>(
        &mut self,
        frame: &[u8],
    ) -> Result<Option<Message<T>>, ProtocolError> {
        let number = |bytes: &[u8], most: u64| {
            let number = bytes.try_into().map(u64::from_be_bytes).ok();
            number.filter(|&number| number <= most).ok_or(ProtocolError::Malformed)
        };
        match (frame, self.connection.incoming) {
            ([OPEN, payload @ ..], None) => {
                let (version, offset) =
                    payload.split_first_chunk().ok_or(ProtocolError::Malformed)?;
                match u32::from_be_bytes(*version) {
                    VERSION => self.connection.incoming = Some(number(offset, self.received)?),
                    other => return Err(ProtocolError::Version(other)),
                }
            }
            ([ACK, count @ ..], Some(_)) => {
                let count = number(count, self.first + self.kept.len() as u64)?;
                self.acknowledged = self.acknowledged.max(count);
                self.forget_acknowledged();
            }
            ([PING], Some(_)) => self.connection.owe_ack = true,
            ([kind @ (CONTROL | OUTPUT | BLOCKS), payload @ ..], Some(offset)) => {
                self.connection.incoming = Some(offset + 1);
                self.connection.owe_ack = true;
                if offset == self.received {
                    let message = decode(*kind, payload).ok_or(ProtocolError::Malformed)?;
                    self.received += 1;
                    return Ok(Some(message));
                }
            }
            _ => return Err(ProtocolError::Malformed),
        }
        Ok(None)
    }

    /// The peer counts the messages of a connection, so one that is open may not skip any.
    fn forget_acknowledged(&mut self) {
        let mut count = (self.acknowledged - self.first) as usize;
        if self.connection.opened {
            count = count.min(self.connection.cursor.0);
            self.connection.cursor.0 -= count;
        }
        self.kept.drain(..count);
        self.first += count as u64;
    }
}

fn decode<T: DeserializeOwned>(kind: u8, payload: &[u8]) -> Option<Message<T>> {
    if kind == CONTROL {
        return serde_json::from_slice(payload).ok().map(Message::Control);
    } else if kind == BLOCKS {
        return Some(Message::Blocks(payload.to_vec()));
    }
    let (stream_id, bytes) = payload.split_first_chunk()?;
    Some(Message::Output(StreamId(u32::from_be_bytes(*stream_id)), bytes.to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Moves up to `room` bytes, of which `arriving` get there.
    fn carry(
        from: &mut Channel,
        to: &mut Channel,
        room: usize,
        arriving: usize,
    ) -> Vec<Message<u32>> {
        let (mut bytes, mut messages) = (Vec::new(), Vec::new());
        from.fill(&mut bytes, room);
        to.receive(&bytes[..arriving.min(bytes.len())], &mut messages).unwrap();
        messages
    }

    #[test]
    fn every_message_arrives_once_and_in_order_wherever_links_break() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ends = [Channel::new(64), Channel::new(64)];
            let (mut sent, mut arrived) = ([0, 0], [Vec::new(), Vec::new()]);
            for step in 0..220 {
                let calm = step >= 200;
                let side = if calm { step % 2 } else { random.usize(..2) };
                let [from, to] = ends.get_disjoint_mut([side, 1 - side]).unwrap();
                match random.u8(..10) {
                    _ if calm => arrived[side].extend(carry(from, to, 1 << 16, usize::MAX)),
                    0..4 => {
                        from.send(Frame::control(&sent[side]));
                        sent[side] += 1;
                    }
                    4 => from.ping(),
                    5 => {
                        arrived[side].extend(carry(from, to, 60, random.usize(..60)));
                        ends.iter_mut().for_each(Channel::reconnect);
                    }
                    _ => arrived[side].extend(carry(from, to, random.usize(1..40), usize::MAX)),
                }
            }
            for side in 0..2 {
                assert_eq!(
                    arrived[side],
                    (0..sent[side]).map(Message::Control).collect::<Vec<_>>()
                );
                assert!(ends[side].is_delivered() && ends[side].kept.is_empty());
            }
        }
    }

    #[test]
    fn a_peer_cannot_skip_overreach_or_overfill() {
        let open = |version: u32, offset: u64| {
            Frame::new(OPEN, &version.to_be_bytes(), &offset.to_be_bytes())
        };
        let receive = |frames: &[Frame]| {
            let bytes: Vec<u8> = frames.iter().flat_map(|frame| frame.0.iter().copied()).collect();
            Channel::new(64).receive::<u32>(&bytes, &mut Vec::new())
        };
        assert_eq!(receive(&[open(1, 0), Frame::control(&5)]), Ok(()));
        assert_eq!(receive(&[open(2, 0)]), Err(ProtocolError::Version(2)));
        for frames in [
            &[Frame::control(&5)][..],
            &[open(1, 1)],
            &[open(1, 0), open(1, 0)],
            &[open(1, 0), Frame::new(ACK, &1_u64.to_be_bytes(), &[])],
            &[open(1, 0), Frame::blocks(&[0; 64])],
            &[open(1, 0), Frame::control(&"five")],
        ] {
            assert_eq!(receive(frames), Err(ProtocolError::Malformed));
        }
    }
}
