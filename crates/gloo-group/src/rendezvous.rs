//! Meeting at the store: each rank publishes its card, and reads all the others.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use gloo_frame::Ranks;
use mio::net::{TcpListener, TcpStream};

use crate::card::{self, Greeting};
use crate::net::{self, Patience};
use crate::store::{Client, Server};
use crate::{Error, GroupBuilder};

/// PyTorch's rank 0 waits until every rank has added one to this.
const ARRIVALS: &str = "init/";
/// The default group, its CPU backend, and that backend's first network device.
const CARDS: &str = "/default_pg/0//cpu//0/";
/// How long the store gets to say who is missing, after the time to join has run out.
const ROLL_CALL: Duration = Duration::from_secs(2);

/// Another rank, as its card describes it.
pub(crate) struct Peer {
    pub(crate) rank: usize,
    pub(crate) address: SocketAddr,
    /// What it expects from this rank.
    pub(crate) greeting: Greeting,
}

pub(crate) struct Meeting {
    pub(crate) server: Option<Server>,
    pub(crate) listener: TcpListener,
    pub(crate) address: SocketAddr,
    pub(crate) peers: Vec<Peer>,
}

pub(crate) fn meet(settings: &GroupBuilder, patience: Patience<'_>) -> Result<Meeting, Error> {
    let unresolved = |cause| Error::Resolve { host: settings.master_addr.clone(), cause };
    let masters =
        patience.resolve(&settings.master_addr, settings.master_port).map_err(unresolved)?;
    let (&first, rest) =
        masters.split_first().ok_or_else(|| unresolved(ErrorKind::NotFound.into()))?;
    let (server, (stream, master)) = if settings.rank == 0 && settings.torchrun_attempt.is_none() {
        let (server, address) = host(first, rest)?;
        (Some(server), dial(address, &[], patience)?)
    } else {
        (None, dial(first, rest, patience)?)
    };

    let routed = stream.local_addr().map_err(Error::io)?;
    let mut wanted = settings.listen_on.map_or(routed, |ip| SocketAddr::new(ip, 0));
    wanted.set_port(0);
    let listener = net::listen(wanted)?;
    let address = listener.local_addr().map_err(Error::io)?;

    let client = Client::new(stream, patience.extended(ROLL_CALL));
    let directory = Directory { settings, client, master, address, patience };
    directory.publish()?;
    let peers = directory.peers()?;
    Ok(Meeting { server, listener, address, peers })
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
    patience: Patience<'_>,
) -> Result<(TcpStream, SocketAddr), Error> {
    let mut pauses = Pauses::up_to(Duration::from_millis(200));
    let mut cause = io::Error::from(ErrorKind::TimedOut);
    let mut attempt_timeout = Duration::from_secs(1);
    loop {
        for &address in [first].iter().chain(rest) {
            // An address that drops packets must not use up the time of the others.
            match patience.at_most(attempt_timeout).connect(address) {
                Ok(stream) => return Ok((stream, address)),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    attempt_timeout = attempt_timeout.saturating_mul(2);
                }
                Err(error) if address == first => cause = error,
                Err(_) => {}
            }
        }
        if patience.sleep(pauses.next()).is_err() {
            return Err(Error::Store { address: first, awaited: Ranks::default(), cause });
        }
    }
}

/// The cards in the store.
struct Directory<'a> {
    settings: &'a GroupBuilder,
    client: Client<'a>,
    master: SocketAddr,
    address: SocketAddr,
    patience: Patience<'a>,
}

/// Under torchrun, older versions of PyTorch keep each attempt's cards apart, and newer ones do
/// not. Nothing says which is in use, so we write to both places and look in both.
fn key(attempt: Option<u32>, rank: usize) -> String {
    match attempt {
        Some(attempt) => format!("//worker/attempt_{attempt}{CARDS}{rank}"),
        None => format!("{CARDS}{rank}"),
    }
}

