//! The keys that each table of the file may hold.

/// The keys that a table may hold, and its header as messages show it.
pub(crate) struct Schema {
    pub(crate) header: &'static str,
    pub(crate) keys: &'static [&'static str],
}

pub(crate) const ROOT: Schema = Schema { header: "the top level", keys: &["cluster", "profiles"] };

pub(crate) const CLUSTER: Schema = Schema {
    header: "[cluster]",
    keys: &[
        "name",
        "job_name_prefix",
        "default_profile",
        "account",
        "work_dir",
        "listen",
        "advertise",
        "poll_interval_s",
        "gang_timeout_s",
        "controller_grace_s",
        "tool_env",
        "allow_env",
    ],
};

pub(crate) const PROFILE: Schema = Schema {
    header: "[profiles.NAME]",
    keys: &[
        "extends",
        "description",
        "backend",
        "partition",
        "qos",
        "account",
        "constraint",
        "reservation",
        "exclusive",
        "slurm_cluster",
        "comment",
        "cpus",
        "max_cpus",
        "cpu_flag",
        "memory_mb",
        "max_memory_mb",
        "memory_flag",
        "gpus",
        "max_gpus",
        "gpu_flag",
        "gpu_type",
        "nodes",
        "max_nodes",
        "walltime_s",
        "max_walltime_s",
        "warn_before_s",
        "grace_s",
        "unschedulable_after_s",
        "setup",
        "env",
        "mpi",
        "interface",
        "worker_program",
        "extra_sbatch",
        "extra_srun",
    ],
};
