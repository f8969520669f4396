//! The folder that holds one sweep.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bounded_command::Stream;
use serde::{Deserialize, Serialize};

use crate::error::{At, Error};
use crate::job::setup::{JobExit, JobSetup};
use crate::job::{run, survivors};
use crate::model::dispatcher::{recover, update};
use crate::model::ledger::Ledger;
use crate::store::files::sync_name;
use crate::store::ledger_files::{self, LedgerFiles};
use crate::store::list_file::{self, Settings};
use crate::store::log_file;
use crate::sweep::{Slots, Sweep};
use crate::task::TaskCounts;
use crate::task_output::TaskOutput;
use crate::tasks::Tasks;

/// The folder through which a sweep's jobs share its tasks. It serializes as its path.
///
/// Any number of processes and hosts may use it at once. See the [crate's example](crate).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SweepFolder(PathBuf);

impl SweepFolder {
    /// Names a sweep's folder, without touching it.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Returns the folder's path.
    #[must_use]
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Durably stores a sweep of `command`, unless the folder holds a sweep. A task that loses its
    /// job is started again up to `retries` times.
    ///
    /// # Errors
    /// Fails if the sweep or the command is not valid, or if the folder cannot be written.
    pub fn create(&self, sweep: &Sweep, command: &[OsString], retries: u16) -> Result<(), Error> {
        sweep.check(None)?;
        if command.is_empty() {
            return Err(Error::InvalidSweep {
                problem: "the command is empty; name a program".into(),
            });
        }
        for folder in [ledger_files::folder(&self.0), log_file::folder(&self.0)] {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).at(&folder)?;
        }
        list_file::create(&self.0, sweep, command, retries)?;
        sync_name(&self.0)
    }

    /// Returns how many tasks each job is to run at once.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be read.
    pub fn slots(&self) -> Result<Slots, Error> {
        Ok(Settings::read(&self.0)?.0.slots)
    }

    /// Runs tasks until none is left for this job, its time runs out, or it gets `SIGTERM`.
    ///
    /// Call it only once the job's previous attempt has ended. It kills what that attempt has left
    /// on this host, and takes over its tasks. It handles signals and reaps every child of this
    /// process, so the process should do nothing else. Tasks run in the current directory.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be used. The tasks that were running are then killed.
    pub fn run_job(&self, setup: JobSetup) -> Result<JobExit, Error> {
        run::run(&self.0, setup)
    }

    /// Hands back the tasks of those jobs that have ended and that no attempt will follow. It kills
    /// what they have left on this host, and returns `false` if some of that has yet to die.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be used.
    pub fn release_jobs(&self, jobs: &[u32]) -> Result<bool, Error> {
        let (settings, mut files) = self.open()?;
        let (mut ledger, mut all_gone) = (files.newest()?, true);
        for &job in jobs {
            if ledger.member_of_job(job).is_none() {
                continue;
            } else if survivors::are_gone(&self.0, job)? {
                update(&mut files, &mut ledger, |it, files| {
                    recover(it, files, job, settings.retries)
                })?;
            } else {
                all_gone = false;
            }
        }
        Ok(all_gone)
    }

    /// Hands back the tasks of attempts that have ended, so that other jobs need not wait for the
    /// attempts that follow them. Each is given as its job's number and its epoch. It kills nothing,
    /// and skips a job that has a process on this host.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be used.
    pub fn release_attempts(&self, attempts: &[(u32, u64)]) -> Result<(), Error> {
        let (settings, mut files) = self.open()?;
        let mut ledger = files.newest()?;
        for &(job, epoch) in attempts {
            let is_open = |it: &Ledger| it.member_of_job(job).is_some_and(|it| it.epoch <= epoch);
            if is_open(&ledger) && !survivors::is_locked(&self.0, job)? {
                update(&mut files, &mut ledger, |it, files| {
                    // The next attempt may have joined meanwhile.
                    if is_open(it) { recover(it, files, job, settings.retries) } else { Ok(()) }
                })?;
            }
        }
        Ok(())
    }

    /// Lets no job claim a task any more. Tasks that have not started become cancelled, and so do
    /// those that are ended along with their job. It does not end any job.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be used.
    pub fn stop(&self) -> Result<(), Error> {
        let (_, mut files) = self.open()?;
        let mut ledger = files.newest()?;
        update(&mut files, &mut ledger, |ledger, _| {
            ledger.stopped = true;
            Ok(())
        })
    }

    /// Counts the tasks in each state. It reads one record for each running job, however many tasks
    /// there are.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be read.
    pub fn counts(&self) -> Result<TaskCounts, Error> {
        let (settings, mut files) = self.open()?;
        let ledger = files.newest()?;
        let tallies = ledger.members.iter().map(|member| log_file::tally(&self.0, member.log));
        Ok(ledger.counts(settings.tasks, &tallies.collect::<Result<Vec<_>, _>>()?))
    }

    /// Returns every task, in the order of their indexes.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be read.
    pub fn tasks(&self) -> Result<Tasks, Error> {
        Tasks::read(&self.0)
    }

    /// Returns a reader for the output of the task with this index, or with `None`, of every task.
    ///
    /// # Errors
    /// Returns [`Error::UnknownTask`] if there is no such task, and fails if the list is damaged.
    pub fn output(&self, index: Option<u64>, stream: Stream) -> Result<TaskOutput, Error> {
        TaskOutput::open(&self.0, index, stream)
    }

    fn open(&self) -> Result<(Settings, LedgerFiles), Error> {
        let (settings, _) = Settings::read(&self.0)?;
        let files = LedgerFiles::new(&self.0, settings.tasks);
        Ok((settings, files))
    }
}
