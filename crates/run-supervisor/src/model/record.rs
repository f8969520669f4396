//! What the journal knows about one run. Stored names never change, and new fields have defaults.

use std::path::PathBuf;

use gang_run::Outcome;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::continuation::{Allowance, MAX_RELAUNCHES};
use super::manifest::job_args;
use super::paths::{AttemptFolder, RunFolder};
use super::result::{AttemptResult, NewAttemptCause, RunEnd};
use super::spec::{GangSpec, StoredSpec};
use super::sweep::{Role, SweepJob};
use super::time::{Millis, to_system_time};
use crate::backend::{Attempt, JobEnd, JobRequest};
use crate::id::{JobId, RunId};
use crate::status::{Phase, Reason, Status};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunRecord<G = GangSpec> {
    pub(crate) run: RunId,
    pub(crate) created: Millis,
    pub(crate) attached: bool,
    #[serde(rename = "terms")]
    pub(crate) spec: StoredSpec<G>,
    pub(crate) program: PathBuf,
    pub(crate) folder: RunFolder,
    pub(crate) retries_used: u32,
    #[serde(rename = "epoch")]
    pub(crate) attempt: AttemptRecord,
    #[serde(rename = "stage")]
    pub(crate) lifecycle: Lifecycle,
    /// The host that registered the run. A lock says nothing about processes on other hosts.
    #[serde(default)]
    pub(crate) host: Option<String>,
    /// How many times the record has been changed.
    #[serde(default)]
    pub(crate) revision: u64,
    /// Identifies the chain of revisions that this one belongs to. Revision 0 starts a chain.
    #[serde(default)]
    pub(crate) chain: u32,
    /// How many attempts never started, and were replaced without using up a retry.
    #[serde(default)]
    pub(crate) relaunches: u32,
    #[serde(default)]
    pub(crate) resumes_used: u32,
    #[serde(default)]
    pub(crate) past_attempts: Vec<PastAttempt>,
    #[serde(default, skip_serializing_if = "Role::is_gang")]
    pub(crate) role: Role,
}

/// A record without its command and the gang's other settings, which take most of the time to
/// decode. It is enough to give the run's status, and to look up its jobs.
pub(crate) type RunOutline = RunRecord<IgnoredAny>;

/// An attempt that another has followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PastAttempt {
    pub(crate) number: u64,
    pub(crate) job: Option<JobId>,
    /// `None` if the command itself asked to be resumed.
    pub(crate) reason: Option<Reason>,
}

