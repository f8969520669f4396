//! A record is its own canonical form, and agrees with what `serde_json` reads and writes.
#![no_main]

use gloo_frame::{Capacity, Record};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let ours = Record::from_json(text, Capacity::MAX);
    let theirs = serde_json::from_str::<Value>(text);
    if let Ok(record) = &ours {
        assert!(theirs.is_ok());
        assert_eq!(Record::from_json(record.as_str(), Capacity::MAX), ours);
        let mut value: Value = serde_json::from_str(record.as_str()).unwrap();
        value.sort_all_objects();
        assert_eq!(value.to_string(), record.as_str());
    }
    // `serde_json` reads `-0` as a float, and drops all but the last value of a repeated key.
    if let Ok(value) = theirs
        && !text.contains("-0")
    {
        match (ours, Record::new(&value, Capacity::MAX)) {
            (Ok(ours), through_value) => assert_eq!(Ok(ours), through_value),
            (Err(_), Ok(record)) => assert!(record.as_str().matches(':').count() < colons(text)),
            (Err(_), Err(_)) => {}
        }
    }
});

/// A text that lost a map's entry has more colons than its record.
fn colons(text: &str) -> usize {
    text.matches(':').count() + text.to_lowercase().matches("\\u003a").count()
}
