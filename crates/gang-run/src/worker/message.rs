//! What other threads send to the worker's driver.

use std::fs::File;

use worker_gate::Link;

use super::error::WorkerError;
use crate::message::{FromWorker, StreamId};

pub(super) enum DriverMessage {
    Linked(Link),
    /// An attempt to dial failed, and there will be another.
    NotLinked(String),
    Failed(WorkerError),
    Report(FromWorker),
    /// This node's block of an all-gather.
    Share(Vec<u8>),
    /// A rank's stream: some first bytes, and then a pipe.
    Pipe(StreamId, Vec<u8>, Option<File>),
    /// No process is left, unless some are `stuck` and outlived `SIGKILL`.
    Quiet {
        stuck: bool,
    },
}
