//! What a scheduler must do to be a backend.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, io};

use bounded_command::{Cancel, Stream};
use gang_run::Procs;
use serde::{Deserialize, Serialize};

use crate::error_kind::ErrorKind;
use crate::id::JobId;
use crate::status::Reason;

/// A scheduler, as a supervisor uses it: something that submits, finds and cancels jobs.
///
/// A backend needs no state of its own, because each call is given what the journal has recorded.
/// Its methods may block. Add one with [`SupervisorBuilder::backend`](crate::SupervisorBuilder::backend).
/// The `slurm-backend` crate has the implementation for Slurm.
pub trait Backend: Send + Sync + fmt::Debug {
    /// Returns the backend's name, which its [`Placement`]s carry.
    fn name(&self) -> &'static str;

    /// Returns the name of the variable in which the launcher gives each node its rank.
    fn rank_variable(&self) -> &'static str;

    /// Describes what [`submit`](Self::submit) would execute, without running or writing anything.
    ///
    /// # Errors
    /// Fails if the request can never be submitted.
    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError>;

    /// Checks, without asking the scheduler, that its tools are installed.
    ///
    /// # Errors
    /// Fails with an error that names the missing tool.
    fn check_installed(&self) -> Result<(), BackendError> {
        Ok(())
    }

