//! The input is one connection's bytes, read as a session's worker reads them and as its service
//! does. The result does not depend on where the bytes are cut, and memory stays within the window.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| worker_session::fuzzing::frames(input));
