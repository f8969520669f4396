//! The calls whose command is attached to the connection, and so ends with it.

use std::ffi::OsStr;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use openai4s_cluster::portable::{OsText, PortableRequest};
use openai4s_cluster::{Cancel, Event, ExecOptions, Output, Phase, Request, RunId, Status, Stream};
use serde_json::Value;

use super::call::Caller;
use super::connection::{CallSender, Exchange, Reply};
use super::remote::Remote;
use super::stdin::StdinSender;
use crate::error::Error;
use crate::protocol::message::{Item, from_value};
use crate::protocol::method::{Method, StdinKind};
use crate::sync::{CANCEL_CHECK_INTERVAL, block_on_checking, spawn};

/// How long the last output of a cancelled run may take to be written.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

impl Remote {
    /// Runs the request attached to this process, as [`Cluster::run`] does: streams its output, and
    /// returns once its allocation has been released. Cancelling `cancel` stops the run.
    ///
    /// The run does not outlive its connection. The host stops and releases it when the connection
    /// ends, or has been silent for the site's `controller_grace_s`.
    ///
    /// # Errors
    /// Fails if the request is refused, or if `output` fails. After a cut, it connects again to see
    /// the run released, and returns [`Error::AttachmentLost`]. A run that fails is not an error.
    ///
    /// [`Cluster::run`]: openai4s_cluster::Cluster::run
    pub fn run(
        &self,
        request: &Request,
        output: Output,
        cancel: &Cancel,
        events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        self.run_with_kill(request, output, cancel, &Cancel::new(), events)
    }

    /// Does what [`run`](Self::run) does, and kills the ranks without their grace when `kill` is
    /// cancelled. This is what a second Ctrl-C should do.
    ///
    /// # Errors
    /// As `run`.
    pub fn run_with_kill(
        &self,
        request: &Request,
        output: Output,
        cancel: &Cancel,
        kill: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        let stdin = StdinSender::new(PortableRequest::from(request.clone()).input)?;
        let mut caller = Caller::new(&self.link);
        let stop = caller.stop.clone();
        let exchange = until_cancelled(cancel, &stop, async {
            let (request, inputs) = self.prepare(request.clone(), &stop).await?;
            caller.send(&Method::Run { request, labels: output.has_labels() }, &inputs).await
        })?;
        let writer = OutputThread::start(output, exchange.sender.clone(), stop.clone())?;
        let (sender, mut latest) = (exchange.sender.clone(), None);
        let ended = attend(exchange, cancel, kill, &stop, |item| {
            match item {
                Item::Stdout(bytes) => writer.write(Stream::Stdout, bytes.0),
                Item::Stderr(bytes) => writer.write(Stream::Stderr, bytes.0),
                Item::Event(event) => {
                    sender.acknowledge();
                    let event = from_value(event)?;
                    if let Event::Status(status) = &event {
                        latest = Some(status.clone());
                    }
                    events(event);
                }
                Item::Started => {
                    sender.acknowledge();
                    stdin.start(&sender)?;
                }
                _ => sender.acknowledge(),
            }
            Ok(())
        });
        drop(stdin);
        let written = writer.finish(cancel);
        let status = match ended? {
            Some(result) => from_value(result)?,
            None => self.see_released(latest, cancel, kill, &mut events)?,
        };
        written.map(|()| status).map_err(Error::output)
    }

    /// Connects again after an attached run's connection was cut, and makes sure that the run ends.
    fn see_released(
        &self,
        latest: Option<Status>,
        cancel: &Cancel,
        kill: &Cancel,
        events: &mut dyn FnMut(Event),
    ) -> Result<Status, Error> {
        let Some(mut status) = latest else {
            let consequence = "which stops the run if it had started; start it again".to_owned();
            return Err(self.attachment_lost(None, consequence));
        };
        let (run, was_cancelled) = (status.run.clone(), cancel.is_cancelled());
        (status.phase, status.stale) = (Phase::Releasing, true);
        status.message = Some(format!("the connection to {} was lost", self.host()));
        events(Event::Status(status));
        let consequence = match self.cancel(&run).blocking(if was_cancelled {
            kill
        } else {
            cancel
        }) {
            Ok(status) if was_cancelled => return Ok(status),
            Ok(status) => format!(
                "so some output may be missing; {run} has ended as {}, and holds no nodes",
                status.phase
            ),
            Err(error) => format!(
                "which stops {run} by itself, but that could not be confirmed ({error}); check the \
                 run's status later"
            ),
        };
        Err(self.attachment_lost(Some(run), consequence))
    }

    /// Runs a command on the first node of an active run, and returns its exit code.
    ///
    /// # Errors
    /// Fails if the run is not active, or if `sink` fails. A cut ends the command, but not the run,
    /// and gives [`Error::AttachmentLost`].
    pub fn exec(
        &self,
        run: &RunId,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        cancel: &Cancel,
        sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        self.exec_with(run, command, &ExecOptions::new(), cancel, sink)
    }

