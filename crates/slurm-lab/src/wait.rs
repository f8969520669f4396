//! Polling for a condition in a test.

use std::thread;
use std::time::{Duration, Instant};

/// Calls `check` until it returns a value. Fails the test, naming `what`, after two minutes.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}
