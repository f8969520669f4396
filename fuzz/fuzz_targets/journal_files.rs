//! The small files beside the journal's entries: a key's owner, and an attached run's heartbeat.
//! A key never names a path outside the journal, and a damaged heartbeat is no error.
#![no_main]

use libfuzzer_sys::fuzz_target;

const ENTRY: &[u8] =
    include_bytes!("../../crates/run-supervisor/tests/supervisor/fixtures/sweep-job-entry");

fuzz_target!(|data: &[u8]| run_supervisor::fuzzing::check_side_files(ENTRY, data));