    /// Runs a command as [`exec`](Self::exec) does, on a chosen node or with an input.
    ///
    /// # Errors
    /// Fails as `exec` does, or if the run has no such node.
    pub fn exec_with(
        &self,
        run: &RunId,
        command: impl IntoIterator<Item = impl AsRef<OsStr>>,
        options: &ExecOptions,
        cancel: &Cancel,
        mut sink: impl FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<u8, Error> {
        let (node, input) = options.clone().into_parts();
        let (kind, stdin) = (input.as_ref().map(StdinKind::of), StdinSender::new(input)?);
        let command = command.into_iter().map(OsText::new).collect();
        let method = Method::Exec { run: run.clone(), command, node: Some(node), stdin: kind };
        let mut caller = Caller::new(&self.link);
        let stop = caller.stop.clone();
        let exchange = until_cancelled(cancel, &stop, caller.send(&method, &[]))?;
        let sender = exchange.sender.clone();
        let ended = attend(exchange, cancel, &Cancel::new(), &stop, |item| {
            sender.acknowledge();
            match item {
                Item::Stdout(bytes) => sink(Stream::Stdout, &bytes.0).map_err(Error::output),
                Item::Stderr(bytes) => sink(Stream::Stderr, &bytes.0).map_err(Error::output),
                Item::Started => stdin.start(&sender),
                _ => Ok(()),
            }
        });
        let consequence = || format!("which ends the command; {run} goes on");
        from_value(ended?.ok_or_else(|| self.attachment_lost(None, consequence()))?)
    }

    fn attachment_lost(&self, run: Option<RunId>, consequence: String) -> Error {
        Error::AttachmentLost { host: self.host().to_owned(), consequence, run }
    }
}

/// Runs a future that ends by itself once `stop` is cancelled, and passes `cancel` on to `stop`.
fn until_cancelled<T>(cancel: &Cancel, stop: &Cancel, future: impl Future<Output = T>) -> T {
    block_on_checking(future, || {
        if cancel.is_cancelled() {
            stop.cancel();
        }
        None
    })
}

/// Passes each item to `on_item`, which must acknowledge it. Returns the call's result, or `None`
/// if the connection was cut.
fn attend(
    mut exchange: Exchange,
    cancel: &Cancel,
    kill: &Cancel,
    stop: &Cancel,
    mut on_item: impl FnMut(Item) -> Result<(), Error>,
) -> Result<Option<Value>, Error> {
    let mut killer = Some(exchange.sender.clone());
    loop {
        let reply = block_on_checking(exchange.receive(stop), || {
            if cancel.is_cancelled() {
                stop.cancel();
            }
            killer.take_if(|_| kill.is_cancelled()).inspect(CallSender::kill);
            None
        });
        match reply {
            Reply::Item(item) => on_item(item)?,
            Reply::Done(result) => return result.map(Some),
            Reply::Cut => return Ok(None),
        }
    }
}

/// Writes a run's output on a thread of its own, so that the run can be stopped while a writer
/// blocks. The call's window limits the queue.
struct OutputThread {
    chunks: Sender<(Stream, Vec<u8>)>,
    ended: Receiver<io::Result<()>>,
}

impl OutputThread {
    fn start(output: Output, sender: CallSender, stop: Cancel) -> Result<Self, Error> {
        let ((chunks, queue), (report, ended)) = (mpsc::channel::<(_, Vec<u8>)>(), mpsc::channel());
        spawn("remote-output", move || {
            let mut written = Ok(());
            for (stream, bytes) in queue {
                written = written.and_then(|()| output.write_unchanged(stream, &bytes));
                if written.is_err() {
                    stop.cancel();
                }
                sender.acknowledge();
            }
            let _ = report.send(written);
        })?;
        Ok(Self { chunks, ended })
    }

    fn write(&self, stream: Stream, bytes: Vec<u8>) {
        // Only a writer's panic ends the thread early, and `finish` reports that.
        let _ = self.chunks.send((stream, bytes));
    }

    /// Waits until all has been written, or for only a moment once `cancel` is cancelled.
    fn finish(self, cancel: &Cancel) -> io::Result<()> {
        drop(self.chunks);
        loop {
            let is_cancelled = cancel.is_cancelled();
            let timeout = if is_cancelled { DRAIN_TIMEOUT } else { CANCEL_CHECK_INTERVAL };
            match self.ended.recv_timeout(timeout) {
                Ok(written) => return written,
                Err(RecvTimeoutError::Timeout) if is_cancelled => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::Error::other("the writer has panicked"));
                }
            }
        }
    }
}
