//! The replies that the broker reads, as a JSON object of texts: scontrol's `config`, `partitions`
//! and `nodes`, and the rows of `sinfo`, `squeue` and `sacct`, in which each field ends in `|`.
//! `pending` has squeue's rows about why jobs wait.
//!
//! No limit makes a node larger than it is, and a job that the queue shows is never absent.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use openai4s_cluster_fuzz::json;
use serde_json::Value;
use slurm_broker::fuzzing::{check_lookup, check_pending, check_site};

fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
    json::mutate(data, size, max, seed)
});

fuzz_target!(|data: &[u8]| {
    let Ok(replies) = serde_json::from_slice::<Value>(data) else { return };
    let reply = |name| replies[name].as_str().unwrap_or_default().as_bytes();
    check_site(reply("config"), reply("partitions"), reply("nodes"), reply("sinfo"));
    check_lookup(reply("squeue"), reply("sacct"));
    check_pending(reply("pending"));
});
