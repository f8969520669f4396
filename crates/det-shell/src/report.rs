//! The result of a launch.

use crate::error::Error;
use crate::release::Release;

/// How a launch ended. Look at both fields: a payload can succeed and its shell not be released.
#[derive(Debug)]
#[must_use]
#[non_exhaustive]
pub struct Report {
    /// The payload's exit code, or 128 plus the signal that killed it; or why it has neither.
    pub result: Result<u8, Error>,
    /// What became of the shell.
    pub release: Release,
}
