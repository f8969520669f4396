//! The `Backend` trait, in terms of the broker.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::net::{ToSocketAddrs, UdpSocket};
use std::sync::OnceLock;

use cluster_profile::{Config, Profile};
use run_supervisor::{
    Attempt, Backend, BackendError, JobId, JobRequest, JobState, Placement, Sighting, Step, Stream,
    Submission,
};
use slurm_broker::slurm_argv::{
    ClusterName, EnvPolicy, Environment, JobRef, JobSpec, Launcher, Script, StepSpec, Targets,
    Tool, Word,
};
use slurm_broker::{Broker, Cancel, Status, Wanted};

use crate::cut_short::CutShort;
use crate::home::cluster_name;
use crate::settings::{NAME, Settings, invalid};
use crate::state::state_of;

/// The tools without which a run could not be started, followed or released.
pub(crate) const ESSENTIAL: [Tool; 4] = [Tool::Sbatch, Tool::Squeue, Tool::Scancel, Tool::Srun];

/// Slurm, reached through its command-line tools.
#[derive(Debug)]
pub struct Slurm {
    pub(crate) broker: Broker,
    home: OnceLock<Option<String>>,
}

impl Slurm {
    /// The tools are found on the `PATH` among `variables`, and see only those that are harmless.
    pub fn new(
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        Self { broker: Broker::new(variables), home: OnceLock::new() }
    }

    /// Where the runs of a Slurm profile go.
    ///
    /// # Errors
    /// If the profile's `slurm_cluster` is not a cluster's name.
    pub fn placement(&self, config: &Config, profile: &Profile) -> Result<Placement, BackendError> {
        Settings::of(config, profile).into_placement(self.home())
    }

    fn home(&self) -> Option<&str> {
        self.home.get_or_init(|| cluster_name(self.broker.tool_env().get("SLURM_CONF"))).as_deref()
    }

    /// Refuses to speak for a run that our tools would look for on the wrong cluster.
    fn check_site(&self, placement: &Placement) -> Result<(), BackendError> {
        let by_default = cluster(placement)?.is_none();
        match (&placement.site, self.home()) {
            (Some(theirs), Some(ours)) if by_default && theirs != ours => {
                let message =
                    format!("the run is on the cluster {theirs}, and this is {ours}; ask there");
                Err(BackendError::new("other_cluster", message))
            }
            _ => Ok(()),
        }
    }

    fn spec(&self, request: &JobRequest<'_>) -> Result<JobSpec, BackendError> {
        let settings = Settings::read(request.attempt.placement)?;
        let nodes = request.nodes;
        let job = [request.program.as_os_str()]
            .into_iter()
            .chain(request.job_args.iter().map(AsRef::as_ref));
        let launcher = Launcher::new(nodes).cpus_per_task(settings.cpus).words(None::<Word>);
        let script = Script::command(job.map(Word::from).chain([Word::JobId]).chain(launcher))
            .map_err(invalid)?;
        let mut job = settings
            .job(request.attempt.token, script, nodes, request.time_limit)
            .map_err(invalid)?;
        if let Some(after) = &request.after {
            job = settings.after(job, &after.jobs).map_err(invalid)?;
        }
        // A second job of the same attempt must not cut the first one's log.
        job.stdout(&request.log).append_output(true).build().map_err(invalid)
    }
}

pub(crate) fn failed(error: &slurm_broker::Error) -> BackendError {
    BackendError::new(error.code(), error)
}

fn cluster(placement: &Placement) -> Result<Option<ClusterName>, BackendError> {
    Settings::read(placement)?.cluster().map_err(invalid)
}

fn job_id(job: &JobRef) -> Result<JobId, BackendError> {
    job.number().to_string().parse().map_err(|error| BackendError::new("invalid_job_id", error))
}

fn wanted(attempt: &Attempt<'_>) -> Result<Wanted, BackendError> {
    let settings = Settings::read(attempt.placement)?;
    Ok(Wanted::new(settings.job_name(attempt.token).map_err(invalid)?, attempt.since)
        .cluster(settings.cluster().map_err(invalid)?)
        .known(settings.job_refs(&attempt.jobs).map_err(invalid)?)
        .comment(attempt.token))
}

fn sighting(status: &Status, has_choice: bool) -> Result<Sighting, BackendError> {
    let found = match status {
        Status::Present(found) => found,
        Status::Absent => return Ok(Sighting::Jobs(Vec::new())),
        Status::NotInQueue(error) => return Ok(Sighting::NotQueued(failed(error))),
        Status::Unknown(error) => return Err(failed(error)),
    };
    let states = found.jobs().iter().map(|job| (job, state_of(job, has_choice)));
    // Accounting lags: a job that it shows as live, and the queue does not have, holds nothing.
    let settled =
        states.filter(|(job, state)| job.is_in_queue() || matches!(state, JobState::Ended(_)));
    let jobs: Vec<_> = settled
        .map(|(job, state)| Ok((job_id(job.id())?, state)))
        .collect::<Result<_, BackendError>>()?;
    let all_ended = jobs.iter().all(|(_, state)| matches!(state, JobState::Ended(_)));
    if let Some(error) = found.accounting_error().filter(|_| all_ended) {
        // The job that matters may be the one that only accounting remembers.
        return Ok(Sighting::NotQueued(failed(error)));
    }
    if jobs.is_empty() {
        let message = "the job is not in the queue, and accounting has not recorded its end; ask again later, or cancel the run";
        return Ok(Sighting::NotQueued(BackendError::new("accounting_behind", message)));
    }
    Ok(Sighting::Jobs(jobs))
}

