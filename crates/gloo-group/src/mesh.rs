//! One connection to every other rank.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;

use mio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec, epoll};

use crate::error::Error;
use crate::net::{self, Deadline};
use crate::peer_address::{ConnectToken, dialling_key};
use crate::rendezvous::Rendezvous;

/// How many connections beyond the ranks' may be waiting to say who they are.
const MAX_UNIDENTIFIED: usize = 64;

/// Returns the connections by rank. An all-gather uses two, but PyTorch waits for them all.
pub(crate) fn connect(
    rendezvous: &Rendezvous,
    deadline: Deadline<'_>,
) -> Result<BTreeMap<usize, TcpStream>, Error> {
    let mut streams = BTreeMap::new();
    let mut awaited = BTreeSet::new();
    // Dialling first cannot deadlock: the rank with the least address has nobody to dial.
    for peer in &rendezvous.peers {
        if dialling_key(rendezvous.address) < dialling_key(peer.address) {
            awaited.insert(peer.rank);
            continue;
        }
        let stream = deadline
            .connect(peer.address)
            .and_then(|stream| deadline.write_all(&stream, &peer.token).map(|()| stream))
            .map_err(|cause| Error::PeerUnreachable {
                rank: peer.rank,
                address: peer.address,
                cause,
            })?;
        streams.insert(peer.rank, stream);
    }
    match accept_peers(rendezvous, &mut awaited, &mut streams, deadline) {
        Ok(()) => Ok(streams),
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(Error::JoinTimeout {
            ranks: awaited.into_iter().collect(),
            timeout: deadline.timeout,
        }),
        Err(error) => Err(Error::io(error)),
    }
}

/// An accepted connection whose token has not fully arrived.
struct PendingConnection {
    stream: TcpStream,
    token: ConnectToken,
    filled: usize,
}

/// Accepts the awaited ranks. Anything else that connects, such as a health check, is dropped.
fn accept_peers(
    rendezvous: &Rendezvous,
    awaited: &mut BTreeSet<usize>,
    streams: &mut BTreeMap<usize, TcpStream>,
    deadline: Deadline<'_>,
) -> io::Result<()> {
    let mut pending = VecDeque::<PendingConnection>::new();
    while !awaited.is_empty() {
        let mut sockets = vec![PollFd::new(&rendezvous.listener, PollFlags::IN)];
        sockets.extend(
            pending.iter().map(|connection| PollFd::new(&connection.stream, PollFlags::IN)),
        );
        deadline.poll(&mut sockets)?;
        if let Some(stream) = net::accept(&rendezvous.listener)? {
            if pending.len() >= awaited.len() + MAX_UNIDENTIFIED {
                pending.pop_front();
            }
            pending.push_back(PendingConnection {
                stream,
                token: ConnectToken::default(),
                filled: 0,
            });
        }
        for mut connection in std::mem::take(&mut pending) {
            let missing = &mut connection.token[connection.filled..];
            let Ok(read) = net::progress(connection.stream.read(missing)) else { continue };
            connection.filled += read;
            if connection.filled < connection.token.len() {
                pending.push_back(connection);
            } else if let Ok(rank) = u64::from_ne_bytes(connection.token).try_into()
                && awaited.remove(&rank)
            {
                streams.insert(rank, connection.stream);
            }
        }
    }
    Ok(())
}

/// Remembers which connection closed first.
///
/// When a rank dies its neighbours fail, and then theirs, so the connection on which an all-gather
/// fails is seldom the one to blame. The kernel queues hang-ups in order, with no thread of ours.
pub(crate) struct DisconnectWatcher(OwnedFd);

impl DisconnectWatcher {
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
