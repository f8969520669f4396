//! The limits on nodes, tasks, CPUs and time, which jobs, steps and queries share.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::error::{SpecError, require, require_consistent};

/// Well short of 2^31 seconds, where Slurm's arithmetic overflows.
pub(crate) const MAX_TIME: Duration = Duration::from_secs(3650 * 24 * 3600);

pub(crate) struct Counts {
    pub(crate) nodes: Option<NonZeroU32>,
    pub(crate) tasks: Option<NonZeroU32>,
    pub(crate) tasks_per_node: Option<NonZeroU32>,
    pub(crate) cpus_per_task: Option<NonZeroU32>,
}

impl Counts {
    pub(crate) fn check(self) -> Result<(), SpecError> {
        let within = |counts: [Option<NonZeroU32>; 2], max| {
            counts.iter().flatten().all(|count| count.get() <= max)
        };
        let ok = within([self.nodes, self.tasks], 100_000_000);
        require(ok, "count", "ask for at most 100,000,000 nodes or tasks")?;
        // Slurm keeps these in 16 bits, and would wrap a larger one.
        let ok = within([self.cpus_per_task, self.tasks_per_node], 32_767);
        require(ok, "count", "ask for at most 32,767 CPUs per task, or tasks per node")?;

        let Some(tasks) = self.tasks else { return Ok(()) };
        let nodes = self.nodes.unwrap_or(NonZeroU32::MIN);
        require_consistent(
            tasks >= nodes,
            "there are fewer tasks than nodes; ask for one or more on each",
        )?;
        require_consistent(
            self.tasks_per_node.is_none_or(|each| tasks <= each.saturating_mul(nodes)),
            "the tasks do not fit on the nodes; allow more tasks per node, or more nodes",
        )
    }
}
