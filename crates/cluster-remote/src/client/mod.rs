//! The end of a connection that runs on the user's machine.

// One connection, from the ssh command to the calls on it.
mod diagnosis;
pub(crate) mod settings;

mod ssh;

mod install;

mod connection;

mod login;
mod stdin;

// Connecting again, and repeating calls.
mod link;

pub(crate) mod call;

// The public calls.
pub(crate) mod remote;

mod attached;
pub(crate) mod follow;
pub(crate) mod submit;
