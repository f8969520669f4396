//! Wires the profiles, the backends and the supervisor to one data folder.

use std::ffi::{OsStr, OsString};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use bounded_command::Cancel;
use cluster_profile::Config;
use gang_run::Output;
#[cfg(feature = "testing")]
use run_supervisor::testing::FakeScheduler;
use run_supervisor::{Backend as _, Event, Metrics, RunId, Status, Submitted, Supervisor};
use slurm_backend::Slurm;

use crate::environment::Variables;
use crate::error::Error;
use crate::handle::RunHandle;
use crate::request::Request;

/// The entry point: it starts runs with a site's profiles, and records them in one data folder.
///
/// Any number of threads and processes may use the same data folder at once. A cluster is cheap
/// to clone, and its clones share their threads and their lookups at the scheduler.
///
/// ```standalone_crate
/// use openai4s_cluster::{Cancel, Cluster, Output, Phase, Request};
/// use std::{io, process::ExitCode};
///
/// fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
///     if let Some(code) = openai4s_cluster::worker_entry() {
///         return Ok(code);
///     }
///     let data_folder = tempfile::tempdir()?;
///     let cluster = Cluster::builder(&data_folder).build()?;
///     let request = Request::new(["printenv", "RANK"]).nodes(2.try_into()?);
///     let output = Output::new(io::stdout(), io::stderr());
///     let status = cluster.run(&request, output, &Cancel::new(), |_event| {})?;
///     assert_eq!(status.phase, Phase::Completed);
///     Ok(ExitCode::SUCCESS)
/// }
/// ```
#[derive(Clone)]
pub struct Cluster {
    pub(crate) config: Arc<Config>,
    pub(crate) caller: Arc<Variables>,
    pub(crate) slurm: Arc<Slurm>,
    /// The name of the caller's own backend, if it takes the runs of every profile.
    pub(crate) own_backend: Option<&'static str>,
    runs: Supervisor,
    pub(crate) data_folder: PathBuf,
    pub(crate) work_folder: PathBuf,
}

/// Builds a [`Cluster`].
#[must_use]
pub struct ClusterBuilder {
    data_folder: PathBuf,
    config_file: Option<PathBuf>,
    config: Option<Config>,
    worker_program: Option<PathBuf>,
    caller: Option<Variables>,
    backend: Option<Arc<dyn run_supervisor::Backend>>,
    #[cfg(feature = "testing")]
    fake: Option<FakeScheduler>,
}

// The first release had these. The builder only holds a backend, and calls it in `build`, which
// consumes the builder.
impl UnwindSafe for ClusterBuilder {}
impl RefUnwindSafe for ClusterBuilder {}

impl ClusterBuilder {
    /// Reads the profiles from this file, which must exist. The default is `cluster.toml` in the
    /// data folder, and without that, one profile for this machine.
    pub fn config_file(mut self, path: impl AsRef<Path>) -> Self {
        self.config_file = Some(path.as_ref().to_owned());
        self
    }

    /// Uses these profiles, and reads no file.
    pub fn config(mut self, config: Config) -> Self {
        self.config = Some(config);
        self
    }

    /// Sets the program that jobs run as their worker: `openai4s-cluster`, or any program that
    /// calls [`worker_entry`](crate::worker_entry) first. The default is the current executable. A
    /// profile's `worker_program` takes priority.
    pub fn worker_program(mut self, path: impl AsRef<Path>) -> Self {
        self.worker_program = Some(path.as_ref().to_owned());
        self
    }

    /// Uses these as the caller's variables, in place of this process's. Slurm's tools are found on
    /// their `PATH`, and requests take values from them.
    pub fn variables(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let owned = variables.into_iter().map(|it| (it.0.as_ref().into(), it.1.as_ref().into()));
        self.caller = Some(owned.collect());
        self
    }

