//! The `Backend` trait, implemented with the broker.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::net::{ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{fs, io};

use cluster_profile::{Config, Profile};
use run_supervisor::{
    Attempt, Backend, BackendError, JobId, JobRequest, PendingLookup, Placement, QueueInfo,
    Sighting, Step, StepOptions, Stream, Submission,
};
use slurm_broker::slurm_argv::{
    ClusterName, Dependency, EnvPolicy, Environment, JobRef, JobSpec, JobSpecBuilder, Memory,
    Script, Targets, Tool, Word, time_limit_command,
};
use slurm_broker::{Broker, Cancel};

use crate::address::{JobAddress, job_id};
use crate::default_cluster::cluster_name;
use crate::error::{failed, failed_with_remedy, invalid};
use crate::lookup;
use crate::pending;
use crate::settings::{BACKEND_NAME, Settings};
use crate::step_cancellation::CancellationDetector;

/// The tools without which a run could not be started, followed or released.
pub(crate) const REQUIRED_TOOLS: [Tool; 4] =
    [Tool::Sbatch, Tool::Squeue, Tool::Scancel, Tool::Srun];

/// A [`Backend`] that runs jobs on Slurm, through its command-line tools.
///
/// ```
/// use slurm_backend::{Slurm, cluster_profile::Config};
///
/// let text = "[cluster]\ntool_env = ['SLURM_CONF_SERVER']\n[profiles.small]";
/// let config = Config::parse(text, "cluster.toml")?;
/// let needed = config.tool_env().iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
/// let slurm = Slurm::new(std::env::vars_os()).with_tool_env(needed);
/// let placement = slurm.placement(&config, config.profile(None)?)?;
/// assert_eq!(placement.backend, "slurm");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Slurm {
    pub(crate) broker: Broker,
    default_cluster: OnceLock<Option<String>>,
}

impl Slurm {
    /// Creates a backend for a caller with these variables, usually [`std::env::vars_os`].
    ///
    /// Slurm's tools are found on that `PATH`. They get only the few variables that they need,
    /// because they read many others as options.
    pub fn new(
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        Self { broker: Broker::new(variables), default_cluster: OnceLock::new() }
    }

    /// Gives Slurm's tools further variables, such as `SLURM_CONF_SERVER` or `SLURM_JWT`. Jobs do
    /// not get them.
    #[must_use]
    pub fn with_tool_env(
        self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let add = |broker: Broker, (name, value)| broker.env(name, value);
        Self {
            broker: variables.into_iter().fold(self.broker, add),
            default_cluster: OnceLock::new(),
        }
    }

    /// Returns the placement that sends a run to Slurm with the settings of `profile`.
    ///
    /// # Errors
    /// If the profile's `slurm_cluster`, `mpi` or `extra_srun` is not valid.
    pub fn placement(&self, config: &Config, profile: &Profile) -> Result<Placement, BackendError> {
        Settings::of(config, profile).into_placement(self.default_cluster())
    }

    fn default_cluster(&self) -> Option<&str> {
        self.default_cluster
            .get_or_init(|| cluster_name(self.broker.tool_env().get("SLURM_CONF")))
            .as_deref()
    }

    /// Returns where a run's jobs are. It fails if the tools would look on the wrong cluster, where
    /// the same numbers are other jobs.
    fn locate<'a>(&self, placement: &'a Placement) -> Result<JobAddress<'a>, BackendError> {
        let address = JobAddress::of(placement)?;
        match (&placement.site, self.default_cluster()) {
            (Some(theirs), Some(ours)) if address.cluster.is_none() && theirs != ours => {
                let message = format!(
                    "the run is on the cluster {theirs}, and this is {ours}; use a login node of {theirs}"
                );
                Err(BackendError::new("other_cluster", message))
            }
            _ => Ok(address),
        }
    }

    /// Returns the job to submit. An exclusive job gets all of its nodes' memory, unless
    /// `has_small_nodes` finds nodes that the profile's amount of memory is there to rule out.
    fn spec(
        request: &JobRequest<'_>,
        has_small_nodes: impl FnOnce(&Settings, u64) -> bool,
    ) -> Result<JobSpec, BackendError> {
        let attempt = &request.attempt;
        let settings = Settings::read(attempt.placement)?;
        let address = JobAddress::of(attempt.placement)?;
        let launcher = settings.launcher(request.nodes, request.procs_per_node)?;
        let command = [Word::from(request.program)].into_iter();
        let command = command.chain(request.job_args.iter().map(Word::from)).chain([Word::JobId]);
        let script = Script::command(command.chain(launcher.words(None::<Word>)));
        let job = JobSpec::builder(address.job_name(attempt)?, script.map_err(invalid)?);
        // The profile's comment, if it has one, replaces this.
        let job = job.comment(attempt.token);
        let mut job = settings.apply(job, request.nodes, request.time_limit).map_err(invalid)?;
        if settings.exclusive_memory_mib().is_some_and(|mib| !has_small_nodes(&settings, mib)) {
            job = job.memory(Memory::WholeNode);
        }
        for after in request.after.iter().chain(&request.also_after) {
            // The job checks for itself that they completed: Slurm forgets them, and then runs it.
            let conditions = address.job_refs(&after.jobs)?.into_iter().map(Dependency::AfterAny);
            job = conditions.fold(job, JobSpecBuilder::dependency);
        }
        // A second job of the same attempt must not truncate the first one's log.
        let job = job.chdir(working_directory(attempt)).stdout(&request.log).append_output(true);
        job.build().map_err(invalid)
    }

    /// Returns `true` if the job could be given a node with less than `mib` of memory, or if the
    /// site does not say.
    fn has_small_nodes(&self, settings: &Settings, mib: u64) -> bool {
        let cluster = settings.cluster().ok().flatten();
        let Ok(partitions) = self.broker.partitions(cluster.as_ref(), &Cancel::new()) else {
            return true;
        };
        let eligible = partitions.iter().filter(|partition| settings.may_use(partition));
        eligible.flat_map(|partition| &partition.nodes).any(|node| node.memory_mib < mib)
    }
}

