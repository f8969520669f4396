//! From a profile to a job's specification, by way of the form that the journal keeps.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::time::Duration;

use cluster_profile::{Config, CpuFlag, MemoryFlag, Profile};
use run_supervisor::gang_run::Procs;
use run_supervisor::{BackendError, Placement};
use serde::{Deserialize, Serialize};
use slurm_broker::Partition;
use slurm_broker::slurm_argv::{
    ClusterName, ExtraOptions, GpuFlag, Gpus, JobRef, JobSpecBuilder, Launcher, Mebibytes, Memory,
    SpecError, SrunOptions, StepSpec, StepSpecBuilder,
};

use crate::error::{invalid, invalid_placement};

pub(crate) const BACKEND_NAME: &str = "slurm";

/// What a profile asks of Slurm. It is stored in users' journals, so fields may only be added.
/// A new field is left out at its default, because the digest behind a key covers this form.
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
    cpus: NonZeroU32,
    memory: Option<MemoryRequest>,
    gpus: Option<GpuRequest>,
    gpu_type: Option<String>,
    extra: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    omit_cpu_counts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    mpi: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    extra_srun: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum MemoryRequest {
    PerNode(u64),
    PerCpu(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum GpuRequest {
    PerJob(NonZeroU32),
    PerNode(NonZeroU32),
    Gres(NonZeroU32),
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
                MemoryFlag::MemPerCpu => {
                    Some(MemoryRequest::PerCpu(profile.memory_mb_per_cpu().get()))
                }
                _ => Some(MemoryRequest::PerNode(profile.memory_mb().get())),
            },
            gpus: NonZeroU32::new(profile.gpus()).map(match profile.gpu_flag() {
                cluster_profile::GpuFlag::GpusPerNode => GpuRequest::PerNode,
                cluster_profile::GpuFlag::Gres => GpuRequest::Gres,
                _ => GpuRequest::PerJob,
            }),
            gpu_type: own(profile.gpu_type()),
            extra: profile.extra_sbatch().to_vec(),
            omit_cpu_counts: profile.cpu_flag() == CpuFlag::None,
            comment: own(profile.comment()),
            mpi: own(profile.mpi()),
            extra_srun: profile.extra_srun().to_vec(),
        }
    }

    /// `default_cluster` is the cluster that a job goes to if the profile names none.
    pub(crate) fn into_placement(
        self,
        default_cluster: Option<&str>,
    ) -> Result<Placement, BackendError> {
        self.check()?;
        let mut placement =
            Placement::new(BACKEND_NAME, serde_json::to_value(&self).map_err(invalid_placement)?);
        placement.site = self.cluster.or(default_cluster.map(str::to_owned));
        Ok(placement)
    }

    /// Checks the settings that sbatch is not asked about.
    pub(crate) fn check(&self) -> Result<(), BackendError> {
        self.cluster().map_err(invalid)?;
        self.launcher(NonZeroU32::MIN, Procs::default()).map(drop)
    }

    pub(crate) fn read(placement: &Placement) -> Result<Self, BackendError> {
        Self::deserialize(&placement.settings).map_err(invalid_placement)
    }

    pub(crate) fn cluster(&self) -> Result<Option<ClusterName>, SpecError> {
        self.cluster.as_deref().map(str::parse).transpose()
    }

    /// Returns `true` if a job with these settings can be sent to `partition`.
    pub(crate) fn may_use(&self, partition: &Partition) -> bool {
        match &self.partition {
            Some(names) => names.split(',').any(|name| name == partition.name),
            // An extra option or a site's plugin may choose any other.
            None => true,
        }
    }

    /// Returns the memory that each node must have, if the job is exclusive and asks by node.
    pub(crate) fn exclusive_memory_mib(&self) -> Option<u64> {
        match self.memory {
            Some(MemoryRequest::PerNode(mib)) if self.exclusive => Some(mib),
            _ => None,
        }
    }

    /// Returns the job's CPUs on each node, unless the nodes or the site decide that.
    fn known_cpus(&self) -> Option<NonZeroU32> {
        (!self.exclusive && !self.omit_cpu_counts).then_some(self.cpus)
    }

    /// Returns the srun that starts the workers: one task on each node, or with MPI one task for
    /// each rank, because Slurm's MPI plugins give each task one connection.
    pub(crate) fn launcher(
        &self,
        nodes: NonZeroU32,
        procs: Procs,
    ) -> Result<Launcher, BackendError> {
        let launcher = Launcher::new(nodes);
        let launcher = match (&self.mpi, self.known_cpus()) {
            (Some(_), _) => launcher.sharing_each_node(self.ranks_per_node(nodes, procs)?),
            (None, Some(cpus)) => launcher.cpus_per_task(cpus),
            (None, None) => launcher.sharing_each_node(NonZeroU32::MIN),
        };
        let plugin = self.mpi.as_deref().unwrap_or("none").parse().map_err(invalid)?;
        let extra = SrunOptions::parse(&self.extra_srun).map_err(invalid)?;
        Ok(launcher.mpi(plugin).overlap().extra(extra))
    }

    fn ranks_per_node(&self, nodes: NonZeroU32, procs: Procs) -> Result<NonZeroU32, BackendError> {
        let count = match (procs, self.gpus) {
            (Procs::Count(count), _) => Some(count),
            (_, Some(GpuRequest::PerNode(count) | GpuRequest::Gres(count))) => Some(count),
            (_, Some(GpuRequest::PerJob(total))) if total.get() % nodes == 0 => {
                NonZeroU32::new(total.get() / nodes)
            }
            _ => None,
        };
        count.ok_or_else(|| {
            let message = "an MPI run with one rank for each GPU needs the same number of GPUs on \
                every node; request GPUs per node, or give the number of ranks";
            BackendError::new("inconsistent_spec", message)
        })
    }

    /// Returns a step that runs `command` with all that `job` has on one of its nodes.
    pub(crate) fn step(
        &self,
        job: JobRef,
        command: &[OsString],
    ) -> Result<StepSpecBuilder, SpecError> {
        let extra = SrunOptions::parse(&self.extra_srun)?;
        let step = StepSpec::builder(job, command).extra(extra).withhold_tool_env(true);
        Ok(self.known_cpus().into_iter().fold(step, StepSpecBuilder::cpus_per_task))
    }

    /// Adds these settings to `job`.
    pub(crate) fn apply(
        &self,
        job: JobSpecBuilder,
        nodes: NonZeroU32,
        time: Option<Duration>,
    ) -> Result<JobSpecBuilder, SpecError> {
        let mut job = job
            .cluster(self.cluster()?)
            .time_limit(time)
            .nodes(nodes)
            .exclusive(self.exclusive)
            .extra(ExtraOptions::parse(&self.extra)?);
        if !self.omit_cpu_counts {
            job = job.tasks_per_node(NonZeroU32::MIN).cpus_per_task(self.cpus);
        }
        job = self.comment.iter().fold(job, JobSpecBuilder::comment);
        job = self.partition.iter().fold(job, JobSpecBuilder::partition);
        job = self.qos.iter().fold(job, JobSpecBuilder::qos);
        job = self.account.iter().fold(job, JobSpecBuilder::account);
        job = self.constraint.iter().fold(job, JobSpecBuilder::constraint);
        job = self.reservation.iter().fold(job, JobSpecBuilder::reservation);
        if let Some(memory) = self.memory {
            job = job.memory(match memory {
                MemoryRequest::PerNode(size) => Memory::PerNode(Mebibytes::new(size)?),
                MemoryRequest::PerCpu(size) => Memory::PerCpu(Mebibytes::new(size)?),
            });
        }
        if let Some(ask) = self.gpus {
            let gpus = match ask {
                GpuRequest::PerJob(count) => Gpus::new(GpuFlag::PerJob, count),
                GpuRequest::PerNode(count) => Gpus::new(GpuFlag::PerNode, count),
                GpuRequest::Gres(count) => Gpus::new(GpuFlag::Gres, count),
            };
            job = job.gpus(self.gpu_type.iter().fold(gpus, Gpus::model));
        }
        Ok(job)
    }
}

