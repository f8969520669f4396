#![doc = include_str!("../README.md")]

// Limits, errors and helpers.
mod error;
mod interface;
mod json_file;
mod limits;
mod mailbox;
mod os_text;
mod program;

// The variables of a rank.
mod environment;
mod rank_variables;

// What a gang runs, how its workers find it, and how it ended.
mod outcome;
mod pin;
mod plan;
mod progress;
mod secrets;
mod ticket;

// A command's standard input.
mod terminal;

mod input;

mod relay_protocol;

mod relay;

// The protocol between the controller and a worker.
mod channel;
mod connection;
mod message;

// The two sides.
mod controller;
mod worker;

pub use bounded_command::Stream;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use controller::fuzzing;
pub use controller::{Event, Gang, GangBuilder, Output, OutputMark};
pub use error::Error;
#[doc(hidden)]
pub use input::InputReader;
pub use input::{Input, InputMessage, InputWriter};
pub use interface::interface_address;
pub use outcome::{HungNode, Outcome, Problem};
pub use pin::Pin;
pub use plan::{Plan, PlanBuilder, Procs};
pub use progress::{GangProgress, NodeProgress, RankProgress};
pub use relay::Relay;
pub use secrets::Secrets;
pub use terminal::{Terminal, WindowSize};
pub use ticket::Ticket;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use worker::fuzzing::check_worker_input;
pub use worker::{visible_gpus, worker_args, worker_entry};
pub use {bootstrap_cred, worker_gate};
