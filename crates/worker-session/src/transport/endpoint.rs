//! The reads and writes of one end of a stream, with its idle time and the reason that it ended.

use std::io::{self, ErrorKind};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::error::{Error, StreamEnd};
use crate::protocol::StreamState;
use crate::store::position::{Position, PositionFile};

/// A stream as its program sees it. Each operation is `Pending` if it would have to wait.
#[derive(Debug)]
pub(crate) struct StreamEndpoint {
    pub(crate) stream: StreamState,
    pub(crate) end: Option<StreamEnd>,
    /// Only a service has one, from when its program is given the stream.
    position_file: Option<PositionFile>,
    recorded_offsets: (u64, u64),
    /// The stream's activity when it was last looked at, and when that had last changed.
    last_activity: Option<(u64, Instant)>,
}

impl StreamEndpoint {
    pub(super) fn new(stream: StreamState) -> Self {
        Self {
            stream,
            end: None,
            position_file: None,
            recorded_offsets: (0, 0),
            last_activity: None,
        }
    }

    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        match &self.end {
            // The unread bytes belong to the next server.
            Some(StreamEnd::ServerStopped) => self.fail_if_ended(),
            _ if self.stream.unread() > 0 || buffer.is_empty() => {
                Poll::Ready(Ok(self.stream.read(buffer)))
            }
            Some(StreamEnd::StateLost { .. }) => self.fail_if_ended(),
            _ if self.stream.has_end() => Poll::Ready(Ok(0)),
            _ => self.fail_if_ended(),
        }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.end.is_some() {
            return self.fail_if_ended();
        } else if self.stream.is_write_closed() {
            let problem = "this direction of the session's stream was shut down";
            return Poll::Ready(Err(io::Error::new(ErrorKind::BrokenPipe, problem)));
        }
        match self.stream.write(bytes) {
            0 if !bytes.is_empty() => Poll::Pending,
            count => Poll::Ready(Ok(count)),
        }
    }

    /// Ends this direction, and is ready once everything has arrived.
    pub(crate) fn shutdown(&mut self) -> Poll<io::Result<()>> {
        self.stream.close_write();
        self.delivered()
    }

    pub(crate) fn delivered(&self) -> Poll<io::Result<()>> {
        if self.stream.is_delivered() { Poll::Ready(Ok(())) } else { self.fail_if_ended() }
    }

    /// Returns `true` once the two ends have agreed on their offsets for the first time.
    pub(crate) fn is_established(&self) -> bool {
        self.stream.first_idle_ms().is_some()
    }

    /// Is ready with an error if the stream has ended, and pending otherwise.
    pub(crate) fn fail_if_ended<T>(&self) -> Poll<io::Result<T>> {
        self.end.as_ref().map_or(Poll::Pending, |end| Poll::Ready(Err(Error::from(end).into())))
    }

    /// Writes the offsets to `file` now and after every change, until the stream ends.
    pub(crate) fn record_position_in(&mut self, mut file: PositionFile) {
        if self.end.is_none() {
            let (read, written) = self.stream.offsets();
            file.write(Position::At { read, written });
            (self.position_file, self.recorded_offsets) = (Some(file), (read, written));
        }
    }

    pub(super) fn record_position(&mut self) {
        let (read, written) = self.stream.offsets();
        if let Some(file) = &mut self.position_file
            && (read, written) != self.recorded_offsets
        {
            file.write(Position::At { read, written });
            self.recorded_offsets = (read, written);
        }
    }

    /// Keeps the first reason. The position file may now pass to another attempt or server.
    pub(super) fn finish(&mut self, end: StreamEnd) {
        self.end.get_or_insert(end);
        self.position_file = None;
    }

    pub(super) fn release_resources(&mut self) {
        self.stream.release_memory();
        self.position_file.iter_mut().for_each(PositionFile::close);
    }

    /// Starts to measure the idle time once the stream is established. A service that takes a
    /// stream over goes on from the worker's measurement.
    pub(super) fn start_idle_time(&mut self) {
        if let (None, Some(idle_ms)) = (self.last_activity, self.stream.first_idle_ms()) {
            let now = Instant::now();
            let since = now.checked_sub(Duration::from_millis(idle_ms)).unwrap_or(now);
            self.last_activity = Some((self.stream.activity(), since));
        }
    }

    pub(super) fn has_new_activity(&self) -> bool {
        self.last_activity.is_some_and(|(seen, _)| seen != self.stream.activity())
    }

    /// Restarts the idle time, and returns `true`, if the stream was used since the last call.
    pub(super) fn note_activity(&mut self) -> bool {
        let is_new = self.has_new_activity();
        if is_new {
            self.last_activity = Some((self.stream.activity(), Instant::now()));
        }
        is_new
    }

    /// Returns when the stream was last used, unless that was just now or it is not established.
    pub(crate) fn idle_since(&self) -> Option<Instant> {
        self.last_activity.filter(|_| !self.has_new_activity()).map(|(_, since)| since)
    }
}
