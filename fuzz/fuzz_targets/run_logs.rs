//! A detached run's log and its index. An input with a NUL is an index and then a log, of which no
//! byte is invented. Any other is a list of steps, separated by `|`, that write a log as a gang
//! does. Each rank's exact bytes then come back.
#![no_main]

use run_supervisor::fuzzing::{check_any_log, check_written_log};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    match data.iter().position(|byte| *byte == 0) {
        Some(end) => check_any_log(&data[..end], &data[end + 1..]),
        None => {
            let steps = data.split(|byte| *byte == b'|').filter_map(<[u8]>::split_first);
            check_written_log(steps.map(|(letter, text)| (*letter, text)));
        }
    }
});
