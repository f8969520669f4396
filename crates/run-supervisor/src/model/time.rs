//! Time as the journal stores it.

use std::time::{Duration, SystemTime};

/// A time in milliseconds since 1970, or a span in milliseconds.
pub(crate) type Millis = u64;

/// How long a shared file system may take to show one host what another has written.
pub(crate) const FILE_LAG: Millis = 65_000;

pub(crate) fn to_system_time(time: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time)
}

pub(crate) fn millis(span: Duration) -> Millis {
    Millis::try_from(span.as_millis()).unwrap_or(Millis::MAX)
}
