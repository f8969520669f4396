//! What a job is told, and what it reports.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::time::Duration;

/// A place for one task at a time. Its tasks get the job's own variables, with these changes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Slot {
    pub(crate) env: Vec<(OsString, Option<OsString>)>,
}

impl Slot {
    /// Sets a variable for the slot's tasks.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), Some(value.as_ref().into())));
        self
    }

    /// Withholds one of the job's variables from the slot's tasks.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), None));
        self
    }
}

/// Describes one attempt of one job, for [`SweepFolder::run_job`](crate::SweepFolder::run_job).
#[must_use]
pub struct JobSetup {
    pub(crate) job: u32,
    pub(crate) epoch: u64,
    pub(crate) node: String,
    pub(crate) slots: Vec<Slot>,
    pub(crate) grace: Duration,
    pub(crate) time_left: Box<dyn FnMut() -> Option<Duration>>,
}

impl JobSetup {
    /// Creates a setup with no time limit. `job` counts from 0, and `epoch` rises with each attempt
    /// of that job. At most 1,024 of the slots are used.
    pub fn new(job: u32, epoch: u64, node: impl Into<String>, slots: Vec<Slot>) -> Self {
        let (node, grace) = (node.into(), Duration::from_secs(30));
        Self { job, epoch, node, slots, grace, time_left: Box::new(|| None) }
    }

    /// Sets how long after the job's `SIGTERM` its tasks are killed. The default is 30 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sets the function that says how long the job may still run. It is called before each task.
    pub fn time_left(self, time_left: impl FnMut() -> Option<Duration> + 'static) -> Self {
        Self { time_left: Box::new(time_left), ..self }
    }
}

impl fmt::Debug for JobSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("JobSetup");
        fields.field("job", &self.job).field("epoch", &self.epoch).finish_non_exhaustive()
    }
}

/// Why an attempt of a job has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobExit {
    /// The job is not needed any more.
    Finished,
    /// The job ran out of time or got `SIGTERM`, and another attempt of it should follow.
    TasksRemain,
}
