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

/// How a site wants memory asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryFlag {
    /// `--mem`, with [`Profile::memory_mb`](crate::Profile::memory_mb).
    #[default]
    Mem,
    /// `--mem-per-cpu`, with [`Profile::memory_mb_per_cpu`](crate::Profile::memory_mb_per_cpu).
    MemPerCpu,
    /// Not at all.
    None,
}

/// How a site wants GPUs asked for.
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

macro_rules! spelt {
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
            /// The word that stands for it in the file.
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.word())
            }
        }
    };
}

spelt!(Backend { Slurm: "slurm", Local: "local" });
spelt!(MemoryFlag { Mem: "mem", MemPerCpu: "mem-per-cpu", None: "none" });
spelt!(GpuFlag { Gpus: "gpus", GpusPerNode: "gpus-per-node", Gres: "gres" });
