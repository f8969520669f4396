use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use super::{Array, Dependency, Gpus, Memory, OutputFile};
use crate::text::Text;
use crate::{ClusterName, Environment, ExtraOptions, JobName, Recipients, Script, Signal};

/// A [`JobSpec`](super::JobSpec) that is not checked yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[must_use]
pub struct JobSpecBuilder {
    pub(super) name: JobName,
    pub(super) script: Script,
    pub(super) comment: Option<String>,
    pub(super) cluster: Option<ClusterName>,
    pub(super) partition: Option<String>,
    pub(super) qos: Option<String>,
    pub(super) account: Option<String>,
    pub(super) constraint: Option<String>,
    pub(super) reservation: Option<String>,
    pub(super) nodes: Option<NonZeroU32>,
    pub(super) tasks: Option<NonZeroU32>,
    pub(super) tasks_per_node: Option<NonZeroU32>,
    pub(super) cpus_per_task: Option<NonZeroU32>,
    pub(super) memory: Option<Memory>,
    pub(super) gpus: Option<Gpus>,
    pub(super) time_limit_s: Option<u64>,
    pub(super) warning: Option<Warning>,
    pub(super) array: Option<Array>,
    pub(super) chdir: Option<Text>,
    pub(super) stdout: Option<OutputFile>,
    pub(super) stderr: Option<OutputFile>,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) append_output: bool,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) exclusive: bool,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) requeue: bool,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) dependencies: Vec<Dependency>,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) environment: Environment,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(super) extra: ExtraOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub(super) struct Warning {
    pub(super) signal: Signal,
    pub(super) to: Recipients,
    pub(super) before_s: u64,
}

fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}

impl JobSpecBuilder {
    pub(super) fn new(name: JobName, script: Script) -> Self {
        Self {
            name,
            script,
            comment: None,
            cluster: None,
            partition: None,
            qos: None,
            account: None,
            constraint: None,
            reservation: None,
            nodes: None,
            tasks: None,
            tasks_per_node: None,
            cpus_per_task: None,
            memory: None,
            gpus: None,
            time_limit_s: None,
            warning: None,
            array: None,
            chdir: None,
            stdout: None,
            stderr: None,
            append_output: false,
            exclusive: false,
            requeue: false,
            dependencies: Vec::new(),
            environment: Environment::new(),
            extra: ExtraOptions::default(),
        }
    }

    /// Sets the comment, which every user can read.
    pub fn comment(mut self, comment: impl Into<String>) -> Self {
        self.comment = Some(comment.into());
        self
    }

    /// Sends the job to another cluster (`--clusters`).
    pub fn cluster(mut self, cluster: ClusterName) -> Self {
        self.cluster = Some(cluster);
        self
    }

    /// Sets the partition, or several with commas between.
    pub fn partition(mut self, partition: impl Into<String>) -> Self {
        self.partition = Some(partition.into());
        self
    }

    /// Sets the quality of service.
    pub fn qos(mut self, qos: impl Into<String>) -> Self {
        self.qos = Some(qos.into());
        self
    }

    /// Sets the account that pays.
    pub fn account(mut self, account: impl Into<String>) -> Self {
        self.account = Some(account.into());
        self
    }

    /// Sets the features that the nodes must have, such as `a100|h100`.
    pub fn constraint(mut self, features: impl Into<String>) -> Self {
        self.constraint = Some(features.into());
        self
    }

    /// Sets the reservation to run in.
    pub fn reservation(mut self, reservation: impl Into<String>) -> Self {
        self.reservation = Some(reservation.into());
        self
    }

    /// Shares the nodes with no other job.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.exclusive = exclusive;
        self
    }

    /// Sets the number of nodes. The default is one.
    pub fn nodes(mut self, count: NonZeroU32) -> Self {
        self.nodes = Some(count);
        self
    }

    /// Sets the number of tasks in all (`--ntasks`).
    pub fn tasks(mut self, count: NonZeroU32) -> Self {
        self.tasks = Some(count);
        self
    }

    /// Sets the number of tasks on each node (`--ntasks-per-node`).
    pub fn tasks_per_node(mut self, count: NonZeroU32) -> Self {
        self.tasks_per_node = Some(count);
        self
    }

    /// Sets the CPUs of each task.
    pub fn cpus_per_task(mut self, count: NonZeroU32) -> Self {
        self.cpus_per_task = Some(count);
        self
    }

    /// Sets the memory.
    pub fn memory(mut self, memory: Memory) -> Self {
        self.memory = Some(memory);
        self
    }

    /// Sets the GPUs.
    pub fn gpus(mut self, gpus: Gpus) -> Self {
        self.gpus = Some(gpus);
        self
    }

    /// Sets the time limit, which Slurm rounds up to minutes.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit_s = Some(whole_seconds(limit));
        self
    }

    /// Makes the job an array.
    pub fn array(mut self, array: Array) -> Self {
        self.array = Some(array);
        self
    }

    /// Lets Slurm run the script again, under the same id, after a preemption or a node's failure.
    pub fn requeue(mut self, requeue: bool) -> Self {
        self.requeue = requeue;
        self
    }

    /// Sets the job's folder, an absolute path. Where it is missing, a shell script exits with 125
    /// before its first line; Slurm runs any other script in `/tmp`.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.chdir = Some(Text::new(folder.as_ref()));
        self
    }

    /// Sets the file for the script's output. Its folder must exist.
    pub fn stdout(mut self, file: impl Into<OutputFile>) -> Self {
        self.stdout = Some(file.into());
        self
    }

    /// Sets the file for the script's errors. The default is that of its output.
    pub fn stderr(mut self, file: impl Into<OutputFile>) -> Self {
        self.stderr = Some(file.into());
        self
    }

    /// Adds to those files, where Slurm's default is to empty them first.
    pub fn append_output(mut self, append: bool) -> Self {
        self.append_output = append;
        self
    }

    /// Sets the job's variables.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.environment = environment;
        self
    }

    /// Sets further options for sbatch.
    pub fn extra(mut self, options: ExtraOptions) -> Self {
        self.extra = options;
        self
    }

    /// Sends a signal `before` the time limit. Slurm may send it up to a minute earlier.
    pub fn warn(mut self, signal: Signal, to: Recipients, before: Duration) -> Self {
        self.warning = Some(Warning { signal, to, before_s: whole_seconds(before) });
        self
    }

    /// Adds a condition for starting. If one can never hold, Slurm cancels the job.
    pub fn dependency(mut self, dependency: Dependency) -> Self {
        self.dependencies.push(dependency);
        self
    }
}
