//! Limits that several modules share.

use std::time::Duration;

/// The most ranks on one node.
pub(crate) const MAX_PROCS: u32 = 256;

/// Bounds every configured wait, so that adding one to an `Instant` cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);
