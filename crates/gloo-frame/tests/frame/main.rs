//! Frames, records and consensus, through the public API.
#![cfg(test)]

mod consensus;
mod frames;
mod records;
mod threads;

use std::thread;
use std::time::Duration;

use gloo_frame::{AllGather, ThreadRank};
use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Runs `work` on each rank of a new group, and returns the results in rank order.
fn on_ranks<T: Send>(world_size: usize, work: impl Fn(usize, ThreadRank) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let ranks = ThreadRank::group(world_size, Duration::from_secs(600)).into_iter();
        let threads: Vec<_> = ranks.map(|rank| scope.spawn(|| work(rank.rank(), rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
