//! PyTorch's `TCPStore`: the table of keys and values at which the ranks meet.

mod client;
pub(crate) mod request;
mod server;
pub(crate) mod table;

pub(crate) use client::Client;
pub(crate) use server::Server;
