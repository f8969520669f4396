//! What the server holds for one session: its run, its record, and the present attempt's channel.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bootstrap_cred::{AllocationId, Claims};
use run_supervisor::{Phase, RunHandle};

use crate::error::{Error, StreamEnd};
use crate::protocol::StreamState;
use crate::store::position::{Position, PositionFile};
use crate::store::state_folder::SessionRecord;
use crate::stream::SessionStream;
use crate::sync::lock;
use crate::transport::channel::Channel;
use crate::transport::endpoint::StreamEndpoint;
use crate::transport::event_loop::EventLoop;

/// What a stream has to do with the session's earlier ones. See
/// [`Session::connect`](crate::Session::connect).
///
/// Offsets count bytes from the start of the attempt's stream in that direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Continuity {
    /// The worker is the session's first, and nothing has been read from it or written to it.
    New,
    /// The worker is new, because an earlier one was lost, for example to a preemption. That
    /// worker's state is gone, and so are the bytes that were on their way to it or from it.
    Replaced,
    /// The worker is the same as before, with its state. The next byte to be read is the first that
    /// no read has returned, in this process or an earlier one.
    #[non_exhaustive]
    Resumed {
        /// The offset of the next byte to be read.
        read: u64,
        /// The offset of the next byte to be written. The worker gets every byte before it.
        written: u64,
        /// How many bytes an earlier process wrote after `written`. They never reach the worker,
        /// which may therefore hold the first part of a message.
        lost: u64,
    },
    /// The worker is the same as before, but the record of what the earlier process did is gone,
    /// because its host was rebooted or the service has moved to another.
    ///
    /// That process may already have read up to 1 MiB after `read`, and those bytes are read again.
    /// Anything that it wrote after `written` never reaches the worker.
    #[non_exhaustive]
    Uncertain {
        /// The offset of the next byte to be read.
        read: u64,
        /// The offset of the next byte to be written. The worker gets every byte before it.
        written: u64,
    },
}

pub(super) struct Slot {
    pub(super) run: RunHandle,
    allocation: AllocationId,
    /// Held while files are written, so the event loop and async callers never take it.
    pub(super) stored: Mutex<StoredState>,
    attempt: Mutex<AttemptState>,
}

/// The session's record, and how far the files agree with it.
pub(super) struct StoredState {
    pub(super) record: SessionRecord,
    pub(super) is_saved: bool,
    pub(super) credential_issued: Option<Instant>,
    /// Set once the run has ended and the files are gone.
    pub(super) removed_at: Option<Instant>,
    pub(super) cancel_requested: Option<Instant>,
}

/// The service's side of one attempt.
pub(super) struct AttemptState {
    number: u64,
    channel: Arc<Channel>,
    replaces_worker: bool,
    /// Where an earlier process left the stream, if that is known.
    earlier_position: Option<Position>,
    /// Passes to the channel when the service's program first gets the stream.
    position_file: Option<PositionFile>,
    active_since: Option<Instant>,
}

impl AttemptState {
    pub(super) fn new(record: &SessionRecord, file: PositionFile, event_loop: &EventLoop) -> Self {
        let earlier_position = record.worker.map_or(Some(Position::Unused), |_| file.read());
        let read = match earlier_position {
            Some(Position::At { read, .. }) => read,
            _ => 0,
        };
        Self {
            number: record.attempt,
            channel: event_loop.add_channel(StreamState::adopting(read)),
            replaces_worker: record.replaces_worker,
            earlier_position,
            position_file: Some(file),
            active_since: None,
        }
    }
}

impl Slot {
    pub(super) fn new(
        run: RunHandle,
        record: SessionRecord,
        is_saved: bool,
        attempt: AttemptState,
    ) -> Result<Self, Error> {
        let (credential_issued, removed_at, cancel_requested) = (None, None, None);
        let stored =
            StoredState { record, is_saved, credential_issued, removed_at, cancel_requested };
        let allocation = run.id().as_str().parse()?;
        Ok(Self { run, allocation, stored: Mutex::new(stored), attempt: Mutex::new(attempt) })
    }

    pub(super) fn claims(&self, attempt: u64) -> Claims {
        Claims::new(self.allocation.clone(), attempt, 0)
    }

    /// Returns the present attempt's number and channel.
    pub(super) fn channel(&self) -> (u64, Arc<Channel>) {
        let attempt = lock(&self.attempt);
        (attempt.number, attempt.channel.clone())
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&StreamEndpoint) -> T) -> T {
        lock(&self.attempt).channel.inspect(look)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.inspect(|endpoint| endpoint.end.is_some())
    }

    pub(super) fn end(&self, end: StreamEnd) {
        lock(&self.attempt).channel.end(end);
    }

    /// Ends the present attempt's stream, and goes on with `next`, unless the session has ended.
    pub(super) fn replace_attempt(&self, next: AttemptState) {
        let mut attempt = lock(&self.attempt);
        if attempt.channel.inspect(|endpoint| endpoint.end.is_none()) {
            attempt.channel.end(StreamEnd::StateLost { attempt: next.number });
            *attempt = next;
        }
    }

    pub(super) fn note_phase(&self, phase: Phase) {
        let mut attempt = lock(&self.attempt);
        let since = attempt.active_since.unwrap_or_else(Instant::now);
        attempt.active_since = (phase == Phase::Active).then_some(since);
    }

    /// Returns how long the session has held its nodes without being used.
    pub(super) fn idle_time(&self) -> Duration {
        let attempt = lock(&self.attempt);
        let since = attempt.channel.inspect(|endpoint| match endpoint.is_established() {
            true => endpoint.idle_since(),
            false => attempt.active_since,
        });
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Is ready once the present attempt has a stream to give to the service's program.
    pub(super) fn poll_connect(
        &self,
        context: &Context<'_>,
        owner: Arc<dyn Send + Sync>,
    ) -> Poll<Result<(SessionStream, Continuity), Error>> {
        let attempt = &mut *lock(&self.attempt);
        let continuity = ready!(attempt.channel.poll(context, |endpoint| {
            let is_first = attempt.position_file.is_some();
            // A worker may have come and gone already, and its output is still to be read.
            let is_worth_reading =
                endpoint.stream.unread() > 0 || is_first && endpoint.stream.has_end();
            match &endpoint.end {
                Some(end @ StreamEnd::ServerStopped) => return Poll::Ready(Err(end.into())),
                Some(end) if !is_worth_reading => return Poll::Ready(Err(end.into())),
                _ if !endpoint.is_established() => return Poll::Pending,
                _ => {}
            }
            endpoint.stream.keep_alive();
            let (read, written) = endpoint.stream.offsets();
            let Some(file) = attempt.position_file.take() else {
                return Poll::Ready(Ok(Continuity::Resumed { read, written, lost: 0 }));
            };
            endpoint.record_position_in(file);
            Poll::Ready(Ok::<_, Error>(match attempt.earlier_position {
                Some(Position::Unused) if attempt.replaces_worker => Continuity::Replaced,
                Some(Position::Unused) => Continuity::New,
                Some(Position::At { written: accepted, .. }) => {
                    Continuity::Resumed { read, written, lost: accepted.saturating_sub(written) }
                }
                None => Continuity::Uncertain { read, written },
            }))
        }))?;
        Poll::Ready(Ok((
            SessionStream::new(attempt.channel.clone(), attempt.number, owner),
            continuity,
        )))
    }
}
