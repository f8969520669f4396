#![doc = include_str!("../README.md")]

mod sync;

// Errors, and the reasons for which a stream ends.
mod error;

// The wire format and the rules of a stream, which do no I/O.
mod frame;

mod protocol;

// The files of both ends.
mod store;

// Sockets, and the thread that watches them.
mod transport;

mod stream;

// The two ends.
mod worker;

mod server;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use error::Error;
pub use run_supervisor;
pub use server::builder::SessionServerBuilder;
pub use server::session::Session;
pub use server::session_server::SessionServer;
pub use server::slot::Continuity;
pub use stream::SessionStream;
pub use worker::direct::connect_worker;
pub use worker::entry::{WorkerIo, worker_entry};
