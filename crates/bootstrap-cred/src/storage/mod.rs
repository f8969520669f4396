//! Where the secret and the fence are stored.

// The trait, and the lock between hosts.
mod host_lock;
pub(crate) mod interface;

// The implementations.
pub(crate) mod folder;
pub(crate) mod memory;
