//! One connection to every other rank.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;

use mio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};

use crate::Error;
use crate::card::{Greeting, dialling_key};
use crate::net::{self, Patience};
use crate::rendezvous::Meeting;

/// How many connections beyond the ranks' may be waiting to say who they are.
const MAX_STRANGERS: usize = 64;

/// Returns the connections by rank. An all-gather uses two, but PyTorch waits for them all.
pub(crate) fn connect(
    meeting: &Meeting,
    patience: Patience<'_>,
) -> Result<BTreeMap<usize, TcpStream>, Error> {
    let mut streams = BTreeMap::new();
    let mut awaited = BTreeSet::new();
    // Dialling first cannot deadlock: the rank with the least address has nobody to dial.
    for peer in &meeting.peers {
        if dialling_key(meeting.address) < dialling_key(peer.address) {
            awaited.insert(peer.rank);
            continue;
        }
        let stream = patience
            .connect(peer.address)
            .and_then(|stream| patience.write_all(&stream, &peer.greeting).map(|()| stream))
            .map_err(|cause| Error::PeerUnreachable {
                rank: peer.rank,
                address: peer.address,
                cause,
            })?;
        streams.insert(peer.rank, stream);
    }
    match answer(meeting, &mut awaited, &mut streams, patience) {
        Ok(()) => Ok(streams),
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(Error::JoinTimeout {
            ranks: awaited.into_iter().collect(),
            timeout: patience.timeout,
        }),
        Err(error) => Err(Error::io(error)),
    }
}

/// A connection whose greeting has not all arrived.
struct Caller {
    stream: TcpStream,
    greeting: Greeting,
    filled: usize,
}

/// Accepts the awaited ranks. Anything else that connects, such as a health check, is dropped.
fn answer(
    meeting: &Meeting,
    awaited: &mut BTreeSet<usize>,
    streams: &mut BTreeMap<usize, TcpStream>,
    patience: Patience<'_>,
) -> io::Result<()> {
    let mut callers = VecDeque::<Caller>::new();
    while !awaited.is_empty() {
        let mut sockets = vec![PollFd::new(&meeting.listener, PollFlags::IN)];
        sockets.extend(callers.iter().map(|caller| PollFd::new(&caller.stream, PollFlags::IN)));
        patience.poll(&mut sockets)?;
        if let Some(stream) = net::accept(&meeting.listener)? {
            if callers.len() >= awaited.len() + MAX_STRANGERS {
                callers.pop_front();
            }
            callers.push_back(Caller { stream, greeting: Greeting::default(), filled: 0 });
        }
        for mut caller in std::mem::take(&mut callers) {
            let missing = &mut caller.greeting[caller.filled..];
            let Ok(read) = net::progress(caller.stream.read(missing)) else { continue };
            caller.filled += read;
            if caller.filled < caller.greeting.len() {
                callers.push_back(caller);
            } else if let Ok(rank) = u64::from_ne_bytes(caller.greeting).try_into()
                && awaited.remove(&rank)
            {
                streams.insert(rank, caller.stream);
            }
        }
    }
    Ok(())
}

/// Remembers which connection closed first.
///
/// When a rank dies its neighbours fail, and then theirs, so the connection on which an all-gather
/// fails is seldom the one to blame. The kernel queues hang-ups in order, with no thread of ours.
pub(crate) struct Departures(OwnedFd);

impl Departures {
    pub(crate) fn watch(streams: &BTreeMap<usize, TcpStream>) -> io::Result<Self> {
        let queue = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (&rank, stream) in streams {
            let rank = epoll::EventData::new_u64(rank as u64);
            epoll::add(&queue, stream, rank, epoll::EventFlags::RDHUP)?;
        }
        Ok(Self(queue))
    }

    pub(crate) fn first(&self) -> Option<usize> {
        let mut events = [std::mem::MaybeUninit::uninit(); 1];
        let (events, _) = epoll::wait(&self.0, &mut events, Some(&Timespec::default())).ok()?;
        events.first()?.data.u64().try_into().ok()
    }
}
