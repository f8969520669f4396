//! Reads times and durations that are written as seconds, to the nearest millisecond.

use std::time::{Duration, SystemTime};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

fn from_seconds<E: Error>(seconds: f64) -> Result<Duration, E> {
    if seconds < 0.0 {
        return Err(E::custom("a number of seconds cannot be negative"));
    }
    Ok(Duration::from_millis((seconds * 1000.0).round() as u64))
}

fn since_1970<E: Error>(span: Duration) -> Result<SystemTime, E> {
    SystemTime::UNIX_EPOCH.checked_add(span).ok_or_else(|| E::custom("the time is out of range"))
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    from_seconds(f64::deserialize(from)?)
}

pub(crate) fn optional_duration<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    Option::deserialize(from)?.map(from_seconds).transpose()
}

pub(crate) fn time<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
    since_1970(duration(from)?)
}

pub(crate) fn optional_time<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<SystemTime>, D::Error> {
    optional_duration(from)?.map(since_1970).transpose()
}
