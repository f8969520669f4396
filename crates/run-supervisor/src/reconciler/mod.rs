//! Brings runs up to date.
//!
//! The engine does the I/O for one run. The reconciler knows which runs are watched and when each
//! is due, and looks all of those up in one call. The driver runs the reconciler on a thread, and
//! passes its updates to subscribers. A survey takes the same steps once, on the caller's thread.

pub(crate) mod engine;
pub(crate) mod schedule;
pub(crate) mod update;

mod advance;
mod cancel;
mod observe;
mod submit;
mod sweep;
mod sweep_start;

mod register;
mod shared;

mod settle;
mod watched;

mod watch_list;

pub(crate) mod survey;
pub(crate) mod tick;

pub(crate) mod driver;

pub(crate) mod inbox;
