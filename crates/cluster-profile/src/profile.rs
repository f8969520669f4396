use crate::choice::{Backend, GpuFlag, MemoryFlag};
use crate::error::{ConfigError, RequestError};
use crate::table::{Entry, Schema, Table};
use crate::text;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

/// Slurm counts CPUs in 16 bits, and reserves the top two values.
const MOST_CPUS: u64 = 65_533;
const MOST_MEMORY_MB: u64 = 1 << 32;
const MOST_GPUS: u64 = 1_000_000;
const MOST_NODES: u64 = 1_000_000;
/// Ten years. Slurm's arithmetic overflows on far longer times.
const LONGEST_WALLTIME_S: u64 = 3650 * 86_400;
/// The most that `sbatch --signal` takes.
const LONGEST_WARNING_S: u64 = 65_535;

const DEFAULT_MEMORY_MB: NonZeroU64 = NonZeroU64::new(4096).unwrap();
const DEFAULT_WALLTIME_S: u64 = 3600;
const BUILT_IN_MAX_NODES: NonZeroU32 = NonZeroU32::new(256).unwrap();

pub(crate) const SCHEMA: Schema = Schema {
    header: "[profiles.NAME]",
    keys: &[
        "description",
        "backend",
        "partition",
        "qos",
        "account",
        "constraint",
        "reservation",
        "exclusive",
        "slurm_cluster",
        "cpus",
        "memory_mb",
        "memory_flag",
        "gpus",
        "gpu_flag",
        "gpu_type",
        "nodes",
        "max_nodes",
        "walltime_s",
        "max_walltime_s",
        "warn_before_s",
        "setup",
        "extra_sbatch",
    ],
};

