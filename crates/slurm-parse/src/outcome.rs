//! One answer from all the rows of a job.

use std::collections::{HashMap, HashSet};

use crate::read::Row;
use crate::tool::Tool;
use crate::value::{Exit, JobId, JobState, State, Timestamp, ValueError};

/// Combines all the rows of one job into one result. The rows may be those of its steps, requeues,
/// array tasks and heterogeneous components.
///
/// - A later attempt replaces an earlier one, and a row from squeue or scontrol replaces one from
///   sacct.
/// - The job has ended when every task or component has ended, and has succeeded when every one has
///   completed.
/// - Steps do not affect the result, because a script can go on after a step fails. See
///   [`Outcome::failed_steps`].
///
/// Add the rows of one job only, and ask both tools for the same form of id (`JobID` and `%i`).
///
/// ```
/// use slurm_parse::Outcome;
///
/// let mut outcome = Outcome::new();
/// outcome.add_record(&"25_1".parse()?, &"COMPLETED".parse()?, None);
/// outcome.add_record(&"25_2".parse()?, &"FAILED".parse()?, Some("1:0".parse()?));
/// assert_eq!(outcome.state().map(|state| state.name()), Some("FAILED"));
/// # Ok::<(), slurm_parse::ValueError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    parts: Vec<LatestAttempt>,
    /// The position of each part but the first. Most jobs have only one, and so need no table.
    index: HashMap<JobId, usize>,
    /// Whether a row could not be read, so that the others may not be the whole story.
    incomplete: bool,
}

/// The latest state of one part of an [`Outcome`]: a job, an array task, a set of tasks, a
/// component or a step.
#[doc(alias = "JobPart")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part<'a> {
    /// The part's id.
    pub id: &'a JobId,
    /// The part's latest state.
    pub state: &'a State,
    /// The part's exit code, if a row had one.
    pub exit: Option<Exit>,
}

/// The latest attempt of a job, a task, a set of tasks or a component.
#[derive(Clone, Debug)]
struct LatestAttempt {
    id: JobId,
    snapshot: Option<JobSnapshot>,
    failed_steps: Vec<(JobId, JobSnapshot)>,
}

#[derive(Clone, Debug)]
struct JobSnapshot {
    state: State,
    exit: Option<Exit>,
    submit: Option<Timestamp>,
    queued: bool,
}

impl JobSnapshot {
    fn of<'a>(&'a self, id: &'a JobId) -> Part<'a> {
        Part { id, state: &self.state, exit: self.exit }
    }

    fn replaces(&self, old: &Self) -> bool {
        match (self.queued, old.queued, &self.submit, &old.submit) {
            (false, true, ..) => false,
            (false, false, Some(new), Some(old)) => !new.is_before(old),
            _ => true,
        }
    }

    /// The part with the highest priority gives the job its state: unfinished, then failed, then
    /// completed.
    fn priority(&self) -> u8 {
        match self.state.base() {
            Some(JobState::Running) => 6,
            Some(JobState::Pending) => 4,
            _ if !self.state.is_terminal() => 5,
            Some(JobState::Completed) => 0,
            // One component's failure gets the others cancelled, so the failure is the cause.
            Some(JobState::Cancelled) => 1,
            _ => 2,
        }
    }
}

impl Outcome {
    /// Creates an outcome with no rows, which means that Slurm has no record of the job yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a row from any tool.
    ///
    /// # Errors
    /// Fails if the row has no readable id or state. After that, the outcome is never terminal.
    pub fn add_row(&mut self, row: &Row<'_>) -> Result<(), ValueError> {
        let read = || {
            let missing = || ValueError::invalid("", "a row with a job id and a state");
            let (id, state) = row.job_id()?.zip(row.state()?).ok_or_else(missing)?;
            let (exit, submit) = (row.exit()?, row.submit().ok().flatten());
            Ok((id, JobSnapshot { state, exit, submit, queued: row.tool() != Tool::Sacct }))
        };
        let (id, snapshot) = read().inspect_err(|_| self.incomplete = true)?;
        self.add(&id, snapshot);
        Ok(())
    }

    /// Adds a state that sacct reported. Add attempts oldest first, as sacct prints them.
    pub fn add_record(&mut self, id: &JobId, state: &State, exit: Option<Exit>) {
        self.add(id, JobSnapshot { state: state.clone(), exit, submit: None, queued: false });
    }

    /// Adds a state that squeue or scontrol reported.
    pub fn add_queued(&mut self, id: &JobId, state: &State, exit: Option<Exit>) {
        self.add(id, JobSnapshot { state: state.clone(), exit, submit: None, queued: true });
    }