/// Whether a refusal is for a full quota of queued jobs, or a partition that is closed.
fn passes(refusal: &slurm_broker::Error) -> bool {
    let said = refusal.to_string();
    ["SubmitJob", "(inactive or drain)"].iter().any(|words| said.contains(words))
}

/// Only an address of this machine can be bound. Nothing is sent.
fn is_this_host(address: &str) -> bool {
    (address, 0)
        .to_socket_addrs()
        .is_ok_and(|mut found| found.any(|address| UdpSocket::bind(address).is_ok()))
}

impl Backend for Slurm {
    fn name(&self) -> &'static str {
        NAME
    }

    fn rank_variable(&self) -> &'static str {
        "SLURM_PROCID"
    }

    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError> {
        let sbatch = self.spec(request)?.sbatch(self.broker.tool_env(), "ENV_FILE");
        Ok(format!("{sbatch} <<'SCRIPT'\n{}SCRIPT\n", String::from_utf8_lossy(sbatch.stdin())))
    }

    fn check_installed(&self) -> Result<(), BackendError> {
        ESSENTIAL
            .into_iter()
            .try_for_each(|tool| self.broker.locate(tool).map(drop).map_err(|error| failed(&error)))
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        if let Err(error) = self.check_site(request.attempt.placement) {
            return Submission::Unavailable(error);
        }
        let spec = match self.spec(request) {
            Ok(spec) => spec,
            Err(error) => return Submission::Rejected(error),
        };
        // It is never interrupted, because a job may land whatever becomes of sbatch.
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
            slurm_broker::Submission::Rejected(error) if passes(&error) => Submission::NotNow(
                BackendError::new(error.code(), format_args!("{error}; try again later")),
            ),
            slurm_broker::Submission::Rejected(error) => Submission::Rejected(BackendError::new(
                error.code(),
                format_args!("{error}; correct the profile or the request, and try `doctor`"),
            )),
        }
    }

    fn observe(&self, attempts: &[Attempt<'_>], cancel: &Cancel) -> Vec<Sighting> {
        let wanted: Vec<_> = attempts
            .iter()
            .map(|it| self.check_site(it.placement).and_then(|()| wanted(it)))
            .collect();
        let askable: Vec<Wanted> = wanted.iter().flatten().cloned().collect();
        let mut answers = self.broker.find(&askable, cancel).into_iter();
        let answer = |(wanted, attempt): (Result<Wanted, BackendError>, &Attempt<'_>)| match wanted
        {
            Ok(_) => {
                let has_choice = Settings::read(attempt.placement).is_ok_and(|it| it.has_choice());
                let seen = sighting(&answers.next()?, has_choice);
                Some(seen.unwrap_or_else(Sighting::Unanswered))
            }
            Err(error) => Some(Sighting::Unanswered(error)),
        };
        wanted.into_iter().zip(attempts).map_while(answer).collect()
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        // On another cluster, the same numbers are other jobs.
        self.check_site(attempt.placement)?;
        let jobs = Settings::read(attempt.placement)?.job_refs(jobs);
        let targets = jobs.and_then(Targets::new).map_err(invalid)?;
        self.broker.cancel(&targets, &Cancel::new()).map_err(|error| failed(&error))
    }

    fn exec(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        self.check_site(attempt.placement)?;
        // These names were judged when the run was submitted.
        let mut env = Environment::with_policy(EnvPolicy::allowing(
            step.env.keys().map(|name| name.to_string_lossy()),
        ));
        for (name, value) in step.env {
            env.set(name, value).map_err(|error| BackendError::new(error.code(), error))?;
        }
        let settings = Settings::read(attempt.placement)?;
        let job = settings.job_refs(std::slice::from_ref(step.job)).map_err(invalid)?.remove(0);
        let mut cut_short = CutShort::of_job(job.number());
        let spec = StepSpec::builder(job, step.command).cpus_per_task(settings.cpus);
        let spec = spec.chdir(step.folder).environment(env).build().map_err(invalid)?;
        let code = self.broker.step(&spec, cancel, |stream, bytes| {
            if stream == Stream::Stderr {
                cut_short.read(bytes);
            }
            sink(stream, bytes)
        });
        match code.map_err(|error| failed(&error))? {
            _ if cut_short.was_seen() => Err(BackendError::new(
                "not_running",
                "Slurm ended the step, as it does when its run ends",
            )),
            code => Ok(code),
        }
    }

    fn landmark(&self, placement: &Placement) -> Result<String, BackendError> {
        let cluster = cluster(placement)?;
        let controllers = self
            .broker
            .controllers(cluster.as_ref(), &Cancel::new())
            .map_err(|error| failed(&error))?;
        Ok(controllers.into_iter().next().map(|controller| controller.address).unwrap_or_default())
    }

    fn nodes_are_this_host(&self, placement: &Placement) -> Result<bool, BackendError> {
        let cluster = cluster(placement)?;
        let partitions = self.broker.partitions(cluster.as_ref(), &Cancel::new());
        let nodes = partitions.map_err(|error| failed(&error))?.into_iter().flat_map(|it| it.nodes);
        let addresses: BTreeSet<String> = nodes.map(|node| node.address).collect();
        Ok(addresses.iter().all(|address| is_this_host(address)))
    }
}
