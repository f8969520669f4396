//! The result of a launch.

use crate::error::Error;
use crate::release::Release;

/// The result of a launch. Check both fields, because the payload can succeed while the release of
/// the shell fails.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct Report {
    /// The payload's exit code, or 128 plus the number of the signal that killed it. It is an error
    /// if the payload did not start or did not finish.
    pub result: Result<u8, Error>,
    /// Whether the shell was released.
    pub release: Release,
}
