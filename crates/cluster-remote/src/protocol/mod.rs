//! The messages of the protocol, and their encoding as JSON Lines. No I/O.

pub(crate) mod exact;
pub(crate) mod lines;

pub(crate) mod method;

pub(crate) mod message;
