//! The rendezvous: each rank publishes its address in the store, and reads those of all the others.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use gloo_frame::Ranks;
use mio::net::{TcpListener, TcpStream};

use crate::error::Error;
use crate::net::{self, Deadline};
use crate::peer_address::{self, ConnectToken};
use crate::settings::Settings;
use crate::store::{Client, Server};

/// PyTorch's rank 0 waits until every rank has added one to this.
const JOINED_COUNT_KEY: &str = "init/";
/// The default group, its CPU backend, and that backend's first network device.
const ADDRESS_KEY_PREFIX: &str = "/default_pg/0//cpu//0/";
/// How long the store gets to say who is missing, after the time to join has run out.
const MISSING_RANKS_TIMEOUT: Duration = Duration::from_secs(2);

/// Another rank, as its address entry describes it.
pub(crate) struct Peer {
    pub(crate) rank: usize,
    pub(crate) address: SocketAddr,
    /// What it expects from this rank.
    pub(crate) token: ConnectToken,
}

pub(crate) struct Rendezvous {
    pub(crate) server: Option<Server>,
    pub(crate) listener: TcpListener,
    pub(crate) address: SocketAddr,
    pub(crate) peers: Vec<Peer>,
}

pub(crate) fn exchange_addresses(
    settings: &Settings,
    deadline: Deadline<'_>,
) -> Result<Rendezvous, Error> {
    let unresolved = |cause| Error::Resolve { host: settings.master_addr.clone(), cause };
    let masters =
        deadline.resolve(&settings.master_addr, settings.master_port).map_err(unresolved)?;
    let (&first, rest) =
        masters.split_first().ok_or_else(|| unresolved(ErrorKind::NotFound.into()))?;
    let (server, (stream, master)) = if settings.rank == 0 && settings.torchrun_attempt.is_none() {
        let (server, address) = host(first, rest)?;
        (Some(server), dial(address, &[], deadline)?)
    } else {
        (None, dial(first, rest, deadline)?)
    };

    let routed = stream.local_addr().map_err(Error::io)?;
    let mut wanted = settings.listen_on.map_or(routed, |ip| SocketAddr::new(ip, 0));
    wanted.set_port(0);
    let listener = net::listen(wanted)?;
    let address = listener.local_addr().map_err(Error::io)?;

    let client = Client::new(stream, deadline.extended(MISSING_RANKS_TIMEOUT));
    let exchange = AddressExchange { settings, client, master, address, deadline };
    exchange.publish()?;
    let peers = exchange.peers()?;
    Ok(Rendezvous { server, listener, address, peers })
}

/// Starts the store on the first of the master's addresses that belongs to this host.
fn host(first: SocketAddr, rest: &[SocketAddr]) -> Result<(Server, SocketAddr), Error> {
    match (net::listen(first), rest) {
        (Ok(listener), _) => Ok((Server::start(listener).map_err(Error::io)?, first)),
        (Err(Error::Listen { cause, .. }), [next, rest @ ..])
            if cause.kind() == ErrorKind::AddrNotAvailable =>
        {
            host(*next, rest)
        }
        (Err(error), _) => Err(error),
    }
}

/// Tries each address in turn until the store is up.
fn dial(
    first: SocketAddr,
    rest: &[SocketAddr],
    deadline: Deadline<'_>,
) -> Result<(TcpStream, SocketAddr), Error> {
    let mut backoff = Backoff::up_to(Duration::from_millis(200));
    let mut cause = io::Error::from(ErrorKind::TimedOut);
    let mut attempt_timeout = Duration::from_secs(1);
    loop {
        for &address in [first].iter().chain(rest) {
            // An address that drops packets must not use up the time of the others.
            match deadline.at_most(attempt_timeout).connect(address) {
                Ok(stream) => return Ok((stream, address)),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    attempt_timeout = attempt_timeout.saturating_mul(2);
                }
                Err(error) if address == first => cause = error,
                Err(_) => {}
            }
        }
        if deadline.sleep(backoff.next()).is_err() {
            return Err(Error::Store { address: first, awaited: Ranks::default(), cause });
        }
    }
}

/// The address entries in the store.
struct AddressExchange<'a> {
    settings: &'a Settings,
    client: Client<'a>,
    master: SocketAddr,
    address: SocketAddr,
    deadline: Deadline<'a>,
}

/// Under torchrun, older versions of PyTorch use separate keys for each attempt, and newer ones do
/// not. The version cannot be detected, so both keys are written and both are read.
fn key(attempt: Option<u32>, rank: usize) -> String {
    match attempt {
        Some(attempt) => format!("//worker/attempt_{attempt}{ADDRESS_KEY_PREFIX}{rank}"),
        None => format!("{ADDRESS_KEY_PREFIX}{rank}"),
    }
}

