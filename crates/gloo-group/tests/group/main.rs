//! Groups of Rust ranks on loopback, and what they do when a rank or a client misbehaves.
#![cfg(test)]

mod failures;
mod gathering;
mod joining;
mod wire;

use std::net::TcpListener;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;
use std::{process, thread};

use gloo_group::{Group, GroupBuilder};

const PATIENT: Duration = Duration::from_secs(120);
const HASTY: Duration = Duration::from_millis(300);

/// Where a test's store is.
struct Master {
    host: String,
    port: u16,
}

impl Master {
    /// A loopback address of the test's own, so that no other socket takes the port first.
    fn new() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = process::id().to_be_bytes();
        Self::at(&format!("127.{high}.{low}.{}", NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    fn at(host: &str) -> Self {
        let port = TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().port();
        Self { host: host.into(), port }
    }

    fn rank(&self, rank: usize, world_size: usize) -> GroupBuilder {
        Group::builder(rank, world_size, &self.host, self.port).timeout(PATIENT)
    }

    fn group(&self, world_size: usize) -> Vec<Group> {
        each(0..world_size, |rank| self.rank(rank, world_size).join().unwrap())
    }
}

/// Runs `work` on every item at once.
fn each<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
