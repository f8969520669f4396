//! What a lookup asks, and what it answers.

use std::time::SystemTime;

use slurm_argv::{ClusterName, JobName, JobRef};
use slurm_parse::{Exit, HostList, Outcome, Reason, State};

use crate::error::Error;

/// A submission for [`Broker::find`](crate::Broker::find) to look for.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    /// The jobs with exactly this name. Accounting is searched from a little before `since`, the
    /// time of the first submission.
    pub fn new(name: JobName, since: SystemTime) -> Self {
        Self { name, since, cluster: None, known: Vec::new(), comment: None, directory_name: None }
    }

    /// Looks on `cluster`. The default is that of the known jobs, or else the default cluster.
    pub fn cluster(mut self, cluster: impl Into<Option<ClusterName>>) -> Self {
        self.cluster = cluster.into();
        self
    }

    /// Adds jobs that are known to have the name. Accounting is asked if the queue lacks one.
    pub fn known(mut self, jobs: impl IntoIterator<Item = JobRef>) -> Self {
        self.known.extend(jobs);
        self
    }

    /// Also takes a known job in the queue that has this comment, should someone have renamed it.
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

    pub(super) fn target_cluster(&self) -> Option<&ClusterName> {
        self.cluster.as_ref().or_else(|| self.known.iter().find_map(JobRef::cluster))
    }
}

/// What Slurm says about one name or id. These four answers are all that the queue and accounting
/// can give together, so match each.
#[derive(Clone, Debug)]
pub enum Status {
    /// There is at least one such job.
    Present(Found),
    /// Neither the queue nor accounting, if the site has any, shows one just now.
    Absent,
    /// The queue has none, so none is waiting or running. Accounting could not be asked.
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
    /// One or more jobs, in the order of their numbers. An id finds one, and a name finds as many
    /// as were submitted with it.
    #[must_use]
    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }

    /// Whether every job has ended and freed its nodes.
    #[must_use]
    pub fn has_ended(&self) -> bool {
        self.jobs.iter().all(Job::has_ended)
    }

    /// Why accounting, which may be off, could not add what the queue has forgotten: a known job,
    /// or an array's earlier tasks. `None` if nothing can be missing.
    #[must_use]
    pub fn accounting_error(&self) -> Option<&Error> {
        self.accounting_error.as_ref()
    }
}

/// One job. An array or a heterogeneous job is one job, judged by all of its parts.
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
    /// The job's id.
    #[must_use]
    pub fn id(&self) -> &JobRef {
        &self.id
    }

    /// Its state and flags. Only accounting knows [who cancelled it](State::cancelled_by).
    #[must_use]
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Why it waits, or failed.
    #[must_use]
    pub fn reason(&self) -> Option<Reason<'_>> {
        Reason::new(&self.reason)
    }

    /// Its comment, while it is in the queue.
    #[must_use]
    pub fn comment(&self) -> Option<&str> {
        self.comment.as_deref()
    }

    /// Its script's exit code and signal. A job that was cancelled or timed out may show zero.
    #[must_use]
    pub fn exit(&self) -> Option<Exit> {
        self.outcome.exit()
    }

    /// Whether it has ended and freed its nodes.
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

    /// Whether it was chosen for preemption. A job that exits within a `GraceTime` can end as
    /// `FAILED` or `COMPLETED`, and then only the queue tells, for as long as it remembers the job.
    #[must_use]
    pub fn was_preempted(&self) -> bool {
        self.preempted
    }

    /// Whether the controller still knows it. A job that has not ended, and that stays out of the
    /// queue, was lost by the controller: accounting will call it running for ever.
    #[must_use]
    pub fn is_in_queue(&self) -> bool {
        self.in_queue
    }

    /// The ids that a step can run in: the job's, or that of each task or component, if the queue
    /// showed it running.
    #[must_use]
    pub fn running_ids(&self) -> &[JobRef] {
        &self.running
    }

    /// Whether it [succeeded](Outcome::succeeded), and the state of each task or component.
    #[must_use]
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }
}
