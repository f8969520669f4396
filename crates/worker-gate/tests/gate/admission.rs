//! Who gets in over TLS.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};
use std::{io, thread};

use bootstrap_cred::Authority;
use worker_gate::{Cancel, Dialer, Fingerprint, Gate};

use crate::{EPOCH, REFUSED, Rig, deadline, issue};

#[test]
fn an_admitted_link_carries_megabytes_both_ways() {
    let rig = Rig::new(4);
    let mut link = rig.dialer().dial(&rig.credential(2), deadline()).unwrap();
    let mut worker = rig.gate.accept(deadline()).unwrap();
    assert_eq!((worker.rank, worker.resumed, worker.link.is_encrypted()), (2, false, true));
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 251) as u8).collect();
    let echo = thread::spawn(move || {
        let mut bytes = vec![0; 3_000_000];
        worker.link.read_exact(&mut bytes).unwrap();
        worker.link.write_all(&bytes).and_then(|()| worker.link.flush()).unwrap();
    });
    link.write_all(&bytes).and_then(|()| link.flush()).unwrap();
    let mut echoed = Vec::new();
    link.read_to_end(&mut echoed).unwrap();
    echo.join().unwrap();
    assert!(echoed == bytes);
}

#[test]
fn only_the_dialer_that_spent_a_credential_is_let_back_in() {
    let rig = Rig::new(1);
    let (dialer, credential) = (rig.dialer(), rig.credential(0));
    for resumed in [false, true] {
        dialer.dial(&credential, deadline()).unwrap();
        assert_eq!(rig.gate.accept(deadline()).unwrap().resumed, resumed);
        assert_eq!(rig.dialer().dial(&credential, deadline()).unwrap_err().code(), "refused");
    }
    assert_eq!(rig.authority.consume(&credential).unwrap_err().code(), "replayed");
}

#[test]
fn of_many_workers_with_one_credential_one_is_admitted() {
    let folder = tempfile::tempdir().unwrap();
    let rig = Rig::with(Authority::open(folder.path().join("state")).unwrap(), 1, |gate| gate);
    let credential = rig.credential(0);
    let admitted = thread::scope(|scope| {
        let dial = || rig.dialer().dial(&credential, deadline()).is_ok();
        let racers: Vec<_> = (0..16).map(|_| scope.spawn(dial)).collect();
        racers.into_iter().map(|racer| usize::from(racer.join().unwrap())).sum::<usize>()
    });
    assert_eq!(admitted, 1);
}

#[test]
fn a_lost_reply_does_not_strand_the_worker() {
    let rig = Rig::new(1);
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = relay.local_addr().unwrap().port();
    let dialer = Dialer::new("127.0.0.1", port, rig.gate.fingerprint());
    let credential = rig.credential(0);
    thread::scope(|scope| {
        let dials =
            scope.spawn(|| [(); 2].map(|()| dialer.dial(&credential, deadline()).map(drop)));
        for lose_reply in [true, false] {
            let (near, far) = (relay.accept().unwrap().0, rig.connect());
            let (mut from, mut to) = (near.try_clone().unwrap(), far.try_clone().unwrap());
            scope.spawn(move || io::copy(&mut from, &mut to));
            // The gate writes twice: its side of the TLS handshake, and its reply.
            for _ in 0..if lose_reply { 1 } else { 2 } {
                let mut buffer = [0; 4096];
                let read = (&far).read(&mut buffer).unwrap();
                (&near).write_all(&buffer[..read]).unwrap();
            }
            assert_eq!(rig.gate.accept(deadline()).unwrap().resumed, !lose_reply);
            near.shutdown(Shutdown::Both).ok();
        }
        let [first, second] = dials.join().unwrap();
        assert_eq!(first.unwrap_err().code(), "gate_unreachable");
        second.unwrap();
    });
}

#[test]
fn a_credential_for_another_rank_or_attempt_is_refused_and_not_spent() {
    let rig = Rig::new(2);
    for (allocation, epoch, rank) in
        [("other", EPOCH, 0), ("run", EPOCH - 1, 0), ("run", EPOCH, 2), ("run", EPOCH + 1, 0)]
    {
        let credential = issue(&rig.authority, allocation, epoch, rank);
        assert_eq!(rig.dialer().dial(&credential, deadline()).unwrap_err().code(), "refused");
        rig.authority.consume(&credential).unwrap();
    }
    assert_eq!(
        rig.causes(),
        ["wrong_allocation", "stale_epoch", "rank_out_of_range", "wrong_epoch"]
    );
    assert!(rig.gate.accept(Instant::now()).is_none());
}

#[test]
fn a_forgery_does_not_take_the_seat() {
    let rig = Rig::new(1);
    let forged = issue(&Authority::in_memory(), "run", EPOCH, 0);
    assert_eq!(rig.dialer().dial(&forged, deadline()).unwrap_err().code(), "refused");
    rig.dialer().dial(&rig.credential(0), deadline()).unwrap();
    assert_eq!(rig.causes(), ["forged"]);
}

