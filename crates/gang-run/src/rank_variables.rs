//! The variables that tell a rank its place, as torchrun and srun would set them. No I/O.
//!
//! Frameworks disagree on where to look. PyTorch and accelerate read `RANK`. JAX reads
//! `SLURM_PROCID`. Lightning reads `RANK` if `TORCHELASTIC_RUN_ID` is set, and Slurm's otherwise.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;

use crate::os_text::Env;

/// What PyTorch's `env://` start-up reads, and the attempt. A plan may not set them.
pub(crate) const RESERVED: [&str; 8] = [
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NODE_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
    "OPENAI4S_EPOCH",
];
/// The rest of torchrun's variables. A plan may set them, and its values stay unless the gang
/// has restarts to count.
pub(crate) const TORCHRUN: [&str; 9] = [
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "ROLE_NAME",
    "ROLE_RANK",
    "ROLE_WORLD_SIZE",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_MAX_RESTARTS",
    "TORCHELASTIC_USE_AGENT_STORE",
];
/// What srun would give a rank if each rank were a task.
pub(crate) const SLURM_TASK: [&str; 10] = [
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NODEID",
    "SLURM_GTIDS",
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_TASKS_PER_NODE",
    "SLURM_STEP_TASKS_PER_NODE",
];
pub(crate) const HEARTBEAT: &str = "OPENAI4S_HEARTBEAT";
pub(crate) const JAX_COORDINATOR: &str = "JAX_COORDINATOR_ADDRESS";

/// A node's place in its gang, and the CPUs that its ranks have.
pub(crate) struct RankLayout {
    pub(crate) run_id: String,
    pub(crate) epoch: u64,
    pub(crate) restarts: u32,
    pub(crate) max_restarts: u32,
    pub(crate) node: u32,
    pub(crate) nodes: u32,
    pub(crate) procs: u32,
    /// The port after this one is reserved too, for JAX.
    pub(crate) master: SocketAddr,
    pub(crate) interface: Option<String>,
    /// The CPUs that the worker may run on.
    pub(crate) visible_cpus: u32,
    /// How many of the gang's workers run on those same CPUs, this one included.
    pub(crate) workers_on_cpus: u32,
    /// The command starts torchrun, which limits the threads of its own processes.
    pub(crate) starts_torchrun: bool,
}

impl RankLayout {
    /// Returns the whole environment of one rank, given what all of the node's ranks share.
    pub(crate) fn environment(&self, shared: &Env, local_rank: u32) -> Env {
        let mut env = shared.clone();
        for (name, value) in self.defaults(shared, local_rank) {
            env.entry(name.into()).or_insert(value.into());
        }
        let mut forced: Vec<_> = self.reserved(local_rank).collect();
        forced.push(("OPENAI4S_RUN", self.run_id.clone()));
        if self.max_restarts > 0 {
            forced.push(("TORCHELASTIC_RESTART_COUNT", self.restarts.to_string()));
            forced.push(("TORCHELASTIC_MAX_RESTARTS", self.max_restarts.to_string()));
        }
        if shared.contains_key(OsStr::new("SLURM_PROCID")) {
            forced.extend(self.slurm_task(local_rank).chain(self.slurm_cpus(shared)));
        }
        env.extend(forced.into_iter().map(|(name, value)| (name.into(), value.into())));
        env
    }

    fn rank(&self, local_rank: u32) -> String {
        (self.node * self.procs + local_rank).to_string()
    }

    fn world_size(&self) -> String {
        (self.nodes * self.procs).to_string()
    }

    fn reserved(&self, local_rank: u32) -> impl Iterator<Item = (&'static str, String)> {
        let values: [String; RESERVED.len()] = [
            self.rank(local_rank),
            self.world_size(),
            local_rank.to_string(),
            self.procs.to_string(),
            self.node.to_string(),
            self.master.ip().to_string(),
            self.master.port().to_string(),
            self.epoch.to_string(),
        ];
        RESERVED.into_iter().zip(values)
    }

