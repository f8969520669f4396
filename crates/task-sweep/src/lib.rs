#![doc = include_str!("../README.md")]

// Values and helpers.
mod error;
mod limits;
mod text;

// What a user asks for, and is told.
mod list;
mod sweep;
mod task;

// The rules, which do no I/O, and then the files.
mod model;

mod store;

// What runs inside a job, and what reads a sweep from outside.
mod job;
mod task_output;
mod tasks;

mod folder;

#[cfg(test)]
mod simulation;

pub use bounded_command::Stream;
pub use error::Error;
pub use folder::SweepFolder;
pub use job::setup::{JobExit, JobSetup, Slot};
pub use list::task_list::TaskList;
pub use sweep::{Slots, Sweep};
pub use task::{Task, TaskCounts, TaskState};
pub use task_output::TaskOutput;
pub use tasks::Tasks;
