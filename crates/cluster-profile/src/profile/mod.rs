//! A profile, and what a run may ask of it.

mod read;

use crate::choice::{Backend, CpuFlag, GpuFlag, MemoryFlag};
use crate::error::RequestError;
use crate::text;
use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_MEMORY_MB: NonZeroU64 = NonZeroU64::new(4096).unwrap();
const DEFAULT_UNSCHEDULABLE_AFTER: Duration = Duration::from_secs(600);
const BUILT_IN_MAX_NODES: NonZeroU32 = NonZeroU32::new(256).unwrap();
const MAX_GRACE_S: u32 = 86_400;
/// Slurm's name for "no MPI plugin", which lets a run or a profile undo a default.
const NO_MPI: &str = "none";

/// A named set of resources and limits, with the scheduler settings that go with them.
///
/// The `with_*` methods adjust a copy for one run, within the profile's limits.
///
/// ```
/// # use cluster_profile::Config;
/// let config = Config::parse("[profiles.gpu]\ngpus = 1\nmax_gpus = 4", "cluster.toml")?;
/// let profile = config.profile("gpu")?;
/// assert_eq!(profile.clone().with_gpus(4)?.gpus(), 4);
/// assert_eq!(profile.clone().with_gpus(5).unwrap_err().code(), "too_many_gpus");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    name: String,
    description: String,
    backend: Backend,
    partition: Option<String>,
    qos: Option<String>,
    account: Option<String>,
    constraint: Option<String>,
    reservation: Option<String>,
    exclusive: bool,
    slurm_cluster: Option<String>,
    comment: Option<String>,
    cpus: NonZeroU32,
    max_cpus: Option<NonZeroU32>,
    cpu_flag: CpuFlag,
    memory_mb: NonZeroU64,
    max_memory_mb: Option<NonZeroU64>,
    memory_flag: MemoryFlag,
    gpus: u32,
    max_gpus: Option<u32>,
    gpu_flag: GpuFlag,
    gpu_type: Option<String>,
    nodes: NonZeroU32,
    max_nodes: NonZeroU32,
    walltime: Option<Duration>,
    max_walltime: Option<Duration>,
    warn_before: Option<Duration>,
    grace: Option<Duration>,
    unschedulable_after: Option<Duration>,
    setup: Vec<String>,
    extra_sbatch: Vec<String>,
    extra_srun: Vec<String>,
    env: BTreeMap<String, String>,
    mpi: Option<String>,
    interface: Option<String>,
    worker_program: Option<PathBuf>,
}

impl Profile {
    pub(crate) fn built_in() -> Self {
        Self {
            name: "local".to_owned(),
            description: "Workers on this machine.".to_owned(),
            backend: Backend::Local,
            partition: None,
            qos: None,
            account: None,
            constraint: None,
            reservation: None,
            exclusive: false,
            slurm_cluster: None,
            comment: None,
            cpus: NonZeroU32::MIN,
            max_cpus: None,
            cpu_flag: CpuFlag::default(),
            memory_mb: DEFAULT_MEMORY_MB,
            max_memory_mb: None,
            memory_flag: MemoryFlag::default(),
            gpus: 0,
            max_gpus: None,
            gpu_flag: GpuFlag::default(),
            gpu_type: None,
            nodes: NonZeroU32::MIN,
            max_nodes: BUILT_IN_MAX_NODES,
            walltime: None,
            max_walltime: None,
            warn_before: None,
            grace: None,
            unschedulable_after: Some(DEFAULT_UNSCHEDULABLE_AFTER),
            setup: Vec::new(),
            extra_sbatch: Vec::new(),
            extra_srun: Vec::new(),
            env: BTreeMap::new(),
            mpi: None,
            interface: None,
            worker_program: None,
        }
    }

    /// Returns this profile with another number of CPUs on each node.
    ///
    /// # Errors
    /// [`RequestError::TooManyCpus`] above [`max_cpus`](Self::max_cpus).
    pub fn with_cpus(self, requested: NonZeroU32) -> Result<Self, RequestError> {
        match self.max_cpus {
            Some(max) if requested > max => {
                Err(RequestError::TooManyCpus { profile: self.name, requested, max })
            }
            _ => Ok(Self { cpus: requested, ..self }),
        }
    }

    /// Returns this profile with another amount of memory on each node, in MiB.
    ///
    /// # Errors
    /// [`RequestError::TooMuchMemory`] above [`max_memory_mb`](Self::max_memory_mb).
    pub fn with_memory_mb(self, requested_mb: NonZeroU64) -> Result<Self, RequestError> {
        match self.max_memory_mb {
            Some(max_mb) if requested_mb > max_mb => {
                Err(RequestError::TooMuchMemory { profile: self.name, requested_mb, max_mb })
            }
            _ => Ok(Self { memory_mb: requested_mb, ..self }),
        }
    }

