//! A batch job: what it asks for, the rules between its fields, and its call to sbatch.

mod builder;
mod check;
mod fields;
mod render;
mod resources;
mod sbatch;
mod values;

pub use builder::JobSpecBuilder;
pub(crate) use check::MAX_TIME;
pub use resources::{GpuFlag, Gpus, Mebibytes, Memory};
pub use sbatch::Sbatch;
pub use values::{Array, Dependency, OutputFile};

use self::fields::Fields;
use crate::text::serde_through;
use crate::{ClusterName, JobName, Script};

/// A batch job that can be rendered for sbatch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec(Fields);
serde_through!(JobSpec, Fields, |spec| &spec.0, Fields::check);

impl JobSpec {
    /// A job on one node that is never requeued. What you do not set is left to the site.
    pub fn builder(name: JobName, script: Script) -> JobSpecBuilder {
        JobSpecBuilder(Fields::new(name, script))
    }

    /// The job's name.
    #[must_use]
    pub fn name(&self) -> &JobName {
        &self.0.name
    }

    /// The cluster, unless it is the default one.
    #[must_use]
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.0.cluster.as_ref()
    }
}
