//! What a caller asks for. The profile supplies the rest.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cluster_profile::{Profile, RequestError};
use gang_run::{Input, Pin, Plan, PlanBuilder, Procs};
use run_supervisor::{Key, RunId, RunName};
use task_sweep::Sweep;

use crate::environment::EnvRequest;

/// A command, and how to run it.
///
/// The setters cannot fail. A [`Cluster`](crate::Cluster) checks the request against its profile,
/// before anything is written or submitted.
///
/// ```
/// use openai4s_cluster::{Cluster, Config, Request};
/// use std::time::Duration;
///
/// let request = Request::new(["python", "train.py"])
///     .profile("gpu")
///     .name("baseline".parse()?)
///     .gpus(4)
///     .time_limit(Duration::from_secs(1800))
///     .inherit_env_prefix("NCCL_");
///
/// let config = Config::parse("[profiles.gpu]\ngpus = 1\nmax_gpus = 4", "cluster.toml")?;
/// let data_folder = tempfile::tempdir()?;
/// let cluster = Cluster::builder(&data_folder).config(config).build()?;
/// assert!(cluster.order(&request).is_ok());
/// assert_eq!(cluster.order(&request.gpus(8)).unwrap_err().code(), "too_many_gpus");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Deserializing
///
/// The keys are `command` (required), `name`, `profile`, `nodes`, `cpus`, `memory_mb`, `gpus`,
/// `mpi`, `procs_per_node` (a number or `"gpu"`), `time_limit_s`, `warn_before_s`, `grace_s`,
/// `hang_timeout_s`, `chdir`, `retries`, `resumes`, `restarts`, `env`, `secrets`, `pins` (each a
/// `path` and optionally a `sha256`), `key`, `after` (one run or a list) and `sweep` (see
/// [`Sweep`]). Any other key is refused. The result is checked as any other request is.
///
/// The `inherit_*` options have no keys, so a client cannot ask for the variables or secrets of the
/// service that reads its request. Its command still runs as the service's Unix user. A request
/// cannot be serialized, because it holds the values of its secrets.
///
/// ```
/// use openai4s_cluster::Request;
///
/// let body = r#"{"command": ["python", "train.py"], "nodes": 2, "secrets": {"HF_TOKEN": "x"}}"#;
/// assert!(serde_json::from_str::<Request>(body).is_ok());
/// let body = r#"{"command": ["env"], "inherit_all_env": true}"#;
/// assert!(serde_json::from_str::<Request>(body).is_err());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Request {
    pub(crate) command: Vec<OsString>,
    pub(crate) procs: Procs,
    pub(crate) folder: Option<PathBuf>,
    pub(crate) pins: Vec<(PathBuf, Option<String>)>,
    pub(crate) gpus: Option<u32>,
    pub(crate) mpi: Option<String>,
    pub(crate) env: EnvRequest,
    pub(crate) name: Option<RunName>,
    pub(crate) profile: Option<String>,
    pub(crate) nodes: Option<NonZeroU32>,
    pub(crate) cpus: Option<NonZeroU32>,
    pub(crate) memory_mb: Option<NonZeroU64>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) warn_before: Option<Duration>,
    pub(crate) grace: Option<Duration>,
    pub(crate) retries: u32,
    pub(crate) sweep: Option<Sweep>,
    pub(crate) key: Option<Key>,
    pub(crate) after: Vec<RunId>,
    pub(crate) snapshot: Option<PathBuf>,
    pub(crate) snapshot_origin: Option<PathBuf>,
    pub(crate) resumes: u32,
    pub(crate) restarts: u32,
    pub(crate) hang_timeout: Option<Duration>,
    pub(crate) input: Option<Input>,
}

impl Request {
    /// Creates a request for a program and its arguments. No shell interprets them.
    pub fn new(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self {
            command: command.into_iter().map(|word| word.as_ref().into()).collect(),
            procs: Procs::default(),
            folder: None,
            env: EnvRequest::default(),
            name: None,
            cpus: None,
            memory_mb: None,
            gpus: None,
            mpi: None,
            warn_before: None,
            grace: None,
            pins: Vec::new(),
            profile: None,
            nodes: None,
            time_limit: None,
            retries: 0,
            sweep: None,
            key: None,
            after: Vec::new(),
            snapshot: None,
            snapshot_origin: None,
            resumes: 0,
            restarts: 0,
            hang_timeout: None,
            input: None,
        }
    }

