//! Limits that both the checks and their error messages use.

use std::time::Duration;

/// The longest lifetime that [`Authority::issue`](crate::Authority::issue) accepts: 30 days.
pub const MAX_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// The most bytes in an allocation id.
pub(crate) const MAX_ALLOCATION_LEN: usize = 1024;
