//! Carries a snapshot's folder from the client to the server, as a tar archive.

pub(crate) mod pack;
pub(crate) mod unpack;
