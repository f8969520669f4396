//! An accepted launch configuration keeps its rules. A refusal names a line of the file, and is
//! safe to print.
#![no_main]

use det_shell::{Config, fuzzing};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| match Config::parse(text, "/lab/launch.toml") {
    Ok(config) => fuzzing::config(&config),
    Err(error) => {
        let line = error.location().unwrap().line;
        assert!((1..=text.replace("\r\n", "\n").split(['\r', '\n']).count()).contains(&line));
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
});
