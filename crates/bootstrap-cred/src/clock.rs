//! A clock that tests can replace.

use std::time::{SystemTime, UNIX_EPOCH};

/// A source of the current time. Any `Fn() -> SystemTime` is a clock, and the default is
/// [`SystemTime::now`].
pub trait Clock: Send + Sync + 'static {
    /// Returns the current time. It may jump forwards or backwards between calls.
    fn now(&self) -> SystemTime;
}

impl<F: Fn() -> SystemTime + Send + Sync + 'static> Clock for F {
    fn now(&self) -> SystemTime {
        self()
    }
}

/// Converts a time to Unix seconds, as credentials store it.
pub(crate) fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
