//! What a scheduler must do to be a backend.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use bounded_command::{Cancel, Stream};
use gang_run::Procs;
use serde::{Deserialize, Serialize};

use crate::{JobId, Reason};

/// Starts, finds and ends jobs. It keeps no state: the journal hands back what it needs.
pub trait Backend: Send + Sync + fmt::Debug {
    /// The name that its [`Placement`]s carry.
    fn name(&self) -> &'static str;

    /// The variable in which its launcher gives each node its rank.
    fn rank_variable(&self) -> &'static str;

    /// Says what [`submit`](Self::submit) would execute, without running or writing anything.
    ///
    /// # Errors
    /// If the request can never be submitted.
    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError>;

    /// Checks, without asking the scheduler, that its tools are installed.
    ///
    /// # Errors
    /// Naming what is missing.
    fn check_installed(&self) -> Result<(), BackendError> {
        Ok(())
    }

    /// Asks for one job, which runs [`JobRequest::program`] once, on the first of its nodes.
    fn submit(&self, request: &JobRequest<'_>) -> Submission;

    /// Finds every job that carries each attempt's token. There is one answer for each attempt, in
    /// order, and the number of calls to the scheduler should not grow with them.
    fn observe(&self, attempts: &[Attempt<'_>], cancel: &Cancel) -> Vec<Sighting>;

    /// Asks for jobs to end. Success is only an acknowledgement, and repeating it is harmless.
    ///
    /// # Errors
    /// If the scheduler refused or could not be asked.
    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError>;

    /// Asks for the jobs of many attempts to end, and returns one result for each, in order.
    ///
    /// The default calls [`cancel`](Self::cancel) for each attempt. Override it if the scheduler
    /// can cancel many jobs in one call.
    fn cancel_all(&self, targets: &[(Attempt<'_>, Vec<JobId>)]) -> Vec<Result<(), BackendError>> {
        targets.iter().map(|(attempt, jobs)| self.cancel(attempt, jobs)).collect()
    }

    /// Returns a command with which a running job can learn its present time limit.
    ///
    /// The job runs the command now and then, on its first node and in its own environment. The
    /// command must print the limit as a whole number of seconds, or the word `unlimited`. The
    /// default is `None`, which means that the scheduler never changes or enforces a limit.
    fn time_limit_command(&self, _placement: &Placement) -> Option<Vec<String>> {
        None
    }

    /// Runs a command inside a job, never allocating, and returns its exit code or 128+signal.
    ///
    /// # Errors
    /// If it could not start, or was cut off by `cancel`, `sink` or the job's end.
    fn exec(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError>;

    /// A host on the nodes' network. A gate listens on the address that routes to it.
    ///
    /// # Errors
    /// If the scheduler could not be asked.
    fn landmark(&self, placement: &Placement) -> Result<String, BackendError>;

    /// Whether every node is this machine, so that a gate on loopback will do.
    ///
    /// # Errors
    /// If the scheduler could not be asked.
    fn nodes_are_this_host(&self, placement: &Placement) -> Result<bool, BackendError>;
}

/// Where a run goes. It is kept in the journal, so a retry asks for the same again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The backend's [name](Backend::name).
    pub backend: String,
    /// Which of the backend's queues this is. A job can wait for another only on the same site.
    pub site: Option<String>,
    /// The backend's own settings, which nothing else reads.
    pub settings: serde_json::Value,
}

impl Placement {
    /// A placement on the backend's default site.
    #[must_use]
    pub fn new(backend: &str, settings: serde_json::Value) -> Self {
        Self { backend: backend.to_owned(), site: None, settings }
    }
}

/// One epoch of a run, as far as a backend needs to know it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt<'a> {
    /// Where it goes.
    pub placement: &'a Placement,
    /// `tok_` and 32 hex digits, which every job of this attempt carries.
    pub token: &'a str,
    /// No job of it was submitted before this.
    pub since: SystemTime,
    /// Its jobs that are known so far. Ids can be reused, so only the token identifies a job.
    pub jobs: Vec<JobId>,
    /// Its folder, which the nodes can see.
    pub folder: PathBuf,
    /// The file that its jobs' own stdout and stderr are appended to.
    pub log: PathBuf,
    /// The label that the run was given, which is free text.
    pub name: Option<&'a str>,
}

/// One job to be submitted.
///
/// The job must run `PROGRAM JOB_ARGS... JOB_ID LAUNCHER...`. The launcher is the words that start
/// whatever follows them once on each node, and end the others when one fails.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobRequest<'a> {
    /// The attempt that it belongs to.
    pub attempt: Attempt<'a>,
    /// How many nodes it needs.
    pub nodes: NonZeroU32,
    /// How many ranks each node will run.
    pub procs_per_node: Procs,
    /// The label that the run was given, which is free text.
    pub name: Option<&'a str>,
    /// How long it may run.
    pub time_limit: Option<Duration>,
    /// The worker program.
    pub program: &'a Path,
    /// The program's first arguments.
    pub job_args: Vec<OsString>,
    /// The file that the job's own stdout and stderr are appended to.
    pub log: PathBuf,
    /// An attempt whose jobs must end, in any way, before this one starts.
    pub after: Option<Attempt<'a>>,
}

/// A command to run inside a job.
#[derive(Clone)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The job.
    pub job: &'a JobId,
    /// The program and its arguments. Never empty.
    pub command: &'a [OsString],
    /// Its folder.
    pub folder: &'a Path,
    /// Its variables, beside the scheduler's own.
    pub env: &'a BTreeMap<OsString, OsString>,
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("job", self.job).finish_non_exhaustive()
    }
}

/// The answer to a submission.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Submission {
    /// The job exists.
    Created(JobId),
    /// No job exists, and asking again will not help.
    Rejected(BackendError),
    /// No job exists, and asking later may help, as when a quota is full. A run that follows
    /// another run or attempt asks again; any other is rejected.
    NotNow(BackendError),
    /// No job exists, because the request never reached the scheduler.
    Unavailable(BackendError),
    /// A job may exist, or may yet appear.
    Unknown(BackendError),
}

