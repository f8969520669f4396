//! The sizes and durations of the command line. Each has a unit, does not depend on letter case,
//! and reads the same when it is written in MiB or seconds. No size is rounded down.
#![no_main]

#[path = "../../crates/openai4s-cluster-cli/src/runs/units.rs"]
mod units;

use units::{duration, mebibytes};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let is_bare = text.parse::<f64>().is_ok();
    assert_eq!(mebibytes(text).ok(), mebibytes(&text.to_ascii_uppercase()).ok());
    if let Ok(size) = mebibytes(text) {
        assert!(
            !is_bare
                && (size.get() >= 10_u64.pow(18) || mebibytes(&format!("{size}M")) == Ok(size))
        );
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
        let power = "KMGT".find(&unit[..1].to_ascii_uppercase()).unwrap() as i32 - 1;
        let (exact, size) =
            (number.parse::<f64>().unwrap() * 1024_f64.powi(power), size.get() as f64);
        assert!(size >= exact * (1.0 - 1e-12) && size <= exact * (1.0 + 1e-12) + 1.0);
    }
    assert_eq!(duration(text).ok(), duration(&text.to_ascii_uppercase()).ok());
    if let Ok(span) = duration(text) {
        assert!(!is_bare);
        assert_eq!(duration(&format!("{}s", span.as_secs())).unwrap().as_secs(), span.as_secs());
    }
});
