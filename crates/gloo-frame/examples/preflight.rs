//! Three ranks list their hosts, find that one has other weights, and vote on whether to start.
//!
//! They are threads here. `preflight` runs unchanged over any other `AllGather`.
#![allow(clippy::print_stdout, reason = "this is a program")]

use std::thread;
use std::time::Duration;

use gloo_frame::{AllGather, Capacity, Consensus, Error, ThreadRank};
use serde::{Deserialize, Serialize};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Serialize, Deserialize)]
struct Host {
    name: String,
    gpus: u32,
}

fn main() -> Result<(), Failure> {
    let ranks = ThreadRank::group(3, Duration::from_secs(60));
    let threads = Vec::from_iter(ranks.into_iter().map(|rank| thread::spawn(|| preflight(rank))));
    threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| "a rank panicked")?)
}

fn preflight(group: impl AllGather) -> Result<(), Failure> {
    let rank = group.rank();
    let mut consensus = Consensus::tagged(group)?;
    let mut report = Vec::new();

    let own = Host { name: format!("node{rank}"), gpus: 8 };
    for record in consensus.gather_records(&own, Capacity::new(256)?)? {
        let Host { name, gpus } = serde_json::from_slice(record)?;
        report.push(format!("{name} has {gpus} GPUs"));
    }

    let weights = if rank == 2 { "v2" } else { "v1" };
    match consensus.agree_on_record(weights) {
        Ok(digest) => report.push(format!("every rank has the weights {digest}")),
        Err(Error::DigestsDisagree { sides, .. }) => {
            report.extend(sides.iter().map(|(digest, ranks)| format!("{digest:.8} on {ranks}")));
        }
        Err(error) => return Err(error.into()),
    }

    // A disagreement leaves the group usable.
    let tally = consensus.vote(0, weights == "v1")?;
    report.push(format!("{} voted against starting", tally.against()));
    if rank == 0 {
        println!("{}", report.join("\n"));
    }
    Ok(())
}
