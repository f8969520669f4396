//! How a gang ended.

use std::fmt;
use std::time::Duration;

use gloo_frame::Ranks;
use serde::{Deserialize, Serialize};

/// How a gang ended. `Display` says what happened and what to do about it.
///
/// Its JSON form is stable: an object whose `outcome` key is its [`code`](Self::code).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// Every rank exited 0, and all output was written.
    Completed,
    /// A rank failed, and the others were stopped.
    #[non_exhaustive]
    RankFailed {
        /// The first rank whose failure reached the controller.
        rank: u32,
        /// The exit code as a shell reports it: 128 plus the number of a fatal signal, or 127 or
        /// 126 for a command that could not start.
        exit_code: u8,
        /// The signal that killed it.
        signal: Option<u8>,
        /// Whether it died of the warning before the time limit, because it has no handler.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        killed_by_warning: bool,
    },
    /// The time limit passed.
    TimeLimit,
    /// [`Gang::stop`](crate::Gang::stop) was called.
    Stopped,
    /// Writing the output failed, as it does when a pipe's reader has gone.
    OutputClosed,
    /// Some workers did not connect in time. No rank started.
    #[non_exhaustive]
    GangTimeout {
        /// The nodes that were never admitted.
        missing: Vec<u32>,
    },
    /// A node's checks failed. No rank started.
    #[non_exhaustive]
    PreflightFailed {
        /// What the nodes found; at most 32 problems.
        problems: Vec<Problem>,
    },
    /// A worker died, or stayed disconnected for longer than the grace.
    #[non_exhaustive]
    WorkerLost {
        /// The nodes whose workers were lost.
        nodes: Vec<u32>,
    },
    /// A worker got `SIGTERM` from outside, and none was lost.
    #[non_exhaustive]
    Terminated {
        /// The nodes whose workers reported the signal.
        nodes: Vec<u32>,
    },
    /// No rank showed any activity for the [hang timeout](crate::GangBuilder::hang_timeout).
    #[non_exhaustive]
    Hung {
        /// The hang timeout.
        timeout: Duration,
        /// The nodes on which ranks were still running.
        nodes: Vec<HungNode>,
    },
}

/// A node on which ranks were still running when their gang hung.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HungNode {
    /// The node's rank.
    pub node: u32,
    /// The node's name in Slurm, or else its host name.
    pub host: String,
    /// The ranks that were still running.
    pub ranks: Vec<u32>,
}

/// A failed preflight check, and the nodes on which it failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// A stable identifier: `pin_changed`, `pin_unreadable`, `folder_unusable`, `setup_failed`,
    /// `secrets_unreadable`, `gpu_count`, `unequal_gpus`, `mpi_task_count`, `no_interface`,
    /// `loopback_master`, `no_master_port`, `mpi_restart`, `worker_too_old` or `vote_failed`.
    pub code: String,
    /// What went wrong, and the remedy. It has no control characters.
    pub message: String,
    /// The nodes that found it.
    pub nodes: Vec<u32>,
    /// How many ranks each node would have run, if all agree on that.
    pub procs_per_node: Option<u32>,
}

impl Outcome {
    /// Returns an identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::RankFailed { .. } => "rank_failed",
            Self::TimeLimit => "time_limit",
            Self::Stopped => "stopped",
            Self::OutputClosed => "output_closed",
            Self::GangTimeout { .. } => "gang_timeout",
            Self::PreflightFailed { .. } => "preflight_failed",
            Self::WorkerLost { .. } => "worker_lost",
            Self::Terminated { .. } => "terminated",
            Self::Hung { .. } => "hung",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed => f.write_str("every rank completed"),
            Self::RankFailed { rank, killed_by_warning: true, .. } => write!(
                f,
                "rank {rank} was killed by SIGUSR1, the warning before the time limit, because it \
                 has no handler for that signal; add a handler, or run without the warning"
            ),
            Self::RankFailed { rank, exit_code, signal: None, .. } => {
                write!(f, "rank {rank} exited with code {exit_code}; see its output")
            }
            Self::RankFailed { rank, signal: Some(signal), .. } => {
                write!(f, "rank {rank} was killed by signal {signal}")?;
                if let Some(name) = signal_hook::low_level::signal_name((*signal).into()) {
                    write!(f, " ({name})")?;
                }
                f.write_str("; see its output")?;
                f.write_str(if *signal == 9 { ", and check that it has enough memory" } else { "" })
            }
            Self::TimeLimit => f.write_str("the time limit passed; ask for more time"),
            Self::Stopped => f.write_str("the run was stopped on request"),
            Self::OutputClosed => f.write_str(
                "the output could not be written, so the run was stopped; \
                 check that its reader stays open and its disk has room",
            ),
            Self::GangTimeout { missing } => write!(
                f,
                "the workers of {} did not connect in time, so nothing was started; check that \
                 their nodes can read the work folder and reach the controller's address",
                ranks(missing, 1),
            ),
            Self::PreflightFailed { problems } => {
                f.write_str("no rank was started")?;
                let mut separators = [": "].into_iter().chain(std::iter::repeat(". Also, "));
                problems.iter().try_for_each(|problem| {
                    write!(f, "{}{problem}", separators.next().unwrap_or_default())
                })
            }
            Self::WorkerLost { nodes: lost } => write!(
                f,
                "lost the worker on {}: it died, or could not reach the controller; \
                 see the job's log, and run again",
                nodes(lost),
            ),
            Self::Terminated { nodes: terminated } => write!(
                f,
                "the worker on {} got SIGTERM from outside, as in a preemption or a cancellation; \
                 run again if that was not intended",
                nodes(terminated),
            ),
            Self::Hung { timeout, nodes } => write!(
                f,
                "no rank printed anything or touched its heartbeat file for {timeout:?}, with {} \
                 still running; see their output, or allow a longer hang timeout",
                ranks_by_host(nodes),
            ),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place =
            self.procs_per_node.map_or_else(|| nodes(&self.nodes), |n| ranks(&self.nodes, n));
        write!(f, "on {place}, {}", self.message)
    }
}

fn ranks_by_host(nodes: &[HungNode]) -> String {
    const MAX_NAMED: usize = 16;
    let ranks_on = |nodes: &[HungNode]| -> Ranks {
        nodes.iter().flat_map(|node| &node.ranks).map(|&rank| rank as usize).collect()
    };
    let (named, rest) = nodes.split_at(nodes.len().min(MAX_NAMED));
    let mut parts: Vec<_> =
        named.chunks(1).map(|node| format!("{} on {}", ranks_on(node), node[0].host)).collect();
    if !rest.is_empty() {
        parts.push(format!("{} on other nodes", ranks_on(rest)));
    }
    parts.join(" and ")
}

fn ranks(nodes: &[u32], procs: u32) -> String {
    let procs = procs.min(crate::limits::MAX_PROCS) as usize;
    let of_node = |&node: &u32| (0..procs).map(move |local| node as usize * procs + local);
    nodes.iter().flat_map(of_node).collect::<Ranks>().to_string()
}

fn nodes(nodes: &[u32]) -> String {
    ranks(nodes, 1).replacen("rank", "node", 1)
}