impl Directory<'_> {
    fn publish(&self) -> Result<(), Error> {
        let GroupBuilder { rank, world_size, torchrun_attempt, .. } = *self.settings;
        let host = rustix::system::uname();
        let card = card::encode(host.nodename().to_bytes(), self.address, world_size);
        let claim = || {
            self.client.validate()?;
            if !self.client.claim(&key(torchrun_attempt, rank), &card)? {
                return Ok(false);
            }
            if torchrun_attempt.is_some() {
                self.client.set(&key(None, rank), &card)?;
            }
            self.client.increment(ARRIVALS).map(|()| true)
        };
        let claimed = claim().map_err(|cause| self.store_failed(None, cause))?;
        if claimed { Ok(()) } else { Err(Error::RankTaken { rank }) }
    }

    fn peers(&self) -> Result<Vec<Peer>, Error> {
        let GroupBuilder { rank: own_rank, world_size, .. } = *self.settings;
        let mut ranks = Vec::from_iter((0..world_size).filter(|&rank| rank != own_rank));
        // PyTorch's rank 0 publishes nothing until all have arrived, so it is the last to blame.
        if own_rank != 0 && self.find(0).map_err(|error| self.store_failed(None, error))?.is_none()
        {
            ranks.rotate_left(1);
        }
        let fetch = |(index, &rank)| match self.await_card(rank) {
            Ok(Some(card)) => self.peer(rank, &card),
            Ok(None) => Err(self.roll_call(rank, &ranks[index + 1..])),
            Err(error) => Err(self.store_failed(Some(rank), error)),
        };
        ranks.iter().enumerate().map(fetch).collect()
    }

    fn peer(&self, rank: usize, card: &[u8]) -> Result<Peer, Error> {
        let card = card::decode(card).map_err(|_| Error::Protocol { rank })?;
        let GroupBuilder { rank: own_rank, world_size, .. } = *self.settings;
        let greeting = match card.greetings.len() {
            0 => card::greeting_of(own_rank),
            theirs if theirs == world_size => card.greetings[own_rank],
            theirs => return Err(Error::WorldSizeMismatch { rank, theirs, ours: world_size }),
        };
        if card.address.is_ipv4() != self.address.is_ipv4() {
            return Err(Error::FamilyMismatch { rank, theirs: card.address, ours: self.address });
        }
        Ok(Peer { rank, address: card.address, greeting })
    }

    /// A rank's card, or nothing if time runs out. It polls, because the store cannot wait for
    /// either of two keys.
    fn await_card(&self, rank: usize) -> io::Result<Option<Vec<u8>>> {
        // The larger the group, the less often each rank asks.
        let longest = Duration::from_micros(20_000 + 100 * self.settings.world_size as u64);
        let mut pauses = Pauses::up_to(longest);
        loop {
            if let Some(key) = self.find(rank)? {
                return self.client.get(&key).map(Some);
            }
            if self.patience.sleep(pauses.next()).is_err() {
                return Ok(None);
            }
        }
    }

    /// The key of a rank's card, if it has published one.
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
            // it does, its other card is that of a dead process.
            for earlier in (0..attempt).rev() {
                if present(Some(earlier))?.is_some() {
                    return Ok(None);
                }
            }
        }
        present(None)
    }

    /// Names `first`, and every one of the `later` ranks that is missing too.
    fn roll_call(&self, first: usize, later: &[usize]) -> Error {
        // Rank 0 is there if it hosts the store.
        let hosts = |rank| rank == 0 && self.settings.torchrun_attempt.is_none();
        let later = (later.iter().copied().filter(|&rank| !hosts(rank)))
            .map_while(|rank| Some((rank, self.find(rank).ok()?)))
            .filter_map(|(rank, key)| key.is_none().then_some(rank));
        Error::JoinTimeout { ranks: later.chain([first]).collect(), timeout: self.patience.timeout }
    }

    fn store_failed(&self, awaited: Option<usize>, cause: io::Error) -> Error {
        Error::Store { address: self.master, awaited: awaited.into_iter().collect(), cause }
    }
}

/// Pauses that double, from a millisecond.
struct Pauses {
    last: Duration,
    longest: Duration,
}

impl Pauses {
    fn up_to(longest: Duration) -> Self {
        Self { last: Duration::from_micros(500), longest }
    }

    fn next(&mut self) -> Duration {
        self.last = self.longest.min(self.last * 2);
        self.last
    }
}
