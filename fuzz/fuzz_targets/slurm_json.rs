//! Slurm's JSON. The streaming reader agrees with serde_json on the whole document: each job is a
//! row or an error, and a reply that breaks off is never taken for a complete one. The rows do not
//! depend on how the input arrives.
#![no_main]

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use openai4s_cluster_fuzz::json;
use openai4s_cluster_fuzz::rows::{read, read_and_check};
use serde_json::Value;
use slurm_parse::{Reader, Tool};

fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
    json::mutate(data, size, max, seed)
});

fuzz_target!(|bytes: &[u8]| {
    // Anything else would be read as text, which has a target of its own.
    if !matches!(bytes.first(), Some(b'{' | b'[')) {
        return;
    }
    let tool = [Tool::Sacct, Tool::Squeue, Tool::Sinfo][bytes.len() % 3];
    read_and_check(Reader::builder(tool), bytes);

    let Ok(mut document) = serde_json::from_slice::<Value>(bytes) else { return };
    let Some(Value::Array(jobs)) = document.get_mut("jobs") else { return };
    jobs.retain(|job| job["job_id"].as_u64().is_some_and(|id| id < 1 << 31));
    jobs.iter_mut().for_each(|job| job["is_job"] = true.into());
    let text = |name: &Value| name.as_str().map_or(name.to_string(), str::to_owned);
    let names: Vec<_> = jobs.iter().map(|job| job.get("name").map(text)).collect();

    let output =
        if bytes.len().is_multiple_of(2) { format!("{document}") } else { format!("{document:#}") };
    let mut read_names = Vec::new();
    read(Reader::builder(tool), output.as_bytes(), |row| {
        read_names.extend(row.get("is_job").map(|_| row.get("name").map(str::to_owned)));
    });
    assert_eq!(read_names, names);
    let cut = &output.as_bytes()[..1 + bytes.len() * 31 % (output.len() - 1)];
    assert!(read(Reader::builder(tool), cut, |_| ()).iter().any(|(_, row)| row.is_err()));
});
