#![doc = include_str!("../README.md")]

mod limits;

mod error;

// What both ends share.
mod protocol;
mod sync;
mod upload;

mod transport;

// The two ends.
mod client;
mod server;

pub use client::call::Call;
pub use client::follow::Subscription;
pub use client::remote::{Remote, RemoteBuilder};
pub use client::settings::Notice;
pub use client::submit::RerunOptions;
pub use error::Error;
pub use openai4s_cluster;
pub use protocol::method::RemoteWarning;
pub use server::serve::Server;
#[doc(hidden)]
pub use server::site::Site;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
