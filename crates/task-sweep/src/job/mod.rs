//! What runs inside a job.

mod log_writer;
pub(crate) mod setup;
pub(crate) mod survivors;

mod processes;

pub(crate) mod run;
