//! The end of all sessions that runs in the service.

// The thread that follows the runs.
mod executor;

// One session, and all of them.
pub(crate) mod slot;

mod registry;

// Who may connect.
mod admission;

// The port and the threads.
mod runtime;

// What users hold.
pub(crate) mod session;

pub(crate) mod session_server;

pub(crate) mod builder;
