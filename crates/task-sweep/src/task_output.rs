//! Reads what tasks have printed.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use bounded_command::Stream;

use crate::error::Error;
use crate::model::record::{Record, TaskEvent};
use crate::model::table::TaskRow;
use crate::store::files::FileWindow;
use crate::store::ledger_files::LedgerFiles;
use crate::store::list_file::ListFile;
use crate::store::log_file;
use crate::store::output_file::{self, OutputSpan};
use crate::task::TaskState;

/// How many output files are kept open.
const OPEN_FILES: usize = 64;

/// Reads one stream of one task, or of every task in the order of their indexes. The output of a
/// task's attempts follows one another.
#[derive(Debug)]
pub struct TaskOutput {
    sweep: PathBuf,
    stream: Stream,
    ledger: LedgerFiles,
    /// The position of the one task that is read, and its latest attempt.
    task: Option<(u32, TaskRow)>,
    /// How many records of each log have been read.
    records_read: Vec<u64>,
    /// The output that has yet to be copied, by the task's position, its attempt and the log.
    spans: BTreeMap<(u32, u16, u32), OutputSpan>,
}

impl TaskOutput {
    pub(crate) fn open(sweep: &Path, index: Option<u64>, stream: Stream) -> Result<Self, Error> {
        let mut list = ListFile::open(sweep)?;
        let position = index.map(|index| list.position_of(index)).transpose()?;
        Ok(Self {
            sweep: sweep.to_owned(),
            stream,
            ledger: LedgerFiles::new(sweep, list.settings.tasks),
            task: position.map(|position| (position, TaskRow::default())),
            records_read: Vec::new(),
            spans: BTreeMap::new(),
        })
    }

    /// Copies what has been printed since the last call. If one task is read, it returns that
    /// task's state, and once that is [final](TaskState::is_terminal) all its output has been copied.
    ///
    /// # Errors
    /// Fails if the sweep's files cannot be read, or if `sink` fails.
    pub fn copy_to(&mut self, sink: &mut dyn Write) -> Result<Option<TaskState>, Error> {
        let ledger = self.ledger.newest()?;
        self.records_read.resize(self.records_read.len().max(ledger.logs as usize), 0);
        for log in 0..ledger.logs {
            let skipped = self.records_read[log as usize];
            // Opening a file anew makes a network file system show its new size.
            if skipped != u64::MAX
                && let Some(mut file) = FileWindow::open(&log_file::path(&self.sweep, log))?
            {
                let count = log_file::read_from(&mut file, skipped, |it| self.note(log, &it))?;
                self.records_read[log as usize] = ledger.member(log).map_or(u64::MAX, |_| count);
            }
        }
        let mut files = BTreeMap::new();
        for (&(position, _, log), span) in &mut self.spans {
            if !files.contains_key(&log) {
                if files.len() == OPEN_FILES {
                    files.pop_first();
                }
                files.insert(log, FileWindow::open(&output_file::path(&self.sweep, log))?);
            }
            if let Some(Some(file)) = files.get_mut(&log) {
                output_file::copy(file, span, (position, self.stream), sink)?;
            }
        }
        self.spans
            .retain(|(_, _, log), span| span.start < span.end && ledger.member(*log).is_some());
        Ok(self.task.map(|(position, row)| match row.state(position, &ledger) {
            // Another host may show the record of the end before it shows the output.
            _ if !self.spans.is_empty() => TaskState::Running,
            state => state,
        }))
    }

    fn note(&mut self, log: u32, record: &Record) {
        match &mut self.task {
            Some((position, _)) if *position != record.position => return,
            Some((_, row)) => row.apply(log, record),
            None => {}
        }
        let key = (record.position, record.attempt, log);
        match record.event {
            TaskEvent::Started { output_start, .. } => {
                self.spans.insert(key, OutputSpan { start: output_start, end: u64::MAX });
            }
            TaskEvent::Ended { output_end: 0, .. } => drop(self.spans.remove(&key)),
            TaskEvent::Ended { output_end, .. } => {
                self.spans.entry(key).and_modify(|span| span.end = output_end);
            }
        }
    }
}
