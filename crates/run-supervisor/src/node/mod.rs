//! What runs inside a job.

pub(crate) mod gang_host;
pub(crate) mod job;
pub(crate) mod launch;
pub(crate) mod network;
