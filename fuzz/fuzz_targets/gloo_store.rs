//! The store's requests round-trip, and its table answers as a plain map would.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| gloo_group::fuzzing::store(input));
