#![doc = include_str!("../README.md")]

// The wire: the handshake lines and the connection.
mod hello;
mod link;

// Admission decisions, without I/O.
mod admission_state;

// Errors and TLS settings.
mod error;
mod tls;

// The parts of the listening side.
mod accept_queue;
mod handshake;
mod verifier;

// The gate's event loop.
mod acceptor;

mod listener;

// The two ends that users start from.
mod dial;
mod gate;

#[doc(hidden)]
pub mod policy_gate;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use accept_queue::Admission;
pub use bootstrap_cred;
pub use bounded_command::Cancel;
pub use dial::Dialer;
pub use error::{DialError, Error};
pub use gate::{Gate, GateBuilder};
pub use link::Link;
pub use tls::Fingerprint;
