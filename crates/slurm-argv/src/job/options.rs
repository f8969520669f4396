//! Arrays, dependencies and output files.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::str::FromStr;

use crate::error::{SpecError, require};
use crate::ids::JobRef;
use crate::text::{Text, digits, impl_string_conversions};

/// No site can have a higher index, or more tasks at once.
const MAX_INDEX: u32 = 4_000_000;

/// The tasks of an array, and how many may run at once. It parses from Slurm's own spelling, such
/// as `0-15:2,20%4`, with at most 64 KiB of indexes. No index is above 4,000,000.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    indexes: String,
    max_running: Option<u32>,
}
impl_string_conversions!(Array);

impl Array {
    /// Creates an array with one task for each of `indexes`.
    ///
    /// # Errors
    /// If the range is empty, or goes above 4,000,000.
    pub fn new(indexes: RangeInclusive<u32>) -> Result<Self, SpecError> {
        format!("{}-{}", indexes.start(), indexes.end()).parse()
    }

    /// Lets at most `count` tasks run at once.
    #[must_use]
    pub fn max_running(self, count: NonZeroU32) -> Self {
        Self { max_running: Some(count.get().min(MAX_INDEX)), ..self }
    }
}

impl FromStr for Array {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let number = |text| digits::<u32>(text).filter(|number| *number <= MAX_INDEX);
        let is_range = |range| {
            let Some((first, rest)) = str::split_once(range, '-') else {
                return number(range).is_some();
            };
            let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
            number(first).is_some() && number(first) <= number(last) && number(step) > Some(0)
        };
        let (indexes, limit) = text.split_once('%').map_or((text, None), |(a, b)| (a, Some(b)));
        let ok = indexes.len() <= 1 << 16
            && indexes.split(',').all(is_range)
            && limit.is_none_or(|limit| number(limit) > Some(0));
        require(ok, "array", "write rising indexes up to 4,000,000, as in 0-15:2,20%4")?;
        Ok(Self { indexes: indexes.to_owned(), max_running: limit.and_then(number) })
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.max_running {
            Some(limit) => f.pad(&format!("{}%{limit}", self.indexes)),
            None => f.pad(&self.indexes),
        }
    }
}

/// A condition for a job to start.
///
/// Slurm forgets a job a few minutes after it ends, and then ignores conditions on it. If the
/// outcome matters, also check it inside the dependent job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Dependency {
    /// That job has started, or was cancelled.
    After(JobRef),
    /// That job has ended in any way.
    AfterAny(JobRef),
    /// That job has succeeded.
    AfterOk(JobRef),
    /// That job has failed.
    AfterNotOk(JobRef),
    /// The task with the same index in that array has succeeded.
    AfterCorr(JobRef),
}

impl Dependency {
    fn parts(&self) -> (&'static str, &JobRef) {
        match self {
            Self::After(job) => ("after", job),
            Self::AfterAny(job) => ("afterany", job),
            Self::AfterOk(job) => ("afterok", job),
            Self::AfterNotOk(job) => ("afternotok", job),
            Self::AfterCorr(job) => ("aftercorr", job),
        }
    }

    pub(super) fn job(&self) -> &JobRef {
        self.parts().1
    }

    pub(super) fn condition(&self) -> String {
        let (kind, job) = self.parts();
        // Here Slurm reads `13+1` as a delay of a minute. Components start and end together.
        let id = job.local();
        format!("{kind}:{}", id.split('+').next().unwrap_or_default())
    }
}

/// A file for a job's output. An absolute path converts into one, and is taken literally.
///
/// On Slurm 26.05, a path with a backslash works only for a shell script that is submitted with
/// [`Sbatch`](crate::Sbatch).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct OutputFile {
    path: Text,
    after_job_id: Option<Text>,
}

impl<P: AsRef<Path>> From<P> for OutputFile {
    fn from(path: P) -> Self {
        Self { path: Text::new(path.as_ref()), after_job_id: None }
    }
}

impl OutputFile {
    /// Names the file `before`, the job's number and `after`, joined without separators. Each task
    /// of an array has its own number. Slurm cannot do this for a path that contains a backslash.
    ///
    /// `per_job("/logs/train-", ".out")` is `/logs/train-12.out` for job 12.
    pub fn per_job(before: impl AsRef<Path>, after: &str) -> Self {
        Self { path: Text::new(before.as_ref()), after_job_id: Some(Text::new(after)) }
    }

    pub(super) fn check(&self) -> Result<(), SpecError> {
        Text(self.pattern()).check_path("output file")?;
        let Some(after) = &self.after_job_id else { return Ok(()) };
        let ok = !self.path.bytes().contains(&b'\\') && !after.bytes().contains(&b'\\');
        require(ok, "output file", "a path with the job's id in it cannot have a backslash")
    }

    /// Returns the path if it has a backslash, which recent releases drop however it is escaped.
    pub(super) fn path_with_backslash(&self) -> Option<&OsStr> {
        self.path.bytes().contains(&b'\\').then_some(&self.path.0)
    }

    pub(super) fn pattern(&self) -> OsString {
        // A backslash anywhere turns `%` patterns off, and then `%%` would stay two characters.
        let special = if self.path.bytes().contains(&b'\\') { b'\\' } else { b'%' };
        let escape = |text: &Text| -> Vec<u8> {
            let repeat = |&byte: &u8| std::iter::repeat_n(byte, 1 + usize::from(byte == special));
            text.bytes().iter().flat_map(repeat).collect()
        };
        let mut pattern = escape(&self.path);
        if let Some(after) = &self.after_job_id {
            pattern.extend(b"%j");
            pattern.extend(escape(after));
        }
        OsString::from_vec(pattern)
    }
}