    fn defaults(&self, shared: &Env, local_rank: u32) -> Vec<(&'static str, String)> {
        let values: [String; TORCHRUN.len()] = [
            self.node.to_string(),
            self.nodes.to_string(),
            "default".into(),
            self.rank(local_rank),
            self.world_size(),
            self.run_id.clone(),
            "0".into(),
            "0".into(),
            // No agent hosts a store here, so rank 0 must.
            "False".into(),
        ];
        let mut defaults: Vec<_> = TORCHRUN.into_iter().zip(values).collect();
        defaults.push(("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1".into()));
        defaults.push(("PYTHONUNBUFFERED", "1".into()));
        defaults.extend(self.threads(shared).map(|count| ("OMP_NUM_THREADS", count.to_string())));
        // JAX would use the first node's name in Slurm, which need not resolve.
        if !shared.contains_key(OsStr::new("JAX_COORDINATOR_PORT")) {
            let coordinator = SocketAddr::new(self.master.ip(), self.master.port().wrapping_add(1));
            defaults.push((JAX_COORDINATOR, coordinator.to_string()));
        }
        if let Some(interface) = &self.interface {
            defaults.push(("GLOO_SOCKET_IFNAME", interface.clone()));
            // Without the `=`, NCCL takes the name as a prefix.
            defaults.push(("NCCL_SOCKET_IFNAME", format!("={interface}")));
        }
        defaults
    }

    /// Returns a rank's share of the CPUs, or `None` if it may use all that it can see.
    fn threads(&self, shared: &Env) -> Option<u32> {
        let of_host = self.visible_cpus / self.workers_on_cpus.max(1);
        // Without CPU binding, a job sees the whole machine.
        let of_node = allocated_cpus(shared).map_or(of_host, |allocated| allocated.min(of_host));
        let share = (of_node / self.procs).max(1);
        (self.procs > 1 || share < self.visible_cpus && !self.starts_torchrun).then_some(share)
    }

    fn slurm_task(&self, local_rank: u32) -> impl Iterator<Item = (&'static str, String)> {
        let local_ranks: Vec<_> = (0..self.procs).map(|local| self.rank(local)).collect();
        let per_node = match self.nodes {
            1 => self.procs.to_string(),
            nodes => format!("{}(x{nodes})", self.procs),
        };
        let values: [String; SLURM_TASK.len()] = [
            self.rank(local_rank),
            local_rank.to_string(),
            self.node.to_string(),
            local_ranks.join(","),
            self.world_size(),
            self.world_size(),
            self.world_size(),
            self.procs.to_string(),
            per_node.clone(),
            per_node,
        ];
        SLURM_TASK.into_iter().zip(values)
    }

    /// Divides the worker's CPUs among its ranks, so that a nested srun, which takes its task count
    /// from these variables, still fits into the allocation.
    fn slurm_cpus(&self, shared: &Env) -> Vec<(&'static str, String)> {
        let Some(allocated) = allocated_cpus(shared).filter(|_| self.procs > 1) else {
            return Vec::new();
        };
        let share = (allocated / self.procs).max(1);
        let mut variables = vec![("SLURM_CPUS_PER_TASK", share.to_string())];
        if text(shared, "SRUN_CPUS_PER_TASK").is_some() {
            variables.push(("SRUN_CPUS_PER_TASK", share.to_string()));
        }
        // Recent releases of srun refuse to run if this disagrees with SLURM_CPUS_PER_TASK.
        if let Some(resources) = text(shared, "SLURM_TRES_PER_TASK") {
            let resized = resources.split(',').map(|entry| match entry.get(..4) {
                Some(key @ ("cpu=" | "cpu:")) => format!("{key}{share}"),
                _ => entry.to_owned(),
            });
            variables.push(("SLURM_TRES_PER_TASK", resized.collect::<Vec<_>>().join(",")));
        }
        if self.procs > allocated {
            variables.push(("SLURM_OVERCOMMIT", "1".into()));
        }
        variables
    }
}

