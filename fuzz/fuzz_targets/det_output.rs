//! What det and the node print: no field outside the allowlist has any effect, an accepted ssh
//! command cannot add to our ssh configuration, and det's quoting makes a round trip.
#![no_main]

use det_shell::fuzzing;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    fuzzing::list(bytes);
    fuzzing::ssh_command(bytes);
    fuzzing::message(bytes);
    fuzzing::quoting(&String::from_utf8_lossy(bytes).split('\n').collect::<Vec<_>>());
});