    /// Returns this profile with another number of GPUs, counted as [`gpus`](Self::gpus) is.
    ///
    /// # Errors
    /// [`RequestError::TooManyGpus`] above [`max_gpus`](Self::max_gpus).
    pub fn with_gpus(self, requested: u32) -> Result<Self, RequestError> {
        match self.max_gpus {
            Some(max) if requested > max => {
                Err(RequestError::TooManyGpus { profile: self.name, requested, max })
            }
            _ => Ok(Self { gpus: requested, ..self }),
        }
    }

    /// Returns this profile with another time between SIGTERM and SIGKILL.
    ///
    /// # Errors
    /// [`RequestError::GraceTooLong`] above one day.
    pub fn with_grace(self, grace: Duration) -> Result<Self, RequestError> {
        if grace > Duration::from_secs(MAX_GRACE_S.into()) {
            return Err(RequestError::GraceTooLong);
        }
        Ok(Self { grace: Some(grace), ..self })
    }

    /// Returns this profile with another MPI plugin, such as `pmi2`. `none` turns MPI off.
    ///
    /// # Errors
    /// The text cannot be the name of a plugin, or the profile does not use Slurm.
    pub fn with_mpi(self, plugin: &str) -> Result<Self, RequestError> {
        if text::mpi_type(plugin).is_err() {
            return Err(RequestError::InvalidMpi { requested: plugin.to_owned() });
        }
        match (plugin, self.backend) {
            (NO_MPI, _) => Ok(Self { mpi: None, ..self }),
            (_, Backend::Slurm) => Ok(Self { mpi: Some(plugin.to_owned()), ..self }),
            (_, Backend::Local) => Err(RequestError::MpiNeedsSlurm { profile: self.name }),
        }
    }

    /// Returns the number of nodes for a run: `requested`, or else the profile's.
    ///
    /// # Errors
    /// [`RequestError::TooManyNodes`] above [`max_nodes`](Self::max_nodes).
    pub fn resolve_nodes(
        &self,
        requested: impl Into<Option<NonZeroU32>>,
    ) -> Result<NonZeroU32, RequestError> {
        let (requested, max) = (requested.into().unwrap_or(self.nodes), self.max_nodes);
        if requested > max {
            return Err(RequestError::TooManyNodes { profile: self.name.clone(), requested, max });
        }
        Ok(requested)
    }

    /// Returns the time limit for a run: `requested`, or else the profile's. `None` means no limit,
    /// which only the built-in profile allows.
    ///
    /// # Errors
    /// The time is zero, or above [`max_walltime`](Self::max_walltime).
    pub fn resolve_walltime(
        &self,
        requested: impl Into<Option<Duration>>,
    ) -> Result<Option<Duration>, RequestError> {
        let requested = requested.into();
        match (requested, self.max_walltime) {
            (Some(Duration::ZERO), _) => Err(RequestError::ZeroTime),
            (Some(requested), Some(max)) if requested > max => {
                Err(RequestError::TimeTooLong { profile: self.name.clone(), requested, max })
            }
            _ => Ok(requested.or(self.walltime)),
        }
    }

    /// The name that users ask for.
    #[must_use]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the profile is for; may be empty.
    #[must_use]
    pub fn description(&self) -> &str {
        &self.description
    }

    /// The backend that runs the workers.
    #[must_use]
    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// The partition, or several with commas between them.
    #[must_use]
    pub fn partition(&self) -> Option<&str> {
        self.partition.as_deref()
    }

    /// The quality of service.
    #[must_use]
    pub fn qos(&self) -> Option<&str> {
        self.qos.as_deref()
    }

    /// The account to charge: the profile's, or else the cluster's.
    #[must_use]
    pub fn account(&self) -> Option<&str> {
        self.account.as_deref()
    }

    /// The features that nodes must have, as `--constraint` takes them.
    #[must_use]
    pub fn constraint(&self) -> Option<&str> {
        self.constraint.as_deref()
    }

    /// The reservation to run in.
    #[must_use]
    pub fn reservation(&self) -> Option<&str> {
        self.reservation.as_deref()
    }

    /// Whether the job has its nodes to itself.
    #[must_use]
    pub fn exclusive(&self) -> bool {
        self.exclusive
    }

    /// The one Slurm cluster to submit to, at a site that has several.
    #[must_use]
    pub fn slurm_cluster(&self) -> Option<&str> {
        self.slurm_cluster.as_deref()
    }

    /// Text for the job's comment, which some sites read.
    #[must_use]
    pub fn comment(&self) -> Option<&str> {
        self.comment.as_deref()
    }

