//! The queries and results of a lookup.

use std::time::SystemTime;

use slurm_argv::{ClusterName, JobName, JobRef};
use slurm_parse::{Exit, HostList, Outcome, Reason, State};

use crate::error::Error;

/// A query for [`Broker::find`](crate::Broker::find), which describes the jobs of one submission.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "JobQuery")]
#[must_use]
pub struct Wanted {
    pub(super) name: JobName,
    pub(super) since: SystemTime,
    pub(super) cluster: Option<ClusterName>,
    pub(super) known: Vec<JobRef>,
    pub(super) comment: Option<String>,
    pub(super) directory_name: Option<String>,
}

impl Wanted {
    /// Creates a query for the jobs with exactly this name. `since` is the time of the first
    /// submission, and accounting is searched from a little before it.
    pub fn new(name: JobName, since: SystemTime) -> Self {
        Self { name, since, cluster: None, known: Vec::new(), comment: None, directory_name: None }
    }

    /// Sets the cluster to search. The default is the cluster of the known jobs, or else the
    /// default cluster.
    pub fn cluster(mut self, cluster: impl Into<Option<ClusterName>>) -> Self {
        self.cluster = cluster.into();
        self
    }

    /// Adds the ids of jobs that are known to belong to the submission. Accounting is searched if
    /// the queue lacks one of them.
    pub fn known(mut self, jobs: impl IntoIterator<Item = JobRef>) -> Self {
        self.known.extend(jobs);
        self
    }

    /// Also accepts a known job in the queue that has this comment, in case the job was renamed.
    pub fn comment(mut self, comment: impl Into<String>) -> Self {
        self.comment = Some(comment.into());
        self
    }

    /// Also accepts any job whose working directory has this last component, in the queue or in
    /// accounting. Use a name that is unique to the submission. It finds a job whose name and
    /// comment a site's plugin has rewritten, even if its id is not known.
    pub fn directory_name(mut self, name: impl Into<String>) -> Self {
        self.directory_name = Some(name.into());
        self
    }

    pub(crate) fn target_cluster(&self) -> Option<&ClusterName> {
        self.cluster.as_ref().or_else(|| self.known.iter().find_map(JobRef::cluster))
    }
}

/// The result of looking up one name or id. No other result is possible, so match all four.
#[derive(Clone, Debug)]
#[doc(alias = "LookupResult")]
pub enum Status {
    /// At least one matching job was found.
    Present(Found),
    /// Neither the queue nor accounting, if the site has it, shows a matching job at this moment.
    Absent,
    /// The queue has no matching job, so none is waiting or running. Accounting could not be
    /// searched.
    NotInQueue(Error),
    /// The queue could not be asked. This says nothing about the job.
    Unknown(Error),
}

/// The jobs that a lookup found.
#[derive(Clone, Debug)]
pub struct Found {
    pub(super) jobs: Vec<Job>,
    pub(super) accounting_error: Option<Error>,
}

impl Found {
    /// Returns the jobs, sorted by number. There is at least one. A name finds as many jobs as were
    /// submitted with it.
    #[must_use]
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// Returns `true` if every job has ended and freed its nodes.
    #[must_use]
    pub fn has_ended(&self) -> bool {
        self.jobs.iter().all(Job::has_ended)
    }

    /// Returns the error, if accounting was needed and was down or disabled. The result may then
    /// lack a known job, or an array's earlier tasks, that the queue has forgotten.
    #[must_use]
    pub fn accounting_error(&self) -> Option<&Error> {
        self.accounting_error.as_ref()
    }
}

/// The state of one job. An array or a heterogeneous job counts as one job, whose state comes from
/// all of its parts.
#[derive(Clone, Debug)]
pub struct Job {
    pub(super) id: JobRef,
    pub(super) state: State,
    pub(super) outcome: Outcome,
    pub(super) reason: String,
    pub(super) comment: Option<String>,
    pub(super) preempted: bool,
    pub(super) nodes: String,
    pub(super) end_time: Option<SystemTime>,
    pub(super) in_queue: bool,
    pub(super) running: Vec<JobRef>,
}

impl Job {
    /// Returns the job's id.
    #[must_use]
    pub fn id(&self) -> &JobRef {
        &self.id
    }

    /// Returns the job's state and flags. Only accounting knows [who cancelled a
    /// job](State::cancelled_by).
    #[must_use]
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Returns Slurm's reason why the job is waiting or has failed.
    #[must_use]
    pub fn reason(&self) -> Option<Reason<'_>> {
        Reason::new(&self.reason)
    }

    /// Returns the job's comment, if the job is still in the queue.
    #[must_use]
    pub fn comment(&self) -> Option<&str> {
        self.comment.as_deref()
    }

    /// Returns the exit code and signal of the job's script. A job that was cancelled or timed out
    /// may show zero.
    #[must_use]
    pub fn exit(&self) -> Option<Exit> {
        self.outcome.exit()
    }

    /// Returns `true` if the job has ended and freed its nodes.
    #[must_use]
    pub fn has_ended(&self) -> bool {
        self.outcome.is_terminal()
    }

    /// Returns the nodes that the job was given, or `None` if it never had any.
    #[must_use]
    pub fn nodes(&self) -> Option<HostList> {
        self.nodes.parse().ok().filter(|nodes: &HostList| !nodes.is_empty())
    }

    /// Returns when the job ended, by the controller's clock, if it has.
    #[must_use]
    pub fn end_time(&self) -> Option<SystemTime> {
        self.end_time.filter(|_| self.has_ended())
    }

    /// Returns `true` if the job was chosen for preemption.
    ///
    /// A job that exits within its `GraceTime` can end as `FAILED` or `COMPLETED`. Its preemption
    /// is then known only for as long as the queue remembers the job.
    #[must_use]
    pub fn was_preempted(&self) -> bool {
        self.preempted
    }

    /// Returns `true` if the controller still knows the job.
    ///
    /// If a job has not ended and stays out of the queue, the controller has lost it. Accounting
    /// will then show it as running forever.
    #[must_use]
    pub fn is_in_queue(&self) -> bool {
        self.in_queue
    }

    /// Returns the ids that a step can run in: that of the job, or of each of its tasks or
    /// components, if the queue shows it as running.
    #[must_use]
    pub fn running_ids(&self) -> &[JobRef] {
        &self.running
    }

    /// Returns whether the job [succeeded](Outcome::succeeded), and the state of each task or
    /// component.
    #[must_use]
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }
}
