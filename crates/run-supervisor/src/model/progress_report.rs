//! What the host of a gang records about one attempt, for people who look at the run.
//!
//! No decision depends on it. Fields may only be added, with defaults.

use serde::{Deserialize, Serialize};

use super::time::Millis;

/// An attempt's ranks and use of resources. All times are by the clock of the gang's host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ProgressReport {
    /// When the attempt's job started.
    pub(crate) started: Millis,
    /// When the gang ended. It stays `None` if the gang's host was killed.
    pub(crate) ended: Option<Millis>,
    /// When this report was written. Nothing is written while nothing changes.
    pub(crate) updated: Millis,
    pub(crate) restarts: u32,
    /// Each node's host name, once its worker has given it.
    pub(crate) nodes: Vec<Option<String>>,
    /// The ranks of the latest start, in order. It is empty until they have started.
    pub(crate) ranks: Vec<RankReport>,
    pub(crate) usage: UsageReport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RankReport {
    /// An index into [`ProgressReport::nodes`].
    pub(crate) node: u32,
    pub(crate) running: bool,
    /// It is `None` while the rank runs, and if the rank was lost with its worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) exit_code: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_output: Option<Millis>,
}

/// What the workers have measured over the whole attempt, and what it was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UsageReport {
    /// The CPU time of all nodes together.
    pub(crate) cpu_time: Option<Millis>,
    /// The peak resident memory of the fullest node.
    pub(crate) peak_memory_bytes: Option<u64>,
    /// The CPUs of all nodes together, if the scheduler names them.
    pub(crate) allocated_cpus: Option<u32>,
    /// The memory of the fullest node, if the scheduler names it.
    pub(crate) allocated_memory_bytes: Option<u64>,
}
