//! Reads one client's messages, and hands each call to the code that answers it.

use std::collections::HashMap;
use std::fmt;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use openai4s_cluster::{Cancel, ErrorKind, ExecOptions};
use serde_json::Value;

use super::call::ServerCall;
use super::scheduler::Pool;
use super::site::Site;
use super::{queries, starts, stdin};
use crate::error::Error;
use crate::limits::{PING_INTERVAL, PROTOCOL_VERSION};
use crate::protocol::exact;
use crate::protocol::lines::decode;
use crate::protocol::message::{CallId, Row, ToClient, ToServer, to_value};
use crate::protocol::method::Method;
use crate::sync::{Monitor, block_on, spawn};
use crate::transport::{LineReader, Outbox, ReadEnd};

/// The most calls that one connection may have in progress.
const MAX_CALLS: usize = 20_000;
const SUBMISSION_THREADS: usize = 4;
const HELLO_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the last answers get to leave, once the client's input has ended.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

type Extension = dyn Fn(Value, &Site) -> Result<Value, Error> + Send + Sync;

/// Answers the calls of one [`Remote`](crate::Remote). `openai4s-cluster serve --stdio` is such a
/// server, so you need this type only to put the server into a program of your own. That program
/// must call [`worker_entry`](openai4s_cluster::worker_entry) first.
///
/// ```
/// use cluster_remote::Server;
/// use openai4s_cluster::Cancel;
/// use std::io::{self, Write};
///
/// let data_folder = tempfile::tempdir()?;
/// let ((input, mut client), (answers, output)) = (io::pipe()?, io::pipe()?);
/// writeln!(client, r#"{{"type": "hello", "protocol": 1}}"#)?;
/// writeln!(client, r#"{{"type": "call", "id": 1, "call": {{"method": "list"}}}}"#)?;
/// drop(client);
///
/// Server::new(&data_folder).serve(input, output, &Cancel::new())?;
/// assert!(io::read_to_string(answers)?.contains(r#"{"type":"result","id":1,"#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Server {
    data_folder: PathBuf,
    config_file: Option<PathBuf>,
    extension: Option<Arc<Extension>>,
}

impl Server {
    /// Creates a server that uses `data_folder` unless its client names another.
    pub fn new(data_folder: impl AsRef<Path>) -> Self {
        Self { data_folder: data_folder.as_ref().to_owned(), config_file: None, extension: None }
    }

    /// Reads the profiles from this file unless the client names another.
    pub fn config_file(self, path: impl AsRef<Path>) -> Self {
        Self { config_file: Some(path.as_ref().to_owned()), ..self }
    }

    /// Answers the calls that only the `openai4s-cluster` program makes, such as `doctor`.
    #[doc(hidden)]
    pub fn extension(
        self,
        answer: impl Fn(Value, &Site) -> Result<Value, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { extension: Some(Arc::new(answer)), ..self }
    }

    /// Answers calls until `input` ends, `cancel` is cancelled, or the client has been silent for
    /// the site's `controller_grace_s`.
    ///
    /// Before it returns, it finishes the submissions and cancellations that it has received, and
    /// ends and releases the attached runs.
    ///
    /// # Errors
    /// If the client speaks another version, sends a line that is not a message, or falls silent.
    pub fn serve(
        self,
        input: impl Into<OwnedFd>,
        output: impl Write + Send + 'static,
        cancel: &Cancel,
    ) -> Result<(), Error> {
        let (mut reader, outbox) = (LineReader::new(input), Outbox::new(output)?);
        let version = env!("CARGO_PKG_VERSION").to_owned();
        outbox.send(&ToClient::Hello { protocol: PROTOCOL_VERSION, version })?;
        let mut next = |silence| loop {
            match reader.next(silence, &|| cancel.is_cancelled() || outbox.finished.is_cancelled())
            {
                Ok(line) if line.trim_ascii().is_empty() => {}
                Ok(line) => return decode::<ToServer>(&line).map(Some),
                Err(ReadEnd::Closed | ReadEnd::Stopped) => return Ok(None),
                Err(ReadEnd::Failed(error)) => return Err(error),
                Err(ReadEnd::Silent) => {
                    let cause = format!("it sent nothing for {} s", silence.as_secs());
                    return Err(Error::ConnectionLost { host: "the client".into(), cause });
                }
            }
        };
        let served = next(HELLO_TIMEOUT).and_then(|hello| {
            let Some(hello) = hello else { return Ok(()) };
            let dispatcher = self.open(hello, &outbox)?;
            let silence =
                dispatcher.site.cluster.config().controller_grace().max(2 * PING_INTERVAL);
            let mut messages = std::iter::from_fn(|| next(silence).transpose());
            let served = messages.try_for_each(|message| dispatcher.handle(message?));
            dispatcher.shut_down();
            served
        });
        if let Err(error) = &served {
            outbox.notify(&ToClient::Fatal { error: error.clone().into() });
        }
        outbox.close();
        outbox.finished.sleep(FLUSH_TIMEOUT);
        served
    }