/// Returns `true` if the command, or a shell line among its arguments, names torchrun.
pub(crate) fn starts_torchrun(command: &[OsString]) -> bool {
    let words = command.iter().filter_map(|argument| argument.to_str());
    let mut names = words.flat_map(|text| text.split(|c: char| c.is_whitespace() || c == '/'));
    names.any(|name| matches!(name, "torchrun" | "torch.distributed.run"))
}

fn allocated_cpus(env: &Env) -> Option<u32> {
    text(env, "SLURM_CPUS_ON_NODE")?.parse().ok()
}

fn text<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    env.get(OsStr::new(name))?.to_str()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os_text::owned;

    fn layout(procs: u32, visible_cpus: u32, workers_on_cpus: u32) -> RankLayout {
        RankLayout {
            run_id: "run".into(),
            epoch: 0,
            restarts: 0,
            max_restarts: 0,
            node: 1,
            nodes: 2,
            procs,
            master: "[::1]:20000".parse().unwrap(),
            interface: None,
            visible_cpus,
            workers_on_cpus,
            starts_torchrun: false,
        }
    }

    fn value(layout: &RankLayout, shared: &[(&str, &str)], name: &str) -> Option<String> {
        let env = layout.environment(&shared.iter().copied().map(owned).collect(), 0);
        text(&env, name).map(str::to_owned)
    }

    #[test]
    fn the_threads_of_a_nodes_ranks_fit_into_its_cpus() {
        let (eight, chosen) = ([("SLURM_CPUS_ON_NODE", "8")], [("OMP_NUM_THREADS", "7")]);
        let torchrun = RankLayout { starts_torchrun: true, ..layout(1, 64, 1) };
        for (layout, shared, threads) in [
            (layout(1, 8, 1), &eight[..], None),
            (layout(3, 8, 1), &eight, Some("2")),
            (layout(16, 8, 1), &eight, Some("1")),
            (layout(1, 64, 1), &eight, Some("8")),
            (layout(2, 64, 1), &eight, Some("4")),
            (layout(2, 64, 4), &[], Some("8")),
            (layout(2, 64, 1), &chosen, Some("7")),
            (torchrun, &eight, None),
        ] {
            assert_eq!(value(&layout, shared, "OMP_NUM_THREADS").as_deref(), threads);
        }
    }

    #[test]
    fn slurms_counts_of_cpus_per_task_agree() {
        let shared = [
            ("SLURM_PROCID", "1"),
            ("SLURM_CPUS_ON_NODE", "8"),
            ("SLURM_CPUS_PER_TASK", "8"),
            ("SLURM_TRES_PER_TASK", "cpu=8,gres/gpu=2"),
        ];
        let get = |name| value(&layout(2, 8, 1), &shared, name).unwrap();
        assert_eq!(
            [get("SLURM_CPUS_PER_TASK"), get("SLURM_TRES_PER_TASK")],
            ["4", "cpu=4,gres/gpu=2"]
        );
    }

    #[test]
    fn jax_gets_a_port_of_its_own_unless_the_user_chose_one() {
        let address = |shared| value(&layout(1, 1, 1), shared, JAX_COORDINATOR);
        assert_eq!(address(&[]).as_deref(), Some("[::1]:20001"));
        assert_eq!(address(&[("JAX_COORDINATOR_PORT", "9")]), None);
    }

    #[test]
    fn torchrun_is_recognized_by_name_alone() {
        let starts = |word: &str| starts_torchrun(&["sh".into(), "-c".into(), word.into()]);
        assert!(starts("exec /opt/bin/torchrun a.py") && starts("python -m torch.distributed.run"));
        assert!(!starts("python no_torchrun.py"));
    }
}
