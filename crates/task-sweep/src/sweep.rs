//! What a sweep is asked to do.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::limits::{MAX_JOBS, MAX_SLOTS};
use crate::list::task_list::TaskList;
use crate::list::template::Template;

/// How many tasks each job runs at once. In JSON it is `"cpu"`, `"gpu"` or a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Slots {
    /// One task for each of the job's CPUs.
    #[default]
    #[serde(rename = "cpu")]
    PerCpu,
    /// One task for each of the job's GPUs. Each task sees only its own.
    #[serde(rename = "gpu")]
    PerGpu,
    /// A fixed number of tasks, up to 1,024.
    #[serde(untagged)]
    Count(NonZeroU32),
}

/// A list of tasks, and how many of them may run at once.
///
/// The setters cannot fail. The sweep is [checked](Self::check) before anything is written.
///
/// ```
/// use std::time::Duration;
/// use task_sweep::{Slots, Sweep, TaskList};
///
/// let sweep = Sweep::new(TaskList::array("0-9999")?)
///     .jobs(4.try_into()?)
///     .slots(Slots::PerGpu)
///     .task_time(Duration::from_secs(600));
/// let json = r#"{"tasks": {"array": "0-9999"}, "jobs": 4, "slots": "gpu", "task_time_s": 600}"#;
/// assert_eq!(serde_json::from_str::<Sweep>(json)?, sweep);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Sweep {
    pub(crate) tasks: TaskList,
    #[serde(default = "one")]
    pub(crate) jobs: NonZeroU32,
    #[serde(default)]
    pub(crate) slots: Slots,
    pub(crate) task_time_s: Option<u64>,
}

fn one() -> NonZeroU32 {
    NonZeroU32::MIN
}

impl Sweep {
    /// Creates a sweep that has one job, with one slot for each CPU.
    pub fn new(tasks: TaskList) -> Self {
        Self { tasks, jobs: one(), slots: Slots::default(), task_time_s: None }
    }

    /// Sets the most jobs that may run at once, up to 1,000.
    pub fn jobs(self, jobs: NonZeroU32) -> Self {
        Self { jobs, ..self }
    }

    /// Sets how many tasks each job runs at once.
    pub fn slots(self, slots: Slots) -> Self {
        Self { slots, ..self }
    }

    /// Says how long a task may take, which is rounded up to whole seconds. A job starts no task
    /// once it has less time than this left. By default a job goes by the longest task that it has
    /// seen. A task that takes longer is not ended.
    pub fn task_time(self, time: impl Into<Option<Duration>>) -> Self {
        let seconds = |it: Duration| it.as_secs().saturating_add(u64::from(it.subsec_nanos() > 0));
        Self { task_time_s: time.into().map(seconds), ..self }
    }

    /// Returns the number of tasks.
    #[must_use]
    pub fn task_count(&self) -> u64 {
        self.tasks.count()
    }

    /// Returns the number of jobs that the sweep needs. That is fewer than [`jobs`](Self::jobs) if
    /// the others could get no task.
    #[must_use]
    pub fn job_count(&self) -> u32 {
        let slots = if let Slots::Count(count) = self.slots { count.get() } else { 1 };
        self.task_count().div_ceil(slots.into()).min(self.jobs.get().into()) as u32
    }

    /// Returns `true` if each task is to have a GPU.
    #[must_use]
    pub fn needs_gpus(&self) -> bool {
        self.slots == Slots::PerGpu
    }

    /// Returns what the first task would run, if the sweep's command is `command`.
    #[must_use]
    pub fn first_command(&self, command: &[OsString]) -> Vec<OsString> {
        let words = command.iter().map(|word| word.as_encoded_bytes());
        let (index, line) = self.tasks.iter().next().unwrap_or_default();
        Template::new(words, self.tasks.source().clone()).command(index, line)
    }

    /// Checks that jobs with this time limit could carry out the sweep.
    ///
    /// # Errors
    /// Returns [`Error::InvalidSweep`] if there are too many jobs or slots, or if a task would not
    /// fit into a job.
    pub fn check(&self, time_limit: Option<Duration>) -> Result<(), Error> {
        let problem = if self.jobs.get() > MAX_JOBS {
            format!("a sweep has at most {MAX_JOBS} jobs; ask for fewer, with more slots in each")
        } else if matches!(self.slots, Slots::Count(count) if count.get() > MAX_SLOTS) {
            format!("a job has at most {MAX_SLOTS} slots; ask for fewer")
        } else if let Some((task, limit)) = self.task_time_s.zip(time_limit)
            && Duration::from_secs(task) > limit
        {
            let limit = limit.as_secs();
            format!("a task of {task} s does not fit into a job of {limit} s; raise the time limit")
        } else {
            return Ok(());
        };
        Err(Error::InvalidSweep { problem })
    }

    /// Returns a SHA-256 of the tasks and settings, in hexadecimal. It is the same in every release.
    #[must_use]
    pub fn digest(&self) -> String {
        let settings = (self.tasks.source(), self.jobs, self.slots, self.task_time_s);
        let mut hash = Sha256::new_with_prefix(serde_json::to_vec(&settings).unwrap_or_default());
        for (index, line) in self.tasks.iter() {
            hash.update(index.to_le_bytes());
            hash.update(line);
            hash.update([0]);
        }
        hex::encode(hash.finalize())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_tells_sweeps_apart_and_never_changes() {
        let of = |lines: &[&str]| Sweep::new(TaskList::lines(lines).unwrap());
        let sweep = of(&["a", "b"]);
        assert_eq!(
            sweep.digest(),
            "3604282ce1fea87f6318144e4df0365d04ba24c0204187560579c3fefa849e66"
        );
        let others = [of(&["ab", ""]), of(&["b", "a"]), sweep.clone().slots(Slots::PerGpu)];
        assert!(others.iter().all(|other| other.digest() != sweep.digest()));
    }
}
