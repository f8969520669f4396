//! One end of a byte stream that outlives its connections. No I/O.
//!
//! An end keeps each byte that it has written until the other end's program has read it. Every
//! connection starts with both ends saying how much they have, and goes on from there. An end
//! writes at most [`WINDOW`] bytes ahead of the other's reads, which bounds both buffers.

use std::collections::VecDeque;
use std::mem;

use crate::frame::{Ack, DATA_HEADER_LEN, Frame, FrameDecoder, Resume, Violation};

#[cfg(test)]
mod tests;

/// How many written bytes may be unread by the other end.
pub(crate) const WINDOW: usize = 1 << 20;
/// With its header, a body of this size fills eight TLS records.
const MAX_BODY: usize = (128 << 10) - DATA_HEADER_LEN;

/// What is known and due on the present connection.
#[derive(Debug, Default)]
struct ConnectionState {
    decoder: FrameDecoder,
    resume_sent: bool,
    /// The offset of the next byte to send. It is `None` until the other end's `RESUME` arrives.
    next_offset: Option<u64>,
    end_sent: bool,
    last_ack: Ack,
    ack_due: bool,
    ping_due: bool,
}

#[derive(Debug, Default)]
pub(crate) struct StreamState {
    /// The last bytes that were written, as far as they may have to be sent again.
    outbox: VecDeque<u8>,
    written: u64,
    is_write_closed: bool,
    /// The other end's latest acknowledgement.
    peer: Ack,
    /// The bytes that have arrived and were not read yet.
    inbox: VecDeque<u8>,
    read: u64,
    has_end: bool,
    /// Whether the offsets are still to be taken from the other end's first `RESUME`.
    is_adopting: bool,
    /// The idle time in that first `RESUME`, once there has been one.
    first_idle_ms: Option<u64>,
    resumptions: u64,
    keep_alives: u64,
    keep_alive_due: bool,
    connection: ConnectionState,
}

impl StreamState {
    /// Returns the end of a service, which may be taking over from an earlier process. It starts
    /// to read at the offset `read`, or later if the worker has already forgotten those bytes.
    pub(crate) fn adopting(read: u64) -> Self {
        Self { read, is_adopting: true, ..Self::default() }
    }

    /// Returns the idle time that the other end gave when it first connected, if it has.
    pub(crate) fn first_idle_ms(&self) -> Option<u64> {
        self.first_idle_ms
    }

    /// Returns the number of connections on which the other end has answered.
    pub(crate) fn resumptions(&self) -> u64 {
        self.resumptions
    }

    /// Returns `true` if the other end has answered on the present connection.
    pub(crate) fn is_resumed(&self) -> bool {
        self.connection.next_offset.is_some()
    }

    /// Returns how many bytes this end's program has read, and how many it has written.
    pub(crate) fn offsets(&self) -> (u64, u64) {
        (self.read, self.written)
    }

    /// Returns a number that changes whenever the stream is used.
    pub(crate) fn activity(&self) -> u64 {
        let counts = [self.read, self.ack().received, self.written, self.keep_alives];
        counts.into_iter().fold(0, u64::wrapping_add)
    }

    /// Returns how many bytes have arrived and were not read yet.
    pub(crate) fn unread(&self) -> usize {
        self.inbox.len()
    }

    /// Returns `true` if the end of the other's stream has arrived.
    pub(crate) fn has_end(&self) -> bool {
        self.has_end
    }

    pub(crate) fn is_write_closed(&self) -> bool {
        self.is_write_closed
    }

    /// Returns `true` if all that was written has arrived, with the end of the stream if any.
    pub(crate) fn is_delivered(&self) -> bool {
        self.peer.received == self.written && self.peer.has_end == self.is_write_closed
    }

    /// Accepts as many bytes as the window has room for, and returns their number.
    pub(crate) fn write(&mut self, bytes: &[u8]) -> usize {
        let room = (WINDOW as u64).saturating_sub(self.written - self.peer.read) as usize;
        let count = bytes.len().min(room);
        self.outbox.extend(&bytes[..count]);
        self.written += count as u64;
        count
    }

