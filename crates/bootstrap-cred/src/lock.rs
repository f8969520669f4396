//! Waiting for a lock that another process holds.

use std::time::{Duration, Instant};
use std::{io, thread};

const MIN_BACKOFF: Duration = Duration::from_micros(50);
const MAX_BACKOFF: Duration = Duration::from_millis(4);

/// Returns `true` if `try_lock` succeeded within `timeout`. It polls, because a blocking lock would
/// wait for ever on a suspended process.
pub(crate) fn acquire(
    timeout: Duration,
    mut try_lock: impl FnMut() -> io::Result<bool>,
) -> io::Result<bool> {
    let (start, mut backoff) = (Instant::now(), MIN_BACKOFF);
    while !try_lock()? {
        if start.elapsed() >= timeout {
            return Ok(false);
        }
        thread::sleep(backoff);
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
    Ok(true)
}
