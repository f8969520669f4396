//! What a detached run has printed.

use std::io::{self, Write};
use std::slice;
use std::time::{Duration, Instant};

use bounded_command::{Cancel, Stream};
use gang_run::Procs;
use serde::{Deserialize, Serialize};

use super::runs::Supervisor;
use super::tasks::TaskLog;
use crate::error::{At, Error};
use crate::id::RunId;
use crate::log_file::LogFile;
use crate::model::record::RunRecord;
use crate::reconciler::update::Interest;
use crate::store::rank_log::RankLogReader;
use crate::store::tail::{LineCounter, SkipBytes, SkipLines, start_of_last_lines};

/// How often a log that is followed is read.
const READ_INTERVAL: Duration = Duration::from_millis(100);

/// Which part of a run's output [`Supervisor::read_logs`] copies.
///
/// ```no_run
/// # use run_supervisor::{Cancel, Error, LogQuery, RunId, Stream, Supervisor};
/// # fn example(runs: &Supervisor, run: &RunId) -> Result<(), Error> {
/// let query = LogQuery::new(Stream::Stderr).rank(3).tail(20);
/// runs.read_logs(run, query, &Cancel::new(), std::io::stdout())?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct LogQuery {
    #[serde(with = "StreamName")]
    stream: Stream,
    rank: Option<u32>,
    task: Option<u64>,
    tail: Option<u64>,
    #[serde(default)]
    follow: bool,
    /// Where `tail` began when it was fixed.
    start: Option<LogStart>,
    #[serde(default)]
    skip: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stream", rename_all = "snake_case")]
enum StreamName {
    Stdout,
    Stderr,
}

/// The place where the selected output begins: after this many of its lines, counted from an offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct LogStart {
    offset: u64,
    lines: u64,
}

impl LogQuery {
    /// Selects everything that has been printed on `stream` so far, in all attempts.
    pub fn new(stream: Stream) -> Self {
        Self { stream, rank: None, task: None, tail: None, follow: false, start: None, skip: 0 }
    }

    /// Selects the exact bytes that one rank wrote, without labels.
    pub fn rank(self, rank: impl Into<Option<u32>>) -> Self {
        Self { rank: rank.into(), ..self }
    }

    /// Selects the output of one task of a sweep, in all its attempts. Without this, a sweep's output
    /// is that of every task, in the order of their indexes, and cannot be followed.
    pub fn task(self, index: impl Into<Option<u64>>) -> Self {
        Self { task: index.into(), ..self }
    }

    /// Starts with this many last lines. With a [`rank`](Self::rank), only its lines count.
    pub fn tail(self, lines: impl Into<Option<u64>>) -> Self {
        Self { tail: lines.into(), ..self }
    }

    /// Sets whether to go on copying until the run, or the [`task`](Self::task), has ended.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Leaves out this many more bytes at the start, to go on where an earlier read stopped. With
    /// [`tail`](Self::tail), first call [`Supervisor::fix_log_start`].
    pub fn skip(self, bytes: u64) -> Self {
        Self { skip: self.skip.saturating_add(bytes), ..self }
    }

    /// Returns the tasks' output that is selected, if the query is about tasks.
    fn task_log(self, record: &RunRecord) -> Option<TaskLog> {
        let log = TaskLog { task: self.task, stream: self.stream };
        (record.is_sweep() || self.task.is_some()).then_some(log)
    }
}

/// Copies the part of a log that a query selects.
struct LogCopier<W> {
    log: LogFile,
    rank: Option<RankLogReader>,
    sink: SkipLines<SkipBytes<W>>,
}

impl LogStart {
    fn of(record: &RunRecord, query: LogQuery) -> Result<Self, Error> {
        if let Some(start) = query.start {
            return Ok(start);
        }
        if let Some(log) = query.task_log(record) {
            let lines = query.tail.map(|tail| log.lines_before_tail(record, tail)).transpose()?;
            return Ok(Self { offset: 0, lines: lines.unwrap_or(0) });
        }
        let log = log_file(record, query.stream, 0);
        let Some((lines, file)) = query.tail.zip(log.open()?) else { return Ok(Self::default()) };
        let mut window = lines;
        // A rank's lines lie among the others', so the window grows until it holds enough. It
        // needs one more than was asked for, because the first may have begun earlier.
        loop {
            let offset = start_of_last_lines(&file, window).at(&log.path)?;
            let Some(rank) = query.rank else { return Ok(Self { offset, lines: 0 }) };
            let mut counter = LineCounter::default();
            if window > 0 {
                rank_reader(record, query.stream, rank, offset).copy_to(&mut counter)?;
            }
            let surplus = counter.lines().saturating_sub(lines);
            if surplus > 0 || offset == 0 {
                return Ok(Self { offset, lines: surplus });
            }
            window = window.max(1).saturating_mul(16);
        }
    }
}

fn log_file(record: &RunRecord, stream: Stream, offset: u64) -> LogFile {
    LogFile { path: record.folder.log(stream), stream, offset }
}

fn rank_reader(record: &RunRecord, stream: Stream, rank: u32, offset: u64) -> RankLogReader {
    RankLogReader::new(record.folder.log(stream), rank, &record.spec.gang).starting_at(offset)
}