/// The answer to a lookup.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sighting {
    /// Every job that was found, which may be none. A lookup can miss a job for a few seconds.
    Jobs(Vec<(JobId, JobState)>),
    /// The queue has no such job, and the record of past jobs could not be consulted.
    NotQueued(BackendError),
    /// Nothing was learnt.
    Unanswered(BackendError),
}

/// What the scheduler says of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// It waits, for the scheduler's reason if it gives one.
    Pending(Option<String>),
    /// It would wait for ever, for this reason.
    Unschedulable(String),
    /// It holds its nodes.
    Running,
    /// It holds its nodes, and its processes are stopped.
    Suspended,
    /// It holds nothing.
    Ended(JobEnd),
    /// The job cannot start for this reason, which may clear by itself. The run gives up once the
    /// reason has lasted for [`unschedulable_after`](crate::OrderBuilder::unschedulable_after).
    Blocked(String),
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobEnd {
    /// Its program exited with 0.
    Succeeded,
    /// Its program ended in some other way, or the backend cannot tell how.
    Exited,
    /// The scheduler ended it.
    Because(Reason),
    /// The job's program exited with this code, which is not 0.
    ExitedWith(u8),
    /// The job's program was killed by a signal, and the scheduler gives no reason.
    Killed,
    /// A node could not be prepared for the job, for example because a prolog failed.
    LaunchFailed,
}

/// A backend's failure, with its own stable code.
#[derive(Clone, Debug)]
pub struct BackendError {
    code: &'static str,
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
    /// The message should end with the remedy, and must hold no secret.
    pub fn new(code: &'static str, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), source: None }
    }

    /// Sets the error that [`source`](std::error::Error::source) returns.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        self.code
    }
}
