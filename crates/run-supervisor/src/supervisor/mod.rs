//! The public calls. Those that wait are subscribers of the reconciler.

mod prune;

pub(crate) mod runs;

pub(crate) mod builder;
mod describe;
mod exec;
mod logs;
mod start;
mod watch;
