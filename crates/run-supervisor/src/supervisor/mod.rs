//! The public calls. Those that wait are subscribers of the reconciler.

mod prune;

pub(crate) mod runs;

mod snapshot;

pub(crate) mod builder;
mod describe;
mod details;
mod exec;
pub(crate) mod logs;
mod rerun;
mod resolve;
mod start;
mod watch;