impl<W: Write> LogCopier<W> {
    fn new(record: &RunRecord, query: LogQuery, sink: W) -> Result<Self, Error> {
        let LogStart { offset, lines } = LogStart::of(record, query)?;
        // Only a whole log's bytes can be skipped without reading them.
        let (offset, bytes) = match query.rank {
            Some(_) => (offset, query.skip),
            None => (offset.saturating_add(query.skip), 0),
        };
        Ok(Self {
            log: log_file(record, query.stream, offset),
            rank: query.rank.map(|rank| rank_reader(record, query.stream, rank, offset)),
            sink: SkipLines { lines, sink: SkipBytes { bytes, sink } },
        })
    }

    fn copy(&mut self) -> Result<(), Error> {
        let failed = |cause| Error::Output { cause };
        if let Some(reader) = &mut self.rank {
            reader.copy_to(&mut self.sink)?;
            self.log.offset = reader.position();
        } else if let Some(mut file) = self.log.open()? {
            self.log.offset += io::copy(&mut file, &mut self.sink.sink.sink).map_err(failed)?;
        }
        self.sink.flush().map_err(failed)
    }
}

impl Supervisor {
    /// Brings a detached run up to date, and copies what it has printed so far to `sink`.
    ///
    /// # Errors
    /// Fails if the run is unknown or was attached, or if `sink` fails.
    pub fn logs(
        &self,
        run: &RunId,
        stream: Stream,
        cancel: &Cancel,
        sink: impl Write,
    ) -> Result<(), Error> {
        self.read_logs(run, LogQuery::new(stream), cancel, sink)
    }

    /// Copies a detached run's output to `sink` as it is printed, until the run has ended.
    ///
    /// # Errors
    /// Fails as [`logs`](Self::logs) does. Returns [`Error::Interrupted`] once `cancel` is
    /// cancelled, so [`Cancel::until`] gives this call a deadline.
    pub fn follow_logs(
        &self,
        run: &RunId,
        stream: Stream,
        cancel: &Cancel,
        sink: impl Write,
    ) -> Result<(), Error> {
        self.read_logs(run, LogQuery::new(stream).follow(true), cancel, sink)
    }

    /// Brings a detached run up to date, and copies the part of its output that `query` selects.
    ///
    /// # Errors
    /// Fails as [`follow_logs`](Self::follow_logs) does, or if the run has no such rank.
    pub fn read_logs(
        &self,
        run: &RunId,
        query: LogQuery,
        cancel: &Cancel,
        sink: impl Write,
    ) -> Result<(), Error> {
        let (journal, system) = (&self.engine().journal, &*self.engine().system);
        let record = journal.load(run)?;
        if record.attached {
            return Err(Error::NoLogs { run: record.run });
        }
        query.rank.map_or(Ok(()), |rank| self.check_rank(&record, rank))?;
        if !query.follow {
            self.status(run, cancel)?;
        }
        if let Some(log) = query.task_log(&record) {
            let skipped = LogStart::of(&record, query)?.lines;
            let sink = SkipBytes { bytes: query.skip, sink };
            return self.read_task_log(&record, (log, skipped), query.follow, cancel, sink);
        }
        let mut copier = LogCopier::new(&record, query, sink)?;
        if query.follow {
            let mut next_read = Instant::now();
            self.until_ended(slice::from_ref(run), Interest::Changes, cancel, |_| {
                if Instant::now() >= next_read {
                    next_read = Instant::now() + READ_INTERVAL;
                    copier.copy()?;
                }
                Ok(())
            })?;
        }
        // A shared file system may not show the end of the log yet.
        let record = journal.load(run)?;
        loop {
            copier.copy()?;
            if !copier.log.is_behind(system, &record)? {
                return Ok(());
            } else if cancel.sleep(READ_INTERVAL) {
                return Err(Error::Interrupted);
            }
        }
    }

    /// Returns a query that starts where `query` would start now, however much the log grows.
    /// Returns `None` for the output of a whole sweep that has not ended, which grows in the middle.
    ///
    /// # Errors
    /// Fails if the run is unknown, or if its log cannot be read.
    pub fn fix_log_start(&self, run: &RunId, query: LogQuery) -> Result<Option<LogQuery>, Error> {
        let record = self.engine().journal.load(run)?;
        if record.is_sweep() && query.task.is_none() && record.end().is_none() {
            return Ok(None);
        }
        Ok(Some(LogQuery { start: Some(LogStart::of(&record, query)?), ..query }))
    }

    fn check_rank(&self, record: &RunRecord, rank: u32) -> Result<(), Error> {
        if record.is_sweep() {
            return Err(Error::invalid(format!(
                "{} is a sweep, which has no ranks; name a task",
                record.run
            )));
        }
        let gang = &record.spec.gang;
        let count = match gang.plan.procs_per_node() {
            Procs::Count(count) => count.saturating_mul(gang.nodes).get() as usize,
            // Only the nodes know how many GPUs they have.
            _ => {
                let report = record.attempt_folder().read_report(&*self.engine().system)?;
                report.map_or(0, |report| report.ranks.len())
            }
        };
        match count.checked_sub(1).filter(|last| rank as usize > *last) {
            Some(last) => Err(Error::invalid(format!(
                "{} has no rank {rank}; name one from 0 to {last}",
                record.run
            ))),
            None => Ok(()),
        }
    }
}
