//! A batch job: what it requests, the rules between its fields, and its call to sbatch.

// The values of single options.
mod options;
mod resources;

// The fields of a job, and the rules between them.
mod fields;

mod check;

// The checked job, and how it is built.
mod spec;

mod builder;

// The calls to sbatch.
mod render;
mod sbatch;

pub use builder::JobSpecBuilder;
pub use options::{Array, Dependency, OutputFile};
pub use resources::{GpuFlag, Gpus, Mebibytes, Memory};
pub use sbatch::Sbatch;
pub use spec::JobSpec;