    /// Moves bytes that have arrived into `buffer`, and returns their number.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> usize {
        let count = buffer.len().min(self.inbox.len());
        let (front, back) = self.inbox.as_slices();
        let (first, second) = buffer[..count].split_at_mut(count.min(front.len()));
        first.copy_from_slice(&front[..first.len()]);
        second.copy_from_slice(&back[..second.len()]);
        self.inbox.drain(..count);
        self.read += count as u64;
        self.connection.ack_due |= self.read - self.connection.last_ack.read >= WINDOW as u64 / 4;
        count
    }

    /// Ends this end's stream after the bytes that were written.
    pub(crate) fn close_write(&mut self) {
        self.is_write_closed = true;
    }

    pub(crate) fn keep_alive(&mut self) {
        self.keep_alives += 1;
        self.keep_alive_due = true;
    }

    /// Asks the other end for an acknowledgement.
    pub(crate) fn ping(&mut self) {
        self.connection.ping_due = true;
    }

    /// Makes an acknowledgement due if it would tell the other end anything new.
    pub(crate) fn acknowledge(&mut self) {
        self.connection.ack_due |= self.ack() != self.connection.last_ack;
    }

    /// Frees the buffers that are empty.
    pub(crate) fn release_memory(&mut self) {
        for buffer in [&mut self.inbox, &mut self.outbox].into_iter().filter(|it| it.is_empty()) {
            *buffer = VecDeque::new();
        }
    }

    /// Forgets the present connection. Bytes that are received next belong to a new one.
    pub(crate) fn reset_connection(&mut self) {
        self.connection = ConnectionState::default();
    }

    /// Returns the next frame to send. `idle_ms` is called if that is a `RESUME`.
    pub(crate) fn next_frame(&mut self, idle_ms: impl FnOnce() -> u64) -> Option<Frame<'_>> {
        let (ack, retained_from, written) = (self.ack(), self.retained_from(), self.written);
        let connection = &mut self.connection;
        if self.is_adopting {
            return None;
        } else if !mem::replace(&mut connection.resume_sent, true) {
            connection.last_ack = ack;
            return Some(Frame::Resume(Resume { ack, retained_from, written, idle_ms: idle_ms() }));
        }
        let next_offset = connection.next_offset.as_mut()?;
        if mem::take(&mut connection.ack_due) {
            connection.last_ack = ack;
            Some(Frame::Ack(ack))
        } else if *next_offset < written {
            let (front, back) = self.outbox.as_slices();
            let start = (*next_offset - retained_from) as usize;
            let unsent =
                if start < front.len() { &front[start..] } else { &back[start - front.len()..] };
            let body = &unsent[..unsent.len().min(MAX_BODY)];
            *next_offset += body.len() as u64;
            Some(Frame::Data(body))
        } else if self.is_write_closed && !mem::replace(&mut connection.end_sent, true) {
            Some(Frame::End)
        } else if mem::take(&mut self.keep_alive_due) {
            Some(Frame::KeepAlive)
        } else {
            mem::take(&mut connection.ping_due).then_some(Frame::Ping)
        }
    }

    /// Takes bytes that arrived on the present connection.
    pub(crate) fn receive(&mut self, mut input: &[u8]) -> Result<(), Violation> {
        while let Some(frame) = self.connection.decoder.next(&mut input)? {
            match (frame, self.connection.next_offset) {
                (Frame::Resume(resume), None) => self.on_resume(resume)?,
                (Frame::Resume(_), Some(_)) | (_, None) => {
                    return Err("a connection does not start with exactly one RESUME frame");
                }
                (Frame::Data(body), _) => {
                    if self.has_end || !self.connection.resume_sent {
                        return Err("data came before the stream resumed, or after its end");
                    } else if self.inbox.len() + body.len() > WINDOW {
                        return Err("more data came than the window allows");
                    }
                    self.inbox.extend(body);
                }
                (Frame::Ack(ack), Some(sent)) => self.on_ack(ack, sent)?,
                (Frame::End, _) => (self.has_end, self.connection.ack_due) = (true, true),
                (Frame::Ping, _) => self.connection.ack_due = true,
                (Frame::KeepAlive, _) => self.keep_alives += 1,
            }
        }
        Ok(())
    }

    fn on_resume(&mut self, resume: Resume) -> Result<(), Violation> {
        if mem::take(&mut self.is_adopting) {
            self.read = self.read.max(resume.retained_from);
            (self.written, self.is_write_closed) = (resume.ack.received, resume.ack.has_end);
        }
        if !(resume.retained_from..=resume.written).contains(&self.ack().received) {
            return Err("the two ends disagree about the bytes that were received");
        }
        self.on_ack(resume.ack, self.written)?;
        self.connection.next_offset = Some(resume.ack.received);
        self.first_idle_ms.get_or_insert(resume.idle_ms);
        self.resumptions += 1;
        Ok(())
    }

    fn on_ack(&mut self, ack: Ack, sent: u64) -> Result<(), Violation> {
        let retained_from = self.retained_from();
        if !(retained_from..=sent).contains(&ack.received)
            || !(self.peer.read..=ack.received).contains(&ack.read)
            || ack.has_end && !self.is_write_closed
        {
            return Err("the two ends disagree about the bytes that were sent");
        }
        self.outbox.drain(..ack.read.saturating_sub(retained_from) as usize);
        self.peer = ack;
        Ok(())
    }

    fn ack(&self) -> Ack {
        let received = self.read + self.inbox.len() as u64;
        Ack { read: self.read, received, has_end: self.has_end }
    }

    fn retained_from(&self) -> u64 {
        self.written - self.outbox.len() as u64
    }
}
