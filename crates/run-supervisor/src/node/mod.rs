//! What runs inside a job. An attached run's controller shares the hosting of a gang.

mod job_log;
pub(crate) mod local_job;
pub(crate) mod network;
mod progress_writer;

pub(crate) mod gang_host;
mod requeue;

mod epilog;

mod launch;
mod sweep_job;
mod time_limit;

pub(crate) mod job;
