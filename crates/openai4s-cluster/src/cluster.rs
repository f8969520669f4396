//! Wires the profiles, the backends and the supervisor to one data folder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use bounded_command::Cancel;
use cluster_profile::{Backend, Config};
use gang_run::Output;
use run_supervisor::{Event, Order, Placement, Status, Submitted, Supervisor};
use slurm_argv::EnvPolicy;
use slurm_backend::Slurm;

use crate::{Error, Request};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// A site's profiles, and the runs of one data folder.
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

    /// Names the program that jobs run: `openai4s-cluster`, or any that calls
    /// [`worker_entry`](crate::worker_entry) first. The default is this process's own.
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

    /// Reads the profiles. Nothing is written until there is a run.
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
        let slurm = Arc::new(Slurm::new(&caller));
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
    /// The data folder holds `cluster.toml`, the state folder, and by default the work folder.
    pub fn builder(data_folder: impl AsRef<Path>) -> ClusterBuilder {
        ClusterBuilder {
            data_folder: data_folder.as_ref().to_owned(),
            config_file: None,
            config: None,
            worker_program: None,
            caller: None,
        }
    }

    /// Where in a data folder the secret, the fence and the journal lie.
    #[must_use]
    pub fn state_folder(data_folder: impl AsRef<Path>) -> PathBuf {
        data_folder.as_ref().join("cluster")
    }

    /// The profiles and the site's settings.
    #[must_use]
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Follows, cancels and prunes the runs.
    #[must_use]
    pub fn runs(&self) -> &Supervisor {
        &self.runs
    }

    /// Runs the request attached: streams its output, and returns once its allocation has been
    /// given back. Raising `cancel` ends the run.
    ///
    /// # Errors
    /// If the request is refused, or as [`Supervisor::run`]. A run that fails is not an error.
    pub fn run(
        &self,
        request: &Request,
        output: Output,
        cancel: &Cancel,
        events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        Ok(self.runs.run(&self.order(request)?, output, cancel, events)?)
    }

    /// Starts the request detached, to be followed through [`runs`](Self::runs) by any process.
    ///
    /// # Errors
    /// If the request is refused, or as [`Supervisor::submit`].
    pub fn submit(&self, request: &Request, cancel: &Cancel) -> Result<Submitted, Error> {
        Ok(self.runs.submit(&self.order(request)?, cancel)?)
    }

    /// Checks the request against its profile, and hashes its pinned files. [`runs`](Self::runs)
    /// takes the order, and can also say what it would execute.
    ///
    /// # Errors
    /// If the request is refused.
    pub fn order(&self, request: &Request) -> Result<Order, Error> {
        let Self { config, caller, slurm, .. } = self;
        let profile = config.profile(request.profile.as_deref())?;
        let nodes = profile.resolve_nodes(request.nodes)?;
        let time_limit = profile.resolve_walltime(request.time_limit)?;
        let policy = EnvPolicy::allowing(config.allow_env());
        let secrets = request.secrets(&policy, caller)?;
        let plan = request.plan(&policy, caller)?.setup(profile.setup()).build()?;
        let placement = match profile.backend() {
            Backend::Local => Placement::local(),
            _ => slurm.placement(config, profile).map_err(run_supervisor::Error::from)?,
        };
        let order = Order::builder(profile.name(), placement, plan)
            .nodes(nodes)
            .time_limit(time_limit)
            .warn_before(profile.warn_before())
            .gang_timeout(config.gang_timeout())
            .controller_grace(config.controller_grace())
            .listen(config.listen().and_then(|listen| listen.host()))
            .ports(config.listen().map(|listen| listen.ports()))
            .advertise(config.advertise())
            .inherit(caller)
            .secrets(secrets)
            .retries(request.retries)
            .key(request.key.clone())
            .after(request.after.clone());
        Ok(order.build()?)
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