/// The current attempt. An earlier one had ended before this one began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AttemptRecord {
    pub(crate) number: u64,
    pub(crate) token: String,
    pub(crate) since: Millis,
    /// How many submissions may have made a job. It rises before each is sent.
    #[serde(rename = "asked")]
    pub(crate) submissions: u32,
    /// The error that came in place of an answer to the last submission.
    pub(crate) unanswered: Option<String>,
    pub(crate) jobs: Vec<KnownJob>,
    /// The job that claimed the attempt.
    pub(crate) winner: Option<JobId>,
    #[serde(rename = "report")]
    pub(crate) result: Option<AttemptResult>,
    /// Since when lookups have found fewer jobs than were submitted.
    pub(crate) missing_since: Option<Millis>,
    /// Since when the job has been blocked for a reason that may clear by itself.
    #[serde(default)]
    pub(crate) blocked_since: Option<Millis>,
    /// When the scheduler first refused this attempt for the time being.
    #[serde(default)]
    pub(crate) refused_since: Option<Millis>,
    /// If the job has run earlier attempts, the number of the one that it was submitted for.
    #[serde(default)]
    pub(crate) submitted_for: Option<u64>,
    /// When the claim was first seen. A later lookup that finds the winner pending shows a requeue.
    #[serde(default)]
    pub(crate) claim_seen: Option<Millis>,
    /// Whether the winner has been seen back in the queue.
    #[serde(default)]
    pub(crate) was_requeued: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KnownJob {
    pub(crate) id: JobId,
    pub(crate) end: Option<JobEnd>,
    /// Since when lookups have missed the job.
    pub(crate) missing_since: Option<Millis>,
    /// Whether we cancelled the job, so that its state "cancelled" says nothing about the run.
    pub(crate) cancelled_by_us: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lifecycle {
    Submitting,
    Pending,
    Active,
    Releasing {
        since: Millis,
        /// Our reason for ending the attempt, if it did not end by itself.
        cut_short: Option<RunEnd>,
    },
    Ended {
        at: Millis,
        #[serde(rename = "verdict")]
        end: RunEnd,
    },
}

impl AttemptRecord {
    pub(crate) fn new(number: u64, random: u128, now: Millis) -> Self {
        Self {
            number,
            token: format!("tok_{random:032x}"),
            since: now,
            submissions: 0,
            unanswered: None,
            jobs: Vec::new(),
            winner: None,
            result: None,
            missing_since: None,
            blocked_since: None,
            refused_since: None,
            submitted_for: None,
            claim_seen: None,
            was_requeued: false,
        }
    }

    /// Returns the entry for a job, and adds one if the job is new.
    pub(crate) fn job(&mut self, id: &JobId) -> &mut KnownJob {
        let index = self.jobs.iter().position(|job| job.id == *id).unwrap_or_else(|| {
            self.jobs.push(KnownJob {
                id: id.clone(),
                end: None,
                missing_since: None,
                cancelled_by_us: false,
            });
            self.jobs.len() - 1
        });
        &mut self.jobs[index]
    }

    /// Returns the job that holds the claim or, until one does, the job most likely to take it.
    pub(crate) fn main_job(&self) -> Option<&KnownJob> {
        let winner = self.jobs.iter().find(|job| Some(&job.id) == self.winner.as_ref());
        winner.or_else(|| self.jobs.iter().find(|job| job.end.is_none())).or(self.jobs.first())
    }

    /// Returns the record of the attempt that this one's job has gone on to.
    pub(crate) fn continued(&self) -> Self {
        Self {
            number: self.number + 1,
            submitted_for: self.submitted_for.or(Some(self.number)),
            winner: None,
            result: None,
            claim_seen: None,
            was_requeued: false,
            ..self.clone()
        }
    }

    /// Returns `true` if the mere passing of time can change what becomes of the attempt.
    pub(crate) fn has_timer(&self) -> bool {
        let mut jobs = self.jobs.iter();
        self.missing_since.or(self.blocked_since).is_some()
            || jobs.any(|job| job.missing_since.is_some())
    }
}

impl<G> RunRecord<G> {
    pub(crate) fn attempt_folder(&self) -> AttemptFolder {
        self.folder.attempt(self.attempt.number)
    }

    /// Returns the folder that the current attempt's job was submitted with, which has its log.
    pub(crate) fn job_folder(&self) -> AttemptFolder {
        self.folder.attempt(self.attempt.submitted_for.unwrap_or(self.attempt.number))
    }

    /// Returns the current attempt as a backend sees it.
    pub(crate) fn backend_attempt(&self) -> Attempt<'_> {
        let folder = self.job_folder();
        Attempt {
            placement: &self.spec.placement,
            token: &self.attempt.token,
            since: to_system_time(self.attempt.since),
            jobs: self.attempt.jobs.iter().map(|job| job.id.clone()).collect(),
            log: folder.job_log(),
            folder: folder.0,
            name: self.spec.name.as_ref().map(AsRef::as_ref),
        }
    }

    /// Returns how the run ended, if it has.
    pub(crate) fn end(&self) -> Option<&RunEnd> {
        if let Lifecycle::Ended { end, .. } = &self.lifecycle { Some(end) } else { None }
    }

    pub(crate) fn is_sweep(&self) -> bool {
        matches!(self.role, Role::Sweep(_))
    }

    /// Returns `true` if we are ending the attempt, rather than it having ended by itself.
    pub(crate) fn is_cut_short(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Releasing { cut_short: Some(_), .. })
    }

    pub(crate) fn status(&self) -> Status {
        let end = self.end();
        Status {
            run: self.run.clone(),
            key: self.spec.key.clone(),
            profile: self.spec.profile.clone(),
            phase: match &self.lifecycle {
                Lifecycle::Submitting => Phase::Submitting,
                Lifecycle::Pending => Phase::Pending,
                Lifecycle::Active => Phase::Active,
                Lifecycle::Releasing { .. } => Phase::Releasing,
                Lifecycle::Ended { end, .. } => end.phase(),
            },
            reason: end.and_then(|end| end.reason),
            epoch: self.attempt.number,
            exit_code: end.and_then(|end| end.exit_code),
            stale: false,
            backend_id: self.attempt.main_job().map(|job| job.id.clone()),
            message: match (&self.lifecycle, &self.spec.after) {
                (Lifecycle::Submitting, _) => self.attempt.unanswered.clone(),
                (Lifecycle::Pending, _) if self.is_sweep() => None,
                (Lifecycle::Pending, Some(_)) if self.attempt.submissions == 0 => Some(format!(
                    "it waits for {}, and is submitted when it is next checked after that",
                    Vec::from_iter(self.spec.parents().map(RunId::as_str)).join(", ")
                )),
                _ => end.and_then(|end| end.message.clone()),
            },
            created: to_system_time(self.created),
            name: self.spec.name.clone(),
            tasks: if let Role::Sweep(sweep) = &self.role { Some(sweep.tasks) } else { None },
            requeued: self.attempt.was_requeued && matches!(self.lifecycle, Lifecycle::Pending),
            withheld_env: match end {
                Some(RunEnd { reason: None, exit_code: Some(1..), .. }) => {
                    self.spec.withheld_env.clone()
                }
                _ => Vec::new(),
            },
        }
    }
}

