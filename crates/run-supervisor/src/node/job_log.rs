//! The job's own messages.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line to the job's log, which is this process's stderr.
pub(super) fn log(message: &impl Display) {
    // One write, because the scheduler and the workers append to the same file.
    let _ = io::stderr().write_all(format!("openai4s job: {message}\n").as_bytes());
}
