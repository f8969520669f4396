//! The input is read as each file of a session server. Whatever is accepted survives a round trip.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| worker_session::fuzzing::files(input));
