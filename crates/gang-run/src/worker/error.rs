//! How a worker reports its own failure.

use std::io::{self, Write};

/// Why a worker exits without having been dismissed, as it says on its stderr.
pub(super) type WorkerError = String;

pub(super) fn print_error(error: &str) {
    // One write, because the workers of a job share a log.
    let _ = io::stderr().write_all(format!("openai4s worker: {error}\n").as_bytes());
}

pub(super) fn system_error(error: io::Error) -> WorkerError {
    format!("cannot create a process, a thread or a file: {error}; check the job's limits")
}
