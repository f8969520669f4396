//! Answers the calls that follow existing runs.

use std::io::{self, BufWriter, Write};
use std::pin::pin;

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use openai4s_cluster::{Cluster, LogQuery, RunId, Stream, Tasks, run_supervisor};
use serde_json::Value;

use super::call::ServerCall;
use crate::error::Error;
use crate::limits::CHUNK_BYTES;
use crate::protocol::exact;
use crate::protocol::message::Item;

/// Sends the run's latest status and each change, until it has ended.
pub(super) async fn watch(
    cluster: &Cluster,
    run: &RunId,
    call: &ServerCall,
) -> Result<Value, Error> {
    let forward = async {
        let mut events = cluster.watch_async(run).await?.events();
        while let Some(event) = events.next().await {
            call.room().await?;
            call.send_now(Item::Event(exact::event(&event?)))?;
        }
        Ok(Value::Null)
    };
    match select(pin!(forward), pin!(call.cancelled())).await {
        Either::Left((result, _)) => result,
        Either::Right(_) => Err(Error::interrupted()),
    }
}

pub(super) fn tasks(tasks: Tasks, from_index: u64, call: &ServerCall) -> Result<Value, Error> {
    let mut failure = None;
    let readable = tasks.map_while(|task| task.map_err(|error| failure = Some(error)).ok());
    let sent = call.send_rows(readable.filter(|task| task.index >= from_index));
    failure.map_or(sent, |error| Err(run_supervisor::Error::from(error).into()))
}

pub(super) fn logs(
    cluster: &Cluster,
    run: &RunId,
    query: LogQuery,
    call: &ServerCall,
) -> Result<Value, Error> {
    let fixed = cluster.runs().fix_log_start(run, query)?;
    fixed.map_or(Ok(()), |query| call.send(Item::Query(query)))?;
    let query = fixed.unwrap_or(query);
    let sink = BufWriter::with_capacity(CHUNK_BYTES, LogSink { call, chunk_bytes: 256 });
    cluster.runs().read_logs(run, query, &call.cancel, sink)?;
    Ok(Value::Null)
}

struct LogSink<'a> {
    call: &'a ServerCall,
    /// It starts small and doubles, so that even a short-lived connection delivers something.
    chunk_bytes: usize,
}

impl Write for LogSink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(self.chunk_bytes)];
        self.chunk_bytes = CHUNK_BYTES.min(self.chunk_bytes + chunk.len());
        self.call.send_output(Stream::Stdout, chunk).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
