//! What other threads send to the controller's driver.

use std::time::{Duration, Instant};

use worker_gate::Admission;

pub(super) enum DriverMessage {
    Admitted(Admission),
    JobStarted,
    Suspended(bool),
    TimeLimit {
        limit: Option<Duration>,
        overrun: Duration,
    },
    Stop,
    Kill,
    WorkersGone,
    Dismiss(Instant),
    /// An output writer has made room for more of a rank's output.
    Room {
        rank: u32,
        stream: usize,
        bytes: u32,
    },
    SinkFailed,
    SinkFlushed,
}
