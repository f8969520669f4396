//! Wires the profiles, the backends and the supervisor to one data folder.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use bounded_command::Cancel;
use cluster_profile::{Backend, Config, CpuFlag, MemoryFlag, Profile};
use gang_run::{Output, PlanBuilder, Secrets};
use run_supervisor::{Event, Order, Placement, Status, Submitted, Supervisor};
use slurm_argv::EnvPolicy;
use slurm_backend::Slurm;

use crate::environment::{ResolvedEnv, Variables};
use crate::error::Error;
use crate::request::Request;
use crate::sbatch_variables;
use crate::warning::Warning;

/// The entry point: it starts runs with a site's profiles, and records them in one data folder.
///
/// Any number of threads and processes may use the same data folder at once.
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
pub struct Cluster {
    config: Config,
    caller: Variables,
    slurm: Arc<Slurm>,
    runs: Supervisor,
}

/// Builds a [`Cluster`].
#[must_use]
pub struct ClusterBuilder {
    data_folder: PathBuf,
    config_file: Option<PathBuf>,
    config: Option<Config>,
    worker_program: Option<PathBuf>,
    caller: Option<Variables>,
}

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
        let mut runs = Supervisor::builder(Cluster::state_folder(&self.data_folder), work_folder)
            .backend(slurm.clone())
            .poll_interval(config.poll_interval());
        if let Some(program) = self.worker_program {
            runs = runs.worker_program(program);
        }
        Ok(Cluster { runs: runs.build()?, config, caller, slurm })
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
        }
    }

    /// Returns the folder inside `data_folder` that holds the signing secret, the replay fence and
    /// the journal of runs.
    #[must_use]
    pub fn state_folder(data_folder: impl AsRef<Path>) -> PathBuf {
        data_folder.as_ref().join("cluster")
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

    /// Returns what the user of this request should be told before it runs, such as the names of
    /// withheld variables. It reads no file and asks no scheduler.
    ///
    /// ```
    /// use openai4s_cluster::{Cluster, Request};
    ///
    /// let data_folder = tempfile::tempdir()?;
    /// let cluster = Cluster::builder(&data_folder).variables([("HF_TOKEN", "hunter2")]).build()?;
    /// let warnings = cluster.warnings(&Request::new(["true"]).inherit_all_env())?;
    /// assert_eq!(warnings[0].to_string(), "variables that look like secrets are withheld: HF_TOKEN");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the request does not fit its profile, or a variable is refused.
    pub fn warnings(&self, request: &Request) -> Result<Vec<Warning>, Error> {
        let profile = self.profile(request)?;
        let time_limit = profile.resolve_walltime(request.time_limit)?;
        let mut warnings = self.environment(request, &profile)?.warnings;
        warnings.extend(sbatch_variables::ignored(&self.caller, &self.config, &profile));
        if request.cpus.is_some() && profile.cpu_flag() == CpuFlag::None {
            warnings.push(Warning::SizeNotSent { key: "cpu_flag" });
        }
        if request.memory_mb.is_some() && profile.memory_flag() == MemoryFlag::None {
            warnings.push(Warning::SizeNotSent { key: "memory_flag" });
        }
        let warn_before = request.warn_before.filter(|period| !period.is_zero());
        if warn_before.is_some_and(|period| time_limit.is_none_or(|limit| limit <= period)) {
            warnings.push(Warning::NoWarningSignal);
        }
        Ok(warnings)
    }

    /// Checks the request against its profile, hashes its pinned files, and returns the result.
    ///
    /// The [`Supervisor`] from [`runs`](Self::runs) can run the order, submit it, or describe what
    /// it would execute.
    ///
    /// # Errors
    /// If the request is refused.
    pub fn order(&self, request: &Request) -> Result<Order, Error> {
        let Self { config, caller, slurm, .. } = self;
        let profile = self.profile(request)?;
        let nodes = profile.resolve_nodes(request.nodes)?;
        let time_limit = profile.resolve_walltime(request.time_limit)?;
        let env = self.environment(request, &profile)?;
        let secrets = Secrets::new(env.secrets)?;
        let plan = request.plan()?.envs(env.requested).setup(profile.setup());
        let plan = profile.interface().into_iter().fold(plan, PlanBuilder::interface).build()?;
        let placement = match profile.backend() {
            Backend::Local => Placement::local(),
            _ => slurm.placement(config, &profile).map_err(run_supervisor::Error::from)?,
        };
        let warn_before = request.warn_before.or(profile.warn_before());
        let mut order = Order::builder(profile.name(), placement, plan)
            .name(request.name.clone())
            .nodes(nodes)
            .time_limit(time_limit)
            .max_time_limit(profile.max_walltime())
            .warn_before(warn_before.filter(|period| !period.is_zero()))
            .unschedulable_after(profile.unschedulable_after())
            .worker_program(profile.worker_program().map(Path::to_owned))
            .gang_timeout(config.gang_timeout())
            .controller_grace(config.controller_grace())
            .listen(config.listen().and_then(|listen| listen.host()))
            .ports(config.listen().map(|listen| listen.ports()))
            .advertise(config.advertise())
            .inherit(caller)
            .default_env(env.defaults)
            .withheld_env(env.missing_search_paths)
            .secrets(secrets)
            .retries(request.retries)
            .key(request.key.clone())
            .resumes(request.resumes)
            .restarts(request.restarts)
            .hang_timeout(request.hang_timeout)
            .after_all(request.after.iter().cloned());
        if let Some(grace) = profile.grace() {
            order = order.stop_grace(grace);
        }
        for (name, value) in request.key_details() {
            order = order.key_detail(name, value);
        }
        Ok(order.build()?)
    }

    fn profile(&self, request: &Request) -> Result<Profile, Error> {
        Ok(request.adjust(self.config.profile(request.profile.as_deref())?)?)
    }

    fn environment(&self, request: &Request, profile: &Profile) -> Result<ResolvedEnv, Error> {
        request.env.resolve(&self.caller, &EnvPolicy::allowing(self.config.allow_env()), profile)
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
