//! One rank of a group, set up from `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`.
//!
//! It does a hundred rounds of a vote, an agreement and a gather of records. The other ranks may be
//! more of these, or PyTorch ranks that do the same, such as `tests/torch/rank.py`.
#![allow(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use gloo_group::GroupBuilder;
use gloo_group::gloo_frame::{AllGather, Capacity, Consensus};
use serde_json::json;

fn main() -> ExitCode {
    match run() {
        Ok(rank) => {
            println!("rank {rank}: ok");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<usize, Box<dyn Error>> {
    let group = GroupBuilder::from_env()?.timeout(Duration::from_secs(30)).join()?;
    let (rank, world_size) = (group.rank(), group.world_size());
    let mut consensus = Consensus::compatible(group)?;
    for round in 0..100 {
        // The last rank votes no in even rounds.
        let odd = round % 2 == 1;
        let tally = consensus.vote(round, odd || rank != world_size - 1)?;
        if tally.is_unanimous() != odd {
            return Err(format!("round {round}: {} voted no", tally.against()).into());
        }

        consensus.agree_on_record(&json!({ "round": round }))?;

        let own = json!({ "rank": rank, "round": round });
        for (rank, record) in consensus.gather_records(&own, Capacity::MAX)?.iter().enumerate() {
            if *record != format!(r#"{{"rank":{rank},"round":{round}}}"#).as_bytes() {
                return Err(format!("round {round}: rank {rank} sent another record").into());
            }
        }
    }
    Ok(rank)
}
