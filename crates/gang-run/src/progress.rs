//! What a gang's nodes and ranks have done so far.

use std::time::{Duration, SystemTime};

/// A snapshot of a gang, from [`Gang::progress`](crate::Gang::progress). All times are by the
/// controller's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GangProgress {
    /// When the job started. It is `None` while the job is queued.
    pub started: Option<SystemTime>,
    /// When the gang ended.
    pub ended: Option<SystemTime>,
    /// How many times the ranks have been restarted.
    pub restarts: u32,
    /// The nodes, in order.
    pub nodes: Vec<NodeProgress>,
    /// The ranks of the latest start, in order. It is empty until they have started.
    pub ranks: Vec<RankProgress>,
}

/// One node of a gang. A field is `None` until the node's worker has reported it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeProgress {
    /// The node's name in Slurm, or else its host name.
    pub host: Option<String>,
    /// The CPUs that Slurm has allocated on the node.
    pub allocated_cpus: Option<u32>,
    /// The memory that Slurm has allocated on the node.
    pub allocated_memory_bytes: Option<u64>,
    /// The CPU time of every process that the worker has started, whether or not it still runs.
    pub cpu_time: Option<Duration>,
    /// The most resident memory that those processes have had together.
    pub peak_memory_bytes: Option<u64>,
}

/// One rank of a gang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RankProgress {
    /// The node that it runs on.
    pub node: u32,
    /// `false` once the rank has exited, or the gang has ended.
    pub running: bool,
    /// The exit code as a shell reports it. A rank that was lost with its worker has none.
    pub exit_code: Option<u8>,
    /// When its latest output reached the controller.
    pub last_output: Option<SystemTime>,
}
