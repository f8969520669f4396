//! The builder for a batch job.

use std::num::NonZeroU32;
use std::path::Path;
use std::time::Duration;

use super::fields::{JobFields, TimeLimitSignal};
use super::options::{Array, Dependency, OutputFile};
use super::resources::{Gpus, Memory};
use super::spec::JobSpec;
use crate::cancel::{Recipients, Signal};
use crate::env::Environment;
use crate::error::SpecError;
use crate::extra::ExtraOptions;
use crate::ids::{ClusterName, JobName};
use crate::script::Script;
use crate::text::Text;

/// A builder for a [`JobSpec`]. Nothing is checked until [`build`](Self::build).
#[derive(Clone, Debug)]
#[must_use]
pub struct JobSpecBuilder(JobFields);

fn whole_seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add(u64::from(time.subsec_nanos() > 0))
}

impl JobSpec {
    /// Creates a builder for a job on one node that is never requeued. The site's defaults apply to
    /// whatever you do not set.
    pub fn builder(name: JobName, script: Script) -> JobSpecBuilder {
        JobSpecBuilder(JobFields::new(name, script))
    }
}

impl JobSpecBuilder {
    /// Sets the comment, which every user can read.
    pub fn comment(mut self, comment: impl Into<String>) -> Self {
        self.0.comment = Some(comment.into());
        self
    }

    /// Sends the job to another cluster (`--clusters`).
    pub fn cluster(mut self, cluster: impl Into<Option<ClusterName>>) -> Self {
        self.0.cluster = cluster.into();
        self
    }

    /// Sets the partition, or a comma-separated list of partitions.
    pub fn partition(mut self, partition: impl Into<String>) -> Self {
        self.0.partition = Some(partition.into());
        self
    }

    /// Sets the quality of service.
    pub fn qos(mut self, qos: impl Into<String>) -> Self {
        self.0.qos = Some(qos.into());
        self
    }

    /// Sets the account that the job is charged to.
    pub fn account(mut self, account: impl Into<String>) -> Self {
        self.0.account = Some(account.into());
        self
    }

    /// Sets the features that the nodes must have, such as `a100|h100`.
    pub fn constraint(mut self, features: impl Into<String>) -> Self {
        self.0.constraint = Some(features.into());
        self
    }

    /// Sets the reservation to run in.
    pub fn reservation(mut self, reservation: impl Into<String>) -> Self {
        self.0.reservation = Some(reservation.into());
        self
    }

    /// Shares the nodes with no other job.
    pub fn exclusive(mut self, exclusive: bool) -> Self {
        self.0.exclusive = exclusive;
        self
    }

    /// Sets the number of nodes. The default is one.
    pub fn nodes(mut self, count: NonZeroU32) -> Self {
        self.0.nodes = Some(count);
        self
    }

    /// Sets the total number of tasks (`--ntasks`).
    pub fn tasks(mut self, count: NonZeroU32) -> Self {
        self.0.tasks = Some(count);
        self
    }

    /// Sets the number of tasks on each node (`--ntasks-per-node`).
    pub fn tasks_per_node(mut self, count: NonZeroU32) -> Self {
        self.0.tasks_per_node = Some(count);
        self
    }

    /// Sets the CPUs of each task.
    pub fn cpus_per_task(mut self, count: NonZeroU32) -> Self {
        self.0.cpus_per_task = Some(count);
        self
    }

    /// Sets the memory.
    pub fn memory(mut self, memory: Memory) -> Self {
        self.0.memory = Some(memory);
        self
    }

    /// Sets the GPUs.
    pub fn gpus(mut self, gpus: Gpus) -> Self {
        self.0.gpus = Some(gpus);
        self
    }

    /// Sets the time limit, which Slurm rounds up to minutes. The default is the partition's.
    pub fn time_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.0.time_limit_s = limit.into().map(whole_seconds);
        self
    }

    /// Makes the job an array.
    pub fn array(mut self, array: Array) -> Self {
        self.0.array = Some(array);
        self
    }

    /// Lets Slurm run the script again, under the same id, after a preemption or a node's failure.
    pub fn requeue(mut self, requeue: bool) -> Self {
        self.0.requeue = requeue;
        self
    }

    /// Sets the job's working directory, an absolute path. If it is missing, a shell script exits
    /// with 125 before its first line, and Slurm runs any other script in `/tmp`.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.chdir = Some(Text::new(folder.as_ref()));
        self
    }

    /// Sets the file for the script's standard output. The path must be absolute, and its directory
    /// must exist. The default is `slurm-ID.out` in the job's working directory.
    pub fn stdout(mut self, file: impl Into<OutputFile>) -> Self {
        self.0.stdout = Some(file.into());
        self
    }

    /// Sets the file for the script's standard error. The default is the file for its standard
    /// output.
    pub fn stderr(mut self, file: impl Into<OutputFile>) -> Self {
        self.0.stderr = Some(file.into());
        self
    }

    /// Appends to the output files. By default, Slurm truncates them.
    pub fn append_output(mut self, append: bool) -> Self {
        self.0.append_output = append;
        self
    }

    /// Sets the job's variables.
    pub fn environment(mut self, environment: Environment) -> Self {
        self.0.environment = environment;
        self
    }

    /// Sets further options for sbatch.
    pub fn extra(mut self, options: ExtraOptions) -> Self {
        self.0.extra = options;
        self
    }

    /// Sends a signal `before` the time limit. Slurm may send it up to a minute earlier.
    pub fn warn(mut self, signal: Signal, to: Recipients, before: Duration) -> Self {
        self.0.warning = Some(TimeLimitSignal { signal, to, before_s: whole_seconds(before) });
        self
    }

    /// Adds a condition for starting. If one can never hold, Slurm cancels the job.
    pub fn dependency(mut self, dependency: Dependency) -> Self {
        self.0.dependencies.push(dependency);
        self
    }

    /// Checks the job, so that rendering it cannot fail.
    ///
    /// # Errors
    /// If a value is invalid, two values contradict each other, or an extra option would override a
    /// value.
    pub fn build(self) -> Result<JobSpec, SpecError> {
        JobSpec::new(self.0)
    }
}
