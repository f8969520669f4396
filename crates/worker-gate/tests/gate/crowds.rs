//! Connections that are no workers.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bootstrap_cred::Authority;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Rig, deadline};

/// A TLS record that promises a long `ClientHello`, and the first bytes of that.
const SLOW_TLS: &[u8] = b"\x16\x03\x01\x3f\x00\x01\x00\x3e\xfc\x03\x03";

fn is_open(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket.read(&mut [0]).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

fn peak_kib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Runs in a process of its own, since the peak is the whole process's.
#[test]
fn thousands_of_idle_slow_and_oversized_connections_hold_up_no_worker_in_bounded_memory() {
    if std::env::var_os("GATE_CROWD").is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("thousands_of_idle").env("GATE_CROWD", "1").output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    // Nobody times out, so only the bound on the room can help the workers.
    let rig =
        Rig::with(Authority::in_memory(), 5, |gate| gate.allow_plain(true).timeout(Duration::MAX));
    let before = peak_kib();
    let kinds = [
        Vec::new(),
        [SLOW_TLS, &[0; 10_000]].concat(),
        [SLOW_TLS, &[0; 16_000]].concat(),
        vec![b' '; 64 << 10],
        vec![b' '; 70 << 10],
    ];
    let mut crowd = Vec::new();
    for (rank, bytes) in (0..).zip(kinds) {
        for _ in 0..640 {
            let mut socket = rig.connect();
            // The gate may have hung up already.
            let _ = socket.write_all(&bytes);
            crowd.push(socket);
        }
        rig.dialer().dial(&rig.credential(rank), deadline()).unwrap();
        assert!(crowd.iter().filter(|socket| is_open(socket)).count() <= 5 + 512);
    }
    let grown = peak_kib() - before;
    println!("the peak grew by {grown} KiB");
    assert!(grown < 20 << 10);
    assert!(
        ["crowded_out", "oversized"].iter().all(|cause| rig.causes().iter().any(|c| c == cause))
    );
}

#[test]
fn a_connection_that_takes_too_long_is_dropped() {
    let rig = Rig::with(Authority::in_memory(), 1, |gate| gate.timeout(Duration::from_millis(100)));
    let (mut idle, mut slow) = (rig.connect(), rig.connect());
    while slow.write_all(SLOW_TLS).is_ok() {
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(idle.read(&mut [0]).unwrap(), 0);
    assert_eq!(rig.causes(), ["timed_out"; 2]);
}
