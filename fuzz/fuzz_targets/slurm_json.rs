//! Slurm's JSON. The streaming reader agrees with serde_json on the whole document: each job is a
//! row or an error, and a reply that breaks off is never taken for a complete one.
#![no_main]

use std::io::BufReader;

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use slurm_parse::{Reader, Tool};

/// The name of each job that was read, and the number of errors.
fn read(bytes: &[u8]) -> (Vec<Option<String>>, usize) {
    let mut reader =
        Reader::builder(Tool::Sacct).build(BufReader::with_capacity(7, bytes)).unwrap();
    let (mut names, mut errors) = (Vec::new(), 0);
    loop {
        match reader.next_row() {
            Ok(None) => return (names, errors),
            Ok(Some(row)) => {
                let _ = (row.job_id(), row.state(), row.exit(), row.nodes(), row.gpus(), row.end());
                if row.get("is_job").is_some() {
                    names.push(row.get("name").map(str::to_owned));
                }
            }
            Err(_) => errors += 1,
        }
    }
}

fuzz_target!(|bytes: &[u8]| {
    read(bytes);
    let Ok(mut document) = serde_json::from_slice::<Value>(bytes) else { return };
    let Some(Value::Array(jobs)) = document.get_mut("jobs") else { return };
    jobs.retain(|job| job["job_id"].as_u64().is_some_and(|id| id < 1 << 31));
    let name = |job: &Value| {
        job.get("name").map(|name| name.as_str().map_or(name.to_string(), str::to_owned))
    };
    let names: Vec<_> = jobs.iter().map(name).collect();
    jobs.iter_mut().for_each(|job| job["is_job"] = true.into());
    for text in [format!("{document}"), format!("{document:#}")] {
        assert_eq!(read(text.as_bytes()).0, names);
        assert!(read(&text.as_bytes()[..1 + bytes.len() % (text.len() - 1)]).1 > 0);
    }
});
