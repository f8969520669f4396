//! One call in progress on the server: its flow control, its input and its tokens.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};
use std::sync::Arc;

use openai4s_cluster::{Cancel, Stream};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::limits::{CHUNK_BYTES, WINDOW};
use crate::protocol::message::{CallId, CallInput, Item, ToClient, to_value};
use crate::sync::{Monitor, block_on};
use crate::transport::Outbox;

/// A call that the server is answering. Clones refer to the same call.
#[derive(Clone)]
pub(super) struct ServerCall {
    id: CallId,
    outbox: Outbox,
    state: Arc<Monitor<CallState>>,
    /// Cancelled when the client stops the call, or has gone.
    pub(super) cancel: Cancel,
    pub(super) kill: Cancel,
    /// Whether the call is finished even if its client has gone.
    is_carried_through: bool,
}

#[derive(Default)]
struct CallState {
    unacknowledged: usize,
    input: VecDeque<CallInput>,
    is_abandoned: bool,
    /// Whether abandoning the call has changed its outcome. It then gets no answer, because a client
    /// that can still read would take that for final, and would not repeat the call.
    is_cut_short: bool,
}

impl ServerCall {
    pub(super) fn new(id: CallId, outbox: Outbox, is_carried_through: bool) -> Self {
        let (state, cancel, kill) = Default::default();
        Self { id, outbox, state, cancel, kill, is_carried_through }
    }

    pub(super) fn acknowledge(&self) {
        self.state.update(|state| state.unacknowledged = state.unacknowledged.saturating_sub(1));
    }

    pub(super) fn receive(&self, input: CallInput) -> Result<(), Error> {
        self.state.update(|state| {
            if state.input.len() >= WINDOW {
                return Err(Error::protocol("more input was sent than had been acknowledged"));
            }
            state.input.push_back(input);
            Ok(())
        })
    }

    pub(super) fn stop(&self) {
        self.state.update(|_| self.cancel.cancel());
    }

    pub(super) fn abandon(&self) {
        self.state.update(|state| {
            state.is_abandoned = true;
            if !self.is_carried_through {
                state.is_cut_short = true;
                self.cancel.cancel();
            }
        });
    }

    /// Resolves once the call's token is cancelled.
    pub(super) async fn cancelled(&self) {
        self.state.until(|_| self.cancel.is_cancelled().then_some(())).await;
    }

    /// Waits until the client has room for another item. Fails if it has none and has gone.
    pub(super) async fn room(&self) -> Result<(), Error> {
        let check = |state: &mut CallState| match state.unacknowledged {
            ..WINDOW => Some(Ok(())),
            _ if state.is_abandoned => {
                state.is_cut_short = true;
                Some(Err(Error::interrupted()))
            }
            _ => None,
        };
        self.state.until(check).await
    }

    /// Sends an item without waiting for room.
    pub(super) fn send_now(&self, item: Item) -> Result<(), Error> {
        self.state.with(|state| state.unacknowledged += 1);
        self.outbox.send(&ToClient::Item { id: self.id, item })
    }

    pub(super) fn send(&self, item: Item) -> Result<(), Error> {
        block_on(self.room())?;
        self.send_now(item)
    }

    /// Sends an event at once. A slow reader of a run's output must not hold up its supervision.
    pub(super) fn send_event(&self, event: Value) {
        // An event only shows progress, so one that is too large is left out.
        let _ = self.send_now(Item::Event(event));
    }

    /// Sends output, at the pace at which the client reads it. Fails if the client has gone.
    pub(super) fn send_output(&self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let mut chunks = bytes.chunks(CHUNK_BYTES);
        let sent = chunks.try_for_each(|chunk| self.send(Item::output(stream, chunk)));
        sent.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    /// Sends a list of any length, in batches, and returns the result of such a call.
    pub(super) fn send_rows(
        &self,
        rows: impl IntoIterator<Item = impl Serialize>,
    ) -> Result<Value, Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for row in rows {
            let row = to_value(row)?;
            bytes += row.to_string().len();
            batch.push(row);
            if bytes >= CHUNK_BYTES {
                self.send(Item::Rows(std::mem::take(&mut batch)))?;
                bytes = 0;
            }
        }
        if !batch.is_empty() {
            self.send(Item::Rows(batch))?;
        }
        Ok(Value::Null)
    }

    /// Waits for the client's next input. Returns `None` once the call has been stopped or has ended.
    pub(super) fn next_input(&self) -> Option<CallInput> {
        let input = block_on(self.state.until(|state| match state.input.pop_front() {
            None if state.is_abandoned => {
                state.is_cut_short = true;
                Some(None)
            }
            None if !self.cancel.is_cancelled() => None,
            input => Some(input),
        }));
        input.inspect(|_| self.outbox.notify(&ToClient::Ack { id: self.id }))
    }

    /// Returns a reader for the next stream of bytes that the client sends.
    pub(super) fn input(&self) -> InputReader {
        InputReader { call: self.clone(), chunk: Cursor::default(), has_ended: false }
    }

    pub(super) fn finish(&self, result: Result<Value, Error>) {
        // This also releases any thread that still waits for input or for room.
        let is_cut_short = self.state.update(|state| {
            state.is_abandoned = true;
            state.is_cut_short
        });
        if is_cut_short {
            return;
        }
        let id = self.id;
        let sent = result.and_then(|result| self.outbox.send(&ToClient::Result { id, result }));
        if let Err(error) = sent {
            let send =
                |error: Error| self.outbox.send(&ToClient::Error { id, error: error.into() });
            let _ = send(error).or_else(send);
        }
    }
}

/// Reads one stream of a call's input. It fails if the call ends before the stream does.
pub(super) struct InputReader {
    call: ServerCall,
    chunk: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Read for InputReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.chunk.read(buffer)?;
            if count > 0 || self.has_ended || buffer.is_empty() {
                return Ok(count);
            }
            match self
                .call
                .next_input()
                .ok_or_else(|| io::Error::other("the client stopped sending"))?
            {
                CallInput::Data(bytes) => self.chunk = Cursor::new(bytes.0),
                CallInput::End => self.has_ended = true,
                CallInput::Resize(_) => {}
            }
        }
    }
}
