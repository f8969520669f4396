//! One all-gather, as bytes in and bytes out.
//!
//! Each rank sends its own block to the right, and then passes on each block that comes from the
//! left, until all have gone round. A block travels in two halves, and a half may be sent only
//! after the receiver has said that it is ready for it.

use std::collections::VecDeque;
use std::ops::Range;

use gloo_frame::{MAX_WORLD_SIZE, Ranks};

use super::header::{HEADER_LEN, Header, Kind, Slot};
use crate::error::Error;

/// A neighbour of ours that is one all-gather ahead announces two halves for each rank. PyTorch
/// announces less, but may have several collectives under way.
const MAX_EARLY: usize = 4 * MAX_WORLD_SIZE;
/// How much data to queue for one write.
const BATCH: usize = 256 << 10;

/// A rank's position in an all-gather, in a group of at least two.
#[derive(Clone, Copy)]
pub(crate) struct RingPosition {
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    pub(crate) tag: u32,
}

impl RingPosition {
    pub(crate) fn left(&self) -> usize {
        (self.rank + self.world_size - 1) % self.world_size
    }

    pub(crate) fn right(&self) -> usize {
        (self.rank + 1) % self.world_size
    }
}

/// Announcements from a neighbour that has gone on to a later collective.
pub(crate) type EarlyHeaders = VecDeque<Header>;

/// The counts are of halves. Half `n` that is received is half `n + 2` that is sent.
pub(crate) struct Round<'a> {
    position: RingPosition,
    slot: Slot,
    gathered: &'a mut [u8],
    block_len: usize,
    halves: usize,
    received: usize,
    /// What the half that is arriving still lacks.
    filling: Option<Range<usize>>,
    heard_from_left: bool,
    /// How many the right neighbour is ready for.
    granted: usize,
    sent: usize,
}

impl<'a> Round<'a> {
    /// `gathered` already holds this rank's block.
    pub(crate) fn new(position: RingPosition, gathered: &'a mut [u8]) -> Self {
        Self {
            position,
            slot: Slot::all_gather(position.tag),
            block_len: gathered.len() / position.world_size,
            gathered,
            halves: 2 * (position.world_size - 1),
            received: 0,
            filling: None,
            heard_from_left: false,
            granted: 0,
            sent: 0,
        }
    }

    fn owner(&self, half: usize) -> usize {
        (self.position.rank + self.position.world_size - half / 2) % self.position.world_size
    }

    fn span(&self, half: usize) -> Range<usize> {
        let start = self.owner(half) * self.block_len;
        let middle = start + self.block_len / 2;
        if half.is_multiple_of(2) { start..middle } else { middle..start + self.block_len }
    }

    fn header(&self, kind: Kind, half: usize) -> Header {
        Header { kind, slot: self.slot, length: self.span(half).len() as u64 }
    }

    /// Tells the left neighbour that there is room for everything, so that no step waits for us.
    pub(crate) fn announce(&self, to_left: &mut Vec<u8>) {
        (0..self.halves).for_each(|half| self.header(Kind::ReadyToReceive, half).encode(to_left));
    }

    pub(crate) fn can_send(&self) -> bool {
        self.sent < self.granted.min(self.received + 2)
    }

    pub(crate) fn send(&mut self, to_right: &mut Vec<u8>) {
        while self.can_send() && to_right.len() < BATCH {
            self.header(Kind::ReadyToSend, self.sent).encode(to_right);
            self.header(Kind::Data, self.sent).encode(to_right);
            to_right.extend_from_slice(&self.gathered[self.span(self.sent)]);
            self.sent += 1;
        }
    }

    /// Whether this neighbour has yet to send or to be sent something. If not, it may have left.
    pub(crate) fn needs(&self, rank: usize) -> bool {
        (rank == self.position.left() && self.received < self.halves)
            || (rank == self.position.right() && self.sent < self.halves)
    }

    /// Who holds the round up, if that is a rank that has not begun it: a neighbour that has said
    /// nothing, or else the owner of the next block, which the ranks in between would pass on.
    pub(crate) fn awaited(&self) -> Ranks {
        let neighbours = [
            (self.position.left(), self.heard_from_left),
            (self.position.right(), self.granted > 0),
        ];
        let silent: Ranks =
            neighbours.into_iter().filter_map(|(rank, heard)| (!heard).then_some(rank)).collect();
        if !silent.is_empty() {
            silent
        } else if self.received < self.halves {
            Ranks::from_iter([self.owner(self.received + 2)])
        } else {
            Ranks::from_iter([self.position.right()])
        }
    }

    /// Takes up what a neighbour announced before this round began.
    pub(crate) fn catch_up(&mut self, from: usize, early: &mut EarlyHeaders) -> Result<(), Error> {
        for _ in 0..early.len() {
            if let Some(header) = early.pop_front() {
                self.take_header(from, header, early)?;
            }
        }
        Ok(())
    }

    /// Takes bytes from a neighbour, and returns those that are too few to be a header.
    pub(crate) fn receive<'b>(
        &mut self,
        from: usize,
        mut bytes: &'b [u8],
        early: &mut EarlyHeaders,
    ) -> Result<&'b [u8], Error> {
        loop {
            if let Some(lacking) = self.filling.as_mut().filter(|_| from == self.position.left()) {
                let (data, rest) = bytes.split_at(bytes.len().min(lacking.len()));
                self.gathered[lacking.start..][..data.len()].copy_from_slice(data);
                lacking.start += data.len();
                bytes = rest;
                if lacking.start < lacking.end {
                    return Ok(bytes);
                }
                self.filling = None;
                self.received += 1;
            }
            let Some((header, rest)) = bytes.split_first_chunk::<HEADER_LEN>() else {
                return Ok(bytes);
            };
            bytes = rest;
            let header = Header::decode(header).ok_or(Error::Protocol { rank: from })?;
            self.take_header(from, header, early)?;
        }
    }

    fn take_header(
        &mut self,
        rank: usize,
        header: Header,
        early: &mut EarlyHeaders,
    ) -> Result<(), Error> {
        if header.slot.is_after(self.slot) {
            if header.kind == Kind::Data || early.len() == MAX_EARLY {
                return Err(Error::Protocol { rank });
            }
            early.push_back(header);
            return Ok(());
        }
        if header.slot != self.slot {
            return Err(Error::CollectiveMismatch { rank });
        }
        let from_left = rank == self.position.left() && self.received < self.halves;
        let half = match header.kind {
            Kind::ReadyToSend if from_left => {
                self.heard_from_left = true;
                return Ok(());
            }
            Kind::Data if from_left => self.received + 2,
            Kind::ReadyToReceive if rank == self.position.right() && self.granted < self.halves => {
                self.granted
            }
            _ => return Err(Error::Protocol { rank }),
        };
        // Checking the announcement too spares PyTorch, which aborts on a half that is too long.
        if header != self.header(header.kind, half) {
            return Err(Error::LengthMismatch { rank, len: self.block_len });
        }
        if header.kind == Kind::Data {
            self.filling = Some(self.span(half));
        } else {
            self.granted += 1;
        }
        Ok(())
    }
}
