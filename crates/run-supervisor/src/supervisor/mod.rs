//! The public calls. Those that wait are subscribers of the reconciler.

mod input_lease;
mod prune;

pub(crate) mod runs;

mod snapshot;

pub(crate) mod builder;
mod describe;
pub(crate) mod details;
pub(crate) mod exec;
pub(crate) mod logs;
mod rerun;
mod resolve;
mod start;
mod status;
mod tasks;
mod watch;
