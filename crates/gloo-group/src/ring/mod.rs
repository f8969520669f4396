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

use crate::Error;
use crate::mesh::Departures;
use crate::net::{self, Outbox, Patience};
pub(crate) use round::Shape;
use round::{Early, Round};

const INBOX_LEN: usize = 128 << 10;
/// How long a dead rank's neighbour waits before it passes the failure on, so that every rank
/// sees the dead one go first.
const HEAD_START: Duration = Duration::from_millis(200);
/// How long the other ranks get to hang up after a failure, before they count as silent.
const HANG_UP: Duration = Duration::from_secs(2);

pub(crate) struct Ring {
    /// The left neighbour first and the right one last. In a group of two they are the same.
    links: Vec<Link>,
    departures: Departures,
    /// PyTorch fails if these close while it is still joining.
    idle: BTreeMap<usize, TcpStream>,
}

struct Link {
    rank: usize,
    stream: TcpStream,
    inbox: Box<[u8]>,
    /// The start of a header, at the front of the inbox.
    held: usize,
    early: Early,
    outbox: Outbox,
}

impl Ring {
    pub(crate) fn new(
        rank: usize,
        world_size: usize,
        mut streams: BTreeMap<usize, TcpStream>,
    ) -> io::Result<Self> {
        let departures = Departures::watch(&streams)?;
        let shape = Shape { rank, world_size, tag: 0 };
        let neighbours = [shape.left(), shape.right()].into_iter();
        let links = neighbours.filter_map(|rank| Some(Link::new(rank, streams.remove(&rank)?)));
        Ok(Self { links: links.collect(), departures, idle: streams })
    }

    pub(crate) fn all_gather(
        &mut self,
        shape: Shape,
        gathered: &mut [u8],
        patience: Patience<'_>,
    ) -> Result<(), Error> {
        let mut round = Round::new(shape, gathered);
        self.run(&mut round, patience).map_err(|error| self.give_up(error, &round, patience))
    }

    fn run(&mut self, round: &mut Round<'_>, patience: Patience<'_>) -> Result<(), Error> {
        let right = self.links.len() - 1;
        round.announce(&mut self.links[0].outbox.bytes);
        for link in &mut self.links {
            round.catch_up(link.rank, &mut link.early)?;
        }
        loop {
            round.send(&mut self.links[right].outbox.bytes);
            self.links.iter_mut().try_for_each(Link::flush)?;
            if round.can_send() && self.links[right].outbox.is_empty() {
                continue;
            }
            if !self.links.iter().any(|link| link.is_busy(round)) {
                return Ok(());
            }
            self.receive(round, patience)?;
        }
    }

    /// Waits until something can be read or written, and reads it.
    fn receive(&mut self, round: &mut Round<'_>, patience: Patience<'_>) -> Result<(), Error> {
        let busy = self.links.iter().filter(|link| link.is_busy(round));
        let mut sockets: Vec<_> = busy.map(Link::interest).collect();
        patience.poll(&mut sockets).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => patience.timed_out(round.awaited()),
            _ => Error::io(error),
        })?;
        for link in &mut self.links {
            if link.is_busy(round) {
                link.read(round)?;
            }
        }
        Ok(())
    }

    /// Passes the failure on, and finds who is to blame.
    fn give_up(&mut self, error: Error, round: &Round<'_>, patience: Patience<'_>) -> Error {
        let gone = match error {
            Error::PeerTimeout { .. } => None,
            Error::PeerLost { rank, .. } => Some(self.departures.first().unwrap_or(rank)),
            other => {
                self.hang_up();
                return other;
            }
        };
        if self.links.len() == 1 {
            self.hang_up();
            return error;
        }
        // A rank that leaves this late has most likely timed out, as this one is about to.
        let waited = patience.waited();
        let gone = gone.filter(|_| waited < patience.timeout - HANG_UP.min(patience.timeout / 4));
        if self.links.iter().any(|link| Some(link.rank) == gone) {
            let _ = patience.sleep(HEAD_START);
        }
        self.hang_up();
        let silent = self.still_connected(patience.anew(HANG_UP));
        // PyTorch's own threads hang up even if its program is stuck outside the all-gather.
        let stalled = gone.is_none() || waited > HANG_UP;
        let awaited = if silent.is_empty() && stalled { round.awaited() } else { silent };
        let Some(rank) = gone else { return patience.timed_out(awaited) };
        let awaited = awaited.as_slice().iter().copied().filter(|&other| other != rank).collect();
        patience.unless_cancelled(Error::PeerLost { rank, awaited })
    }

    fn streams(&self) -> impl Iterator<Item = (usize, &TcpStream)> {
        let links = self.links.iter().map(|link| (link.rank, &link.stream));
        links.chain(self.idle.iter().map(|(&rank, stream)| (rank, stream)))
    }

    fn hang_up(&mut self) {
        for link in &mut self.links {
            // Our announcements may show the neighbour the same mismatch that we saw.
            let _ = link.flush();
        }
        for (_, stream) in self.streams() {
            let _ = stream.shutdown(Shutdown::Write);
        }
    }

    /// The ranks that do not hang up in turn. A stall travels round the ring, so its source cannot
    /// be told from the data; but a rank that is only waiting fails too, and a stalled one does not.
    fn still_connected(&self, patience: Patience<'_>) -> Ranks {
        let open = |stream| patience.poll(&mut [PollFd::new(stream, PollFlags::RDHUP)]).is_err();
        let hung_up = |stream| {
            let mut socket = [PollFd::new(stream, PollFlags::RDHUP)];
            rustix::event::poll(&mut socket, Some(&Timespec::default())) == Ok(1)
        };
        // The first that stays open uses up the time, in which the others can hang up as well.
        let silent = self.streams().filter(|&(_, stream)| open(stream) && !hung_up(stream));
        silent.map(|(rank, _)| rank).collect()
    }
}

impl Link {
    fn new(rank: usize, stream: TcpStream) -> Self {
        let inbox = vec![0; INBOX_LEN].into();
        Self { rank, stream, inbox, held: 0, early: Early::new(), outbox: Outbox::default() }
    }

    fn is_busy(&self, round: &Round<'_>) -> bool {
        round.needs(self.rank) || !self.outbox.is_empty()
    }

    fn interest(&self) -> PollFd<'_> {
        let writing = if self.outbox.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.stream, PollFlags::IN | writing)
    }

    fn lost(&self) -> Error {
        Error::PeerLost { rank: self.rank, awaited: Ranks::default() }
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.outbox.flush(&self.stream).map_err(|_| self.lost())
    }

    fn read(&mut self, round: &mut Round<'_>) -> Result<(), Error> {
        let read = net::progress(self.stream.read(&mut self.inbox[self.held..]));
        let end = self.held + read.map_err(|_| self.lost())?;
        self.held = round.receive(self.rank, &self.inbox[..end], &mut self.early)?.len();
        self.inbox.copy_within(end - self.held..end, 0);
        Ok(())
    }
}
