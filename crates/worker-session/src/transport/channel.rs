//! One end of a stream with its present connection, shared by the program and the event loop.
//!
//! A thread that makes a blocking call reads the socket itself, so that no other thread has to be
//! woken for it. The event loop takes the socket back soon after the last such call, and does all
//! the reading for idle streams and for async calls.

use std::io;
use std::net::Shutdown;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use worker_gate::policy_gate::TlsParts;

use super::connection::{self, Connection, ConnectionError};
use super::endpoint::StreamEndpoint;
use super::poller::{ChannelId, Poller};
use crate::error::{Error, StreamEnd};
use crate::protocol::StreamState;
use crate::sync::lock;

/// After this many heartbeat intervals without a byte, a connection is given up.
const MAX_SILENT_INTERVALS: u32 = 4;

pub(crate) struct Channel {
    id: ChannelId,
    poller: Arc<Poller>,
    state: Mutex<ChannelState>,
    changed: Condvar,
}

struct ChannelState {
    endpoint: StreamEndpoint,
    connection: Option<Connection>,
    waiting_threads: usize,
    waiting_tasks: Vec<Waker>,
    /// Whether a blocking call was made lately, so that the event loop leaves the socket alone.
    has_blocking_caller: bool,
    /// Whether the channel is on the poller's list of busy ones.
    is_listed: bool,
}

impl Channel {
    pub(super) fn new(id: ChannelId, poller: Arc<Poller>, stream: StreamState) -> Self {
        let state = ChannelState {
            endpoint: StreamEndpoint::new(stream),
            connection: None,
            waiting_threads: 0,
            waiting_tasks: Vec::new(),
            has_blocking_caller: false,
            is_listed: false,
        };
        Self { id, poller, state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Looks at the endpoint without changing it.
    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&StreamEndpoint) -> T) -> T {
        look(&lock(&self.state).endpoint)
    }

