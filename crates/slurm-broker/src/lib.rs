#![doc = include_str!("../README.md")]

// Errors.
mod error;

// Finding a tool and running it within bounds.
mod broker;

// Running a query and reading its rows.
mod rows;

// The operations.
mod lookup;
mod pending;
mod site;
mod step;
mod submit;

// What builds on those operations.
mod begin_find;
mod limits;

#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;

pub use begin_find::PendingFind;
pub use bounded_command::{Cancel, Captured, Stream};
pub use broker::Broker;
pub use error::Error;
pub use limits::{Capacity, SizeLimits};
pub use lookup::{Found, Job, Status, Wanted};
pub use pending::PendingJob;
pub use site::{Controller, Node, Partition, UnavailableNode};
pub use step::StepOutput;
pub use submit::Submission;
pub use {slurm_argv, slurm_parse};
