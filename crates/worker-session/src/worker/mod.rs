//! The end of a session that runs on the node.

pub(crate) mod dial;

mod bridge;
pub(crate) mod direct;

pub(crate) mod entry;
