//! Why a job is pending, and when Slurm expects to start it.

use std::time::SystemTime;

use bounded_command::Cancel;
use slurm_argv::{JobRef, QueueQuery, Tool};
use slurm_parse::{Reason, Row};

use crate::broker::Broker;
use crate::error::Error;
use crate::rows::unix_time;

pub(crate) const COLUMNS: [&str; 4] = ["JobID", "State", "Reason", "StartTime"];

/// What the queue says about a job that has not started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingJob {
    reason: String,
    estimated_start: Option<SystemTime>,
}

impl PendingJob {
    /// Reads a row of the queue, if it shows that the job with this number is pending.
    pub(crate) fn read(row: &Row<'_>, number: &str) -> Option<Self> {
        let is_wanted = [0, 1].map(|index| row.get_index(index)) == [Some(number), Some("PENDING")];
        is_wanted.then(|| Self {
            reason: row.get_index(2).unwrap_or_default().to_owned(),
            estimated_start: unix_time(row.get_index(3)),
        })
    }

    /// Returns why the job waits, once the scheduler has considered it.
    #[must_use]
    pub fn reason(&self) -> Option<Reason<'_>> {
        Reason::new(&self.reason)
    }

    /// Returns when Slurm expects to start the job, if it has an estimate.
    #[must_use]
    pub fn estimated_start(&self) -> Option<SystemTime> {
        self.estimated_start
    }
}

impl Broker {
    /// Looks for one of the caller's jobs in the queue. Returns `None` unless it is pending.
    ///
    /// # Errors
    /// If the controller does not answer.
    pub fn pending_job(&self, job: &JobRef, cancel: &Cancel) -> Result<Option<PendingJob>, Error> {
        let (number, mut found) = (job.number().to_string(), None);
        let query = |columns| {
            Ok(QueueQuery::new(columns).cluster(job.cluster().cloned()).squeue(&self.env))
        };
        self.table((Tool::Squeue, &COLUMNS), query, cancel)?.for_each_row(|row| {
            found = PendingJob::read(row, &number).or(found.take());
        })?;
        Ok(found)
    }
}
