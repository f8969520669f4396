//! Gloo's ring all-gather, driven on the caller's thread.

pub(crate) mod header;
pub(crate) mod round;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::time::Duration;

use gloo_frame::Ranks;
use mio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::Error;
use crate::mesh::DisconnectWatcher;
use crate::net::{self, Deadline, WriteBuffer};
pub(crate) use round::RingPosition;
use round::{EarlyHeaders, Round};

const READ_BUFFER_LEN: usize = 128 << 10;
/// How long a dead rank's neighbour waits before it passes the failure on, so that every rank
/// sees the dead one go first.
const PROPAGATION_DELAY: Duration = Duration::from_millis(200);
/// How long the other ranks get to hang up after a failure, before they count as silent.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Ring {
    /// The left neighbour first and the right one last. In a group of two they are the same.
    neighbours: Vec<Neighbour>,
    disconnects: DisconnectWatcher,
    /// PyTorch fails if these close while it is still joining.
    idle: BTreeMap<usize, TcpStream>,
}

struct Neighbour {
    rank: usize,
    stream: TcpStream,
    read_buffer: Box<[u8]>,
    /// The start of a header, at the front of the inbox.
    held: usize,
    early: EarlyHeaders,
    write_buffer: WriteBuffer,
}

impl Ring {
    pub(crate) fn new(
        rank: usize,
        world_size: usize,
        mut streams: BTreeMap<usize, TcpStream>,
    ) -> io::Result<Self> {
        let disconnects = DisconnectWatcher::watch(&streams)?;
        let position = RingPosition { rank, world_size, tag: 0 };
        let neighbours = [position.left(), position.right()].into_iter();
        let neighbours =
            neighbours.filter_map(|rank| Some(Neighbour::new(rank, streams.remove(&rank)?)));
        Ok(Self { neighbours: neighbours.collect(), disconnects, idle: streams })
    }

    pub(crate) fn all_gather(
        &mut self,
        position: RingPosition,
        gathered: &mut [u8],
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let mut round = Round::new(position, gathered);
        self.run(&mut round, deadline).map_err(|error| self.fail(error, &round, deadline))
    }

    fn run(&mut self, round: &mut Round<'_>, deadline: Deadline<'_>) -> Result<(), Error> {
        let right = self.neighbours.len() - 1;
        round.announce(&mut self.neighbours[0].write_buffer.bytes);
        for neighbour in &mut self.neighbours {
            round.catch_up(neighbour.rank, &mut neighbour.early)?;
        }
        loop {
            round.send(&mut self.neighbours[right].write_buffer.bytes);
            self.neighbours.iter_mut().try_for_each(Neighbour::flush)?;
            if round.can_send() && self.neighbours[right].write_buffer.is_empty() {
                continue;
            }
            if !self.neighbours.iter().any(|neighbour| neighbour.is_busy(round)) {
                return Ok(());
            }
            self.receive(round, deadline)?;
        }
    }

    /// Waits until something can be read or written, and reads it.
    fn receive(&mut self, round: &mut Round<'_>, deadline: Deadline<'_>) -> Result<(), Error> {
        let busy = self.neighbours.iter().filter(|neighbour| neighbour.is_busy(round));
        let mut sockets: Vec<_> = busy.map(Neighbour::interest).collect();
        deadline.poll(&mut sockets).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => deadline.timed_out(round.awaited()),
            _ => Error::io(error),
        })?;
        for neighbour in &mut self.neighbours {
            if neighbour.is_busy(round) {
                neighbour.read(round)?;
            }
        }
        Ok(())
    }

    /// Propagates a failure to the other ranks, and works out which rank caused it.
    fn fail(&mut self, error: Error, round: &Round<'_>, deadline: Deadline<'_>) -> Error {
        let gone = match error {
            Error::PeerTimeout { .. } => None,
            Error::PeerLost { rank, .. } => Some(self.disconnects.first().unwrap_or(rank)),
            other => {
                self.disconnect();
                return other;
            }
        };
        if self.neighbours.len() == 1 {
            self.disconnect();
            return error;
        }
        // A rank that leaves this late has most likely timed out, as this one is about to.
        let elapsed = deadline.elapsed();
        let gone = gone
            .filter(|_| elapsed < deadline.timeout - DISCONNECT_TIMEOUT.min(deadline.timeout / 4));
        if self.neighbours.iter().any(|neighbour| Some(neighbour.rank) == gone) {
            let _ = deadline.sleep(PROPAGATION_DELAY);
        }
        self.disconnect();
        let silent = self.still_connected(deadline.restarted(DISCONNECT_TIMEOUT));
        // PyTorch's own threads hang up even if its program is stuck outside the all-gather.
        let stalled = gone.is_none() || elapsed > DISCONNECT_TIMEOUT;
        let awaited = if silent.is_empty() && stalled { round.awaited() } else { silent };
        let Some(rank) = gone else { return deadline.timed_out(awaited) };
        let awaited = awaited.as_slice().iter().copied().filter(|&other| other != rank).collect();
        deadline.unless_cancelled(Error::PeerLost { rank, awaited })
    }

    fn streams(&self) -> impl Iterator<Item = (usize, &TcpStream)> {
        let neighbours =
            self.neighbours.iter().map(|neighbour| (neighbour.rank, &neighbour.stream));
        neighbours.chain(self.idle.iter().map(|(&rank, stream)| (rank, stream)))
    }

    fn disconnect(&mut self) {
        for neighbour in &mut self.neighbours {
            // Our announcements may show the neighbour the same mismatch that we saw.
            let _ = neighbour.flush();
        }
        for (_, stream) in self.streams() {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }

    /// The ranks that do not hang up in turn. A stall travels round the ring, so its source cannot
    /// be told from the data; but a rank that is only waiting fails too, and a stalled one does not.
    fn still_connected(&self, deadline: Deadline<'_>) -> Ranks {
        let open = |stream| deadline.poll(&mut [PollFd::new(stream, PollFlags::RDHUP)]).is_err();
        let hung_up = |stream| {
            let mut socket = [PollFd::new(stream, PollFlags::RDHUP)];
            rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(1)
        };
        // The first that stays open uses up the time, in which the others can hang up as well.
        let silent = self.streams().filter(|&(_, stream)| open(stream) && !hung_up(stream));
        silent.map(|(rank, _)| rank).collect()
    }
}

impl Neighbour {
    fn new(rank: usize, stream: TcpStream) -> Self {
        let read_buffer = vec![0; READ_BUFFER_LEN].into();
        Self {
            rank,
            stream,
            read_buffer,
            held: 0,
            early: EarlyHeaders::new(),
            write_buffer: WriteBuffer::default(),
        }
    }

    fn is_busy(&self, round: &Round<'_>) -> bool {
        round.needs(self.rank) || !self.write_buffer.is_empty()
    }

    fn interest(&self) -> PollFd<'_> {
        let writing =
            if self.write_buffer.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.stream, PollFlags::IN | writing)
    }

    fn lost(&self) -> Error {
        Error::PeerLost { rank: self.rank, awaited: Ranks::default() }
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.write_buffer.flush(&self.stream).map_err(|_| self.lost())
    }

    fn read(&mut self, round: &mut Round<'_>) -> Result<(), Error> {
        let read = net::progress(self.stream.read(&mut self.read_buffer[self.held..]));
        let end = self.held + read.map_err(|_| self.lost())?;
        self.held = round.receive(self.rank, &self.read_buffer[..end], &mut self.early)?.len();
        self.read_buffer.copy_within(end - self.held..end, 0);
        Ok(())
    }
}
