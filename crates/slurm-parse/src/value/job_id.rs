use std::fmt;
use std::str::FromStr;

use super::error::ValueError;
use super::tasks::TaskSet;
use super::text::{number, pad, split_digits, strip_word};

/// A job id as Slurm prints it: `12`, `12_4`, `12_[3-5%2]` or `13+1`, with or without a step.
///
/// Ids sort by their numbers, and a job sorts before its steps.
///
/// ```
/// use slurm_parse::{JobId, StepId};
///
/// let id: JobId = "12_4.batch".parse()?;
/// assert_eq!((id.number(), id.task(), id.step()), (12, Some(4), Some(StepId::Batch)));
/// assert_eq!(id.without_step().to_string(), "12_4");
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    job: u32,
    part: IdSuffix,
    step: Option<StepId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum IdSuffix {
    Whole,
    Task(u32),
    Tasks(Box<TaskSet>),
    Het(u32),
}

/// The part of a step's id that follows the dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum StepId {
    /// `batch`: the job's script.
    Batch,
    /// `extern`: processes that join the job from outside, such as ssh sessions.
    Extern,
    /// `interactive`: the shell of salloc.
    Interactive,
    /// `TBD`: a step that has not been given its number yet.
    Pending,
    /// A step that srun started.
    Number(u32),
    /// `0+1`: one component of a heterogeneous step.
    Component {
        /// The step's number.
        step: u32,
        /// The component, from 0.
        offset: u32,
    },
}

impl JobId {
    /// The leading number: the job's, the array's or the heterogeneous job's.
    pub fn number(&self) -> u32 {
        self.job
    }

    /// The array task's index, as in `12_4`.
    pub fn task(&self) -> Option<u32> {
        if let IdSuffix::Task(task) = self.part { Some(task) } else { None }
    }

    /// The array tasks that share this record, as in `12_[3-5]`.
    pub fn task_set(&self) -> Option<&TaskSet> {
        if let IdSuffix::Tasks(tasks) = &self.part { Some(tasks) } else { None }
    }

    /// The component of a heterogeneous job, as in `13+1`.
    pub fn het_offset(&self) -> Option<u32> {
        if let IdSuffix::Het(offset) = self.part { Some(offset) } else { None }
    }

    /// The step, or `None` for the job itself.
    pub fn step(&self) -> Option<StepId> {
        self.step
    }

    /// The id of the job, task or component that this step belongs to.
    #[must_use]
    pub fn without_step(&self) -> Self {
        Self { step: None, ..self.clone() }
    }

    /// Reads an id that a table cut short. Only a step's name can be completed: `1234567.bat+`.
    fn from_prefix(text: &str) -> Option<Self> {
        let (job, start) = text.split_once('.').filter(|(job, _)| !job.ends_with('+'))?;
        let begins = |name| !start.is_empty() && strip_word(name, start).is_some();
        let &(step, _) = StepId::NAMED.iter().find(|(_, name)| begins(name))?;
        Some(Self { step: Some(step), ..job.parse().ok()? })
    }
}

impl TryFrom<String> for JobId {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

impl FromStr for JobId {
    type Err = ValueError;

    #[inline]
    fn from_str(text: &str) -> Result<Self, ValueError> {
        match number(text) {
            Some(job @ 1..) => Ok(Self::whole(job)),
            _ => Self::with_suffix(text),
        }
    }
}

impl JobId {
    /// `job` is not 0.
    #[inline]
    pub(crate) fn whole(job: u32) -> Self {
        Self { job, part: IdSuffix::Whole, step: None }
    }

    fn with_suffix(text: &str) -> Result<Self, ValueError> {
        let invalid =
            || ValueError::invalid(text, "a job id such as 12, 12_4, 12_[3-5], 13+1 or 12.batch");
        let (digits, rest) = split_digits(text);
        let job = number(digits).filter(|&job| job != 0).ok_or_else(invalid)?;

        if let Some(kept) = text.strip_suffix('+') {
            return Self::from_prefix(kept).ok_or_else(|| ValueError::truncated(text));
        }
        let (part, rest) = if let Some(list) = rest.strip_prefix("_[") {
            let (list, rest) = list.split_once(']').ok_or_else(|| {
                let listed = list.bytes().all(|b| b.is_ascii_digit() || b",-:%.".contains(&b));
                if listed { ValueError::truncated(text) } else { invalid() }
            })?;
            (IdSuffix::Tasks(Box::new(list.parse()?)), rest)
        } else if let Some(after) = rest.strip_prefix(['_', '+']) {
            let (digits, after) = split_digits(after);
            let index = number(digits).ok_or_else(invalid)?;
            (
                if rest.starts_with('_') { IdSuffix::Task(index) } else { IdSuffix::Het(index) },
                after,
            )
        } else {
            (IdSuffix::Whole, rest)
        };
        let step = match rest {
            "" => None,
            _ => Some(rest.strip_prefix('.').and_then(StepId::parse).ok_or_else(invalid)?),
        };
        Ok(Self { job, part, step })
    }
}

impl StepId {
    const NAMED: [(Self, &str); 4] = [
        (Self::Batch, "batch"),
        (Self::Extern, "extern"),
        (Self::Interactive, "interactive"),
        (Self::Pending, "TBD"),
    ];

    fn parse(text: &str) -> Option<Self> {
        let (digits, rest) = split_digits(text);
        if digits.is_empty() {
            let named = Self::NAMED.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
            return named.map(|&(step, _)| step);
        }
        Some(match rest {
            "" => Self::Number(number(digits)?),
            _ => {
                Self::Component { step: number(digits)?, offset: number(rest.strip_prefix('+')?)? }
            }
        })
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        match self {
            Self::Batch => f.write_str("batch"),
            Self::Extern => f.write_str("extern"),
            Self::Interactive => f.write_str("interactive"),
            Self::Pending => f.write_str("TBD"),
            Self::Number(step) => write!(f, "{step}"),
            Self::Component { step, offset } => write!(f, "{step}+{offset}"),
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        write!(f, "{}", self.job)?;
        match &self.part {
            IdSuffix::Whole => {}
            IdSuffix::Task(task) => write!(f, "_{task}")?,
            IdSuffix::Tasks(tasks) => write!(f, "_[{tasks}]")?,
            IdSuffix::Het(offset) => write!(f, "+{offset}")?,
        }
        self.step.map_or(Ok(()), |step| write!(f, ".{step}"))
    }
}