impl AddressExchange<'_> {
    fn publish(&self) -> Result<(), Error> {
        let Settings { rank, world_size, torchrun_attempt, .. } = *self.settings;
        let host = rustix::system::uname();
        let entry = peer_address::encode(host.nodename().to_bytes(), self.address, world_size);
        let claim = || {
            self.client.validate()?;
            if !self.client.claim(&key(torchrun_attempt, rank), &entry)? {
                return Ok(false);
            }
            if torchrun_attempt.is_some() {
                self.client.set(&key(None, rank), &entry)?;
            }
            self.client.increment(JOINED_COUNT_KEY).map(|()| true)
        };
        let claimed = claim().map_err(|cause| self.store_failed(None, cause))?;
        if claimed { Ok(()) } else { Err(Error::RankTaken { rank }) }
    }

    fn peers(&self) -> Result<Vec<Peer>, Error> {
        let Settings { rank: own_rank, world_size, .. } = *self.settings;
        let mut ranks = Vec::from_iter((0..world_size).filter(|&rank| rank != own_rank));
        // PyTorch's rank 0 publishes nothing until all have arrived, so it is the last to blame.
        if own_rank != 0 && self.find(0).map_err(|error| self.store_failed(None, error))?.is_none()
        {
            ranks.rotate_left(1);
        }
        let fetch = |(index, &rank)| match self.await_address(rank) {
            Ok(Some(entry)) => self.peer(rank, &entry),
            Ok(None) => Err(self.missing_ranks_error(rank, &ranks[index + 1..])),
            Err(error) => Err(self.store_failed(Some(rank), error)),
        };
        ranks.iter().enumerate().map(fetch).collect()
    }

    fn peer(&self, rank: usize, entry: &[u8]) -> Result<Peer, Error> {
        let entry = peer_address::decode(entry).map_err(|_| Error::Protocol { rank })?;
        let Settings { rank: own_rank, world_size, .. } = *self.settings;
        let token = match entry.tokens.len() {
            0 => peer_address::token_of(own_rank),
            theirs if theirs == world_size => entry.tokens[own_rank],
            theirs => return Err(Error::WorldSizeMismatch { rank, theirs, ours: world_size }),
        };
        if entry.address.is_ipv4() != self.address.is_ipv4() {
            return Err(Error::FamilyMismatch { rank, theirs: entry.address, ours: self.address });
        }
        Ok(Peer { rank, address: entry.address, token })
    }

    /// Waits for a rank's entry, and returns `None` at the deadline. It polls, because the store
    /// cannot wait for either of two keys.
    fn await_address(&self, rank: usize) -> io::Result<Option<Vec<u8>>> {
        // The larger the group, the less often each rank asks.
        let longest = Duration::from_micros(20_000 + 100 * self.settings.world_size as u64);
        let mut backoff = Backoff::up_to(longest);
        loop {
            if let Some(key) = self.find(rank)? {
                return self.client.get(&key).map(Some);
            }
            if self.deadline.sleep(backoff.next()).is_err() {
                return Ok(None);
            }
        }
    }

    /// The key of a rank's address entry, if it has published one.
    fn find(&self, rank: usize) -> io::Result<Option<String>> {
        let present = |attempt| {
            let key = key(attempt, rank);
            io::Result::Ok(self.client.contains(&key)?.then_some(key))
        };
        if let Some(attempt) = self.settings.torchrun_attempt {
            if let Some(key) = present(Some(attempt))? {
                return Ok(Some(key));
            }
            // A rank that kept an earlier attempt apart will keep this one apart too, and until
            // it does, its other address entry is that of a dead process.
            for earlier in (0..attempt).rev() {
                if present(Some(earlier))?.is_some() {
                    return Ok(None);
                }
            }
        }
        present(None)
    }

    /// Names `first`, and every one of the `later` ranks that is missing too.
    fn missing_ranks_error(&self, first: usize, later: &[usize]) -> Error {
        // Rank 0 is there if it hosts the store.
        let hosts = |rank| rank == 0 && self.settings.torchrun_attempt.is_none();
        let later = (later.iter().copied().filter(|&rank| !hosts(rank)))
            .map_while(|rank| Some((rank, self.find(rank).ok()?)))
            .filter_map(|(rank, key)| key.is_none().then_some(rank));
        Error::JoinTimeout { ranks: later.chain([first]).collect(), timeout: self.deadline.timeout }
    }

    fn store_failed(&self, awaited: Option<usize>, cause: io::Error) -> Error {
        Error::Store { address: self.master, awaited: awaited.into_iter().collect(), cause }
    }
}

/// Delays that start at a millisecond and double up to a maximum.
struct Backoff {
    last: Duration,
    longest: Duration,
}

impl Backoff {
    fn up_to(longest: Duration) -> Self {
        Self { last: Duration::from_micros(500), longest }
    }

    fn next(&mut self) -> Duration {
        self.last = self.longest.min(self.last * 2);
        self.last
    }
}
