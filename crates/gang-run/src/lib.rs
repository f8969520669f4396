#![doc = include_str!("../README.md")]

mod channel;
mod controller;
mod environment;
mod error;
mod interface;
mod mailbox;
mod message;
mod os_text;
mod outcome;
mod pin;
mod plan;
mod secrets;
mod stored;
mod ticket;
mod wire;
mod worker;

pub use bounded_command::Stream;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use controller::fuzzing;
pub use controller::{Event, Gang, GangBuilder, Output};
pub use error::Error;
pub use interface::interface_address;
pub use outcome::{Outcome, Problem};
pub use pin::Pin;
pub use plan::{Plan, PlanBuilder, Procs};
pub use secrets::Secrets;
pub use ticket::Ticket;
pub use worker::{worker_args, worker_entry};
pub use {bootstrap_cred, worker_gate};

/// Bounds every configured wait, so that adding one to an `Instant` cannot overflow.
const FOREVER: std::time::Duration = std::time::Duration::from_secs(100 * 365 * 86_400);