    /// Sets a label for people. It appears in the run's status, and starts the name of its job.
    pub fn name(mut self, name: RunName) -> Self {
        self.name = Some(name);
        self
    }

    /// Chooses the profile. The default is `default_profile`, or the only one.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Sets the number of nodes, up to the profile's `max_nodes`.
    pub fn nodes(mut self, count: NonZeroU32) -> Self {
        self.nodes = Some(count);
        self
    }

    /// Sets the number of CPUs on each node, up to the profile's `max_cpus`.
    pub fn cpus(mut self, count: NonZeroU32) -> Self {
        self.cpus = Some(count);
        self
    }

    /// Sets the memory on each node in MiB, up to the profile's `max_memory_mb`.
    #[doc(alias = "mem")]
    pub fn memory_mb(mut self, size: NonZeroU64) -> Self {
        self.memory_mb = Some(size);
        self
    }

    /// Sets the number of GPUs, up to the profile's `max_gpus`. The profile's `gpu_flag` decides
    /// whether they are counted for the whole job or for each node.
    pub fn gpus(mut self, count: u32) -> Self {
        self.gpus = Some(count);
        self
    }

    /// Joins the ranks into one MPI world, through the Slurm plugin of this name, such as `pmi2` or
    /// `pmix`. `none` overrides the profile's `mpi`. A local profile refuses any other name.
    pub fn mpi(mut self, plugin: impl Into<String>) -> Self {
        self.mpi = Some(plugin.into());
        self
    }

    /// Sets how many ranks each node starts. The default is one.
    pub fn procs_per_node(mut self, procs: Procs) -> Self {
        self.procs = procs;
        self
    }

    /// Sets the time limit, up to the profile's `max_walltime_s`.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Sends the ranks `SIGUSR1` this long before the time limit. Zero means no warning. The
    /// default is the profile's `warn_before_s`.
    pub fn warn_before(mut self, period: Duration) -> Self {
        self.warn_before = Some(period);
        self
    }

    /// Sets the time between `SIGTERM` and `SIGKILL` when the ranks are stopped, up to a day. The
    /// default is the profile's `grace_s`, or else 30 seconds.
    pub fn grace(mut self, period: Duration) -> Self {
        self.grace = Some(period);
        self
    }

