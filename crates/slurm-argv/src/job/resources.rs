//! Memory and GPUs. Each has several spellings, and some site refuses each of them.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use crate::error::{SpecError, require};
use crate::text::{digits, impl_string_conversions, is_plain};

/// An amount of memory: a whole number of MiB, above zero and at most 2^40.
///
/// It parses from `4096`, `512M` or `1.5G` (also `K` and `T`, and `GB` or `GiB` for `G`), rounding
/// up. sbatch itself refuses fractions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mebibytes(u64);
impl_string_conversions!(Mebibytes);

const INVALID_MEMORY: SpecError = SpecError::Invalid {
    field: "amount of memory",
    rule: "give more than zero and at most 2^40 MiB, as in 512M or 1.5G",
};

impl Mebibytes {
    /// Creates an amount of `count` MiB.
    ///
    /// # Errors
    /// If `count` is above 2^40, or is zero, which Slurm reads as all of a node's memory.
    pub fn new(count: u64) -> Result<Self, SpecError> {
        (1..=1 << 40).contains(&count).then_some(Self(count)).ok_or(INVALID_MEMORY)
    }

    /// Returns the number of MiB.
    #[must_use]
    pub fn get(self) -> u64 {
        self.0
    }
}

impl FromStr for Mebibytes {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        Self::new(read_mebibytes(text).ok_or(INVALID_MEMORY)?)
    }
}

fn read_mebibytes(text: &str) -> Option<u64> {
    if text.len() > 24 {
        return None;
    }
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let kib: u128 = match unit.to_ascii_uppercase().as_str() {
        "K" | "KB" | "KIB" => 1,
        "" | "M" | "MB" | "MIB" => 1 << 10,
        "G" | "GB" | "GIB" => 1 << 20,
        "T" | "TB" | "TIB" => 1 << 30,
        _ => return None,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scaled: u128 = digits(&[whole, fraction].concat())?;
    let scale = 10_u128.pow(u32::try_from(fraction.len()).ok()?);
    (scaled * kib).div_ceil(scale << 10).try_into().ok()
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}M", self.0)
    }
}

/// A request for memory. Slurm accepts only one of these options for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Memory {
    /// `--mem`.
    PerNode(Mebibytes),
    /// `--mem-per-cpu`.
    PerCpu(Mebibytes),
    /// `--mem-per-gpu`.
    PerGpu(Mebibytes),
    /// `--mem=0`, which requests all the memory of each node.
    WholeNode,
}

impl Memory {
    pub(super) fn option(self) -> (&'static str, String) {
        match self {
            Self::PerNode(size) => ("mem", size.to_string()),
            Self::PerCpu(size) => ("mem-per-cpu", size.to_string()),
            Self::PerGpu(size) => ("mem-per-gpu", size.to_string()),
            Self::WholeNode => ("mem", "0".to_owned()),
        }
    }
}

/// The sbatch option that requests GPUs, which also decides what the count refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum GpuFlag {
    /// `--gpus`, which Slurm may spread unevenly over the nodes.
    PerJob,
    /// `--gpus-per-node`.
    PerNode,
    /// `--gres=gpu:N`, which also counts per node.
    Gres,
    /// `--gpus-per-task`.
    PerTask,
    /// `--gpus-per-socket`, for which Slurm also wants the extra option `--sockets-per-node`.
    PerSocket,
}

/// A request for GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[must_use]
pub struct Gpus {
    pub(super) flag: GpuFlag,
    pub(super) count: NonZeroU32,
    model: Option<String>,
}

impl Gpus {
    /// Creates a request for `count` GPUs of any model.
    pub fn new(flag: GpuFlag, count: NonZeroU32) -> Self {
        Self { flag, count, model: None }
    }

    /// Asks for one model, by the site's name for it, such as `a100`.
    pub fn model(mut self, model: impl Into<String>) -> Self {
        self.model = Some(model.into());
        self
    }

    pub(super) fn check(&self) -> Result<(), SpecError> {
        let ok = self.model.as_ref().is_none_or(|model| is_plain(model, 128, b"_.+-"));
        require(ok, "GPU type", "use 1 to 128 ASCII letters, digits or `_.+-`")
    }

    pub(super) fn option(&self) -> (&'static str, String) {
        let model = self.model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
        let value = format!("{model}{}", self.count);
        match self.flag {
            GpuFlag::PerJob => ("gpus", value),
            GpuFlag::PerNode => ("gpus-per-node", value),
            GpuFlag::Gres => ("gres", format!("gpu:{value}")),
            GpuFlag::PerTask => ("gpus-per-task", value),
            GpuFlag::PerSocket => ("gpus-per-socket", value),
        }
    }
}
