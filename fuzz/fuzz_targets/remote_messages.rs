//! The protocol between hosts: messages do not depend on how their bytes arrive, and each one that
//! is understood is written again as a single line that means the same.
#![no_main]

use cluster_remote::fuzzing::rewrite_messages;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use openai4s_cluster_fuzz::json;

fuzz_mutator!(|data: &mut [u8], size: usize, max: usize, seed: u32| {
    json::mutate_lines(data, size, max, seed)
});

fuzz_target!(|data: &[u8]| {
    let messages = rewrite_messages(data, usize::MAX);
    assert_eq!(rewrite_messages(data, data.len() % 7 + 1), messages);
    for line in &messages {
        assert_eq!(line.iter().position(|byte| *byte == b'\n'), Some(line.len() - 1));
        assert!(rewrite_messages(line, usize::MAX).contains(line));
    }
});