    /// Sends the new runs of every profile to a scheduler of your own. Their
    /// [`Placement::settings`](run_supervisor::Placement::settings) hold the keys `profile`, `cpus`, `memory_mb` and `gpus`.
    ///
    /// A backend that is named `slurm` replaces only the built-in one, and gets the same
    /// placements. Use that to wrap [`Slurm`].
    pub fn backend(mut self, backend: Arc<dyn run_supervisor::Backend>) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Gives the runs of every profile to a fake scheduler, and uses that scheduler's clock. Neither
    /// Slurm nor [`worker_entry`](crate::worker_entry) is needed. This needs the feature `testing`.
    ///
    /// ```
    /// use openai4s_cluster::testing::FakeScheduler;
    /// use openai4s_cluster::{Cancel, Cluster, Config, Reason, Request};
    /// use std::time::Duration;
    ///
    /// let (fake, data_folder) = (FakeScheduler::new(), tempfile::tempdir()?);
    /// let config = Config::parse("[profiles.gpu]\ngpus = 8", "cluster.toml")?;
    /// let cluster = Cluster::builder(&data_folder).config(config).fake_scheduler(&fake).build()?;
    /// let run = cluster.submit(&Request::new(["train"]), &Cancel::new())?.run;
    /// let handle = cluster.watch(&run)?;
    ///
    /// fake.block(&run, "PartitionConfig")?;
    /// fake.advance(Duration::from_secs(600));
    /// assert_eq!(handle.status().reason, Some(Reason::Unschedulable));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "testing")]
    pub fn fake_scheduler(mut self, fake: &FakeScheduler) -> Self {
        self.fake = Some(fake.clone());
        self
    }

    /// Reads the profiles and creates the cluster. Nothing is written until a run is started.
    ///
    /// # Errors
    /// If the configuration file cannot be used.
    pub fn build(self) -> Result<Cluster, Error> {
        let config = match (self.config, self.config_file) {
            (Some(config), _) => config,
            (None, Some(path)) => Config::load(&path)?.ok_or(Error::ConfigMissing { path })?,
            (None, None) => Config::load(self.data_folder.join(Config::FILE_NAME))?
                .unwrap_or_else(Config::local),
        };
        let caller = self.caller.unwrap_or_else(|| env::vars_os().collect());
        let work_folder =
            config.work_dir().map_or_else(|| self.data_folder.join("cluster-work"), Path::to_owned);
        let tool_env =
            config.tool_env().iter().filter_map(|name| caller.get_key_value(OsStr::new(name)));
        let slurm = Arc::new(Slurm::new(&caller).with_tool_env(tool_env));
        let mut runs = Supervisor::builder(Cluster::state_folder(&self.data_folder), &work_folder)
            .poll_interval(config.poll_interval());
        let own_backend =
            self.backend.as_ref().map(|it| it.name()).filter(|it| *it != slurm.name());
        // Of two backends with the same name, the first is used.
        if let Some(backend) = self.backend {
            runs = runs.backend(backend);
        }
        runs = runs.backend(slurm.clone());
        #[cfg(feature = "testing")]
        if let Some(fake) = &self.fake {
            runs = runs.fake_scheduler(fake);
        }
        if let Some(program) = self.worker_program {
            runs = runs.worker_program(program);
        }
        Ok(Cluster {
            data_folder: self.data_folder,
            work_folder,
            runs: runs.build()?,
            config: config.into(),
            caller: caller.into(),
            slurm,
            own_backend,
        })
    }
}

impl Cluster {
    /// Creates a builder. `data_folder` holds `cluster.toml`, the state folder, and by default the
    /// work folder. It is usually `~/.openai4s`.
    pub fn builder(data_folder: impl AsRef<Path>) -> ClusterBuilder {
        ClusterBuilder {
            data_folder: data_folder.as_ref().to_owned(),
            config_file: None,
            config: None,
            worker_program: None,
            caller: None,
            backend: None,
            #[cfg(feature = "testing")]
            fake: None,
        }
    }

    /// Returns the folder inside `data_folder` that holds the signing secret, the replay fence and
    /// the journal of runs.
    #[must_use]
    pub fn state_folder(data_folder: impl AsRef<Path>) -> PathBuf {
        data_folder.as_ref().join("cluster")
    }

