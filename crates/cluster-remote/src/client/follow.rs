//! The calls that follow a run for as long as it lasts, across any number of cuts.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{BoxStream, iter, try_unfold};
use futures_util::{StreamExt, TryStreamExt};
use openai4s_cluster::{Cancel, Event, LogQuery, RunId, Status, Task, TaskState};

use super::call::{Call, Caller, only};
use super::connection::{Exchange, Reply};
use super::remote::Remote;
use crate::error::Error;
use crate::protocol::message::{Item, from_value};
use crate::protocol::method::Method;
use crate::sync::block_on_checking;

/// A stream of a run's events, output or tasks. It ends after an error.
///
/// Use it as a [`Stream`](futures_core::Stream) on any executor, or call
/// [`blocking_next`](Self::blocking_next). The cluster sends only as fast as it is read, and a slow
/// reader delays no other call.
#[must_use = "a subscription does nothing until it is read"]
pub struct Subscription<T>(BoxStream<'static, Result<T, Error>>);

impl<T> Subscription<T> {
    /// Blocks until the next item, and returns `None` at the end.
    ///
    /// # Errors
    /// Fails as the stream does, or with the code `interrupted` once `cancel` is cancelled. Nothing
    /// is lost by that, and the call can be made again.
    pub fn blocking_next(&mut self, cancel: &Cancel) -> Result<Option<T>, Error> {
        let check = || cancel.is_cancelled().then(|| Some(Err(Error::interrupted())));
        block_on_checking(self.0.next(), check).transpose()
    }
}

impl<T> futures_core::Stream for Subscription<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// The items of a call that is sent again after each cut.
struct Items {
    caller: Caller,
    /// What to send next time. Its owner changes it to go on from the last item.
    method: Method,
    exchange: Option<Exchange>,
    /// Whether `method` would go on from the last item.
    can_resume: bool,
}

impl Items {
    async fn next(&mut self) -> Result<Option<Item>, Error> {
        loop {
            let exchange = match &mut self.exchange {
                Some(exchange) => exchange,
                none => none.insert(self.caller.send(&self.method, &[]).await?),
            };
            match exchange.next(&self.caller.stop).await {
                Reply::Item(item) => return Ok(Some(item)),
                Reply::Done(result) => return result.map(|_| None),
                Reply::Cut if self.can_resume => self.exchange = None,
                Reply::Cut => {
                    let cause = "the output of a whole sweep cannot be resumed while it runs";
                    return Err(self.caller.link.lost(cause));
                }
            }
        }
    }
}

/// Drops the statuses that a new connection tells again.
#[derive(Default)]
struct KnownStatuses(HashMap<RunId, Status>);

impl KnownStatuses {
    fn is_news(&mut self, event: &Event) -> bool {
        let Event::Status(status) = event else { return true };
        self.0.insert(status.run.clone(), status.clone()).as_ref() != Some(status)
    }
}

impl Remote {
    /// Returns a stream of the run's latest status and then each change, which ends after the final
    /// status. The cluster needs no thread for it, so a service can watch thousands of runs.
    pub fn watch(&self, run: &RunId) -> Subscription<Event> {
        let state = (self.items(Method::Watch { run: run.clone() }), KnownStatuses::default());
        let events = try_unfold(state, |(mut items, mut known)| async move {
            while let Some(item) = items.next().await? {
                let Item::Event(event) = item else { continue };
                let event = from_value(event)?;
                if known.is_news(&event) {
                    return Ok(Some((event, (items, known))));
                }
            }
            Ok(None)
        });
        Subscription(events.fuse().boxed())
    }

    /// Waits until the run has ended, and returns its final status. The wait outlasts any outage of
    /// the link or the scheduler, but not a refused login.
    pub fn wait(&self, run: &RunId) -> Call<Status> {
        let mut events = self.watch(run);
        Call::reading(async move {
            let mut latest = Vec::new();
            while let Some(event) = events.next().await {
                if let Event::Status(status) = event? {
                    latest = vec![status];
                }
            }
            only(latest)
        })
    }

    /// Blocks until every run has ended, and returns their final statuses in order. It calls
    /// `events` on this thread with each run's first status, and with each change.
    ///
    /// # Errors
    /// Fails as [`wait`](Self::wait) does for any of the runs, or with the code `interrupted` once
    /// `cancel` is cancelled. The runs go on.
    pub fn wait_all(
        &self,
        runs: &[RunId],
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Vec<Status>, Error> {
        let (mut caller, mut known) = (Caller::for_wait(&self.link), KnownStatuses::default());
        let method = Method::Wait { runs: runs.to_vec() };
        let answer = caller.call_with(&method, &[], |event| {
            let event = from_value(event)?;
            if known.is_news(&event) {
                events(event);
            }
            Ok(())
        });
        block_on_checking(answer, || cancel.is_cancelled().then(|| Err(Error::interrupted())))?
            .rows()
    }

    /// Returns a stream of the output that `query` selects, in chunks that may end in the middle of
    /// a line. After a cut it goes on at the next byte. Only the output of all the tasks of a sweep
    /// that has not ended cannot do that, and fails.
    pub fn logs(&self, run: &RunId, query: LogQuery) -> Subscription<Vec<u8>> {
        let items = self.items(Method::Logs { run: run.clone(), query });
        let chunks = try_unfold((items, false), |(mut items, mut is_fixed)| async move {
            while let Some(item) = items.next().await? {
                let Method::Logs { query, .. } = &mut items.method else { break };
                match item {
                    Item::Query(fixed) => (*query, is_fixed) = (fixed, true),
                    Item::Stdout(bytes) => {
                        *query = query.skip(bytes.0.len() as u64);
                        (items.caller.sent, items.can_resume) = (0, is_fixed);
                        return Ok(Some((bytes.0, (items, is_fixed))));
                    }
                    _ => {}
                }
            }
            Ok(None)
        });
        Subscription(chunks.fuse().boxed())
    }

    /// Copies the output that `query` selects to `sink`, on this thread.
    ///
    /// # Errors
    /// Fails if the run is unknown or was attached, if `sink` fails, or with the code `interrupted`
    /// once `cancel` is cancelled.
    pub fn read_logs(
        &self,
        run: &RunId,
        query: LogQuery,
        cancel: &Cancel,
        mut sink: impl Write,
    ) -> Result<(), Error> {
        let mut chunks = self.logs(run, query);
        while let Some(chunk) = chunks.blocking_next(cancel)? {
            sink.write_all(&chunk).and_then(|()| sink.flush()).map_err(Error::output)?;
        }
        Ok(())
    }

    /// Returns a stream of a sweep's tasks in the order of their indexes: those in one of `states`,
    /// or all of them if there is no state. After a cut it goes on with the next task.
    pub fn tasks(
        &self,
        run: &RunId,
        states: impl IntoIterator<Item = TaskState>,
    ) -> Subscription<Task> {
        let (run, states) = (run.clone(), states.into_iter().collect());
        let items = self.items(Method::Tasks { run, states, from_index: 0 });
        let batches = try_unfold(items, |mut items| async move {
            while let Some(item) = items.next().await? {
                let Item::Rows(rows) = item else { continue };
                let tasks: Vec<Task> = from_value(rows.into())?;
                if let (Method::Tasks { from_index, .. }, Some(last)) =
                    (&mut items.method, tasks.last())
                {
                    (*from_index, items.caller.sent) = (last.index.saturating_add(1), 0);
                }
                return Ok(Some((iter(tasks).map(Ok), items)));
            }
            Ok::<_, Error>(None)
        });
        Subscription(batches.try_flatten().fuse().boxed())
    }

    fn items(&self, method: Method) -> Items {
        Items { caller: Caller::for_wait(&self.link), method, exchange: None, can_resume: true }
    }
}
