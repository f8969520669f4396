//! The numbers that both ends of a connection must agree on.

use std::time::Duration;

/// It changes only if an older peer would misread a message. New methods do not change it.
pub(crate) const PROTOCOL_VERSION: u32 = 1;
/// The longest line, without its newline.
pub(crate) const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// The most bytes of output or input in one message, and the usual size of a batch of rows.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;
/// How many items or inputs of one call may be sent before the first is acknowledged.
pub(crate) const WINDOW: usize = 32;
/// How long an end may have nothing to send before it sends a ping.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(5);
