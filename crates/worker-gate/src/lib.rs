#![doc = include_str!("../README.md")]

mod dial;
mod door;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod gate;
mod hello;
mod judge;
mod link;
mod lobby;
mod spender;
mod tls;
mod visitor;

pub use bootstrap_cred;
pub use bounded_command::Cancel;
pub use dial::Dialer;
pub use error::{DialError, Error};
pub use gate::{Admission, Gate, GateBuilder};
pub use link::Link;
pub use tls::Fingerprint;