    fn open(self, hello: ToServer, outbox: &Outbox) -> Result<Arc<Dispatcher>, Error> {
        let ToServer::Hello { protocol, data_dir, config } = hello else {
            return Err(Error::protocol("the first message must be `hello`"));
        };
        if protocol != PROTOCOL_VERSION {
            let found = format!("speaks protocol {protocol}");
            return Err(Error::VersionMismatch { host: "the client".into(), found });
        }
        let data_folder = data_dir.map_or(self.data_folder, Into::into);
        let site = Site::open(data_folder, config.map(Into::into).or(self.config_file))?;
        outbox
            .send(&ToClient::Ready { config_error: site.config_error.clone().map(Into::into) })?;
        Ok(Arc::new(Dispatcher {
            site,
            extension: self.extension,
            outbox: outbox.clone(),
            calls: Monitor::default(),
            submissions: Pool::new(SUBMISSION_THREADS),
            watches: Pool::new(1),
        }))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("data_folder", &self.data_folder).finish_non_exhaustive()
    }
}

/// The calls of one connection.
struct Dispatcher {
    site: Site,
    extension: Option<Arc<Extension>>,
    outbox: Outbox,
    calls: Monitor<HashMap<CallId, ServerCall>>,
    submissions: Arc<Pool>,
    watches: Arc<Pool>,
}

impl Dispatcher {
    fn handle(self: &Arc<Self>, message: ToServer) -> Result<(), Error> {
        // A message may cross its call's result, so an unknown id is no error.
        let find = |id| self.calls.with(|calls| calls.get(&id).cloned()).into_iter();
        match message {
            ToServer::Hello { .. } => return Err(Error::protocol("`hello` was sent twice")),
            ToServer::Call { id, call } => return self.start(id, call),
            ToServer::Input { id, input } => {
                return find(id).next().map_or(Ok(()), |call| call.receive(input));
            }
            ToServer::Ack { id } => find(id).for_each(|call| call.acknowledge()),
            ToServer::Stop { id } => find(id).for_each(|call| call.stop()),
            ToServer::Kill { id } => find(id).for_each(|call| call.kill.cancel()),
            ToServer::Abandon { id } => find(id).for_each(|call| call.abandon()),
            ToServer::Ping => {}
        }
        Ok(())
    }

    fn start(self: &Arc<Self>, id: CallId, method: Value) -> Result<(), Error> {
        let method = serde_json::from_value::<Method>(method).map_err(unsupported);
        let call =
            ServerCall::new(id, self.outbox.clone(), method.as_ref().is_ok_and(is_carried_through));
        let count = self.calls.with(|calls| {
            (!calls.contains_key(&id)).then(|| {
                calls.insert(id, call.clone());
                calls.len()
            })
        });
        let count =
            count.ok_or_else(|| Error::protocol(format_args!("call {id} is in progress")))?;
        let (this, answered) = (self.clone(), call.clone());
        let started = method.and_then(|method| match method {
            _ if count > MAX_CALLS => Err(Error::with_code(
                "busy",
                ErrorKind::Unavailable,
                format_args!("{MAX_CALLS} calls are in progress; wait for some of them to end"),
            )),
            Method::Watch { run } => self.watches.run_future(Box::pin(async move {
                this.finish(
                    id,
                    &answered,
                    queries::watch(&this.site.cluster, &run, &answered).await,
                )
            })),
            Method::Submit { .. } | Method::Rerun(_) => {
                self.submissions.run(move || this.answer_and_finish(id, method, &answered))
            }
            _ => spawn("remote-call", move || this.answer_and_finish(id, method, &answered)),
        });
        if let Err(error) = started {
            self.finish(id, &call, Err(error));
        }
        Ok(())
    }

