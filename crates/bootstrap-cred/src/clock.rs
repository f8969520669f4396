//! The time, as an argument.

use std::time::{SystemTime, UNIX_EPOCH};

/// Tells the time of day. Any `Fn() -> SystemTime` is a clock; the default is [`SystemTime::now`].
pub trait Clock: Send + Sync + 'static {
    /// The present moment. It may step in either direction.
    fn now(&self) -> SystemTime;
}

impl<F: Fn() -> SystemTime + Send + Sync + 'static> Clock for F {
    fn now(&self) -> SystemTime {
        self()
    }
}

/// The time as credentials spell it.
pub(crate) fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