    /// Sets the folder that the ranks run in. The default is the current one.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder = Some(folder.as_ref().into());
        self
    }

    /// Copies this folder when the run is started, and runs the command in the copy, so that later
    /// edits do not change the run.
    ///
    /// The ranks' folder becomes the same place in the copy. A folder given to
    /// [`chdir`](Self::chdir) must be inside this one. Without that, the ranks run at the top of the
    /// copy unless the current folder is inside. The data folder is never copied. See
    /// [`OrderBuilder::snapshot`](run_supervisor::OrderBuilder::snapshot) for the other rules.
    pub fn snapshot(mut self, folder: impl AsRef<Path>) -> Self {
        self.snapshot = Some(folder.as_ref().into());
        self
    }

    /// Allows this many further attempts after a preemption or a node failure. The default is none.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Allows this many further attempts, up to 1,000, after the time limit, a failure that follows
    /// its warning, exit code 75, or `scontrol requeue`. The default is none.
    pub fn resumes(mut self, resumes: u32) -> Self {
        self.resumes = resumes;
        self
    }

    /// Starts all the ranks again in the same allocation, up to this many times, after a rank's
    /// failure or a hang. The default is none, and the limit is 1,000.
    pub fn restarts(mut self, restarts: u32) -> Self {
        self.restarts = restarts;
        self
    }

    /// Treats the ranks as hung once none has printed anything, or touched the file named in
    /// `OPENAI4S_HEARTBEAT`, for this long. The run then fails, or [restarts](Self::restarts).
    pub fn hang_timeout(mut self, timeout: Duration) -> Self {
        self.hang_timeout = Some(timeout);
        self
    }

    /// Gives rank 0 of an attached run a standard input, or a terminal. By default every rank's
    /// stdin is empty.
    ///
    /// An input serves one run, and its writers fail once that run has returned. Input that has
    /// been read cannot be read again, so only a [read-only terminal](Input::read_only_terminal)
    /// goes together with retries, resumes or restarts.
    ///
    /// ```standalone_crate
    /// use openai4s_cluster::{Cancel, Cluster, Input, Output, Request};
    /// use std::io::{self, Write};
    /// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    /// # if let Some(code) = openai4s_cluster::worker_entry() { return Ok(code); }
    /// # let data_folder = tempfile::tempdir()?;
    /// # let cluster = Cluster::builder(&data_folder).build()?;
    ///
    /// let (input, mut writer) = Input::pipe();
    /// std::thread::spawn(move || writer.write_all(b"exit 7\n"));
    /// let request = Request::new(["sh"]).input(input);
    /// let output = Output::new(io::stdout(), io::stderr());
    /// let status = cluster.run(&request, output, &Cancel::new(), |_event| {})?;
    /// assert_eq!(status.exit_code, Some(7));
    /// # Ok(std::process::ExitCode::SUCCESS) }
    /// ```
    #[doc(alias = "stdin", alias = "tty")]
    pub fn input(mut self, input: Input) -> Self {
        self.input = Some(input);
        self
    }

    /// Sets a variable for the ranks. Its value is stored in the journal, so a name that suggests a
    /// secret is refused. So is a name that loads code or steers Slurm, unless `allow_env` lists it.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.named.insert(name.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    /// Passes one of the caller's variables to the ranks, under the rules of [`env`](Self::env).
    /// To pass all of them, use [`inherit_all_env`](Self::inherit_all_env).
    pub fn inherit_env(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.named.insert(name.as_ref().into(), None);
        self
    }

    /// Passes each of the caller's variables whose name starts with `prefix`.
    ///
    /// A match that [`env`](Self::env) would refuse is withheld, and
    /// [`Cluster::warnings`](crate::Cluster::warnings) names it.
    pub fn inherit_env_prefix(mut self, prefix: impl AsRef<OsStr>) -> Self {
        self.env.prefixes.insert(prefix.as_ref().into());
        self
    }

    /// Passes the caller's whole environment, including `LD_LIBRARY_PATH` and exported shell
    /// functions. The profile's `env` and the other variables of this request take priority.
    ///
    /// Variables that look like secrets or steer Slurm are withheld. On Slurm, so are those that
    /// describe the caller's host, such as `DISPLAY` and `TMPDIR`.
    /// [`Cluster::warnings`](crate::Cluster::warnings) names them. The values that are passed are
    /// stored in the journal, and never go through Slurm.
    pub fn inherit_all_env(mut self) -> Self {
        self.env.inherit_all = true;
        self
    }

    /// Sets a secret variable for the command, through a 0600 file that is deleted at release.
    /// Neither the scheduler nor the journal sees its value.
    pub fn secret(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.secrets.insert(name.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    /// Passes one of the caller's variables as a [`secret`](Self::secret).
    pub fn inherit_secret(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.secrets.insert(name.as_ref().into(), None);
        self
    }

    /// Hashes this file at submission, and starts no rank unless every node finds the same content.
    pub fn pin(mut self, path: impl AsRef<Path>) -> Self {
        self.pins.push((path.as_ref().into(), None));
        self
    }

    /// Like [`pin`](Self::pin), but the file must also have this SHA-256, given in hexadecimal.
    pub fn pin_digest(mut self, path: impl AsRef<Path>, sha256: impl Into<String>) -> Self {
        self.pins.push((path.as_ref().into(), Some(sha256.into())));
        self
    }

    /// Makes [`submit`](crate::Cluster::submit) safe to repeat: the same key gives the same run.
    ///
    /// A repeat that asks for something else is refused, so set the folder with
    /// [`chdir`](Self::chdir) if the current one varies. A repeat may differ in the values of
    /// secrets, and in what [`inherit_all_env`](Self::inherit_all_env) and the profile's `env`
    /// bring. An attached run cannot have a key.
    #[doc(alias = "idempotency_key")]
    pub fn key(mut self, key: Key) -> Self {
        self.key = Some(key);
        self
    }

    /// Starts a submitted run only once `run` has completed, and cancels it otherwise.
    /// This replaces any runs named earlier.
    pub fn after(self, run: RunId) -> Self {
        self.after_all([run])
    }

    /// Starts a submitted run only once all of `runs`, up to 1,000, have completed, and cancels it
    /// otherwise. This replaces any runs named earlier.
    pub fn after_all(mut self, runs: impl IntoIterator<Item = RunId>) -> Self {
        self.after = runs.into_iter().collect();
        self
    }

    /// Makes a submitted run a sweep, which runs the command once for each task, in a few jobs.
    ///
    /// The profile, the sizes and the time limit then describe each job, which has one node. Another
    /// job follows one that runs out of time or is lost. [`retries`](Self::retries) counts for each
    /// task, and applies only to a task that lost its job. [`TaskList`](crate::TaskList) describes
    /// the placeholders in the command.
    ///
    /// ```standalone_crate
    /// use openai4s_cluster::{Cancel, Cluster, LogQuery, Request, Stream, Sweep, TaskList};
    /// # fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    /// # if let Some(code) = openai4s_cluster::worker_entry() { return Ok(code); }
    /// # let data_folder = tempfile::tempdir()?;
    ///
    /// let (cluster, never) = (Cluster::builder(&data_folder).build()?, Cancel::new());
    /// let tasks = TaskList::grid([("lr", ["0.1", "0.01"]), ("seed", ["1", "2"])])?;
    /// let request = Request::new(["echo", "{lr}", "{seed}"]).sweep(Sweep::new(tasks));
    /// let run = cluster.submit(&request, &never)?.run;
    ///
    /// let status = cluster.runs().wait(&run, None, &never)?;
    /// assert_eq!(status.tasks.map(|counts| counts.completed), Some(4));
    /// let mut output = Vec::new();
    /// cluster.runs().read_logs(&run, LogQuery::new(Stream::Stdout).task(2), &never, &mut output)?;
    /// assert_eq!(output, b"0.01 1\n");
    /// # Ok(std::process::ExitCode::SUCCESS) }
    /// ```
    pub fn sweep(mut self, sweep: Sweep) -> Self {
        self.sweep = Some(sweep);
        self
    }

    /// Returns the plan without its variables. This hashes the pinned files.
    pub(crate) fn plan(&self) -> Result<PlanBuilder, gang_run::Error> {
        let pins = self.pins.iter().map(|(path, digest)| match digest {
            Some(digest) => Pin::expect(path, digest),
            None => Pin::take(path),
        });
        let plan = Plan::builder(&self.command).procs_per_node(self.procs);
        let plan = plan.pins(pins.collect::<Result<Vec<_>, _>>()?);
        let top_of_snapshot = || self.snapshot.as_ref().filter(|it| !holds_current_folder(it));
        Ok(self.folder.as_ref().or_else(top_of_snapshot).into_iter().fold(plan, PlanBuilder::chdir))
    }

    /// Returns `profile` with the sizes, the grace and the MPI type of this request.
    pub(crate) fn adjust(&self, profile: &Profile) -> Result<Profile, RequestError> {
        let mut profile = profile.clone();
        profile = self.cpus.into_iter().try_fold(profile, Profile::with_cpus)?;
        profile = self.memory_mb.into_iter().try_fold(profile, Profile::with_memory_mb)?;
        profile = self.gpus.into_iter().try_fold(profile, Profile::with_gpus)?;
        profile = self.grace.into_iter().try_fold(profile, Profile::with_grace)?;
        let mpi = self.mpi.as_deref().or(self.sweep.as_ref().map(|_| "none"));
        mpi.into_iter().try_fold(profile, Profile::with_mpi)
    }

    /// Returns the options that an idempotency key stands for, beyond those that every order has.
    ///
    /// The journal stores a digest of these, so their names and spellings must never change.
    pub(crate) fn key_details(&self) -> impl Iterator<Item = (&'static str, String)> {
        let nanos = |period: Duration| period.as_nanos().to_string();
        let details = [
            ("cpus", self.cpus.map(|count| count.to_string())),
            ("memory_mb", self.memory_mb.map(|size| size.to_string())),
            ("gpus", self.gpus.map(|count| count.to_string())),
            ("mpi", self.mpi.clone()),
            ("grace_ns", self.grace.map(nanos)),
            ("warn_before_ns", self.warn_before.map(nanos)),
            ("inherit_all_env", self.env.inherit_all.then(|| "true".to_owned())),
        ];
        details.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

fn holds_current_folder(folder: &Path) -> bool {
    let both = std::env::current_dir().ok().zip(folder.canonicalize().ok());
    both.is_some_and(|(current, folder)| current.starts_with(folder))
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("command", &self.command)
            .field("folder", &self.folder)
            .field("profile", &self.profile)
            .field("env", &self.env.named.keys())
            .finish_non_exhaustive()
    }
}
