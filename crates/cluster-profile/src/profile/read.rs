//! Builds a [`Profile`] from its own table and those that it extends.

use super::{DEFAULT_MEMORY_MB, DEFAULT_UNSCHEDULABLE_AFTER, MAX_GRACE_S, NO_MPI, Profile};
use crate::choice::Backend;
use crate::error::ConfigError;
use crate::extends::Chain;
use crate::table::Entry;
use crate::text;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

/// Slurm counts CPUs in 16 bits, and reserves the top two values.
const MAX_CPUS: u64 = 65_533;
const MAX_MEMORY_MB: u64 = 1 << 32;
const MAX_GPUS: u64 = 1_000_000;
const MAX_NODES: u64 = 1_000_000;
/// Ten years. Slurm's arithmetic overflows on far longer times.
const MAX_WALLTIME_S: u32 = 3650 * 86_400;
/// The most that `sbatch --signal` takes.
const MAX_WARNING_S: u64 = 65_535;
const DEFAULT_WALLTIME_S: u64 = 3600;

type Result<T> = std::result::Result<T, ConfigError>;

impl Profile {
    pub(crate) fn read(keys: &Chain, cluster_account: Option<&str>) -> Result<Self> {
        let backend = keys.read("backend", Entry::choice)?.unwrap_or_default();
        let (cpus, max_cpus) =
            value_and_limit(keys, "cpus", NonZeroU32::MIN, |entry| entry.count("CPUs", MAX_CPUS))?;
        let (memory_mb, max_memory_mb) =
            value_and_limit(keys, "memory_mb", DEFAULT_MEMORY_MB, |entry| {
                let size = entry.number("MiB", 1..=MAX_MEMORY_MB)?;
                Ok(NonZeroU64::new(size).unwrap_or(NonZeroU64::MIN))
            })?;
        let (gpus, max_gpus) =
            value_and_limit(keys, "gpus", 0, |entry| entry.number("GPUs", 0..=MAX_GPUS))?;
        let (nodes, max_nodes) = value_and_limit(keys, "nodes", NonZeroU32::MIN, |entry| {
            entry.count("nodes", MAX_NODES)
        })?;
        let (walltime_s, max_walltime_s) =
            value_and_limit(keys, "walltime_s", DEFAULT_WALLTIME_S, |entry| {
                entry.number("seconds", 1..=MAX_WALLTIME_S.into())
            })?;
        let unschedulable_after = keys
            .read("unschedulable_after_s", |entry| entry.interval(0.0, MAX_WALLTIME_S))?
            .unwrap_or(DEFAULT_UNSCHEDULABLE_AFTER);
        let mpi = keys.text("mpi", text::mpi_type)?;
        Ok(Self {
            name: keys.name.to_owned(),
            description: keys.text("description", text::prose)?.unwrap_or_default(),
            backend,
            partition: keys.text("partition", text::word)?,
            qos: keys.text("qos", text::word)?,
            account: keys.text("account", text::name)?.or(cluster_account.map(str::to_owned)),
            constraint: keys.text("constraint", text::name)?,
            reservation: keys.text("reservation", text::name)?,
            exclusive: keys.read("exclusive", Entry::boolean)?.unwrap_or_default(),
            slurm_cluster: keys.text("slurm_cluster", text::cluster_name)?,
            comment: keys.text("comment", text::name)?,
            cpus,
            max_cpus: Some(max_cpus),
            cpu_flag: keys.read("cpu_flag", Entry::choice)?.unwrap_or_default(),
            memory_mb,
            max_memory_mb: Some(max_memory_mb),
            memory_flag: keys.read("memory_flag", Entry::choice)?.unwrap_or_default(),
            gpus,
            max_gpus: Some(max_gpus),
            gpu_flag: keys.read("gpu_flag", Entry::choice)?.unwrap_or_default(),
            gpu_type: keys.text("gpu_type", text::gpu_type)?,
            nodes,
            max_nodes,
            walltime: Some(Duration::from_secs(walltime_s)),
            max_walltime: Some(Duration::from_secs(max_walltime_s)),
            warn_before: warn_before(keys, max_walltime_s)?,
            grace: keys.read("grace_s", |entry| entry.interval(0.0, MAX_GRACE_S))?,
            unschedulable_after: Some(unschedulable_after).filter(|after| !after.is_zero()),
            setup: keys.texts("setup", text::prose)?,
            extra_sbatch: keys.texts("extra_sbatch", text::line)?,
            extra_srun: keys.texts("extra_srun", text::line)?,
            env: env(keys)?,
            mpi: mpi.filter(|plugin| plugin != NO_MPI && backend == Backend::Slurm),
            interface: keys.text("interface", text::interface)?,
            worker_program: keys.text("worker_program", text::path)?.map(PathBuf::from),
        })
    }