    /// Submits one job, which runs [`JobRequest::program`] once, on the first of its nodes.
    fn submit(&self, request: &JobRequest<'_>) -> Submission;

    /// Finds every job that carries each attempt's token, and returns one answer for each attempt,
    /// in order. The number of calls to the scheduler should not grow with the number of attempts.
    fn observe(&self, attempts: &[Attempt<'_>], cancel: &Cancel) -> Vec<Sighting>;

    /// Starts to ask the scheduler about the cluster that `placement` is on, and returns without
    /// waiting for the answer. A supervisor calls this before it reads the records of many runs,
    /// so that the two overlap, and then calls the result in place of [`observe`](Self::observe).
    ///
    /// The default is `None`, which suits a scheduler that must be told which jobs are wanted.
    fn begin_lookup(&self, _placement: &Placement, _cancel: &Cancel) -> Option<PendingLookup<'_>> {
        None
    }

    /// Asks the scheduler to end jobs. It need not wait for them, and must be safe to repeat.
    ///
    /// # Errors
    /// Fails if the scheduler refused, or could not be asked.
    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError>;

    /// Asks for the jobs of many attempts to end, and returns one result for each, in order.
    ///
    /// The default calls [`cancel`](Self::cancel) for each attempt, for up to 10 s. The other
    /// attempts are then looked up again, because an id may be reused by another job. Override this
    /// if the scheduler can cancel many jobs in one call.
    fn cancel_all(&self, targets: &[(Attempt<'_>, Vec<JobId>)]) -> Vec<Result<(), BackendError>> {
        let deadline = Instant::now() + Duration::from_secs(10);
        let cancel = |(attempt, jobs): &(Attempt<'_>, Vec<JobId>)| {
            if Instant::now() > deadline {
                return Err(BackendError::new(
                    "stale",
                    "its id was looked up too long ago to be used",
                ));
            }
            self.cancel(attempt, jobs)
        };
        targets.iter().map(cancel).collect()
    }

    /// Returns why a pending job waits, and when it may start. It is called only when somebody asks
    /// for a run's [details](crate::Supervisor::details). The default knows neither.
    ///
    /// # Errors
    /// Fails if the scheduler could not be asked.
    fn queue_info(
        &self,
        _attempt: &Attempt<'_>,
        _job: &JobId,
        _cancel: &Cancel,
    ) -> Result<QueueInfo, BackendError> {
        Ok(QueueInfo::default())
    }

    /// Returns a command with which a running job can learn its present time limit.
    ///
    /// The job runs the command now and then, on its first node and in its own environment. The
    /// command must print the limit as a whole number of seconds, or the word `unlimited`. The
    /// default is `None`, which means that the scheduler never changes or enforces a limit.
    fn time_limit_command(&self, _placement: &Placement) -> Option<Vec<String>> {
        None
    }

    /// Returns a command with which a running job can have itself requeued, so that a run is
    /// retried or resumed although no process asks about it. The default is `None`, which leaves
    /// that to the next process that does.
    ///
    /// The job runs the command on its first node, in its own environment, with one more argument:
    ///
    /// | Argument | What the command must do |
    /// |---|---|
    /// | `allow`, `forbid` | Allow or forbid requeueing this job, by anybody. |
    /// | `requeue` | Put the job back in the queue under the same id, unless it has been cancelled. |
    /// | `explain` | Print why the job is being ended: `preempted`, `node_failed`, `requeued`, `time_limit`, `cancelled`, or nothing. Its input is the job's log since the attempt began. |
    fn requeue_command(&self, _placement: &Placement) -> Option<Vec<String>> {
        None
    }

    /// Runs a command inside a running job, and returns its exit code, or 128 plus the signal that
    /// killed it. It must never create a new allocation.
    ///
    /// # Errors
    /// Fails if the command could not start, or was cut off by `cancel`, `sink` or the job's end.
    fn exec(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError>;

    /// Runs a command as [`exec`](Self::exec) does, on a chosen node and with a standard input.
    ///
    /// The default calls `exec` if the options are the default ones, and refuses any others.
    ///
    /// # Errors
    /// Fails as `exec` does, or with the code `exec_unsupported`.
    fn exec_with(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        options: StepOptions,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        if options.node == 0 && options.stdin.is_none() {
            return self.exec(attempt, step, sink, cancel);
        }
        let message = format!(
            "the backend {:?} can neither choose a command's node nor give it input; \
             run the command without them",
            self.name()
        );
        Err(BackendError::new("exec_unsupported", message))
    }

    /// Returns any host on the nodes' network, such as the scheduler's own. A gate listens on the
    /// local address that routes to that host.
    ///
    /// # Errors
    /// Fails if the scheduler could not be asked.
    #[doc(alias = "route_target")]
    fn landmark(&self, placement: &Placement) -> Result<String, BackendError>;

    /// Returns `true` if every node is this machine, so that a gate may listen on loopback.
    ///
    /// # Errors
    /// Fails if the scheduler could not be asked.
    fn nodes_are_this_host(&self, placement: &Placement) -> Result<bool, BackendError>;
}

/// A function that finishes a lookup that [`Backend::begin_lookup`] has started.
///
/// It answers as [`Backend::observe`] does, also for attempts that have another placement. It may
/// miss a job that was submitted after the lookup began, and it may be dropped without being called.
pub type PendingLookup<'a> = Box<dyn FnOnce(&[Attempt<'_>]) -> Vec<Sighting> + 'a>;

/// The backend that a run uses, and that backend's settings for it. The journal keeps the placement,
/// so a retry asks for the same resources again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The backend's [name](Backend::name).
    pub backend: String,
    /// Which of the backend's clusters the run is on. The scheduler can make a job wait for another
    /// only if both are on the same one.
    pub site: Option<String>,
    /// The backend's own settings, which nothing else reads.
    pub settings: serde_json::Value,
}

impl Placement {
    /// Creates a placement on the backend's default cluster.
    #[must_use]
    pub fn new(backend: &str, settings: serde_json::Value) -> Self {
        Self { backend: backend.to_owned(), site: None, settings }
    }
}

/// One attempt of a run, as a backend sees it. A retry is a new attempt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt<'a> {
    /// The run's placement.
    pub placement: &'a Placement,
    /// A unique token, `tok_` and 32 hex digits. Every job of this attempt must carry it.
    pub token: &'a str,
    /// No job of this attempt was submitted before this time.
    pub since: SystemTime,
    /// The jobs that are known so far. Ids can be reused, so only the token identifies a job.
    pub jobs: Vec<JobId>,
    /// The attempt's folder, which the nodes can see. A job that was requeued keeps the token and
    /// the folder of its first attempt.
    pub folder: PathBuf,
    /// The file that the jobs' own stdout and stderr are appended to.
    pub log: PathBuf,
    /// The label that the run was given, which is free text.
    pub name: Option<&'a str>,
}

/// One job to be submitted.
///
/// The job must run `PROGRAM JOB_ARGS... JOB_ID LAUNCHER...`. `LAUNCHER` is a command prefix, such
/// as `srun`, that starts whatever follows it once on each node, and ends the others if one fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobRequest<'a> {
    /// The attempt that the job belongs to.
    pub attempt: Attempt<'a>,
    /// How many nodes the job needs.
    pub nodes: NonZeroU32,
    /// How many ranks each node will run.
    pub procs_per_node: Procs,
    /// The label that the run was given, which is free text.
    pub name: Option<&'a str>,
    /// How long the job may run.
    pub time_limit: Option<Duration>,
    /// The worker program.
    pub program: &'a Path,
    /// The program's first arguments.
    pub job_args: Vec<OsString>,
    /// The file that the job's own stdout and stderr are appended to.
    pub log: PathBuf,
    /// An attempt whose jobs must end, in any way, before this one starts.
    pub after: Option<Attempt<'a>>,
    /// Further such attempts. A job that starts too early runs nothing, and is submitted again.
    pub also_after: Vec<Attempt<'a>>,
}

