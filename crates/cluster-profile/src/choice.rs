//! The keys that take one of a few words.

use std::fmt;

/// What runs a profile's workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// A Slurm job.
    #[default]
    Slurm,
    /// Processes on this machine.
    Local,
}

/// The sbatch option that requests CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CpuFlag {
    /// `--cpus-per-task`, with [`Profile::cpus`](crate::Profile::cpus).
    #[default]
    CpusPerTask,
    /// No count of CPUs or tasks is sent to sbatch, and the site decides.
    None,
}

/// The sbatch option that requests memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryFlag {
    /// `--mem`, with [`Profile::memory_mb`](crate::Profile::memory_mb).
    #[default]
    Mem,
    /// `--mem-per-cpu`, with [`Profile::memory_mb_per_cpu`](crate::Profile::memory_mb_per_cpu).
    MemPerCpu,
    /// No amount of memory is sent to sbatch, and the site decides.
    None,
}

/// The sbatch option that requests GPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GpuFlag {
    /// `--gpus`, which counts per job.
    #[default]
    Gpus,
    /// `--gpus-per-node`.
    GpusPerNode,
    /// `--gres=gpu`, which counts per node.
    Gres,
}

pub(crate) trait Choice: Copy + 'static {
    const ALL: &[Self];
    fn word(self) -> &'static str;
}

macro_rules! keywords {
    ($name:ident { $($variant:ident: $word:literal),+ }) => {
        impl Choice for $name {
            const ALL: &[Self] = &[$(Self::$variant),+];
            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl fmt::Display for $name {
            /// Writes the value as it is spelt in the file.
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.word())
            }
        }
    };
}

keywords!(Backend { Slurm: "slurm", Local: "local" });
keywords!(CpuFlag { CpusPerTask: "cpus-per-task", None: "none" });
keywords!(MemoryFlag { Mem: "mem", MemPerCpu: "mem-per-cpu", None: "none" });
keywords!(GpuFlag { Gpus: "gpus", GpusPerNode: "gpus-per-node", Gres: "gres" });