    /// CPUs on each node.
    #[must_use]
    pub fn cpus(&self) -> NonZeroU32 {
        self.cpus
    }

    /// The most CPUs that a run may ask for. Only the built-in profile has no limit.
    #[must_use]
    pub fn max_cpus(&self) -> Option<NonZeroU32> {
        self.max_cpus
    }

    /// The sbatch option that requests CPUs.
    #[must_use]
    pub fn cpu_flag(&self) -> CpuFlag {
        self.cpu_flag
    }

    /// Memory on each node, in MiB.
    #[must_use]
    pub fn memory_mb(&self) -> NonZeroU64 {
        self.memory_mb
    }

    /// The most memory that a run may ask for, in MiB. Only the built-in profile has no limit.
    #[must_use]
    pub fn max_memory_mb(&self) -> Option<NonZeroU64> {
        self.max_memory_mb
    }

    /// Memory for each CPU, in MiB, rounded up.
    #[must_use]
    pub fn memory_mb_per_cpu(&self) -> NonZeroU64 {
        self.memory_mb.div_ceil(self.cpus.into())
    }

    /// The sbatch option that requests memory.
    #[must_use]
    pub fn memory_flag(&self) -> MemoryFlag {
        self.memory_flag
    }

    /// GPUs: for the whole job with [`GpuFlag::Gpus`], otherwise on each node.
    #[must_use]
    pub fn gpus(&self) -> u32 {
        self.gpus
    }

    /// The most GPUs that a run may ask for. Only the built-in profile has no limit.
    #[must_use]
    pub fn max_gpus(&self) -> Option<u32> {
        self.max_gpus
    }

    /// The sbatch option that requests GPUs.
    #[must_use]
    pub fn gpu_flag(&self) -> GpuFlag {
        self.gpu_flag
    }

    /// The type of GPU, such as `a100`.
    #[must_use]
    pub fn gpu_type(&self) -> Option<&str> {
        self.gpu_type.as_deref()
    }

    /// The number of nodes for a run that does not set one.
    #[must_use]
    pub fn nodes(&self) -> NonZeroU32 {
        self.nodes
    }

    /// The most nodes that a run may ask for.
    #[must_use]
    pub fn max_nodes(&self) -> NonZeroU32 {
        self.max_nodes
    }

    /// The time limit for a run that does not set one. Only the built-in profile has none.
    #[must_use]
    pub fn walltime(&self) -> Option<Duration> {
        self.walltime
    }

    /// The most time that a run may ask for. Only the built-in profile has no such bound.
    #[must_use]
    pub fn max_walltime(&self) -> Option<Duration> {
        self.max_walltime
    }

    /// How long before its time limit the command is warned by a signal.
    #[must_use]
    pub fn warn_before(&self) -> Option<Duration> {
        self.warn_before
    }

    /// The time between SIGTERM and SIGKILL when a rank is stopped, if the profile sets one.
    #[must_use]
    pub fn grace(&self) -> Option<Duration> {
        self.grace
    }

    /// How long a job may be pending for a reason that can clear by itself, such as a partition
    /// without nodes, before the run is given up. `None` means never.
    #[must_use]
    pub fn unschedulable_after(&self) -> Option<Duration> {
        self.unschedulable_after
    }

    /// Shell text to run before the command, in order. An item may span lines.
    #[must_use]
    pub fn setup(&self) -> &[String] {
        &self.setup
    }

    /// Further arguments for sbatch, as written.
    #[must_use]
    pub fn extra_sbatch(&self) -> &[String] {
        &self.extra_sbatch
    }

    /// Further arguments for the srun step that starts the ranks, as written.
    #[must_use]
    pub fn extra_srun(&self) -> &[String] {
        &self.extra_srun
    }

    /// Variables for the ranks, including the inherited ones that this profile does not replace.
    #[must_use]
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// The MPI plugin of Slurm, such as `pmi2`, that joins the ranks into one MPI world. It is
    /// always `None` for a local profile, and for `mpi = "none"`.
    #[must_use]
    pub fn mpi(&self) -> Option<&str> {
        self.mpi.as_deref()
    }

    /// The network interface, such as `ib0`, whose address the nodes use to reach each other.
    #[must_use]
    pub fn interface(&self) -> Option<&str> {
        self.interface.as_deref()
    }

    /// A build of the worker program for these nodes, if they cannot run the caller's own.
    #[must_use]
    pub fn worker_program(&self) -> Option<&Path> {
        self.worker_program.as_deref()
    }

    pub(crate) fn worker_program_mut(&mut self) -> Option<&mut PathBuf> {
        self.worker_program.as_mut()
    }
}
