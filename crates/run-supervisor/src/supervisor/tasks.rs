//! The tasks of a sweep, and what they have printed.

use std::io::Write;
use std::slice;
use std::time::{Duration, Instant};

use bounded_command::{Cancel, Stream};
use task_sweep::{SweepFolder, TaskState, Tasks};

use super::runs::Supervisor;
use crate::error::Error;
use crate::id::RunId;
use crate::model::record::RunRecord;
use crate::reconciler::update::Interest;
use crate::store::tail::{LineCounter, SkipLines};

/// How often the output of a task that is followed is read.
const READ_INTERVAL: Duration = Duration::from_millis(200);

/// One stream of one task of a sweep, or of all its tasks.
#[derive(Clone, Copy, Debug)]
pub(super) struct TaskLog {
    pub(super) task: Option<u64>,
    pub(super) stream: Stream,
}

impl TaskLog {
    /// Returns how many lines come before the last `lines`.
    pub(super) fn lines_before_tail(self, record: &RunRecord, lines: u64) -> Result<u64, Error> {
        let mut counter = LineCounter::default();
        sweep_folder(record)?.output(self.task, self.stream)?.copy_to(&mut counter)?;
        Ok(counter.lines().saturating_sub(lines))
    }
}

impl Supervisor {
    /// Brings a [sweep](crate::OrderBuilder::sweep) up to date as [`status`](Self::status) does, and
    /// returns its tasks in the order of their indexes.
    ///
    /// ```standalone_crate
    /// use run_supervisor::gang_run::Plan;
    /// use run_supervisor::task_sweep::{Sweep, TaskList, TaskState};
    /// use run_supervisor::{Cancel, Order, Placement, Supervisor};
    /// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    /// # if let Some(code) = run_supervisor::worker_entry() { return Ok(code); }
    /// # let folder = tempfile::tempdir()?;
    /// # let runs = Supervisor::builder(folder.path().join("s"), folder.path().join("w")).build()?;
    ///
    /// let plan = Plan::builder(["/bin/sh", "-c", "test $OPENAI4S_TASK != 7"]).build()?;
    /// let sweep = Sweep::new(TaskList::array("0-9")?);
    /// let order = Order::builder("demo", Placement::local(), plan).sweep(sweep).build()?;
    /// let never = Cancel::new();
    /// let run = runs.submit(&order, &never)?.run;
    /// runs.wait(&run, None, &never)?;
    /// let mut failed = runs.tasks(&run, &never)?.in_states([TaskState::Failed]);
    /// assert_eq!(failed.next().transpose()?.map(|task| task.index), Some(7));
    /// # Ok(std::process::ExitCode::SUCCESS) }
    /// ```
    ///
    /// # Errors
    /// Fails as `status` does, or with [`Error::NotASweep`].
    pub fn tasks(&self, run: &RunId, cancel: &Cancel) -> Result<Tasks, Error> {
        let folder = sweep_folder(&self.engine().journal.load(run)?)?;
        self.status(run, cancel)?;
        Ok(folder.tasks()?)
    }

    /// Copies a task's output without its first `skipped` lines. To `follow` it is to go on until
    /// the task has ended.
    pub(super) fn read_task_log(
        &self,
        record: &RunRecord,
        (log, skipped): (TaskLog, u64),
        follow: bool,
        cancel: &Cancel,
        sink: impl Write,
    ) -> Result<(), Error> {
        let mut output = sweep_folder(record)?.output(log.task, log.stream)?;
        let mut sink = SkipLines { lines: skipped, sink };
        let mut copy = || -> Result<bool, Error> {
            let state = output.copy_to(&mut sink)?;
            sink.flush().map_err(|cause| Error::Output { cause })?;
            Ok(state.is_some_and(TaskState::is_terminal))
        };
        if !follow {
            return copy().map(drop);
        } else if log.task.is_none() {
            return Err(Error::invalid("only one task of a sweep can be followed; name a task"));
        }
        let (mut next_read, mut has_ended) = (Instant::now(), false);
        let watched =
            self.until_ended(slice::from_ref(&record.run), Interest::Changes, cancel, |_| {
                if Instant::now() >= next_read {
                    has_ended = copy()?;
                    next_read = Instant::now() + READ_INTERVAL;
                }
                if has_ended { Err(Error::Interrupted) } else { Ok(()) }
            });
        if has_ended { Ok(()) } else { watched.and_then(|_| copy()).map(drop) }
    }
}

fn sweep_folder(record: &RunRecord) -> Result<SweepFolder, Error> {
    if record.is_sweep() {
        Ok(record.folder.sweep())
    } else {
        Err(Error::NotASweep { run: record.run.clone() })
    }
}