#[test]
fn the_longest_allocation_id_fits() {
    let (authority, id) = (std::sync::Arc::new(Authority::in_memory()), "\u{1}".repeat(1024));
    let credential = issue(&authority, &id, 0, 0);
    let gate = Gate::builder(authority, id.parse().unwrap(), 0, NonZeroU32::MIN).build().unwrap();
    let dialer = Dialer::new("localhost", gate.local_addr().port(), gate.fingerprint());
    dialer.dial(&credential, deadline()).unwrap();
}

#[test]
fn a_credential_is_not_shown_to_another_gate() {
    let (rig, other) = (Rig::new(1), Rig::new(1));
    let dialer = Dialer::new("127.0.0.1", rig.gate.local_addr().port(), other.gate.fingerprint());
    let credential = rig.credential(0);
    assert_eq!(dialer.dial(&credential, deadline()).unwrap_err().code(), "wrong_gate");
    rig.dialer().dial(&credential, deadline()).unwrap();
    assert!(!rig.gate.accept(deadline()).unwrap().resumed);
}

#[test]
fn the_plain_handshake_is_refused_unless_allowed() {
    let rig = Rig::new(1);
    let credential = rig.credential(0);
    assert_eq!(rig.answer_to(format!("{}\n", credential.to_json()).as_bytes()), REFUSED);
    assert_eq!(rig.causes(), ["not_tls"]);
    rig.authority.consume(&credential).unwrap();
}

#[test]
fn closing_wakes_accept_and_keeps_admitted_links() {
    let rig = Rig::new(2);
    let mut link = rig.dialer().dial(&rig.credential(0), deadline()).unwrap();
    let mut worker = rig.gate.accept(deadline()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert!(rig.gate.accept(Instant::now() + 100 * crate::TIMEOUT).is_none()));
        rig.gate.close();
    });
    link.write_all(b"x").and_then(|()| link.flush()).unwrap();
    worker.link.read_exact(&mut [0]).unwrap();
}

#[test]
fn accept_keeps_its_deadline_while_another_thread_waits_for_longer() {
    let rig = Rig::new(1);
    thread::scope(|scope| {
        let patient = scope.spawn(|| rig.gate.accept(deadline()));
        for _ in 0..10 {
            assert!(rig.gate.accept(Instant::now() + Duration::from_millis(10)).is_none());
        }
        rig.dialer().dial(&rig.credential(0), deadline()).unwrap();
        assert_eq!(patient.join().unwrap().unwrap().rank, 0);
    });
}

#[test]
fn a_dial_to_a_silent_server_ends_at_its_deadline_or_when_cancelled() {
    let (rig, cancel) = (Rig::new(1), Cancel::new());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let dialer = Dialer::new("127.0.0.1", port, rig.gate.fingerprint()).cancel_on(&cancel);
    let dial = |deadline| dialer.dial(&rig.credential(0), deadline).unwrap_err().code();
    assert_eq!(dial(Instant::now() + Duration::from_millis(200)), "gate_unreachable");
    thread::scope(|scope| {
        let patient = scope.spawn(|| dial(deadline()));
        thread::sleep(Duration::from_millis(200));
        cancel.cancel();
        assert_eq!(patient.join().unwrap(), "cancelled");
    });
}

#[test]
fn a_timeout_may_be_zero_or_endless() {
    let rig = Rig::with(Authority::in_memory(), 1, |gate| gate.timeout(Duration::MAX));
    let mut link = rig.dialer().dial(&rig.credential(0), deadline()).unwrap();
    link.set_timeout(Duration::MAX).unwrap();
    link.set_timeout(Duration::ZERO).unwrap();
    assert_eq!(link.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
}

#[test]
fn a_gate_takes_the_first_free_port_of_its_range_or_says_why_not() {
    let rig = Rig::new(1);
    let taken = rig.gate.local_addr().port();
    let build = |size, ports| {
        let size = NonZeroU32::new(size).unwrap();
        let gate = Gate::builder(rig.authority.clone(), "run".parse().unwrap(), 0, size);
        gate.listen_on(Ipv4Addr::LOCALHOST.into()).ports(ports).build()
    };
    assert!(build(1, taken..=u16::MAX).unwrap().local_addr().port() > taken);
    assert_eq!(build(1, taken..=taken).unwrap_err().code(), "listen_failed");
    assert_eq!(build(65_537, 0..=0).unwrap_err().code(), "invalid_gang_size");
}

#[test]
fn a_fingerprint_reads_back() {
    let fingerprint = Rig::new(1).gate.fingerprint();
    assert_eq!(fingerprint.to_string().parse::<Fingerprint>().unwrap(), fingerprint);
    assert_eq!("abc".parse::<Fingerprint>().unwrap_err().code(), "invalid_fingerprint");
}
