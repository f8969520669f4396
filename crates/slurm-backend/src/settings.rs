//! From a profile to a job's specification, by way of the form that the journal keeps.

use std::num::NonZeroU32;
use std::time::Duration;

use cluster_profile::{Config, MemoryFlag, Profile};
use run_supervisor::{BackendError, JobId, Placement};
use serde::{Deserialize, Serialize};
use slurm_broker::slurm_argv::{
    ClusterName, Dependency, ExtraOptions, GpuFlag, Gpus, JobName, JobRef, JobSpec, JobSpecBuilder,
    Mebibytes, Memory, Script, SpecError,
};

pub(crate) const NAME: &str = "slurm";

/// What a profile asks of Slurm. It is stored in users' journals, so fields may only be added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    prefix: String,
    cluster: Option<String>,
    partition: Option<String>,
    qos: Option<String>,
    account: Option<String>,
    constraint: Option<String>,
    reservation: Option<String>,
    exclusive: bool,
    pub(crate) cpus: NonZeroU32,
    memory: Option<MemoryAsk>,
    gpus: Option<GpuAsk>,
    gpu_type: Option<String>,
    extra: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MemoryAsk {
    PerNode(u64),
    PerCpu(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum GpuAsk {
    PerJob(NonZeroU32),
    PerNode(NonZeroU32),
    Gres(NonZeroU32),
}

pub(crate) fn invalid(error: SpecError) -> BackendError {
    BackendError::new(error.code(), error)
}

fn unreadable(error: serde_json::Error) -> BackendError {
    BackendError::new("invalid_placement", format!("the placement is not one of Slurm's: {error}"))
}

impl Settings {
    pub(crate) fn of(config: &Config, profile: &Profile) -> Self {
        let own = |text: Option<&str>| text.map(str::to_owned);
        Self {
            prefix: config.job_name_prefix().to_owned(),
            cluster: own(profile.slurm_cluster()),
            partition: own(profile.partition()),
            qos: own(profile.qos()),
            account: own(profile.account()),
            constraint: own(profile.constraint()),
            reservation: own(profile.reservation()),
            exclusive: profile.exclusive(),
            cpus: profile.cpus(),
            memory: match profile.memory_flag() {
                MemoryFlag::None => None,
                MemoryFlag::MemPerCpu => Some(MemoryAsk::PerCpu(profile.memory_mb_per_cpu().get())),
                _ => Some(MemoryAsk::PerNode(profile.memory_mb().get())),
            },
            gpus: NonZeroU32::new(profile.gpus()).map(match profile.gpu_flag() {
                cluster_profile::GpuFlag::GpusPerNode => GpuAsk::PerNode,
                cluster_profile::GpuFlag::Gres => GpuAsk::Gres,
                _ => GpuAsk::PerJob,
            }),
            gpu_type: own(profile.gpu_type()),
            extra: profile.extra_sbatch().to_vec(),
        }
    }

    /// `home` is the cluster that a job goes to if the profile names none.
    pub(crate) fn into_placement(self, home: Option<&str>) -> Result<Placement, BackendError> {
        self.cluster().map_err(invalid)?;
        let mut placement = Placement::new(NAME, serde_json::to_value(&self).map_err(unreadable)?);
        placement.site = self.cluster.or(home.map(str::to_owned));
        Ok(placement)
    }

    pub(crate) fn read(placement: &Placement) -> Result<Self, BackendError> {
        Self::deserialize(&placement.settings).map_err(unreadable)
    }

    pub(crate) fn cluster(&self) -> Result<Option<ClusterName>, SpecError> {
        self.cluster.as_deref().map(str::parse).transpose()
    }

    /// These jobs, on the cluster that the settings name.
    pub(crate) fn job_refs(&self, jobs: &[JobId]) -> Result<Vec<JobRef>, SpecError> {
        let cluster = self.cluster()?;
        let to_ref = |id: &JobId| Ok(id.as_str().parse::<JobRef>()?.on_cluster(cluster.clone()));
        jobs.iter().map(to_ref).collect()
    }

    /// Makes `job` wait for jobs of its own cluster. Whether they completed is for the job to
    /// check: Slurm forgets, and then runs the job.
    pub(crate) fn after(
        &self,
        job: JobSpecBuilder,
        others: &[JobId],
    ) -> Result<JobSpecBuilder, SpecError> {
        let conditions = self.job_refs(others)?.into_iter().map(Dependency::AfterAny);
        Ok(conditions.fold(job, JobSpecBuilder::dependency))
    }

    /// Whether the job may go to any of several partitions.
    pub(crate) fn has_choice(&self) -> bool {
        self.partition.as_ref().is_some_and(|names| names.contains(','))
    }

    pub(crate) fn job_name(&self, token: &str) -> Result<JobName, SpecError> {
        format!("{}-{token}", self.prefix).parse()
    }

    /// The token goes in the comment too, which finds a job that somebody has renamed.
    pub(crate) fn job(
        &self,
        token: &str,
        script: Script,
        nodes: NonZeroU32,
        time: Option<Duration>,
    ) -> Result<JobSpecBuilder, SpecError> {
        let mut job = JobSpec::builder(self.job_name(token)?, script)
            .comment(token)
            .cluster(self.cluster()?)
            .time_limit(time)
            .nodes(nodes)
            .tasks_per_node(NonZeroU32::MIN)
            .cpus_per_task(self.cpus)
            .exclusive(self.exclusive)
            .chdir("/")
            .extra(ExtraOptions::parse(&self.extra)?);
        job = self.partition.iter().fold(job, JobSpecBuilder::partition);
        job = self.qos.iter().fold(job, JobSpecBuilder::qos);
        job = self.account.iter().fold(job, JobSpecBuilder::account);
        job = self.constraint.iter().fold(job, JobSpecBuilder::constraint);
        job = self.reservation.iter().fold(job, JobSpecBuilder::reservation);
        if let Some(memory) = self.memory {
            job = job.memory(match memory {
                MemoryAsk::PerNode(size) => Memory::PerNode(Mebibytes::new(size)?),
                MemoryAsk::PerCpu(size) => Memory::PerCpu(Mebibytes::new(size)?),
            });
        }
        if let Some(ask) = self.gpus {
            let gpus = match ask {
                GpuAsk::PerJob(count) => Gpus::new(GpuFlag::PerJob, count),
                GpuAsk::PerNode(count) => Gpus::new(GpuFlag::PerNode, count),
                GpuAsk::Gres(count) => Gpus::new(GpuFlag::Gres, count),
            };
            job = job.gpus(self.gpu_type.iter().fold(gpus, Gpus::model));
        }
        Ok(job)
    }
}

#[cfg(test)]
mod tests {
    use slurm_broker::slurm_argv::ToolEnv;

    use super::*;

    fn settings(keys: &str) -> Settings {
        let config = Config::parse(&format!("[profiles.p]\n{keys}"), "cluster.toml").unwrap();
        Settings::of(&config, config.profile(None).unwrap())
    }

    #[test]
    fn the_stored_form_does_not_change() {
        let stored = serde_json::json!({
            "prefix": "p", "cluster": "north", "partition": "gpu", "qos": null, "account": "lab",
            "constraint": null, "reservation": null, "exclusive": false, "cpus": 2,
            "memory": {"per_cpu": 512}, "gpus": {"gres": 1}, "gpu_type": "a100", "extra": ["--hold"],
        });
        let placement = Settings::deserialize(&stored).unwrap().into_placement(None).unwrap();
        assert_eq!((placement.settings, placement.site.as_deref()), (stored, Some("north")));
    }

    #[test]
    fn a_job_on_a_named_cluster_can_wait_for_another_there() {
        let settings = settings("slurm_cluster = 'north'");
        let job = settings.job("t", Script::command(["true"]).unwrap(), NonZeroU32::MIN, None);
        let job = settings.after(job.unwrap(), &["7".parse().unwrap()]).unwrap();
        let sbatch = job.build().unwrap().sbatch(&ToolEnv::default(), "/env");
        for word in ["--clusters=north", "--dependency=afterany:7"] {
            assert!(sbatch.args().contains(&word.into()), "{word} in {sbatch}");
        }
    }
}
