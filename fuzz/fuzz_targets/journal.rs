//! The journal's entries: one that is read is written back without loss, and no changed byte passes.
#![no_main]

use libfuzzer_sys::fuzz_target;
use run_supervisor::fuzzing::rewrite_entry;

fuzz_target!(|data: &[u8]| {
    rewrite_entry(data);
    // With a true checksum, so that mutations reach the reader behind it.
    let body = data.splitn(2, |byte| *byte == b'\n').last().unwrap_or_default();
    let version = if data.starts_with(b"openai4s-run 2") { 2 } else { 1 };
    let header = format!("openai4s-run {version} {:08x}\n", crc32fast::hash(body));
    let entry = [header.as_bytes(), body].concat();
    let Some(written) = rewrite_entry(&entry) else { return };
    assert_eq!(rewrite_entry(&written).as_ref(), Some(&written));

    let mut damaged = written;
    let at = crc32fast::hash(data) as usize % damaged.len();
    damaged[at] ^= 1 << (data.len() % 8);
    assert_eq!(rewrite_entry(&damaged), None, "a flipped bit at {at} passed");
});
