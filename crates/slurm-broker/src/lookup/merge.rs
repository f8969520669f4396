//! Gathers the rows that answer one question. No I/O.

use std::collections::HashSet;
use std::time::SystemTime;

use slurm_argv::{ClusterName, JobRef, Tool};
use slurm_parse::{ErrorClass, Exit, JobId, JobState, Outcome, Row, State, is_nothing};

use super::columns::{OWN_NUMBER, PREEMPT_TIME, last_three};
use super::types::{Found, Job, Status};
use crate::error::Error;
use crate::rows::unix_time;

/// One row of ours, typed.
pub(crate) struct JobRow {
    pub(super) id: JobId,
    /// The number that a task or component has of its own. Only the queue's rows have it.
    pub(super) own_number: Option<u32>,
    state: State,
    exit: Option<Exit>,
    reason: String,
    comment: Option<String>,
    submitted: i64,
    preempted: bool,
    nodes: String,
    end_time: Option<SystemTime>,
}

impl JobRow {
    pub(crate) fn read(tool: Tool, row: &Row<'_>) -> Result<Self, Error> {
        let unreadable = |error| Error::unreadable(tool, error);
        let (id, state) = (row.job_id().map_err(unreadable)?, row.state().map_err(unreadable)?);
        let lacking = || Error::unreadable(tool, "a row has no job id or no state");
        let queue_field = |index| row.get_index(index).filter(|_| tool == Tool::Squeue);
        let [nodes, end_time, _] = last_three(row);
        Ok(Self {
            id: id.ok_or_else(lacking)?,
            own_number: queue_field(OWN_NUMBER).and_then(|number| number.parse().ok()),
            state: state.ok_or_else(lacking)?,
            // The state is worth having even from a release that spells these in a new way.
            exit: row.exit().ok().flatten(),
            submitted: row.submit().ok().flatten().and_then(|time| time.unix()).unwrap_or_default(),
            reason: row.reason().map(|reason| reason.as_str().to_owned()).unwrap_or_default(),
            comment: row.comment().map(str::to_owned),
            preempted: queue_field(PREEMPT_TIME)
                .is_some_and(|time| time.starts_with(char::is_numeric)),
            nodes: if is_nothing(nodes) { String::new() } else { nodes.to_owned() },
            end_time: unix_time(Some(end_time)),
        })
    }

    fn is_part(&self) -> bool {
        self.id.task().is_some() || self.id.task_set().is_some() || self.id.het_offset().is_some()
    }

    /// Whether the row tells of `job`, a part of it, or a range of tasks that holds it.
    pub(super) fn describes(&self, job: &JobRef) -> bool {
        if self.id.number() != job.number() {
            return job.is_whole() && self.own_number == Some(job.number());
        }
        match (job.task(), job.het_offset()) {
            (Some(task), _) => {
                self.id.task() == Some(task) || self.id.task_set().is_some_and(|s| s.contains(task))
            }
            (None, Some(offset)) => self.id.het_offset() == Some(offset),
            (None, None) => true,
        }
    }
}

#[derive(Default)]
pub(crate) struct MatchedRows {
    queued: Vec<JobRow>,
    recorded: Vec<JobRow>,
    /// Why the queue's answer cannot be used.
    queue_error: Option<Error>,
    pub(super) accounting_error: Option<Error>,
}

impl MatchedRows {
    pub(crate) fn add(&mut self, tool: Tool, row: Result<JobRow, Error>) {
        match (tool, row) {
            // There is seldom a second row, and `push` would make room for four.
            (Tool::Squeue, Ok(row)) if self.queued.is_empty() => self.queued = vec![row],
            (Tool::Squeue, Ok(row)) => self.queued.push(row),
            (Tool::Squeue, Err(error)) => self.queue_error = Some(error),
            (_, Ok(row)) => self.recorded.push(row),
            (_, Err(error)) => self.accounting_error = Some(error),
        }
    }

    /// Whether accounting may know more than the queue showed. The queue forgets an array's tasks
    /// one by one, and the one that failed may be the first to go.
    pub(super) fn needs_accounting(&self, known: &[JobRef]) -> bool {
        let is_shown = |job: &JobRef| self.queued.iter().any(|row| row.id.number() == job.number());
        self.queue_error.is_none()
            && (self.queued.is_empty()
                || self.queued.iter().any(JobRow::is_part)
                || !known.iter().all(is_shown))
    }

    /// `id` is what was asked for, where the question was an id.
    pub(crate) fn into_status(
        mut self,
        cluster: Option<&ClusterName>,
        id: Option<&JobRef>,
    ) -> Status {
        if let Some(error) = self.queue_error {
            return Status::Unknown(error);
        }
        if self.accounting_error.is_some() {
            self.recorded.clear();
        }
        // For a moment accounting lists a task or component as a job, under its own number.
        let parts = self.queued.iter().filter(|row| row.is_part());
        let queued: HashSet<u32> = parts.filter_map(|row| row.own_number).collect();
        self.recorded.retain(|row| row.is_part() || !queued.contains(&row.id.number()));
        // A requeued job has a record for each attempt, and the last one counts.
        self.recorded.sort_by_key(|row| (row.id.number(), row.submitted));
        self.queued.sort_by_key(|row| row.id.number());
        let (mut queued, mut recorded) = (&self.queued[..], &self.recorded[..]);
        let mut jobs = Vec::with_capacity(1);
        while let Some(number) =
            queued.first().into_iter().chain(recorded.first()).map(|row| row.id.number()).min()
        {
            let (queued, recorded) = (take(&mut queued, number), take(&mut recorded, number));
            let whole = || Some(JobRef::new(number).ok()?.on_cluster(cluster.cloned()));
            jobs.extend(id.cloned().or_else(whole).and_then(|id| job(id, queued, recorded)));
        }
        match self.accounting_error {
            accounting_error if !jobs.is_empty() => {
                Status::Present(Found { jobs, accounting_error })
            }
            Some(error) if error.class() != Some(ErrorClass::AccountingDisabled) => {
                Status::NotInQueue(error)
            }
            _ => Status::Absent,
        }
    }
}

/// Splits the rows of job `number` off the front of sorted rows.
fn take<'a>(rows: &mut &'a [JobRow], number: u32) -> &'a [JobRow] {
    let (taken, rest) = rows.split_at(rows.partition_point(|row| row.id.number() == number));
    *rows = rest;
    taken
}

fn job(id: JobRef, queued: &[JobRow], recorded: &[JobRow]) -> Option<Job> {
    let mut outcome = Outcome::new();
    recorded.iter().for_each(|row| outcome.add_record(&row.id, &row.state, row.exit));
    queued.iter().for_each(|row| outcome.add_queued(&row.id, &row.state, row.exit));
    let state = outcome.state()?.clone();
    let mut newest_first = queued.iter().chain(recorded.iter().rev());
    let newest = newest_first.find(|row| row.state.name() == state.name());
    let running = queued.iter().filter(|row| row.state.base() == Some(&JobState::Running));
    let running = running.filter_map(|row| JobRef::new(row.own_number?).ok());
    Some(Job {
        running: running.map(|own| own.on_cluster(id.cluster().cloned())).collect(),
        reason: newest.map(|row| row.reason.clone()).unwrap_or_default(),
        comment: queued.first().and_then(|row| row.comment.clone()),
        preempted: queued.iter().any(|row| row.preempted)
            || state.base() == Some(&JobState::Preempted),
        nodes: newest.map(|row| row.nodes.clone()).unwrap_or_default(),
        end_time: newest.and_then(|row| row.end_time),
        in_queue: !queued.is_empty(),
        id,
        state,
        outcome,
    })
}
