//! Carries a stream over one TLS connection after another.

mod connection;
pub(crate) mod endpoint;
mod poller;

pub(crate) mod channel;

pub(crate) mod event_loop;
