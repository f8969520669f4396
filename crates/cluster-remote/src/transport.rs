//! Reads and writes the lines of one connection, at either end.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use openai4s_cluster::Cancel;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use serde::Serialize;

use crate::error::Error;
use crate::limits::{CHUNK_BYTES, PING_INTERVAL};
use crate::protocol::lines::{LineBuffer, encode};
use crate::sync::spawn;

/// How long one wait for bytes lasts, before the reader looks at its other reasons to stop.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Why no more lines can be read.
#[derive(Debug)]
pub(crate) enum ReadEnd {
    Closed,
    Silent,
    Stopped,
    Failed(Error),
}

pub(crate) struct LineReader {
    source: OwnedFd,
    lines: LineBuffer,
    chunk: Vec<u8>,
}

impl LineReader {
    pub(crate) fn new(source: impl Into<OwnedFd>) -> Self {
        Self { source: source.into(), lines: LineBuffer::default(), chunk: vec![0; CHUNK_BYTES] }
    }

    /// Waits for a line, unless no byte comes for `silence` or `should_stop` returns `true`.
    pub(crate) fn next(
        &mut self,
        silence: Duration,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Vec<u8>, ReadEnd> {
        let timeout = Timespec { tv_sec: 0, tv_nsec: POLL_INTERVAL.subsec_nanos().into() };
        // Waits are added up, so that time for which this process was stopped does not count.
        let mut waited = Duration::ZERO;
        loop {
            if should_stop() {
                return Err(ReadEnd::Stopped);
            } else if let Some(line) = self.lines.next_line().map_err(ReadEnd::Failed)? {
                return Ok(line);
            } else if waited >= silence {
                return Err(ReadEnd::Silent);
            }
            match poll(&mut [PollFd::new(&self.source, PollFlags::IN)], Some(&timeout)) {
                Ok(0) => waited += POLL_INTERVAL,
                Ok(_) => match rustix::io::read(&self.source, &mut self.chunk[..]) {
                    Ok(count @ 1..) => {
                        self.lines.push(&self.chunk[..count]);
                        waited = Duration::ZERO;
                    }
                    Err(Errno::INTR | Errno::AGAIN) => {}
                    Ok(0) | Err(_) => return Err(ReadEnd::Closed),
                },
                Err(Errno::INTR) => {}
                Err(_) => return Err(ReadEnd::Closed),
            }
        }
    }
}

/// Queues messages for a thread that writes them, so that a stalled link blocks no caller. The
/// windows of the calls keep the queue short.
#[derive(Clone)]
pub(crate) struct Outbox {
    /// `None` closes the connection.
    lines: Sender<Option<Vec<u8>>>,
    /// Cancelled once the thread has ended, because it was closed or a write failed.
    pub(crate) finished: Cancel,
}

impl Outbox {
    pub(crate) fn new(mut sink: impl Write + Send + 'static) -> Result<Self, Error> {
        let ((lines, queue), finished) = (mpsc::channel::<Option<Vec<u8>>>(), Cancel::new());
        let mut write_all = move || -> io::Result<()> {
            loop {
                match queue.recv_timeout(PING_INTERVAL) {
                    Ok(Some(line)) => sink.write_all(&line)?,
                    Err(RecvTimeoutError::Timeout) => sink.write_all(b"{\"type\":\"ping\"}\n")?,
                    Ok(None) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
                sink.flush()?;
            }
        };
        let ended = finished.clone();
        spawn("remote-write", move || {
            // Whoever reads the connection learns of a failure from `finished`.
            let _ = write_all();
            ended.cancel();
        })?;
        Ok(Self { lines, finished })
    }

    /// Fails only if the message cannot be encoded. A closed connection drops it.
    pub(crate) fn send(&self, message: &impl Serialize) -> Result<(), Error> {
        let _ = self.lines.send(Some(encode(message)?));
        Ok(())
    }

    /// Sends a message that is too small to be refused.
    pub(crate) fn notify(&self, message: &impl Serialize) {
        let _ = self.send(message);
    }

    /// Closes the connection once the queued messages have been written.
    pub(crate) fn close(&self) {
        let _ = self.lines.send(None);
    }
}
