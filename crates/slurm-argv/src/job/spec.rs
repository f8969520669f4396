//! A batch job whose fields have been checked.

use super::fields::JobFields;
use crate::error::SpecError;
use crate::ids::{ClusterName, JobName};
use crate::text::impl_validated_serde;

/// A batch job whose options have been checked. Render it with [`Sbatch`](crate::Sbatch).
///
/// ```
/// use slurm_argv::{JobSpec, Script};
///
/// let script = Script::command(["python", "train.py"])?;
/// let job = JobSpec::builder("train-7f3a".parse()?, script).partition("gpu").build()?;
/// assert_eq!(job.name().as_str(), "train-7f3a");
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec(pub(super) JobFields);
impl_validated_serde!(JobSpec, JobFields, |spec| &spec.0, Self::new);

impl JobSpec {
    pub(super) fn new(fields: JobFields) -> Result<Self, SpecError> {
        fields.check()?;
        Ok(Self(fields))
    }

    /// Returns the job's name.
    #[must_use]
    pub fn name(&self) -> &JobName {
        &self.0.name
    }

    /// Returns the cluster, or `None` for the default cluster.
    #[must_use]
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.0.cluster.as_ref()
    }
}
