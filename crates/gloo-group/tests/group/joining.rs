use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use gloo_group::gloo_frame::AllGather;
use gloo_group::{Cancel, Error, Group};

use crate::wire::Store;
use crate::{HASTY, Master, each};

#[test]
fn bad_settings_are_refused() {
    let builder = |rank, world_size, port| Group::builder(rank, world_size, "127.0.0.1", port);
    for (builder, code) in [
        (builder(0, 0, 1), "invalid_group"),
        (builder(2, 2, 1), "invalid_group"),
        (builder(0, 4097, 1), "invalid_group"),
        (builder(0, 2, 0), "invalid_port"),
        (builder(0, 2, 1).listen_on([0; 4].into()), "wildcard_address"),
        (builder(0, 2, 1).listen_on("::ffff:0.0.0.0".parse().unwrap()), "wildcard_address"),
        (Group::builder(0, 2, "no\0host", 1), "resolve_failed"),
    ] {
        assert_eq!(builder.join().unwrap_err().code(), code);
    }
}

#[test]
fn the_master_may_be_a_name() {
    let master = Master { host: "localhost".into(), ..Master::at("127.0.0.1") };
    each(0..2, |rank| master.rank(rank, 2).timeout(Duration::MAX).join().unwrap());
}

#[test]
fn a_port_in_use_is_reported() {
    let master = Master::new();
    let _taken = TcpListener::bind((&*master.host, master.port)).unwrap();
    assert_eq!(master.rank(0, 2).join().unwrap_err().code(), "listen_failed");
}

#[test]
fn a_rank_listens_only_where_it_is_told() {
    let (master, own) = (Master::new(), Master::new());
    let own_ip: IpAddr = own.host.parse().unwrap();
    with_waiting_rank(master.rank(0, 2).listen_on(own_ip), || {
        let address = Store::connect(&master).address_of(0);
        assert_eq!(address.ip(), own_ip);
        TcpStream::connect(address).unwrap();
        assert!(TcpStream::connect((&*master.host, address.port())).is_err());
        assert!(TcpStream::connect((own_ip, master.port)).is_err());
    });
}

#[test]
fn an_absent_store_is_named() {
    let master = Master::new();
    let error = master.rank(1, 2).timeout(HASTY).join().unwrap_err();
    assert!(matches!(error, Error::Store { address, .. } if address.port() == master.port));
}

#[test]
fn a_silent_store_is_named() {
    let master = Master::new();
    let _silent = TcpListener::bind((&*master.host, master.port)).unwrap();
    assert_eq!(master.rank(1, 2).timeout(HASTY).join().unwrap_err().code(), "store_unavailable");
}

#[test]
fn every_missing_rank_is_named() {
    let master = Master::new();
    with_waiting_rank(master.rank(0, 5), || {
        Store::connect(&master).address_of(0);
        let error = master.rank(2, 5).timeout(10 * HASTY).join().unwrap_err();
        assert_eq!((error.code(), error.ranks().as_slice()), ("join_timeout", &[1, 3, 4][..]));
    });
}

#[test]
fn a_second_process_cannot_take_a_rank() {
    let master = Master::new();
    with_waiting_rank(master.rank(0, 3), || {
        with_waiting_rank(master.rank(1, 3), || {
            Store::connect(&master).address_of(1);
            assert_eq!(master.rank(1, 3).join().unwrap_err().code(), "rank_taken");
        });
    });
}

#[test]
fn a_different_world_size_is_reported() {
    let master = Master::new();
    with_waiting_rank(master.rank(0, 3), || {
        Store::connect(&master).address_of(0);
        let error = master.rank(2, 4).join().unwrap_err();
        assert!(matches!(error, Error::WorldSizeMismatch { rank: 0, theirs: 3, ours: 4, .. }));
    });
}

#[test]
fn rank_0_may_leave_as_soon_as_it_has_joined() {
    let master = Master::new();
    each(0..8, |rank| assert_eq!(master.rank(rank, 8).join().unwrap().rank(), rank));
}

/// Runs `test` while a rank waits for a group that is never whole, and then cancels that rank.
pub(crate) fn with_waiting_rank(rank: gloo_group::GroupBuilder, test: impl FnOnce()) {
    let cancel = Cancel::new();
    let rank = rank.cancel_on(&cancel);
    let waiting = std::thread::spawn(|| rank.join());
    test();
    cancel.cancel();
    assert_eq!(waiting.join().unwrap().unwrap_err().code(), "cancelled");
}
