#![doc = include_str!("../README.md")]

// Errors.
mod error;

// Checks on text, and quoting.
mod text;

// Checked values.
mod counts;
mod env_policy;
mod getopt;
mod ids;
mod script;

// Collections of those values.
mod env;
mod extra;

// One call to a tool.
mod invocation;

// The calls that act on existing jobs, or run inside one.
mod cancel;
mod launcher;
mod query;

// The specifications of jobs and steps.
mod job;
mod step;

pub use cancel::{Recipients, Signal, Targets};
pub use env::{Environment, ToolEnv};
pub use env_policy::EnvPolicy;
pub use error::{EnvError, SpecError};
pub use extra::{ExtraOptions, SrunOptions};
pub use ids::{ClusterName, JobName, JobRef, MpiPlugin};
pub use invocation::{Invocation, Tool};
pub use job::{
    Array, Dependency, GpuFlag, Gpus, JobSpec, JobSpecBuilder, Mebibytes, Memory, OutputFile,
    Sbatch,
};
pub use launcher::{Launcher, time_limit_command};
pub use query::{AccountingQuery, Columns, Marker, NodeQuery, QueueQuery, Show};
pub use script::{Script, Word};
pub use step::{StepSpec, StepSpecBuilder};
