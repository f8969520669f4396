//! A state file that is taken holds what a second JSON reader sees, and survives being rewritten.
#![no_main]

use bootstrap_cred::fuzzing::reread_python_state;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(rewritten) = reread_python_state(data) else { return };
    assert_eq!(reread_python_state(&rewritten).as_ref(), Some(&rewritten));

    let mut given: Value = serde_json::from_slice(data).unwrap();
    for expiry in given["consumed"].as_object_mut().unwrap().values_mut() {
        *expiry = expiry.as_f64().unwrap().into();
    }
    let understood: Value = serde_json::from_slice(&rewritten).unwrap();
    for key in ["consumed", "epochs"] {
        assert_eq!(understood[key], given[key]);
    }
});
