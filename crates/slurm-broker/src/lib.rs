#![doc = include_str!("../README.md")]

mod broker;
mod error;
mod limits;
mod lookup;
mod rows;
mod site;
mod step;
mod submit;

pub use bounded_command::{Cancel, Captured, Stream};
pub use broker::Broker;
pub use error::Error;
pub use limits::{Capacity, SizeLimits};
pub use lookup::{Found, Job, Status, Wanted};
pub use site::{Controller, Node, Partition, UnavailableNode};
pub use step::StepOutput;
pub use submit::Submission;
pub use {slurm_argv, slurm_parse};
