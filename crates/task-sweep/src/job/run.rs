//! The loop of one attempt of one job, which connects the dispatcher to files and processes.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::log_writer::LogWriter;
use super::processes::Processes;
use super::setup::{JobExit, JobSetup};
use super::survivors;
use crate::error::Error;
use crate::limits::MAX_SLOTS;
use crate::model::dispatcher::{Dispatcher, JobRules, LedgerStore, NextStep, Node};
use crate::model::ledger::Ledger;
use crate::model::record::{LogSummary, Record, TaskEvent};
use crate::store::ledger_files::LedgerFiles;
use crate::store::list_file::ListFile;

struct ThisNode<'a> {
    sweep: &'a Path,
    name: &'a str,
    list: ListFile,
    ledger: LedgerFiles,
    processes: Processes,
    /// It is `None` until the job has joined the sweep.
    writer: Option<LogWriter>,
}

fn begun(writer: &mut Option<LogWriter>) -> Result<&mut LogWriter, Error> {
    writer.as_mut().ok_or_else(|| Error::process(ErrorKind::NotConnected))
}

impl LedgerStore for ThisNode<'_> {
    type Error = Error;

    fn newer_than(&mut self, known: u64) -> Result<Option<Ledger>, Error> {
        self.ledger.newer_than(known)
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<bool, Error> {
        self.ledger.commit(ledger)
    }

    fn summarize(&mut self, log: u32) -> Result<LogSummary, Error> {
        self.ledger.summarize(log)
    }
}

impl Node for ThisNode<'_> {
    fn begin_log(&mut self, log: u32) -> Result<(), Error> {
        self.writer = Some(LogWriter::create(self.sweep, log, self.name)?);
        Ok(())
    }

    fn append(&mut self, record: &Record) -> Result<(), Error> {
        begun(&mut self.writer)?.append(record)
    }

    fn sync(&mut self) -> Result<(), Error> {
        begun(&mut self.writer)?.sync()
    }

    fn start_event(&self) -> TaskEvent {
        TaskEvent::Started {
            unix_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as u64),
            output_start: self.writer.as_ref().map_or(0, |writer| writer.output_size),
        }
    }

    fn spawn(&mut self, position: u32) -> Result<(), Error> {
        let (index, command) = self.list.command(position)?;
        self.processes.start((position, index), &command, begun(&mut self.writer)?)
    }
}

pub(crate) fn run(sweep: &Path, setup: JobSetup) -> Result<JobExit, Error> {
    let JobSetup { job, epoch, node: name, mut slots, grace, mut time_left } = setup;
    slots.truncate(MAX_SLOTS as usize);
    if slots.is_empty() {
        return Err(Error::InvalidSweep { problem: "the job has no slot; give it one".into() });
    }
    let list = ListFile::open(sweep)?;
    let rules = JobRules {
        tasks: list.settings.tasks,
        jobs: list.settings.job_count,
        slots: slots.len() as u32,
        retries: list.settings.retries,
        task_time: list.settings.task_time_s.map(Duration::from_secs),
    };
    let _lock = survivors::take_over(sweep, job)?;
    let mut node = ThisNode {
        sweep,
        name: &name,
        list,
        ledger: LedgerFiles::new(sweep, rules.tasks),
        processes: Processes::new(slots, grace).map_err(Error::process)?,
        writer: None,
    };
    let Some(mut dispatcher) = Dispatcher::join(&mut node, rules, job, epoch)? else {
        return Ok(JobExit::Finished);
    };
    let joined = Instant::now();
    loop {
        if node.processes.is_terminated() {
            dispatcher.leave();
        }
        let timeout = match dispatcher.step(&mut node, joined.elapsed(), time_left())? {
            NextStep::Wait(timeout) => timeout,
            NextStep::Exit { tasks_remain: true } => return Ok(JobExit::TasksRemain),
            NextStep::Exit { tasks_remain: false } => return Ok(JobExit::Finished),
        };
        for (position, end) in node.processes.wait(timeout, begun(&mut node.writer)?)? {
            dispatcher.finish(&mut node, position, end)?;
        }
    }
}
