//! Checks a request against its profile, and turns it into an order.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::Path;

use cluster_profile::{Backend, CpuFlag, MemoryFlag, Profile};
use gang_run::{PlanBuilder, Secrets};
use run_supervisor::{Order, OrderBuilder, Placement, RunId};
use slurm_argv::EnvPolicy;

use crate::cluster::Cluster;
use crate::environment::ResolvedEnv;
use crate::error::Error;
use crate::request::Request;
use crate::sbatch_variables;
use crate::warning::Warning;

impl Cluster {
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
    /// The [`Supervisor`](crate::Supervisor) from [`runs`](Self::runs) can run the order, submit
    /// it, or describe what it would execute.
    ///
    /// # Errors
    /// If the request is refused.
    pub fn order(&self, request: &Request) -> Result<Order, Error> {
        let Self { config, caller, .. } = self;
        let profile = self.profile(request)?;
        if request.restarts > 0 && profile.mpi().is_some() {
            return Err(Error::RestartsWithMpi);
        }
        let (mut nodes, mut warn_before) = (request.nodes, request.warn_before);
        match &request.sweep {
            Some(_) if profile.mpi().is_some() => return Err(Error::SweepWithMpi),
            // This machine's GPUs need not be asked for.
            Some(it)
                if it.needs_gpus()
                    && profile.gpus() == 0
                    && profile.backend() != Backend::Local =>
            {
                return Err(Error::SweepWithoutGpus);
            }
            // The profile's nodes and warning are meant for gangs.
            Some(_) => nodes = nodes.or(Some(NonZeroU32::MIN)),
            None => warn_before = warn_before.or(profile.warn_before()),
        }
        let nodes = profile.resolve_nodes(nodes)?;
        let time_limit = profile.resolve_walltime(request.time_limit)?;
        let env = self.environment(request, &profile)?;
        let secrets = Secrets::new(env.secrets)?;
        let plan = request.plan()?.envs(env.requested).setup(profile.setup());
        let plan = profile.interface().into_iter().fold(plan, PlanBuilder::interface).build()?;
        let placement = self.placement(&profile)?;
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
            .inherit(caller.iter())
            .default_env(env.defaults)
            .withheld_env(env.missing_search_paths)
            .secrets(secrets)
            .retries(request.retries)
            .key(request.key.clone())
            .snapshot(request.snapshot.clone())
            .snapshot_origin(request.snapshot_origin.clone())
            .snapshot_exclude(&self.data_folder)
            .node_size(profile.cpus(), profile.memory_mb())
            .sweep(request.sweep.clone())
            .resumes(request.resumes)
            .restarts(request.restarts)
            .hang_timeout(request.hang_timeout)
            .input(request.input.clone())
            .after_all(request.after.iter().cloned());
        if let Some(grace) = profile.grace() {
            order = order.stop_grace(grace);
        }
        for (name, value) in request.key_details() {
            order = order.key_detail(name, value);
        }
        Ok(order.build()?)
    }

    pub(crate) fn placement(&self, profile: &Profile) -> Result<Placement, run_supervisor::Error> {
        Ok(match (self.own_backend, profile.backend()) {
            (Some(backend), _) => {
                let settings = serde_json::json!({
                    "profile": profile.name(),
                    "cpus": profile.cpus(),
                    "memory_mb": profile.memory_mb(),
                    "gpus": profile.gpus(),
                });
                Placement::new(backend, settings)
            }
            (None, Backend::Local) => Placement::local(),
            (None, _) => self.slurm.placement(&self.config, profile)?,
        })
    }

    /// Returns a builder that holds an earlier run's request, as
    /// [`Supervisor::rerun_order`](crate::Supervisor::rerun_order) does.
    ///
    /// The values of the run's secrets are read again from the caller's variables. `more_secrets`
    /// names further ones, which a run of release 0.1.0 needs because it did not record the names.
    ///
    /// # Errors
    /// If the run is unknown, or the variable of a secret is not set.
    pub fn rerun_order(
        &self,
        run: &RunId,
        more_secrets: &[OsString],
    ) -> Result<OrderBuilder, Error> {
        let order = self.runs().rerun_order(run)?;
        let names = order.secret_names().iter().map(OsString::from).chain(more_secrets.to_vec());
        let secret = |name: OsString| match self.caller.get(&name) {
            Some(value) => Ok((name, value)),
            None => Err(Error::EnvUnset { name }),
        };
        let secrets = Secrets::new(names.map(secret).collect::<Result<Vec<_>, _>>()?)?;
        Ok(order.secrets(secrets))
    }

    fn profile(&self, request: &Request) -> Result<Profile, Error> {
        Ok(request.adjust(self.config.profile(request.profile.as_deref())?)?)
    }

    fn environment(&self, request: &Request, profile: &Profile) -> Result<ResolvedEnv, Error> {
        request.env.resolve(&self.caller, &EnvPolicy::allowing(self.config.allow_env()), profile)
    }
}