    /// Returns a clone whose requests take their values from `variables`. Slurm's tools keep the
    /// variables that they had.
    #[doc(hidden)]
    #[must_use]
    pub fn with_variables(
        &self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Self {
        Self { caller: Arc::new(variables.into_iter().collect()), ..self.clone() }
    }

    /// Returns the profiles and the site's settings.
    #[must_use]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Returns the Slurm backend that the runs use, which can also check the site's setup.
    #[must_use]
    pub fn slurm(&self) -> &Slurm {
        &self.slurm
    }

    /// Returns the supervisor, which lists, waits for, cancels and prunes the runs.
    #[must_use]
    pub fn runs(&self) -> &Supervisor {
        &self.runs
    }

    /// Runs the request attached to this process: streams its output, and returns once its
    /// allocation has been released. Cancelling `cancel` stops the run.
    ///
    /// # Errors
    /// If the request is refused, or if [`Supervisor::run`] fails. A run that fails is not an error.
    pub fn run(
        &self,
        request: &Request,
        output: Output,
        cancel: &Cancel,
        events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        Ok(self.runs.run(&self.order(request)?, output, cancel, events)?)
    }

    /// Submits the request as a detached run, which goes on without this process. Any process can
    /// follow it through [`runs`](Self::runs).
    ///
    /// # Errors
    /// If the request is refused, or if [`Supervisor::submit`] fails.
    pub fn submit(&self, request: &Request, cancel: &Cancel) -> Result<Submitted, Error> {
        Ok(self.runs.submit(&self.order(request)?, cancel)?)
    }

    /// Does what [`submit`](Self::submit) does, without blocking the executor.
    ///
    /// Three submissions are made at a time, and the others wait their turn. If the future is
    /// dropped before its turn, nothing happens. After that, the submission is carried through, and
    /// a repeat with the same [key](Request::key) returns its run.
    ///
    /// # Errors
    /// As `submit`.
    pub fn submit_async(
        &self,
        request: &Request,
    ) -> impl Future<Output = Result<Submitted, Error>> + Send + use<> {
        let (cluster, request) = (self.clone(), request.clone());
        self.runs.submit_async(move || cluster.order(&request))
    }

    /// Starts to watch a run, and returns its handle. All watched runs share one thread, and one
    /// lookup at the scheduler.
    ///
    /// Unless the run is already watched, this reads its journal entry on the calling thread.
    /// [`watch_async`](Self::watch_async) does that in the background.
    ///
    /// # Errors
    /// If the run is unknown, or its entry cannot be read.
    pub fn watch(&self, run: &RunId) -> Result<RunHandle, Error> {
        Ok(RunHandle(self.runs.watch(run)?))
    }

    /// Does what [`watch`](Self::watch) does, without blocking the executor.
    ///
    /// # Errors
    /// As `watch`.
    pub fn watch_async(
        &self,
        run: &RunId,
    ) -> impl Future<Output = Result<RunHandle, Error>> + Send + use<> {
        let watched = self.runs.watch_async(run);
        async { Ok(RunHandle(watched.await?)) }
    }

    /// Watches every run that has not ended, as a service does when it starts. It returns one
    /// result for each, so that an entry which cannot be read does not affect the others.
    ///
    /// # Errors
    /// If the journal cannot be listed.
    pub fn watch_live(
        &self,
    ) -> impl Future<Output = Result<Vec<Result<RunHandle, Error>>, Error>> + Send + use<> {
        let watched = self.runs.watch_live();
        async { Ok(watched.await?.into_iter().map(|handle| Ok(RunHandle(handle?))).collect()) }
    }

    /// Ends a run, and resolves once its jobs have been seen to end. Once the future has been
    /// polled, the cancellation is carried through even if the future is dropped.
    ///
    /// # Errors
    /// As [`Supervisor::cancel`].
    pub fn cancel_async(
        &self,
        run: &RunId,
    ) -> impl Future<Output = Result<Status, Error>> + Send + use<> {
        let cancelled = self.runs.cancel_async(run);
        async { Ok(cancelled.await?) }
    }

    /// Returns the counters of runs and of calls to the scheduler, without any I/O.
    #[must_use]
    pub fn metrics(&self) -> Metrics {
        self.runs.metrics()
    }
}

// The caller's variables may hold secrets.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("config", &self.config).finish_non_exhaustive()
    }
}

impl fmt::Debug for ClusterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterBuilder")
            .field("data_folder", &self.data_folder)
            .finish_non_exhaustive()
    }
}