/// The directory that a job starts in. Its name is the token, by which the job can be found.
fn working_directory(attempt: &Attempt<'_>) -> PathBuf {
    attempt.folder.join(attempt.token)
}

fn create_working_directory(attempt: &Attempt<'_>) -> Result<(), BackendError> {
    let path = working_directory(attempt);
    fs::create_dir_all(&path).map_err(|error| {
        let message = format!("cannot create the job's directory {}: {error}", path.display());
        BackendError::new("io", message).with_source(error)
    })
}

/// Only an address of this machine can be bound. Nothing is sent.
fn is_this_host(address: &str) -> bool {
    (address, 0)
        .to_socket_addrs()
        .is_ok_and(|mut found| found.any(|address| UdpSocket::bind(address).is_ok()))
}

impl Backend for Slurm {
    fn name(&self) -> &'static str {
        BACKEND_NAME
    }

    fn rank_variable(&self) -> &'static str {
        "SLURM_NODEID"
    }

    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError> {
        let sbatch = self.broker.sbatch_invocation(&Self::spec(request, |_, _| false)?);
        Ok(format!("{sbatch} <<'SCRIPT'\n{}SCRIPT\n", String::from_utf8_lossy(sbatch.stdin())))
    }

    fn check_installed(&self) -> Result<(), BackendError> {
        REQUIRED_TOOLS
            .into_iter()
            .try_for_each(|tool| self.broker.locate(tool).map(drop).map_err(|error| failed(&error)))
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        let attempt = &request.attempt;
        let ready = self.locate(attempt.placement).and_then(|_| create_working_directory(attempt));
        if let Err(error) = ready {
            return Submission::Unavailable(error);
        }
        let spec = match Self::spec(request, |settings, mib| self.has_small_nodes(settings, mib)) {
            Ok(spec) => spec,
            Err(error) => return Submission::Rejected(error),
        };
        // sbatch is never interrupted, because the job may be created whatever becomes of sbatch.
        match self.broker.submit(&spec, &Cancel::new()) {
            slurm_broker::Submission::Created(job) => {
                job_id(&job).map_or_else(Submission::Unknown, Submission::Created)
            }
            slurm_broker::Submission::Unknown(error) => Submission::Unknown(failed(&error)),
            // Only Slurm's own refusal is final. A retry may be made by a process without its tools.
            slurm_broker::Submission::Rejected(error)
                if error.is_transient() || error.class().is_none() =>
            {
                Submission::Unavailable(failed(&error))
            }
            slurm_broker::Submission::Rejected(error) if error.is_temporary_refusal() => {
                Submission::NotNow(failed_with_remedy(&error, "try again later"))
            }
            slurm_broker::Submission::Rejected(error) => Submission::Rejected(failed_with_remedy(
                &error,
                "correct the profile or the request",
            )),
        }
    }

    fn observe(&self, attempts: &[Attempt<'_>], cancel: &Cancel) -> Vec<Sighting> {
        lookup::observe(&self.broker, attempts, |it| self.locate(it.placement), None, cancel)
    }

    fn begin_lookup(&self, placement: &Placement, cancel: &Cancel) -> Option<PendingLookup<'_>> {
        let begun = self.broker.begin_find(self.locate(placement).ok()?.cluster, cancel);
        let cancel = cancel.clone();
        Some(Box::new(move |attempts| {
            lookup::observe(
                &self.broker,
                attempts,
                |it| self.locate(it.placement),
                Some(begun),
                &cancel,
            )
        }))
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        let targets = Targets::new(self.locate(attempt.placement)?.job_refs(jobs)?);
        self.broker.cancel(&targets.map_err(invalid)?, &Cancel::new()).map_err(|it| failed(&it))
    }

    fn cancel_all(&self, targets: &[(Attempt<'_>, Vec<JobId>)]) -> Vec<Result<(), BackendError>> {
        let mut jobs_by_cluster = BTreeMap::<Option<ClusterName>, Vec<JobRef>>::new();
        let add = |(attempt, jobs): &(Attempt<'_>, Vec<JobId>)| {
            let address = self.locate(attempt.placement)?;
            let jobs = address.job_refs(jobs)?;
            jobs_by_cluster.entry(address.cluster.clone()).or_default().extend(jobs);
            Ok(address.cluster)
        };
        let clusters: Vec<Result<_, BackendError>> = targets.iter().map(add).collect();
        // scancel has one exit code for all its jobs, so a cluster's attempts share the result.
        let scancel = |(cluster, jobs)| {
            let error = self.broker.cancel(&Targets::new(jobs).ok()?, &Cancel::new()).err()?;
            Some((cluster, failed(&error)))
        };
        let errors: BTreeMap<_, _> = jobs_by_cluster.into_iter().filter_map(scancel).collect();
        let result = |cluster: Result<_, _>| errors.get(&cluster?).cloned().map_or(Ok(()), Err);
        clusters.into_iter().map(result).collect()
    }

    fn queue_info(
        &self,
        attempt: &Attempt<'_>,
        job: &JobId,
        cancel: &Cancel,
    ) -> Result<QueueInfo, BackendError> {
        let job = self.locate(attempt.placement)?.job_ref(job)?;
        let found = self.broker.pending_job(&job, cancel).map_err(|error| failed(&error))?;
        Ok(found.map_or_else(QueueInfo::default, |job| {
            QueueInfo::new(Some(pending::explain(job.reason())), job.estimated_start())
        }))
    }

    fn time_limit_command(&self, _placement: &Placement) -> Option<Vec<String>> {
        Some(time_limit_command().map(str::to_owned).into())
    }

    fn requeue_command(&self, _placement: &Placement) -> Option<Vec<String>> {
        Some(crate::requeue::command())
    }

    fn exec(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        self.exec_with(attempt, step, StepOptions::default(), sink, cancel)
    }

    fn exec_with(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        options: StepOptions,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        let job = self.locate(attempt.placement)?.job_ref(step.job)?;
        // These names were checked when the run was submitted.
        let names = step.env.keys().map(|name| name.to_string_lossy());
        let mut env = Environment::with_policy(EnvPolicy::allowing(names));
        for (name, value) in step.env {
            env.set(name, value).map_err(|error| invalid(error.into()))?;
        }
        let mut cancellation = CancellationDetector::of_job(job.number());
        let spec = Settings::read(attempt.placement)?.step(job, step.command).map_err(invalid)?;
        let spec = spec.first_node(options.node).unbuffered(options.stdin.is_some());
        let spec = spec.chdir(step.folder).environment(env).build().map_err(invalid)?;
        let code = self.broker.step_with_stdin(&spec, options.stdin, cancel, |stream, bytes| {
            if stream == Stream::Stderr {
                cancellation.read(bytes);
            }
            sink(stream, bytes)
        });
        match code.map_err(|error| failed(&error))? {
            _ if cancellation.was_seen() => Err(BackendError::new(
                "not_running",
                "Slurm cancelled the step before it finished, as it does when the run ends",
            )),
            code => Ok(code),
        }
    }

    fn landmark(&self, placement: &Placement) -> Result<String, BackendError> {
        let cluster = JobAddress::of(placement)?.cluster;
        let controllers = self.broker.controllers(cluster.as_ref(), &Cancel::new());
        let primary = controllers.map_err(|error| failed(&error))?.into_iter().next();
        Ok(primary.map(|controller| controller.address).unwrap_or_default())
    }

    fn nodes_are_this_host(&self, placement: &Placement) -> Result<bool, BackendError> {
        let cluster = JobAddress::of(placement)?.cluster;
        let partitions = self.broker.partitions(cluster.as_ref(), &Cancel::new());
        let nodes = partitions.map_err(|error| failed(&error))?.into_iter().flat_map(|it| it.nodes);
        let addresses: BTreeSet<String> = nodes.map(|node| node.address).collect();
        Ok(addresses.iter().all(|address| is_this_host(address)))
    }
}
