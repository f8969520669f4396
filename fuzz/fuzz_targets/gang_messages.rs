//! The input is one connection's bytes, read as a worker reads them and as a controller does.
//! Messages do not depend on where the bytes are cut, and survive a round trip. A gang starts only
//! on a unanimous vote, ends exactly once, and loses none of the output that it accepted. It
//! restarts only after every node has drained and voted again.
//! The same bytes are also read as the input that a relay sends to its process.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    gang_run::fuzzing::orders(input);
    gang_run::fuzzing::reports(input);
    gang_run::fuzzing::reports_with_restarts(input);
    gang_run::fuzzing::relay_input(input);
});