#[cfg(test)]
mod tests {
    use slurm_broker::slurm_argv::Script;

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

    fn srun(keys: &str, nodes: u32, procs: Procs) -> Result<String, BackendError> {
        let launcher = settings(keys).launcher(nodes.try_into().unwrap(), procs)?;
        let script = Script::command(launcher.words(["worker"])).unwrap();
        Ok(String::from_utf8_lossy(script.as_bytes()).replace('\'', ""))
    }

    #[test]
    fn only_an_mpi_run_has_a_task_for_each_rank() {
        let three = Procs::Count(3.try_into().unwrap());
        for (keys, procs, options) in [
            ("", three, "--ntasks=2 --mpi=none"),
            ("mpi = 'pmi2'", three, "--ntasks=6 --ntasks-per-node=3 --overcommit --mpi=pmi2"),
            ("mpi = 'pmix'\ngpus = 4\ngpu_flag = 'gres'", Procs::PerGpu, "--ntasks=8"),
        ] {
            let line = srun(keys, 2, procs).unwrap();
            let has = |option| line.split(' ').any(|word| word == option);
            assert!(options.split(' ').all(has), "{options} in {line}");
        }
        assert_eq!(srun("mpi = 'pmi2'", 2, Procs::PerGpu).unwrap_err().code(), "inconsistent_spec");
    }
}
