//! What a worker reads on its node: a rank's PMI requests, `/proc`, and the environment that the
//! scheduler and the setup lines leave. Only an abort counts as one, a program's name does not
//! change its measured usage, and no variable changes a rank's number.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| gang_run::check_worker_input(input));