    /// Makes a change that never waits, and sends what has become due.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut StreamEndpoint) -> T) -> T {
        let mut state = lock(&self.state);
        let result = change(&mut state.endpoint);
        self.flush(&mut state);
        result
    }

    /// Tries `operation`, and has the task woken when it is worth trying again.
    pub(crate) fn poll<T>(
        &self,
        context: &Context<'_>,
        operation: impl FnOnce(&mut StreamEndpoint) -> Poll<T>,
    ) -> Poll<T> {
        let mut state = lock(&self.state);
        let (result, waker) = (operation(&mut state.endpoint), context.waker());
        if result.is_pending() && !state.waiting_tasks.iter().any(|it| it.will_wake(waker)) {
            state.waiting_tasks.push(waker.clone());
        }
        self.flush(&mut state);
        result
    }

    /// Tries `operation` until it is ready, or `timeout` has passed.
    pub(crate) fn block_on<T>(
        &self,
        timeout: Option<Duration>,
        mut operation: impl FnMut(&mut StreamEndpoint) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (mut state, mut has_expired) = (lock(&self.state), false);
        loop {
            state.has_blocking_caller = true;
            let result = operation(&mut state.endpoint);
            self.flush(&mut state);
            match result {
                Poll::Ready(result) => return result,
                Poll::Pending if has_expired => return Err(Error::TimedOut.into()),
                Poll::Pending => {}
            }
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            has_expired = left == Some(Duration::ZERO);
            state = self.wait(state, left);
        }
    }

    /// Waits for bytes from the socket, or for whoever else is reading it.
    fn wait<'a>(
        &'a self,
        mut state: MutexGuard<'a, ChannelState>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, ChannelState> {
        let Some(connection) = state.connection.as_mut().filter(|it| !it.has_reader) else {
            state.waiting_threads += 1;
            let waited = self.changed.wait_timeout(state, timeout.unwrap_or(Duration::MAX));
            let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
            state.waiting_threads -= 1;
            return state;
        };
        connection.has_reader = true;
        let socket = connection.socket.clone();
        self.flush(&mut state);
        drop(state);
        connection::receive(&socket, timeout, |received| {
            let mut state = lock(&self.state);
            // What an earlier connection still brings is sent again on the new one.
            if let Some(same) =
                state.connection.as_mut().filter(|it| Arc::ptr_eq(&it.socket, &socket))
            {
                same.has_reader = false;
                self.on_received(&mut state, received);
            }
            state
        })
    }

    /// Replaces the connection. It is closed at once if the stream has ended.
    pub(crate) fn attach(&self, parts: TlsParts) {
        let mut state = lock(&self.state);
        if state.endpoint.end.is_none() {
            self.disconnect(&mut state);
            state.connection = Some(Connection::new(parts));
            self.flush(&mut state);
            // The first frame may have come together with the handshake.
            self.on_received(&mut state, Ok(&[]));
            self.flush(&mut state);
        }
    }

    /// Returns `true` if there is a connection, whether or not the other end has answered on it.
    pub(crate) fn has_connection(&self) -> bool {
        lock(&self.state).connection.is_some()
    }

    /// Ends the stream for good, unless it has already ended.
    pub(crate) fn end(&self, end: StreamEnd) {
        let mut state = lock(&self.state);
        state.endpoint.stream.acknowledge();
        self.flush(&mut state);
        state.endpoint.finish(end);
        self.disconnect(&mut state);
    }

    pub(super) fn on_socket_ready(&self) {
        let mut state = lock(&self.state);
        self.receive_without_waiting(&mut state);
        self.flush(&mut state);
    }

    /// Called a short time after the channel was listed as busy. It sends the acknowledgement that
    /// was held back, and takes the channel off the list unless it is still in use.
    pub(super) fn on_busy_interval(&self) {
        let mut state = lock(&self.state);
        // A program that only writes would otherwise never hear from the other end.
        self.receive_without_waiting(&mut state);
        state.endpoint.stream.acknowledge();
        if state.endpoint.note_activity() {
            self.poller.add_busy(self.id);
        } else {
            (state.is_listed, state.has_blocking_caller) = (false, false);
            state.endpoint.release_resources();
        }
        self.flush(&mut state);
    }

    /// Asks a silent peer for a sign of life, and gives the connection up if none comes. Intervals
    /// are counted, so that a process which was suspended does not blame the other end.
    pub(super) fn on_heartbeat_interval(&self) {
        let mut state = lock(&self.state);
        if !state.is_listed {
            state.endpoint.release_resources();
        }
        let Some(connection) = &mut state.connection else { return };
        connection.silent_intervals += 1;
        match connection.silent_intervals {
            1 => {}
            ..=MAX_SILENT_INTERVALS => state.endpoint.stream.ping(),
            _ => self.on_error(&mut state, io::Error::from(io::ErrorKind::TimedOut).into()),
        }
        self.flush(&mut state);
    }

    fn receive_without_waiting(&self, state: &mut ChannelState) {
        if let Some(connection) = state.connection.as_ref().filter(|it| !it.has_reader) {
            let socket = connection.socket.clone();
            connection::receive(&socket, Some(Duration::ZERO), |it| self.on_received(state, it));
        }
    }

    fn on_received(&self, state: &mut ChannelState, received: io::Result<&[u8]>) {
        let ChannelState { connection: Some(connection), endpoint, .. } = state else { return };
        let decrypt = |bytes| connection.decrypt(bytes, &mut endpoint.stream);
        let result = received.map_err(ConnectionError::Lost).and_then(decrypt);
        endpoint.start_idle_time();
        match result {
            Ok(()) => self.notify(state),
            Err(error) => self.on_error(state, error),
        }
    }

    /// Sends what is due, records the position, and tells the poller what to do next.
    fn flush(&self, state: &mut ChannelState) {
        if let Err(error) = self.send(state) {
            self.on_error(state, error.into());
        }
        // After the send, so that the other end already works while the file is written.
        state.endpoint.record_position();
        if !state.is_listed && (state.has_blocking_caller || state.endpoint.has_new_activity()) {
            state.is_listed = true;
            self.poller.add_busy(self.id);
        }
    }

    fn send(&self, state: &mut ChannelState) -> io::Result<()> {
        let Some(connection) = &mut state.connection else { return Ok(()) };
        let idle_since = state.endpoint.idle_since();
        let idle_ms = || idle_since.map_or(0, |since| since.elapsed().as_millis() as u64);
        connection.send(&mut state.endpoint.stream, idle_ms)?;

        let needs_loop = !state.has_blocking_caller || !state.waiting_tasks.is_empty();
        let mut wanted = EventFlags::empty();
        wanted.set(EventFlags::IN, needs_loop && !connection.has_reader);
        wanted.set(EventFlags::OUT, connection.is_blocked());
        self.poller.watch(&connection.socket, self.id, connection.watched, wanted)?;
        connection.watched = wanted;
        Ok(())
    }

    fn on_error(&self, state: &mut ChannelState, error: ConnectionError) {
        match error {
            ConnectionError::Lost(error) => {
                tracing::debug!(%error, "a session lost its connection")
            }
            ConnectionError::Violation(cause) => {
                tracing::warn!(cause, "the other end of a session broke the protocol");
                state.endpoint.finish(StreamEnd::Broken(cause.to_owned()));
            }
        }
        self.disconnect(state);
    }

    fn disconnect(&self, state: &mut ChannelState) {
        if let Some(Connection { socket, watched, .. }) = state.connection.take() {
            let _ = self.poller.watch(&socket, self.id, watched, EventFlags::empty());
            // This wakes a thread that is reading the socket.
            let _ = socket.shutdown(Shutdown::Both);
        }
        state.endpoint.stream.reset_connection();
        self.poller.wake();
        self.notify(state);
    }

    fn notify(&self, state: &mut ChannelState) {
        if state.waiting_threads > 0 {
            self.changed.notify_all();
        }
        state.waiting_tasks.drain(..).for_each(Waker::wake);
    }
}