/// A named request for resources, with the scheduler's settings that go with it.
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
    cpus: NonZeroU32,
    memory_mb: NonZeroU64,
    memory_flag: MemoryFlag,
    gpus: u32,
    gpu_flag: GpuFlag,
    gpu_type: Option<String>,
    nodes: NonZeroU32,
    max_nodes: NonZeroU32,
    walltime: Option<Duration>,
    max_walltime: Option<Duration>,
    warn_before: Option<Duration>,
    setup: Vec<String>,
    extra_sbatch: Vec<String>,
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
            cpus: NonZeroU32::MIN,
            memory_mb: DEFAULT_MEMORY_MB,
            memory_flag: MemoryFlag::default(),
            gpus: 0,
            gpu_flag: GpuFlag::default(),
            gpu_type: None,
            nodes: NonZeroU32::MIN,
            max_nodes: BUILT_IN_MAX_NODES,
            walltime: None,
            max_walltime: None,
            warn_before: None,
            setup: Vec::new(),
            extra_sbatch: Vec::new(),
        }
    }

    pub(crate) fn read(entry: &Entry, cluster_account: Option<&str>) -> Result<Self, ConfigError> {
        text::name(entry.name).map_err(|problem| entry.invalid(format!("the name {problem}")))?;
        let table = entry.table()?.close(&SCHEMA, &[&crate::config::SCHEMA])?;
        let (nodes, max_nodes) =
            default_and_most(&table, ["nodes", "max_nodes"], NonZeroU32::MIN, |entry| {
                entry.count("nodes", MOST_NODES)
            })?;
        let (walltime_s, max_walltime_s) = default_and_most(
            &table,
            ["walltime_s", "max_walltime_s"],
            DEFAULT_WALLTIME_S,
            |entry| entry.number("seconds", 1..=LONGEST_WALLTIME_S),
        )?;
        let warn_before_s = table.read("warn_before_s", |entry| {
            entry.number("seconds", 0..=LONGEST_WARNING_S.min(max_walltime_s))
        })?;
        Ok(Self {
            name: entry.name.to_owned(),
            description: table.text("description", text::prose)?.unwrap_or_default(),
            backend: table.read("backend", Entry::choice)?.unwrap_or_default(),
            partition: table.text("partition", text::word)?,
            qos: table.text("qos", text::word)?,
            account: table.text("account", text::name)?.or(cluster_account.map(str::to_owned)),
            constraint: table.text("constraint", text::name)?,
            reservation: table.text("reservation", text::name)?,
            exclusive: table.read("exclusive", Entry::boolean)?.unwrap_or_default(),
            slurm_cluster: table.text("slurm_cluster", text::cluster_name)?,
            cpus: table.read("cpus", |e| e.count("CPUs", MOST_CPUS))?.unwrap_or(NonZeroU32::MIN),
            memory_mb: table
                .read("memory_mb", |e| e.number("MiB", 1..=MOST_MEMORY_MB))?
                .and_then(NonZeroU64::new)
                .unwrap_or(DEFAULT_MEMORY_MB),
            memory_flag: table.read("memory_flag", Entry::choice)?.unwrap_or_default(),
            gpus: table.read("gpus", |e| e.number("GPUs", 0..=MOST_GPUS))?.unwrap_or_default(),
            gpu_flag: table.read("gpu_flag", Entry::choice)?.unwrap_or_default(),
            gpu_type: table.text("gpu_type", text::gpu_type)?,
            nodes,
            max_nodes,
            walltime: Some(Duration::from_secs(walltime_s)),
            max_walltime: Some(Duration::from_secs(max_walltime_s)),
            warn_before: warn_before_s.filter(|&seconds| seconds > 0).map(Duration::from_secs),
            setup: table.read("setup", |e| e.texts(text::prose))?.unwrap_or_default(),
            extra_sbatch: table.read("extra_sbatch", |e| e.texts(text::line))?.unwrap_or_default(),
        })
    }

    /// The number of nodes for a run: `requested`, or else the profile's.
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

    /// The time limit for a run: `requested`, or else the profile's. `None` is no limit, which only
    /// the built-in profile allows.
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

    /// What runs the workers.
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

    /// CPUs on each node.
    #[must_use]
    pub fn cpus(&self) -> NonZeroU32 {
        self.cpus
    }

    /// Memory on each node, in MiB.
    #[must_use]
    pub fn memory_mb(&self) -> NonZeroU64 {
        self.memory_mb
    }

    /// Memory for each CPU, in MiB, rounded up.
    #[must_use]
    pub fn memory_mb_per_cpu(&self) -> NonZeroU64 {
        self.memory_mb.div_ceil(self.cpus.into())
    }

    /// How to ask for memory.
    #[must_use]
    pub fn memory_flag(&self) -> MemoryFlag {
        self.memory_flag
    }

    /// GPUs: for the whole job with [`GpuFlag::Gpus`], otherwise on each node.
    #[must_use]
    pub fn gpus(&self) -> u32 {
        self.gpus
    }

    /// How to ask for GPUs.
    #[must_use]
    pub fn gpu_flag(&self) -> GpuFlag {
        self.gpu_flag
    }

    /// The type of GPU, such as `a100`.
    #[must_use]
    pub fn gpu_type(&self) -> Option<&str> {
        self.gpu_type.as_deref()
    }

    /// The number of nodes for a run that asks for no other.
    #[must_use]
    pub fn nodes(&self) -> NonZeroU32 {
        self.nodes
    }

    /// The most nodes that a run may ask for.
    #[must_use]
    pub fn max_nodes(&self) -> NonZeroU32 {
        self.max_nodes
    }

    /// The time limit for a run that asks for no other. Only the built-in profile has none.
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
}

/// A setting and its upper bound, which defaults to the setting.
fn default_and_most<T: Copy + Ord + std::fmt::Display>(
    table: &Table,
    [key, most_key]: [&str; 2],
    default: T,
    read: impl Fn(&Entry) -> Result<T, ConfigError>,
) -> Result<(T, T), ConfigError> {
    let value = table.read(key, &read)?.unwrap_or(default);
    let most = table.read(most_key, |entry| match read(entry)? {
        most if most < value => Err(entry
            .invalid(format!("must be at least `{key}` ({value}); raise it, or lower `{key}`"))),
        most => Ok(most),
    })?;
    Ok((value, most.unwrap_or(value)))
}
