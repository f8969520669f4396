//! Decides whether a job ended because a node could not be prepared for it.
//!
//! Slurm records a failed Prolog exactly as it records root's scancel, and a node that did not boot
//! as a node failure. The job's log and the nodes' drain reasons tell the cases apart.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use run_supervisor::{JobEnd, JobState, Reason};
use slurm_broker::slurm_argv::ClusterName;
use slurm_broker::slurm_parse::Stderr;
use slurm_broker::{Broker, Cancel, Job, UnavailableNode};

/// A Prolog fails before any worker has printed anything, so the start of the log is enough.
const LOG_START: u64 = 64 << 10;
/// How far apart the end of a job and the drain for its failed Prolog can be.
const DRAIN_WINDOW: Duration = Duration::from_secs(10);
/// How long to wait for that drain. slurmd first cancels the job, and then reports the node.
const DRAIN_DELAY: Duration = Duration::from_secs(3);

/// Checks the jobs of one lookup. It asks each cluster for its nodes at most once, and only if a
/// job was cancelled before its script started, or soon after.
pub(crate) struct LaunchCheck<'a> {
    broker: &'a Broker,
    cancel: &'a Cancel,
    drained: BTreeMap<Option<ClusterName>, Vec<UnavailableNode>>,
}

enum JobLog {
    /// The script never started.
    Missing,
    NamesFailedProlog,
    /// The script started, at this time if the file system records it.
    Created(Option<SystemTime>),
}

impl<'a> LaunchCheck<'a> {
    pub(crate) fn new(broker: &'a Broker, cancel: &'a Cancel) -> Self {
        Self { broker, cancel, drained: BTreeMap::new() }
    }

    /// Returns `state`, or [`JobEnd::LaunchFailed`] if there is evidence for that.
    pub(crate) fn refine(&mut self, state: JobState, job: &Job, log: &Path) -> JobState {
        const LAUNCH_FAILED: JobState = JobState::Ended(JobEnd::LaunchFailed);
        let JobState::Ended(end) = state else { return state };
        let is_cancelled = end == JobEnd::Because(Reason::UserCancelled);
        let is_node_failure = end == JobEnd::Because(Reason::NodeFailed);
        // If a later node's Prolog fails, srun can exit before Slurm has cancelled the job.
        let has_failed = matches!(end, JobEnd::Exited | JobEnd::ExitedWith(_));
        if !(is_node_failure || has_failed || is_cancelled && job.nodes().is_some()) {
            return state;
        }
        match read_log(log) {
            JobLog::NamesFailedProlog => LAUNCH_FAILED,
            JobLog::Missing if is_node_failure => LAUNCH_FAILED,
            JobLog::Missing if self.drained_a_node(job) => LAUNCH_FAILED,
            JobLog::Missing if is_cancelled && has_just_ended(job) => JobState::Running,
            // With PrologFlags=Alloc, the script can start just before Slurm cancels the job.
            JobLog::Created(time)
                if is_cancelled && !ended_long_after(job, time) && self.drained_a_node(job) =>
            {
                LAUNCH_FAILED
            }
            JobLog::Missing | JobLog::Created(_) => state,
        }
    }

    fn drained_a_node(&mut self, job: &Job) -> bool {
        let (Some(nodes), Some(end)) = (job.nodes(), job.end_time()) else { return false };
        let cluster = job.id().cluster();
        let drained = self.drained.entry(cluster.cloned()).or_insert_with(|| {
            // Without evidence, the job counts as cancelled.
            let mut nodes = self.broker.unavailable_nodes(cluster, self.cancel).unwrap_or_default();
            nodes.retain(|node| Stderr::new(&node.reason).reports_failed_prolog());
            nodes
        });
        drained.iter().any(|node| {
            node.since.is_some_and(|since| distance(since, end) <= DRAIN_WINDOW)
                && nodes.iter().any(|name| name == node.name.as_str())
        })
    }
}

fn has_just_ended(job: &Job) -> bool {
    job.end_time().is_some_and(|end| distance(end, SystemTime::now()) < DRAIN_DELAY)
}

fn ended_long_after(job: &Job, time: Option<SystemTime>) -> bool {
    job.end_time().zip(time).is_some_and(|(end, time)| distance(end, time) > DRAIN_WINDOW)
}

fn distance(a: SystemTime, b: SystemTime) -> Duration {
    a.duration_since(b).unwrap_or_else(|earlier| earlier.duration())
}

fn read_log(path: &Path) -> JobLog {
    let mut text = Vec::new();
    match File::open(path).and_then(|file| file.take(LOG_START).read_to_end(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => JobLog::Missing,
        Ok(_) if Stderr::new(&text).reports_failed_prolog() => JobLog::NamesFailedProlog,
        _ => JobLog::Created(path.metadata().and_then(|it| it.created()).ok()),
    }
}
