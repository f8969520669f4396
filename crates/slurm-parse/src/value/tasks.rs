use std::fmt;
use std::str::FromStr;

use super::error::ValueError;
use super::text::{number, pad, strip_word};

/// The largest `MaxArraySize` that Slurm accepts.
const MAX_TASKS: u64 = 4_000_001;

/// A set of array tasks, such as the text between the brackets of `12_[1,5-9:2%4]`.
///
/// It also accepts the hexadecimal mask that the database stores, such as `0x1C`. A list that ends
/// in `...` is [`ValueError::Truncated`]. The limit is Slurm's own: 4,000,001 tasks.
///
/// ```
/// let tasks: slurm_parse::TaskSet = "1,5-9:2%4".parse()?;
/// assert_eq!(tasks.iter().collect::<Vec<_>>(), [1, 5, 7, 9]);
/// assert_eq!(tasks.max_running(), Some(4));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskSet {
    runs: Vec<Run>,
    max_running: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Run {
    first: u32,
    last: u32,
    stride: u32,
}

impl TaskSet {
    /// The task numbers, in the order printed.
    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.stride as usize))
    }

    /// How many tasks there are: at least one.
    pub fn count(&self) -> u64 {
        self.runs.iter().map(|run| u64::from((run.last - run.first) / run.stride) + 1).sum()
    }

    /// Returns `true` if the task is in the set.
    pub fn contains(&self, task: u32) -> bool {
        let holds = |run: &Run| {
            (run.first..=run.last).contains(&task) && (task - run.first).is_multiple_of(run.stride)
        };
        self.runs.iter().any(holds)
    }

    /// How many tasks may run at once: the number after `%`.
    pub fn max_running(&self) -> Option<u32> {
        self.max_running
    }
}

impl Run {
    fn parse(text: &str) -> Option<Self> {
        let Some((first, rest)) = text.split_once('-') else {
            return number(text).map(|task| Self { first: task, last: task, stride: 1 });
        };
        let (last, stride) = rest.split_once(':').unwrap_or((rest, "1"));
        let run = Self { first: number(first)?, last: number(last)?, stride: number(stride)? };
        (run.first <= run.last && run.stride > 0).then_some(run)
    }

    fn from_mask(mask: &str) -> Option<Vec<Self>> {
        let mut runs: Vec<Self> = Vec::new();
        for (base, digit) in (0_u32..).step_by(4).zip(mask.chars().rev()) {
            let bits = digit.to_digit(16)?;
            for task in (0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| base + bit) {
                match runs.last_mut() {
                    Some(run) if run.last + 1 == task => run.last = task,
                    _ => runs.push(Self { first: task, last: task, stride: 1 }),
                }
            }
        }
        (!runs.is_empty()).then_some(runs)
    }
}

impl FromStr for TaskSet {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let invalid = || ValueError::invalid(text, "a list of array tasks such as 1,5-9:2%4");
        let too_large = || ValueError::too_large(text, "4,000,001 array tasks");
        let (list, max_running) = match text.split_once('%') {
            Some((list, limit)) => (list, Some(number(limit).ok_or_else(invalid)?)),
            None => (text, None),
        };
        if list.ends_with("...") {
            return Err(ValueError::truncated(text));
        }
        let runs = match strip_word(list, "0x") {
            Some(mask) if mask.len() as u64 > MAX_TASKS.div_ceil(4) => return Err(too_large()),
            Some(mask) => Run::from_mask(mask),
            None => list.split(',').map(Run::parse).collect(),
        };
        let set = Self { runs: runs.ok_or_else(invalid)?, max_running };
        if set.count() > MAX_TASKS { Err(too_large()) } else { Ok(set) }
    }
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() {
            return pad(self, f);
        }
        for (index, Run { first, last, stride }) in self.runs.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match stride {
                1 if first == last => write!(f, "{first}")?,
                1 => write!(f, "{first}-{last}")?,
                _ => write!(f, "{first}-{last}:{stride}")?,
            }
        }
        self.max_running.map_or(Ok(()), |limit| write!(f, "%{limit}"))
    }
}
