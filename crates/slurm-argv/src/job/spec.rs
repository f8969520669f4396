//! A batch job whose fields have been checked.

use super::fields::JobFields;
use crate::error::SpecError;
use crate::ids::{ClusterName, JobName};
use crate::text::impl_validated_serde;

/// A batch job that can be rendered for sbatch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSpec(pub(super) JobFields);
impl_validated_serde!(JobSpec, JobFields, |spec| &spec.0, Self::new);

impl JobSpec {
    pub(super) fn new(fields: JobFields) -> Result<Self, SpecError> {
        fields.check()?;
        Ok(Self(fields))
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