/// A command for [`Backend::exec`] to run inside a job.
#[doc(alias = "ExecRequest")]
#[derive(Clone)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The job.
    pub job: &'a JobId,
    /// The program and its arguments. It is never empty.
    pub command: &'a [OsString],
    /// The folder to run the command in.
    pub folder: &'a Path,
    /// The command's variables, in addition to the scheduler's own.
    pub env: &'a BTreeMap<OsString, OsString>,
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("job", self.job).finish_non_exhaustive()
    }
}

/// Where [`Backend::exec_with`] runs its command, and what the command reads.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct StepOptions {
    /// The node's rank in the job, as in [`Backend::rank_variable`]. The job has this node.
    pub node: u32,
    /// A pipe to forward to the command's stdin. If there is one, the backend must change no byte
    /// of the input or the output, and must not hold output back until the end of a line.
    pub stdin: Option<OwnedFd>,
}

/// The result of [`Backend::submit`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Submission {
    /// The job exists.
    Created(JobId),
    /// No job exists, and asking again will not help.
    Rejected(BackendError),
    /// No job exists, but asking later may help, for example because a quota is full. A retry, and
    /// a run that waits for another, ask again for up to 24 hours. Any other run is rejected.
    NotNow(BackendError),
    /// No job exists, because the request never reached the scheduler.
    Unavailable(BackendError),
    /// A job may exist, or may yet appear.
    Unknown(BackendError),
}

/// What [`Backend::observe`] found for one attempt.
#[doc(alias = "Lookup")]
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sighting {
    /// Every job that was found, which may be none. A lookup can miss a job for a few seconds.
    Jobs(Vec<(JobId, JobState)>),
    /// The queue has no such job, and the record of past jobs could not be consulted.
    NotQueued(BackendError),
    /// The scheduler could not be asked, so nothing is known about the jobs.
    Unanswered(BackendError),
}

/// The state of a job, according to the scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// The job is waiting. The text is the scheduler's reason, if it gives one.
    Pending(Option<String>),
    /// The job would wait for ever, for this reason.
    Unschedulable(String),
    /// The job holds its nodes.
    Running,
    /// The job holds its nodes, but its processes are stopped.
    Suspended,
    /// The job has ended, and holds no nodes.
    Ended(JobEnd),
    /// The job cannot start for this reason, which may clear by itself. The run gives up once the
    /// reason has lasted for [`unschedulable_after`](crate::OrderBuilder::unschedulable_after).
    Blocked(String),
}

/// What [`Backend::queue_info`] knows about a pending job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Why the job waits, in words for people.
    pub reason: Option<String>,
    /// When the scheduler expects to start the job.
    pub estimated_start: Option<SystemTime>,
}

impl QueueInfo {
    /// Creates an answer. Pass `None` for what the scheduler does not say.
    #[must_use]
    pub fn new(reason: Option<String>, estimated_start: Option<SystemTime>) -> Self {
        Self { reason, estimated_start }
    }
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobEnd {
    /// The job's program exited with 0.
    Succeeded,
    /// The job's program has ended, and the backend cannot tell how.
    Exited,
    /// The scheduler ended the job, for this reason.
    Because(Reason),
    /// The job's program exited with this code, which is not 0.
    ExitedWith(u8),
    /// The job's program was killed by a signal, and the scheduler gives no reason.
    Killed,
    /// A node could not be prepared for the job, for example because a prolog failed.
    LaunchFailed,
}

/// An error from a backend, with a stable code that the backend chooses.
#[derive(Clone, Debug)]
pub struct BackendError {
    code: &'static str,
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl fmt::Display for BackendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for BackendError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// Two errors are equal if their codes and messages are.
impl PartialEq for BackendError {
    fn eq(&self, other: &Self) -> bool {
        (self.code, &self.message) == (other.code, &other.message)
    }
}

impl Eq for BackendError {}

// The source is only ever read, so a panic cannot leave it half changed.
impl std::panic::UnwindSafe for BackendError {}
impl std::panic::RefUnwindSafe for BackendError {}

impl BackendError {
    /// Creates an error. The message should end with the remedy, and must not contain a secret.
    pub fn new(code: &'static str, message: impl fmt::Display) -> Self {
        Self { code, kind: ErrorKind::of_code(code), message: message.to_string(), source: None }
    }

    /// Sets what [`Error::kind`](crate::Error::kind) returns for this error. For a code that this
    /// crate does not know, the default is [`ErrorKind::Internal`].
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Sets the error that [`source`](std::error::Error::source) returns.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Returns a stable identifier for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        self.code
    }
}
