#![doc = include_str!("../README.md")]

mod outcome;
mod read;
mod sbatch;
mod stderr;
mod value;

/// The crate of the date and time in a [`Timestamp::Local`].
pub use jiff;
pub use outcome::{Outcome, Part};
pub use read::{Field, Property, ReadError, Reader, ReaderBuilder, Row};
pub use sbatch::Submitted;
pub use stderr::{ErrorClass, Stderr};
pub use value::{
    Exit, HostList, HostName, Hosts, JobId, JobState, Memory, MemoryScope, NodeState, Reason,
    State, StateFlag, StepId, TaskSet, TimeSpan, Timestamp, Tres, ValueError, is_nothing,
};

/// The program that printed a text. The same word can mean different things to two of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tool {
    /// `sacct`, or slurmrestd's `/slurmdb` replies.
    Sacct,
    /// `sbatch`.
    Sbatch,
    /// `scancel`.
    Scancel,
    /// `scontrol`.
    Scontrol,
    /// `sinfo`.
    Sinfo,
    /// `squeue`, or slurmrestd's `/slurm` replies.
    Squeue,
    /// `srun`.
    Srun,
}
