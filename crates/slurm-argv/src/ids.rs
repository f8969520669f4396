//! The names by which jobs and clusters are addressed.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use crate::error::{SpecError, require};
use crate::text::{digits, impl_string_conversions, is_plain};

macro_rules! impl_name_traits {
    ($type:ty) => {
        impl $type {
            /// Returns the name as text.
            #[must_use]
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $type {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl_string_conversions!($type);
    };
}

/// A job's name: 1 to 180 ASCII letters, digits or `_.:@-`.
///
/// Include a unique token in the name, so that you can find the job if sbatch's reply is lost.
/// Accounting always stores the name, but seldom the comment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobName(String);
impl_name_traits!(JobName);

impl FromStr for JobName {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        let rule = "use 1 to 180 ASCII letters, digits or `_.:@-`";
        require(is_plain(name, 180, b"_.:@-"), "job name", rule)?;
        Ok(Self(name.to_owned()))
    }
}

/// The name of one cluster at a site that has several. It is never a list, and never `all`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClusterName(String);
impl_name_traits!(ClusterName);

impl FromStr for ClusterName {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        // Slurm reads `-1` as `all`.
        let many = name.eq_ignore_ascii_case("all") || name.starts_with('-');
        let rule = "name one cluster, in 1 to 64 ASCII letters, digits or `_.-`";
        require(is_plain(name, 64, b"_.-") && !many, "cluster name", rule)?;
        Ok(Self(name.to_owned()))
    }
}

/// The name of one of Slurm's MPI plugins, such as `pmi2`, `pmix` or `none`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MpiPlugin(String);
impl_name_traits!(MpiPlugin);

impl FromStr for MpiPlugin {
    type Err = SpecError;

    fn from_str(name: &str) -> Result<Self, SpecError> {
        // For `list`, srun prints the plugins and exits with 0.
        let ok = is_plain(name, 64, b"_.-") && !name.eq_ignore_ascii_case("list");
        require(ok, "MPI plugin", "name one plugin, such as pmi2 or pmix")?;
        Ok(Self(name.to_owned()))
    }
}

/// The id of a job: `12`, the array task `12_4`, or the component `13+1` of a heterogeneous job. It
/// ends in `;cluster` if the job is not on the default cluster.
///
/// ```
/// let job: slurm_argv::JobRef = "12_4;north".parse()?;
/// assert_eq!((job.number(), job.task()), (12, Some(4)));
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobRef {
    cluster: Option<ClusterName>,
    number: NonZeroU32,
    part: JobPart,
}
impl_string_conversions!(JobRef);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum JobPart {
    Whole,
    Task(u32),
    Component(u32),
}

/// Slurm reads the highest values of a number as "unset" or "all".
const FIRST_SENTINEL: u32 = 0xffff_fff0;

const INVALID_JOB: SpecError = SpecError::Invalid {
    field: "job id",
    rule: "write a number above zero, as in 12, 12_4, 13+1 or 12;cluster",
};

impl JobRef {
    /// Creates the id of the whole job with this number, on the default cluster.
    ///
    /// # Errors
    /// If no job can have that number.
    pub fn new(number: u32) -> Result<Self, SpecError> {
        let number = NonZeroU32::new(number).filter(|number| number.get() < FIRST_SENTINEL);
        Ok(Self { cluster: None, number: number.ok_or(INVALID_JOB)?, part: JobPart::Whole })
    }

    fn with_task(self, index: u32) -> Result<Self, SpecError> {
        (index < FIRST_SENTINEL)
            .then_some(Self { part: JobPart::Task(index), ..self })
            .ok_or(INVALID_JOB)
    }

    fn with_component(self, offset: u32) -> Result<Self, SpecError> {
        let part = JobPart::Component(offset);
        (offset < FIRST_SENTINEL).then_some(Self { part, ..self }).ok_or(INVALID_JOB)
    }

    /// Returns the same id on `cluster`, or on the default cluster for `None`.
    #[must_use]
    pub fn on_cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Returns the number that sbatch printed.
    #[must_use]
    pub fn number(&self) -> u32 {
        self.number.get()
    }

    /// Returns the cluster, or `None` for the default cluster.
    #[must_use]
    pub fn cluster(&self) -> Option<&ClusterName> {
        self.cluster.as_ref()
    }

    /// Returns `true` if this is a whole job, and not one task or component of a job.
    #[must_use]
    pub fn is_whole(&self) -> bool {
        self.part == JobPart::Whole
    }

    /// Returns the index, if this is one task of an array.
    #[must_use]
    pub fn task(&self) -> Option<u32> {
        if let JobPart::Task(index) = self.part { Some(index) } else { None }
    }

    /// Returns the offset, if this is one component of a heterogeneous job.
    #[must_use]
    pub fn het_offset(&self) -> Option<u32> {
        if let JobPart::Component(offset) = self.part { Some(offset) } else { None }
    }

    /// The id without its cluster, as Slurm's tools take it.
    pub(crate) fn local(&self) -> String {
        match self.part {
            JobPart::Whole => self.number.to_string(),
            JobPart::Task(index) => format!("{}_{index}", self.number),
            JobPart::Component(offset) => format!("{}+{offset}", self.number),
        }
    }
}

impl FromStr for JobRef {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (id, cluster) = match text.split_once(';') {
            Some((id, cluster)) => (id, Some(cluster.parse()?)),
            None => (text, None),
        };
        let number = |text| digits(text).ok_or(INVALID_JOB);
        let job = if let Some((job, index)) = id.split_once('_') {
            Self::new(number(job)?)?.with_task(number(index)?)?
        } else if let Some((job, offset)) = id.split_once('+') {
            Self::new(number(job)?)?.with_component(number(offset)?)?
        } else {
            Self::new(number(id)?)?
        };
        Ok(job.on_cluster(cluster))
    }
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cluster {
            Some(cluster) => f.pad(&format!("{};{cluster}", self.local())),
            None => f.pad(&self.local()),
        }
    }
}