impl RunRecord {
    pub(crate) fn new(
        run: RunId,
        spec: StoredSpec,
        folder: RunFolder,
        program: PathBuf,
        attempt: AttemptRecord,
    ) -> Self {
        Self {
            run,
            created: attempt.since,
            attached: false,
            spec,
            program,
            folder,
            retries_used: 0,
            attempt,
            lifecycle: Lifecycle::Submitting,
            host: None,
            revision: 0,
            chain: 0,
            relaunches: 0,
            resumes_used: 0,
            past_attempts: Vec::new(),
            role: Role::Gang,
        }
    }

    /// Returns the runs that are this sweep's jobs. Any other run has none.
    pub(crate) fn sweep_jobs(&self) -> &[RunId] {
        if let Role::Sweep(sweep) = &self.role { &sweep.jobs } else { &[] }
    }

    pub(crate) fn as_sweep_job(&self) -> Option<&SweepJob> {
        if let Role::SweepJob(job) = &self.role { Some(job) } else { None }
    }

    /// Returns `true` if the scheduler can make this run's job wait for that of `parent`.
    pub(crate) fn can_queue_behind(&self, parent: &Self) -> bool {
        let (ours, theirs) = (&self.spec.placement, &parent.spec.placement);
        (&ours.backend, &ours.site) == (&theirs.backend, &theirs.site)
            && parent.attempt.main_job().is_some_and(|job| job.end.is_none())
            && !parent.release_has_begun()
    }

    /// Returns the request for a job of the current attempt, which waits for the parents' jobs.
    pub(crate) fn job_request<'a>(&'a self, parents: &'a [Self]) -> JobRequest<'a> {
        let (attempt, gang) = (self.backend_attempt(), &self.spec.gang);
        JobRequest {
            nodes: gang.nodes,
            procs_per_node: gang.plan.procs_per_node(),
            name: attempt.name,
            time_limit: gang.requested_time(),
            program: &self.program,
            job_args: job_args(&self.attempt_folder()),
            log: attempt.log.clone(),
            after: parents.first().map(Self::backend_attempt),
            also_after: parents.iter().skip(1).map(Self::backend_attempt).collect(),
            attempt,
        }
    }

