#![doc = include_str!("../README.md")]

// Slurm's tools, and the single values that they print.
mod tool;
mod value;

// What a tool answers on standard output and standard error, other than rows.
mod sbatch;
mod stderr;

// Rows, in every layout.
mod read;

// One result from all the rows of a job.
mod outcome;

/// The crate that defines the date and time in a [`Timestamp::Local`].
pub use jiff;
pub use outcome::{Outcome, Part};
pub use read::{Field, Property, ReadError, Reader, ReaderBuilder, Row};
pub use sbatch::Submitted;
pub use stderr::{ErrorClass, Stderr};
pub use tool::Tool;
pub use value::{
    Exit, HostList, HostName, Hosts, JobId, JobState, Memory, MemoryScope, NodeState, Reason,
    State, StateFlag, StepId, TaskSet, TimeSpan, Timestamp, Tres, ValueError, is_nothing,
};
