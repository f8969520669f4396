//! A call's future, and the rules for repeating it after a cut.

use std::fmt;
use std::io::{BufWriter, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use openai4s_cluster::Cancel;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::connection::{Exchange, InputWriter, Reply};
use super::link::Link;
use crate::error::Error;
use crate::limits::CHUNK_BYTES;
use crate::protocol::message::{CallInput, Item, from_value};
use crate::protocol::method::Method;
use crate::sync::{block_on_checking, unblock};

/// A call that is cut this often in a row probably ends its server, and is given up.
const MAX_CUTS: u32 = 200;
/// A wait that lasted this long was not cut by a fault of its own.
const HEALTHY_WAIT: Duration = Duration::from_secs(10);

/// A call to the cluster. Await it on any executor, or run it on this thread with
/// [`blocking`](Self::blocking). Nothing is sent until then.
///
/// Dropping a call ends no run. A submission or a cancellation that has reached the cluster is
/// carried through.
#[must_use = "a call does nothing until it is awaited, or `blocking` is called"]
pub struct Call<T> {
    future: BoxFuture<'static, Result<T, Error>>,
    /// For a call that changes runs: asks the server to stop, after which it still answers.
    stop: Option<Cancel>,
}

impl<T> Call<T> {
    /// Creates a call that changes nothing, and so can be dropped when it is cancelled.
    pub(super) fn reading(future: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self {
        Self { future: Box::pin(future), stop: None }
    }

    /// Creates a call that is cancelled through `stop`.
    pub(super) fn changing(
        stop: Cancel,
        future: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Self {
        Self { future: Box::pin(future), stop: Some(stop) }
    }

    /// Blocks until the call has ended.
    ///
    /// # Errors
    /// Fails as the call does, or with the code `interrupted` once `cancel` is cancelled. A
    /// submission that has reached the scheduler by then still returns its run.
    pub fn blocking(self, cancel: &Cancel) -> Result<T, Error> {
        block_on_checking(self.future, || match &self.stop {
            _ if !cancel.is_cancelled() => None,
            None => Some(Err(Error::interrupted())),
            Some(stop) => {
                stop.cancel();
                None
            }
        })
    }
}

impl<T> Future for Call<T> {
    type Output = Result<T, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.future.as_mut().poll(context)
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").finish_non_exhaustive()
    }
}

/// Writes one stream of a call's input. It is called again for each repeat of the call.
pub(super) type InputSource = Arc<dyn Fn(&mut dyn Write) -> Result<(), Error> + Send + Sync>;

/// All that a call sent back.
pub(super) struct Answer {
    rows: Vec<Value>,
    result: Value,
}

impl Answer {
    pub(super) fn result<T: DeserializeOwned>(self) -> Result<T, Error> {
        from_value(self.result)
    }

    pub(super) fn rows<T: DeserializeOwned>(self) -> Result<Vec<T>, Error> {
        self.rows.into_iter().map(from_value).collect()
    }
}

/// Sends one call, and sends it again on a new connection after each cut.
pub(super) struct Caller {
    pub(super) link: Arc<Link>,
    pub(super) stop: Cancel,
    /// Whether the call waits for a run, and so outlasts an outage of any length.
    is_wait: bool,
    /// How often the call has been sent since it last made progress.
    pub(super) sent: u32,
    last_sent: Instant,
    /// Whether the latest call was cut at least once.
    pub(super) was_cut: bool,
}

impl Caller {
    pub(super) fn new(link: &Arc<Link>) -> Self {
        let (link, stop) = (link.clone(), Cancel::new());
        Self { link, stop, is_wait: false, sent: 0, last_sent: Instant::now(), was_cut: false }
    }

    pub(super) fn for_wait(link: &Arc<Link>) -> Self {
        Self { is_wait: true, ..Self::new(link) }
    }

    /// Sends the call and its inputs, on a new connection if the last one was cut.
    pub(super) async fn send(
        &mut self,
        method: &Method,
        inputs: &[InputSource],
    ) -> Result<Exchange, Error> {
        if self.is_wait && self.last_sent.elapsed() > HEALTHY_WAIT {
            self.sent = 0;
        } else if self.sent >= MAX_CUTS {
            return Err(self.link.lost(&format!("the call was cut {MAX_CUTS} times in a row")));
        }
        let timeout = (!self.is_wait).then_some(self.link.settings.reconnect_timeout);
        let exchange = self.link.connection(timeout, &self.stop).await?.call(method)?;
        (self.sent, self.last_sent) = (self.sent + 1, Instant::now());
        for source in inputs {
            let (source, sender, stop) =
                (source.clone(), exchange.sender.clone(), self.stop.clone());
            unblock(move || {
                let writer = InputWriter { sender: &sender, stop: &stop };
                let mut writer = BufWriter::with_capacity(CHUNK_BYTES, writer);
                let sent = source(&mut writer).and_then(|()| {
                    writer
                        .flush()
                        .and_then(|()| sender.send(CallInput::End, &stop))
                        .map_err(Error::output)
                });
                // The replies say why the call ended early.
                if sender.has_ended() || stop.is_cancelled() { Ok(()) } else { sent }
            })
            .await?;
        }
        Ok(exchange)
    }

    /// Makes a call that is safe to repeat, and passes its events to `on_event`.
    pub(super) async fn call_with(
        &mut self,
        method: &Method,
        inputs: &[InputSource],
        mut on_event: impl FnMut(Value) -> Result<(), Error>,
    ) -> Result<Answer, Error> {
        self.was_cut = false;
        loop {
            let (mut exchange, mut rows) = (self.send(method, inputs).await?, Vec::new());
            loop {
                match exchange.next(&self.stop).await {
                    Reply::Item(Item::Rows(batch)) => rows.extend(batch),
                    Reply::Item(Item::Event(event)) => on_event(event)?,
                    Reply::Item(_) => {}
                    Reply::Done(result) => return Ok(Answer { rows, result: result? }),
                    Reply::Cut => break,
                }
            }
            self.was_cut = true;
        }
    }

    /// Makes a call that is safe to repeat.
    pub(super) async fn call(&mut self, method: &Method) -> Result<Answer, Error> {
        self.call_with(method, &[], |_| Ok(())).await
    }
}

/// Returns the one answer to a call about one run.
pub(super) fn only<T>(mut answers: Vec<T>) -> Result<T, Error> {
    answers.pop().ok_or_else(|| Error::protocol("the answer is empty"))
}
