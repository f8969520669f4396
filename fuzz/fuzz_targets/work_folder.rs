//! The files of a run's attempts. The input is a JSON object whose keys are paths such as
//! `0/result`. A string is a file's text, and any other value is written as JSON.
//!
//! A damaged file is no error and no success. A job never runs an attempt that is claimed or that
//! follows a closed one, and it changes no file that was there.
#![no_main]

use std::collections::BTreeMap;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use openai4s_cluster_fuzz::json;
use serde_json::Value;

fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
    json::mutate(data, size, max, seed)
});

fuzz_target!(|data: &[u8]| {
    let Ok(files) = serde_json::from_slice::<BTreeMap<String, Value>>(data) else { return };
    let files = files.iter().filter_map(|(path, content)| {
        let (number, name) = path.split_once('/')?;
        let epoch = number.parse().ok().filter(|epoch: &u64| epoch.to_string() == number)?;
        let is_name = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.len() < 20
            && !name.contains(['/', '\0']);
        let text = content.as_str().map_or(content.to_string(), str::to_owned);
        is_name.then(|| (epoch, name, text.into_bytes()))
    });
    run_supervisor::fuzzing::check_work_folder(&files.collect::<Vec<_>>());
});
