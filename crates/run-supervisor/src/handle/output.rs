//! The stream of a run's output. A chunk is read only when the stream's reader asks for one.

use std::io::Read;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bounded_command::Stream;

use super::events::EventStream;
use super::oneshot::Receiver;
use crate::error::{At, Error};
use crate::id::RunId;
use crate::log_file::LogFile;
use crate::reconciler::engine::Engine;

const MAX_CHUNK: u64 = 64 << 10;
/// The first and the longest pause after a read that found nothing new.
const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// The pause is at least this for each waiting stream, which caps idle reads at 500 a second.
const PAUSE_PER_STREAM: Duration = Duration::from_millis(2);

enum Chunk {
    Bytes(Vec<u8>),
    NothingYet,
    End,
}

pub(super) struct OutputStream {
    statuses: EventStream,
    /// `None` if the run was attached.
    log: Option<LogFile>,
    read: Option<Receiver<Result<Chunk, Error>>>,
    pause: Duration,
    run_has_ended: bool,
    is_finished: bool,
}

impl OutputStream {
    pub(super) fn new(statuses: EventStream, stream: Stream) -> Self {
        let path = statuses.watch.log_folder.as_ref().map(|folder| folder.log(stream));
        Self {
            statuses,
            log: path.map(|path| LogFile { path, stream, offset: 0 }),
            read: None,
            pause: Duration::ZERO,
            run_has_ended: false,
            is_finished: false,
        }
    }

    fn poll_bytes(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Vec<u8>>, Error>> {
        let watch = self.statuses.watch.clone();
        let (run, pool) = (&watch.run, &watch.watcher.log_reads);
        let log = self.log.as_mut().ok_or_else(|| Error::NoLogs { run: run.clone() })?;
        if !self.run_has_ended && self.statuses.poll_end(context)?.is_ready() {
            // Only a read that begins after the run's end can show that the log is whole.
            (self.run_has_ended, self.read, self.pause) = (true, None, Duration::ZERO);
        }
        loop {
            let read = match &mut self.read {
                Some(read) => read,
                None => {
                    let engine = watch.watcher.driver.engine.clone();
                    let (run, log, has_ended) = (run.clone(), log.clone(), self.run_has_ended);
                    let read = move || read_chunk(&engine, &run, &log, has_ended);
                    self.read.insert(pool.call(self.pause, read)?)
                }
            };
            let chunk = ready!(Pin::new(read).poll(context))?;
            self.read = None;
            match chunk {
                Ok(Chunk::Bytes(bytes)) => {
                    log.offset += bytes.len() as u64;
                    self.pause = Duration::ZERO;
                    return Poll::Ready(Ok(Some(bytes)));
                }
                Ok(Chunk::End) => return Poll::Ready(Ok(None)),
                Ok(Chunk::NothingYet) => {}
                Err(error) if self.run_has_ended => return Poll::Ready(Err(error)),
                Err(error) => tracing::warn!(%run, %error, "cannot read the output; trying again"),
            }
            let streams = u32::try_from(pool.backlog()).unwrap_or(u32::MAX);
            self.pause = (self.pause * 2).clamp(PAUSES.0, PAUSES.1).max(PAUSE_PER_STREAM * streams);
        }
    }
}

fn read_chunk(
    engine: &Engine,
    run: &RunId,
    log: &LogFile,
    run_has_ended: bool,
) -> Result<Chunk, Error> {
    let mut bytes = Vec::new();
    if let Some(file) = log.open()? {
        file.take(MAX_CHUNK).read_to_end(&mut bytes).at(&log.path)?;
    }
    Ok(if !bytes.is_empty() {
        Chunk::Bytes(bytes)
    } else if !run_has_ended || log.is_behind(&*engine.system, &engine.journal.load(run)?)? {
        Chunk::NothingYet
    } else {
        Chunk::End
    })
}

impl futures_core::Stream for OutputStream {
    type Item = Result<Vec<u8>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.is_finished {
            return Poll::Ready(None);
        }
        let item = ready!(self.poll_bytes(context)).transpose();
        self.is_finished = !matches!(item, Some(Ok(_)));
        Poll::Ready(item)
    }
}
