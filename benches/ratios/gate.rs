//! `gate.admit`: admit 4,096 workers over TLS, against 4,096 bare rustls connections.
//!
//! On both sides 64 client threads make the connections over loopback, and all stay open to the end.
//! Both use TLS 1.3 with `ring`, a fresh P-256 certificate that the client pins and whose signature
//! it verifies, no resumption, and one request and one reply.
//!
//! Ours is a gate with its defaults, on an authority whose fence is on disk: each request is a
//! credential, which is verified and durably spent before the reply. Credentials are issued before
//! the clock starts. The other side is 64 blocking server threads that echo one byte.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bootstrap_cred::{AllocationId, Authority, Claims};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::ServerName;
use rustls::{ClientConnection, ServerConnection, StreamOwned};
use worker_gate::{Dialer, Gate};

use crate::bare_tls::configs;
use crate::harness::{Bench, folder_on_disk, per_operation, scaled};

const WORKERS: usize = 4096;
const THREADS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(600);

pub fn run(bench: &Bench) {
    if bench.wants("gate.admit") {
        // Both ends of every connection are in this process.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        bench.compare("gate.admit", 5, ours, bare);
    }
}

/// Calls `work` once for each worker, on all the threads.
fn for_each_worker<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let share = |first| (first..scaled(WORKERS)).step_by(THREADS).map(&work).collect::<Vec<_>>();
    thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|first| scope.spawn(move || share(first))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn ours() -> f64 {
    let folder = folder_on_disk();
    let authority = Arc::new(Authority::open(folder.path().join("state")).unwrap());
    let allocation: AllocationId = "bench".parse().unwrap();
    let claims = (0..scaled(WORKERS) as u32).map(|rank| Claims::new(allocation.clone(), 0, rank));
    let credentials = authority.issue_all(claims, PATIENCE).unwrap();
    let size = (scaled(WORKERS) as u32).try_into().unwrap();
    let gate = Gate::builder(authority, allocation, 0, size).build().unwrap();
    let (port, deadline) = (gate.local_addr().port(), Instant::now() + PATIENCE);

    let (mut links, mut admitted) = (Vec::new(), Vec::new());
    let seconds = per_operation(scaled(WORKERS), || {
        links = for_each_worker(|rank| {
            let dialer = Dialer::new("127.0.0.1", port, gate.fingerprint());
            dialer.dial(&credentials[rank], deadline).unwrap()
        });
        admitted.extend((0..scaled(WORKERS)).map(|_| gate.accept(deadline).unwrap()));
    });
    admitted.sort_by_key(|worker| worker.rank);
    assert!(admitted.iter().map(|worker| worker.rank).eq(0..scaled(WORKERS) as u32));
    seconds
}

fn bare() -> f64 {
    let (server, client) = configs();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = |_| {
        let socket = listener.accept().unwrap().0;
        socket.set_nodelay(true).unwrap();
        let mut stream = StreamOwned::new(ServerConnection::new(server.clone()).unwrap(), socket);
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        stream.write_all(&byte).and_then(|()| stream.flush()).unwrap();
        stream
    };
    let call = |index| {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        let name = ServerName::from(Ipv4Addr::LOCALHOST);
        let mut stream =
            StreamOwned::new(ClientConnection::new(client.clone(), name).unwrap(), socket);
        let mut byte = [index as u8];
        stream.write_all(&byte).and_then(|()| stream.read_exact(&mut byte)).unwrap();
        assert_eq!(byte, [index as u8]);
        stream
    };
    let (mut served, mut called) = (Vec::new(), Vec::new());
    per_operation(scaled(WORKERS), || {
        thread::scope(|scope| {
            scope.spawn(|| served = for_each_worker(serve));
            called = for_each_worker(call);
        });
    })
}
