//! Faults that no real rank stages, from a hand-written client of the store and a hand-written peer.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use gloo_group::gloo_frame::AllGather;
use gloo_group::{Error, Group};

use crate::joining::with_waiting_rank;
use crate::{HASTY, Master, PATIENT};

const VALIDATE: [u8; 5] = {
    let [a, b, c, d] = 0x3C85_F7CE_u32.to_ne_bytes();
    [0, a, b, c, d]
};
const FIRST_SLOT: u64 = 2 << 56;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn blob(bytes: &[u8]) -> Vec<u8> {
    [&words(&[bytes.len() as u64]), bytes].concat()
}

fn address_key(rank: usize) -> Vec<u8> {
    blob(format!("/default_pg/0//cpu//0/{rank}").as_bytes())
}

pub(crate) struct Store(TcpStream);

impl Store {
    fn dial(master: &Master) -> Self {
        let deadline = Instant::now() + PATIENT;
        loop {
            if let Ok(stream) = TcpStream::connect((&*master.host, master.port)) {
                stream.set_read_timeout(Some(PATIENT)).unwrap();
                return Self(stream);
            }
            assert!(Instant::now() < deadline);
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub(crate) fn connect(master: &Master) -> Self {
        let mut store = Self::dial(master);
        store.send(&[&VALIDATE]);
        store
    }

    fn send(&mut self, parts: &[&[u8]]) {
        self.0.write_all(&parts.concat()).unwrap();
    }

    fn read(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    fn read_blob(&mut self) -> Vec<u8> {
        let len = usize::from_ne_bytes(self.read(8).try_into().unwrap());
        self.read(len)
    }

    fn assert_closed(&mut self) {
        let end = self.0.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
    }

    /// Waits for a rank's address entry.
    pub(crate) fn address_of(&mut self, rank: usize) -> SocketAddr {
        self.send(&[&[6], &words(&[1]), &address_key(rank)]);
        assert_eq!(self.read(1), [0]);
        self.send(&[&[3], &address_key(rank)]);
        let address_entry = self.read_blob();
        let at = &address_entry[16 + usize::from_ne_bytes(*address_entry.first_chunk().unwrap())..];
        ([at[4], at[5], at[6], at[7]], u16::from_be_bytes([at[2], at[3]])).into()
    }
}

/// The address entry of a rank of two, at a loopback address greater than any other: it is the one to dial.
fn dialling_card() -> Vec<u8> {
    let mut address = [&2_u16.to_ne_bytes()[..], &[0, 1, 127, 255, 255, 254]].concat();
    address.resize(136, 0);
    [blob(b"host"), blob(&address), words(&[0, 1])].concat()
}

/// A real rank 0, and the connection of a rank 1 that the test plays.
fn pair(before_dialling: impl FnOnce(SocketAddr)) -> (Group, TcpStream) {
    let master = Master::new();
    thread::scope(|scope| {
        let real = scope.spawn(|| master.rank(0, 2).join().unwrap());
        let mut store = Store::connect(&master);
        let address = store.address_of(0);
        store.send(&[&[1], &address_key(1), &blob(&dialling_card())]);
        before_dialling(address);
        let mut stream = TcpStream::connect(address).unwrap();
        stream.write_all(&words(&[1])).unwrap();
        (real.join().unwrap(), stream)
    })
}

#[test]
fn a_peers_bad_header_is_an_error_that_names_it() {
    for (header, code) in [
        ([48, 9, FIRST_SLOT, 0, 4, 0], "peer_protocol"),
        ([49, 3, FIRST_SLOT, 0, 4, 0], "peer_protocol"),
        ([47, 1, FIRST_SLOT, 0, u64::MAX, 0], "peer_protocol"),
        ([52, 1, FIRST_SLOT | 1 << 24, 0, 4, 0], "peer_protocol"),
        ([48 + (1 << 60), 1, FIRST_SLOT, 0, 1 << 60, 0], "length_mismatch"),
        ([48, 3, 7 << 56, 0, 0, 0], "collective_mismatch"),
    ] {
        let (mut group, mut peer) = pair(drop);
        peer.write_all(&words(&header)).unwrap();
        let error = group.all_gather(&[0; 8], &mut [0; 16]).unwrap_err();
        assert_eq!((error.code(), error.ranks().as_slice()), (code, &[1][..]), "{header:?}");
    }
}

#[test]
fn a_peer_that_only_chatters_does_not_put_off_the_deadline() {
    let (mut group, mut peer) = pair(drop);
    let chatter = words(&[48, 2, FIRST_SLOT, 0, 4, 0]).repeat(100);
    thread::spawn(move || while peer.write_all(&chatter).is_ok() {});
    group.set_timeout(HASTY);
    assert_eq!(group.all_gather(&[0; 8], &mut [0; 16]).unwrap_err().code(), "peer_timeout");
}

#[test]
fn announcements_of_later_collectives_are_bounded() {
    let (mut group, mut peer) = pair(drop);
    let early = words(&[48, 3, FIRST_SLOT | 1 << 24, 0, 4, 0]).repeat(100);
    thread::spawn(move || while peer.write_all(&early).is_ok() {});
    assert_eq!(group.all_gather(&[0; 8], &mut [0; 16]).unwrap_err().code(), "peer_protocol");
}

#[test]
fn strangers_at_a_ranks_port_do_not_stop_the_join() {
    let mut strangers = Vec::new();
    let (group, _peer) = pair(|address| {
        for token in [&b""[..], b"\x01", b"GET / HTTP/1.1\r\n", &[0; 8]].repeat(40) {
            let mut stranger = TcpStream::connect(address).unwrap();
            stranger.write_all(token).unwrap();
            strangers.push(stranger);
        }
    });
    assert_eq!(group.world_size(), 2);
}

#[test]
fn a_malformed_card_is_blamed_on_its_rank() {
    let whole = dialling_card();
    for address_entry in [&words(&[u64::MAX]), &whole[..40], &whole[..whole.len() - 1]] {
        let master = Master::new();
        thread::scope(|scope| {
            let real = scope.spawn(|| master.rank(0, 2).join().unwrap_err());
            Store::connect(&master).send(&[&[1], &address_key(1), &blob(address_entry)]);
            assert!(matches!(real.join().unwrap(), Error::Protocol { rank: 1, .. }));
        });
    }
}

#[test]
fn a_stores_false_length_is_refused() {
    let master = Master::new();
    let liar = TcpListener::bind((&*master.host, master.port)).unwrap();
    thread::scope(|scope| {
        let rank = scope.spawn(|| master.rank(1, 2).join().unwrap_err());
        let (mut stream, _) = liar.accept().unwrap();
        stream.write_all(&words(&[1 << 60])).unwrap();
        let error = rank.join().unwrap();
        assert!(
            matches!(error, Error::Store { cause, .. } if cause.kind() == ErrorKind::InvalidData)
        );
    });
}

#[test]
fn the_store_drops_a_bad_client_and_serves_the_rest() {
    let master = Master::new();
    with_waiting_rank(master.rank(0, 2), || {
        let mut good = Store::connect(&master);
        let full = vec![b'x'; 8 << 20];
        good.send(&[&[1], &blob(b"full"), &blob(&full), &[3], &blob(b"full")]);
        assert!(good.read_blob() == full);
        let mut stalled = Store::connect(&master);
        stalled.send(&[&[&[3][..], &blob(b"full")].concat().repeat(1000), &[1, 9]]);

        let bad_requests: [&[&[u8]]; 9] = [
            &[b"GET / HTTP/1.1\r\n"],
            &[&[7]],
            &[&VALIDATE, &[99]],
            &[&VALIDATE, &[3], &words(&[u64::MAX])],
            &[&VALIDATE, &[1], &blob(b"key"), &words(&[(8 << 20) + 1])],
            &[&VALIDATE, &[6], &words(&[1 << 40])],
            &[&VALIDATE, &[4], &blob(b"full"), &words(&[1])],
            &[&VALIDATE, &[9], &blob(b"full"), &blob(b"x")],
            &[&VALIDATE, &[10], &words(&[5]), &blob(b"full").repeat(5)],
        ];
        for request in bad_requests {
            let mut bad = Store::dial(&master);
            bad.send(request);
            bad.assert_closed();
        }
        good.send(&[&[13], b"ping"]);
        assert_eq!(good.read(4), b"ping");
    });
}