    fn answer_and_finish(&self, id: CallId, method: Method, call: &ServerCall) {
        // Without an answer, the client and the shutdown would both wait for ever.
        let result = catch_unwind(AssertUnwindSafe(|| self.answer(method, call)));
        let panicked = |_| Err(Error::io("answer the call", "the server panicked"));
        self.finish(id, call, result.unwrap_or_else(panicked));
    }

    fn answer(&self, method: Method, call: &ServerCall) -> Result<Value, Error> {
        let (site, cancel) = (&self.site, &call.cancel);
        let runs = site.cluster.runs();
        match method {
            Method::Profiles {} => to_value(site.configured()?.config().public()),
            Method::List {} => call.send_rows(runs.list()?),
            Method::Resolve { names } => {
                call.send_rows(names.iter().map(|name| Row::new(runs.resolve(name))))
            }
            Method::Status { runs: ids } => {
                let statuses = runs.status_all(&ids, cancel).into_iter();
                call.send_rows(statuses.map(|it| Row::new(it.map(|status| exact::status(&status)))))
            }
            Method::Details { run } => Ok(exact::details(&runs.details(&run, cancel)?)),
            Method::Tasks { run, states, from_index } => {
                queries::tasks(runs.tasks(&run, cancel)?.in_states(states), from_index, call)
            }
            Method::Wait { runs: ids } => {
                let events = |event| call.send_event(exact::event(&event));
                call.send_rows(runs.wait_all(&ids, None, cancel, events)?.iter().map(exact::status))
            }
            Method::Watch { run } => block_on(queries::watch(&site.cluster, &run, call)),
            Method::Cancel { runs: ids } => {
                call.send_rows(runs.cancel_all(&ids, cancel)?.iter().map(exact::status))
            }
            Method::Logs { run, query } => queries::logs(&site.cluster, &run, query, call),
            Method::Prune { older_than_s } => {
                call.send_rows(site.configured()?.runs().prune(older_than_s.into())?)
            }
            Method::Warnings { request } => starts::warnings(site, request),
            Method::Describe { request } => starts::describe(site, request, call),
            Method::Submit { request } => starts::submit(site, request, call),
            Method::SecretNames { run } => to_value(runs.rerun_order(&run)?.secret_names()),
            Method::Rerun(rerun) => starts::rerun(site, rerun, call),
            Method::Run { request, labels } => starts::run(site, request, labels, call),
            Method::Exec { run, command, node, stdin } => {
                let input = stdin.map(|kind| stdin::receive(kind, call)).transpose()?;
                let options = ExecOptions::new().node(node.unwrap_or(0)).input(input);
                let sink = |stream, bytes: &[u8]| call.send_output(stream, bytes);
                to_value(runs.exec_with(&run, command, &options, cancel, sink)?)
            }
            Method::Extension { params } => match &self.extension {
                Some(answer) => answer(params, site),
                None => Err(unsupported("it has no extension")),
            },
        }
    }

    fn finish(&self, id: CallId, call: &ServerCall, result: Result<Value, Error>) {
        // One lock covers both, so that neither a reuse of the id nor the shutdown comes between.
        self.calls.update(|calls| {
            calls.remove(&id);
            call.finish(result);
        });
    }

    fn shut_down(&self) {
        let calls = self.calls.with(|calls| Vec::from_iter(calls.values().cloned()));
        calls.iter().for_each(ServerCall::abandon);
        block_on(self.calls.until(|calls| calls.is_empty().then_some(())));
    }
}

/// Returns `true` for a call that ends by itself. Cutting a submission short would record a
/// cancelled run, which the client's repeat might then take for its own.
fn is_carried_through(method: &Method) -> bool {
    !matches!(
        method,
        Method::Wait { .. }
            | Method::Watch { .. }
            | Method::Logs { .. }
            | Method::Run { .. }
            | Method::Exec { .. }
    )
}

fn unsupported(cause: impl fmt::Display) -> Error {
    let message = format_args!(
        "release {} on the cluster does not understand the call: {cause}; install the same release \
         at both ends",
        env!("CARGO_PKG_VERSION")
    );
    Error::with_code("unsupported_call", ErrorKind::InvalidInput, message)
}
