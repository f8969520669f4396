//! A relay on loopback between workers and their service, which stages faults of the network.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// The setting of `cluster.toml` that makes workers dial the relay.
pub(super) const THROUGH_PROXY: &str = "advertise = '127.0.0.2'";

#[derive(Default)]
pub(super) struct Proxy {
    pub(super) connections: AtomicUsize,
    /// The start of what was relayed.
    pub(super) recording: Mutex<Vec<u8>>,
    /// The connections with a lower number discard their bytes.
    silenced_below: AtomicUsize,
    is_down: AtomicBool,
}

impl Proxy {
    /// Relays to `service`, and cuts each connection after `limit` bytes in one direction.
    pub(super) fn start(service: SocketAddr, limit: usize) -> Arc<Self> {
        let listener = TcpListener::bind(("127.0.0.2", service.port())).unwrap();
        let proxy = Arc::new(Self::default());
        let shared = proxy.clone();
        thread::spawn(move || {
            for worker in listener.incoming().flatten().filter(|_| !shared.is_down.load(SeqCst)) {
                let Ok(service) = TcpStream::connect(service) else { continue };
                let number = shared.connections.fetch_add(1, SeqCst);
                let back = [&service, &worker].map(|socket| socket.try_clone().unwrap());
                for [from, to] in [[worker, service], back] {
                    let shared = shared.clone();
                    thread::spawn(move || shared.relay(number, from, to, limit));
                }
            }
        });
        proxy
    }

    /// Makes the open connections discard their bytes, without telling either end.
    pub(super) fn silence(&self) {
        self.silenced_below.store(self.connections.load(SeqCst), SeqCst);
    }

    /// Closes all new connections at once.
    pub(super) fn stop_accepting(&self) {
        self.is_down.store(true, SeqCst);
    }

    fn relay(&self, number: usize, mut from: TcpStream, mut to: TcpStream, mut left: usize) {
        let mut chunk = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut chunk[..left.min(64 << 10)]) {
            left -= count;
            let mut recording = self.recording.lock().unwrap();
            if recording.len() < 64 << 10 {
                recording.extend(&chunk[..count]);
            }
            drop(recording);
            if number >= self.silenced_below.load(SeqCst) && to.write_all(&chunk[..count]).is_err()
            {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
