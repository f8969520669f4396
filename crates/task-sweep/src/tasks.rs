//! Lists a sweep's tasks.

use std::fmt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::error::Error;
use crate::list::indexes::Indexes;
use crate::list::lines::Lines;
use crate::list::task_list::TaskList;
use crate::list::template::Source;
use crate::model::ledger::Ledger;
use crate::model::table::TaskRow;
use crate::store::ledger_files::LedgerFiles;
use crate::store::list_file::ListFile;
use crate::store::log_file;
use crate::sweep::Sweep;
use crate::task::{Task, TaskState};

/// An iterator over a sweep's tasks in the order of their indexes, as they were when it was created.
///
/// It holds 16 bytes for each task, and reads a task's command only when it yields that task.
pub struct Tasks {
    list: ListFile,
    ledger: Ledger,
    rows: Vec<TaskRow>,
    /// The node of each log.
    nodes: Vec<Option<String>>,
    read_at: Duration,
    states: Vec<TaskState>,
    next: u32,
}

impl Tasks {
    pub(crate) fn read(sweep: &Path) -> Result<Self, Error> {
        let list = ListFile::open(sweep)?;
        let ledger = LedgerFiles::new(sweep, list.settings.tasks).newest()?;
        let mut rows = vec![TaskRow::default(); list.settings.tasks as usize];
        let read_log = |log| {
            log_file::read(sweep, log, |record| {
                if let Some(row) = rows.get_mut(record.position as usize) {
                    row.apply(log, &record);
                }
            })
        };
        let nodes = (0..ledger.logs).map(read_log).collect::<Result<_, _>>()?;
        let read_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(Self { list, ledger, rows, nodes, read_at, states: Vec::new(), next: 0 })
    }

    /// Yields only the tasks that are in one of these states. With no state, it yields all tasks.
    #[must_use]
    pub fn in_states(self, states: impl IntoIterator<Item = TaskState>) -> Self {
        Self { states: states.into_iter().collect(), ..self }
    }

    /// Yields only the tasks that have not completed.
    #[must_use]
    pub fn not_completed(self) -> Self {
        self.in_states(TaskState::ALL.iter().copied().filter(|it| *it != TaskState::Completed))
    }

    /// Returns a sweep with the same settings, of the tasks that this would yield. They keep their
    /// indexes.
    ///
    /// # Errors
    /// Returns [`Error::NoTasks`] if there is no such task, and fails if the list is damaged.
    pub fn into_sweep(mut self) -> Result<Sweep, Error> {
        let (mut indexes, mut lines) = (Indexes::default(), Lines::default());
        while let Some((position, _)) = self.next_position() {
            let (index, line) = self.list.entry(position)?;
            indexes.push(index, index);
            if self.list.settings.source == Source::Lines {
                lines.push(&line, u64::from(position) + 1)?;
            }
        }
        let settings = self.list.settings;
        let tasks = TaskList::from_parts(indexes, settings.source, lines)?;
        let task_time = settings.task_time_s.map(Duration::from_secs);
        Ok(Sweep::new(tasks).jobs(settings.jobs).slots(settings.slots).task_time(task_time))
    }

    fn next_position(&mut self) -> Option<(u32, TaskState)> {
        loop {
            let position = self.next;
            let state = self.rows.get(position as usize)?.state(position, &self.ledger);
            self.next += 1;
            if self.states.is_empty() || self.states.contains(&state) {
                return Some((position, state));
            }
        }
    }
}

impl Iterator for Tasks {
    type Item = Result<Task, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let (position, state) = self.next_position()?;
        let row = self.rows[position as usize];
        let time = Duration::from_millis(row.time_ms);
        let node = self.nodes.get(row.log as usize).filter(|_| row.attempts > 0);
        let node = node.cloned().flatten();
        let elapsed = match state {
            TaskState::Running => Some(self.read_at.saturating_sub(time)),
            _ => row.exit_code.map(|_| time),
        };
        let (exit_code, attempts) = (row.exit_code, row.attempts.into());
        let task =
            |(index, command)| Task { index, command, state, exit_code, attempts, node, elapsed };
        Some(self.list.command(position).map(task))
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks").field("next", &self.next).finish_non_exhaustive()
    }
}
