//! Gloo's cards and headers round-trip, and an all-gather takes only the data that was sent.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| gloo_group::fuzzing::message(input));