    /// Estimates the memory that the profile's texts take.
    pub(crate) fn text_bytes(&self) -> usize {
        const STRING_OVERHEAD: usize = 64;
        const MAP_OVERHEAD: usize = 512;
        let single = [
            &self.partition,
            &self.qos,
            &self.account,
            &self.constraint,
            &self.reservation,
            &self.slurm_cluster,
            &self.comment,
            &self.gpu_type,
            &self.mpi,
            &self.interface,
        ];
        let lengths = (single.into_iter().flatten())
            .chain([&self.name, &self.description])
            .chain([&self.setup, &self.extra_sbatch, &self.extra_srun].into_iter().flatten())
            .chain(self.env.keys().chain(self.env.values()))
            .map(String::len)
            .chain(self.worker_program.iter().map(|path| path.as_os_str().len()));
        let map = if self.env.is_empty() { 0 } else { MAP_OVERHEAD };
        map + lengths.map(|length| length + STRING_OVERHEAD).sum::<usize>()
    }
}

/// Reads `key` and its limit, `max_{key}`, which defaults to the value.
///
/// A profile may raise a value past a limit that it only inherited. The value is then the limit.
fn value_and_limit<T: Copy + Ord + Display>(
    keys: &Chain,
    key: &str,
    default: T,
    read: impl Fn(&Entry) -> Result<T>,
) -> Result<(T, T)> {
    let limit_key = format!("max_{key}");
    let value = keys.read(key, &read)?.unwrap_or(default);
    let limit = keys.read(&limit_key, &read)?.unwrap_or(value);
    match keys.own.get(&limit_key) {
        Some(entry) if limit < value => Err(entry
            .invalid(format!("must be at least `{key}` ({value}); raise it, or lower `{key}`"))),
        _ => Ok((value, limit.max(value))),
    }
}

fn warn_before(keys: &Chain, max_walltime_s: u64) -> Result<Option<Duration>> {
    const KEY: &str = "warn_before_s";
    let read = |most| keys.read(KEY, |entry| entry.number::<u64>("seconds", 0..=most));
    let seconds = match keys.own.get("extends") {
        // The inherited value may suit its own profile, so the error points at this one.
        Some(extends) if keys.own.get(KEY).is_none() => match read(MAX_WARNING_S)? {
            Some(seconds) if seconds > max_walltime_s => {
                return Err(extends.invalid(format!(
                    "inherits `{KEY}` ({seconds}), which is more than this profile's \
                     `max_walltime_s` ({max_walltime_s}); set a lower `{KEY}` here"
                )));
            }
            seconds => seconds,
        },
        _ => read(MAX_WARNING_S.min(max_walltime_s))?,
    };
    Ok(seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs))
}

/// Merges the `env` tables of the chain, variable by variable.
fn env(keys: &Chain) -> Result<BTreeMap<String, String>> {
    let mut env = BTreeMap::new();
    for table in keys.all("env").rev() {
        for entry in table.table()?.entries() {
            text::variable_name(entry.name).map_err(|_| {
                entry.invalid("is not a variable's name; use ASCII letters, digits and `_`")
            })?;
            env.insert(entry.name.to_owned(), entry.text_or_integer(text::prose)?);
        }
    }
    Ok(env)
}