    /// Returns the part with this id, and adds it if it is new.
    fn part(&mut self, id: JobId) -> &mut LatestAttempt {
        let new =
            |id: &JobId| LatestAttempt { id: id.clone(), snapshot: None, failed_steps: Vec::new() };
        if self.parts.is_empty() {
            self.parts = vec![new(&id)];
        }
        if self.parts[0].id == id {
            return &mut self.parts[0];
        }
        let index = *self.index.entry(id).or_insert_with_key(|id| {
            self.parts.push(new(id));
            self.parts.len() - 1
        });
        &mut self.parts[index]
    }

    fn add(&mut self, id: &JobId, mut snapshot: JobSnapshot) {
        let part = self.part(id.without_step());
        if id.step().is_some() {
            let starts = snapshot
                .submit
                .as_ref()
                .zip(part.snapshot.as_ref().and_then(|s| s.submit.as_ref()));
            let stale = starts.is_some_and(|(step, job)| step.is_before(job));
            if snapshot.state.is_terminal() && snapshot.priority() > 0 && !stale {
                part.failed_steps.push((id.clone(), snapshot));
            }
            return;
        }
        if let Some(old) = &mut part.snapshot {
            if old.state.name() == snapshot.state.name() && old.queued != snapshot.queued {
                // Both tools saw the same thing, and only sacct knows who cancelled it.
                let (queue, record) =
                    if snapshot.queued { (&mut snapshot, &*old) } else { (&mut *old, &snapshot) };
                queue.exit = queue.exit.or(record.exit);
                if queue.state.flags().is_empty() && record.state.cancelled_by().is_some() {
                    queue.state = record.state.clone();
                }
            } else if snapshot.replaces(old) && !(snapshot.queued && snapshot.state.is_terminal()) {
                part.failed_steps.clear();
            }
            if !snapshot.replaces(old) {
                return;
            }
        }
        part.snapshot = Some(snapshot);
    }

    /// The parts that have a state. A set of pending tasks is left out once each of its tasks has a
    /// row of its own.
    fn current(&self) -> impl DoubleEndedIterator<Item = (&JobId, &JobSnapshot)> {
        let snapshot =
            || self.parts.iter().filter_map(|part| Some((&part.id, part.snapshot.as_ref()?)));
        let mut started = HashSet::new();
        if snapshot().any(|(id, _)| id.task_set().is_some()) {
            started.extend(snapshot().filter_map(|(id, _)| id.task()));
        }
        let ended = move |task| {
            let mut sets = snapshot().filter(|(_, snapshot)| snapshot.state.is_terminal());
            sets.any(|(id, _)| id.task_set().is_some_and(|tasks| tasks.contains(task)))
        };
        snapshot().filter(move |(id, snapshot)| match id.task_set() {
            Some(tasks) if !snapshot.queued && !snapshot.state.is_terminal() => {
                !tasks.iter().all(|task| started.contains(&task) || ended(task))
            }
            _ => true,
        })
    }

    fn representative(&self) -> Option<&JobSnapshot> {
        self.current()
            .rev()
            .map(|(_, snapshot)| snapshot)
            .max_by_key(|snapshot| snapshot.priority())
    }

    /// Returns the state of the job as a whole: that of a running part, or else of a pending part,
    /// or else of the first part that failed.
    ///
    /// `None` means that there is no record yet. It does not mean that the job is gone.
    pub fn state(&self) -> Option<&State> {
        self.representative().map(|snapshot| &snapshot.state)
    }

    /// Returns the exit code of the part that [`Outcome::state`] comes from.
    pub fn exit(&self) -> Option<Exit> {
        self.representative()?.exit
    }

    /// Returns `true` if every part has ended. Slurm can requeue a job in some final states (see
    /// [`State::may_requeue`]), so add squeue's rows before you rely on this.
    pub fn is_terminal(&self) -> bool {
        !self.incomplete
            && self.parts.iter().all(|part| part.snapshot.is_some())
            && self.state().is_some_and(State::is_terminal)
    }

    /// Returns `true` if every part has completed.
    pub fn succeeded(&self) -> bool {
        self.is_terminal() && self.representative().is_some_and(|snapshot| snapshot.priority() == 0)
    }

    /// Returns each task, set of tasks or component. For a plain job, it returns the job itself.
    pub fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.current().map(|(id, snapshot)| snapshot.of(id))
    }

    /// Returns the steps of the latest attempts that ended without completing.
    pub fn failed_steps(&self) -> impl Iterator<Item = Part<'_>> {
        let steps = self.parts.iter().flat_map(|part| &part.failed_steps);
        steps.map(|(id, snapshot)| snapshot.of(id))
    }
}