    /// Returns `true` once the release of the current attempt has begun.
    pub(crate) fn release_has_begun(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Releasing { .. } | Lifecycle::Ended { .. })
    }

    /// Returns `true` if the release has begun, and nobody asked for that. A job that starts late
    /// can still make it unnecessary.
    pub(crate) fn is_releasing_for_want_of_a_job(&self) -> bool {
        let Lifecycle::Releasing { cut_short, .. } = &self.lifecycle else { return false };
        let is_refusal =
            |end: &RunEnd| matches!(end.reason, Some(Reason::Rejected | Reason::Unschedulable));
        cut_short.as_ref().is_none_or(is_refusal)
    }

    /// Returns `true` if no job has ever been requested for the run.
    pub(crate) fn is_new(&self) -> bool {
        self.attempt.number == 0 && self.attempt.submissions == 0
    }

    pub(crate) fn allowance(&self) -> Allowance {
        Allowance {
            retries: self.spec.retries.saturating_sub(self.retries_used),
            resumes: self.spec.gang.resumes.saturating_sub(self.resumes_used),
            relaunches: MAX_RELAUNCHES.saturating_sub(self.relaunches),
            is_sweep_job: self.as_sweep_job().is_some(),
        }
    }

    /// Returns `true` if the job may start the next attempt by itself. One that the first release
    /// submitted never does.
    pub(crate) fn may_continue_in_job(&self) -> bool {
        !self.attached && self.spec.gang.stop_grace.is_some() && self.allowance().has_any()
    }

    /// Replaces the current attempt, which ended for `reason`, and uses up the count for `cause`.
    pub(crate) fn begin_attempt(
        &mut self,
        next: AttemptRecord,
        cause: NewAttemptCause,
        reason: Option<Reason>,
    ) {
        let past = std::mem::replace(&mut self.attempt, next);
        let job = past.main_job().map(|job| job.id.clone());
        self.past_attempts.push(PastAttempt { number: past.number, job, reason });
        match cause {
            NewAttemptCause::Retry => self.retries_used += 1,
            NewAttemptCause::Resume => self.resumes_used += 1,
            NewAttemptCause::Relaunch => self.relaunches += 1,
            NewAttemptCause::TooEarly => {}
        }
        let has_started = matches!(cause, NewAttemptCause::Retry | NewAttemptCause::Resume);
        if has_started && self.as_sweep_job().is_some() {
            self.relaunches = 0;
        }
    }

    /// Begins the release, unless it has begun.
    pub(crate) fn begin_release(&mut self, cut_short: Option<RunEnd>, now: Millis) {
        let was_stopped = self.attempt.result == Some(AttemptResult::Gang(Outcome::Stopped));
        match &mut self.lifecycle {
            // A stopped gang's result file can be read before its controller has said why it stopped.
            Lifecycle::Releasing { cut_short: reason @ None, .. } if was_stopped => {
                *reason = cut_short;
            }
            Lifecycle::Releasing { .. } | Lifecycle::Ended { .. } => {}
            _ => self.lifecycle = Lifecycle::Releasing { since: now, cut_short },
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;

    use super::*;

    /// A run with one retry, whose job 7 is pending.
    pub(crate) fn pending() -> RunRecord {
        let seconds = |secs: u64| json!({ "secs": secs, "nanos": 0 });
        let gang = json!({
            "plan": gang_run::Plan::builder(["true"]).chdir("/").build().unwrap(),
            "nodes": 1, "gang_timeout": seconds(300), "grace": seconds(120),
            "ports": { "start": 0, "end": 0 }, "has_secrets": false, "stop_grace": seconds(30),
        });
        let spec = json!({
            "profile": "p", "placement": { "backend": "test", "settings": null },
            "gang": gang, "retries": 1, "identity": "",
        });
        let mut record = RunRecord::new(
            "run".parse().unwrap(),
            serde_json::from_value(spec).unwrap(),
            RunFolder("/work/runs/run".into()),
            "/worker".into(),
            AttemptRecord::new(0, 0, 0),
        );
        record.attempt.submissions = 1;
        record.attempt.job(&"7".parse().unwrap());
        record.lifecycle = Lifecycle::Pending;
        record
    }

    #[test]
    fn a_late_reason_to_stop_explains_a_stopped_gang_and_no_other_result() {
        for (outcome, is_cut_short) in [(Outcome::Stopped, true), (rank_failed(7, None), false)] {
            let mut record = pending();
            record.attempt.result = Some(AttemptResult::Gang(outcome));
            record.begin_release(None, 1);
            record.begin_release(Some(RunEnd::because(Reason::UserCancelled)), 2);
            assert_eq!(record.is_cut_short(), is_cut_short);
        }
    }

    pub(crate) fn rank_failed(exit_code: u8, signal: Option<u8>) -> Outcome {
        let fields = json!({ "outcome": "rank_failed", "rank": 0, "exit_code": exit_code, "signal": signal });
        serde_json::from_value(fields).unwrap()
    }
}
