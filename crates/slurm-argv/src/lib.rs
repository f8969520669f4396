#![doc = include_str!("../README.md")]

mod cancel;
mod counts;
mod env;
mod env_names;
mod error;
mod extra;
mod getopt;
mod ids;
mod invocation;
mod job;
mod launcher;
mod query;
mod script;
mod step;
mod text;

pub use cancel::{Recipients, Signal, Targets};
pub use env::{Environment, ToolEnv};
pub use env_names::{EnvError, EnvPolicy};
pub use error::SpecError;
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
