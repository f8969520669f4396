//! What the journal knows about one run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::order::StoredSpec;
use crate::model::verdict::RunEnd;
use crate::store::system::{Millis, to_system_time};
use crate::store::work_folder::{AttemptFolder, AttemptResult, RunFolder};
use crate::{Attempt, JobEnd, JobId, Phase, RunId, Status};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub(crate) run: RunId,
    pub(crate) created: Millis,
    pub(crate) attached: bool,
    pub(crate) terms: StoredSpec,
    pub(crate) program: PathBuf,
    pub(crate) folder: RunFolder,
    pub(crate) retries_used: u32,
    pub(crate) epoch: AttemptRecord,
    pub(crate) stage: Lifecycle,
}

/// The current attempt. An earlier one was wholly released before this one began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct AttemptRecord {
    pub(crate) number: u64,
    pub(crate) token: String,
    pub(crate) since: Millis,
    /// How many submissions may have made a job. It rises before each is sent.
    pub(crate) asked: u32,
    /// What was said in place of an answer to the last submission.
    pub(crate) unanswered: Option<String>,
    pub(crate) jobs: Vec<KnownJob>,
    /// The job that claimed the attempt.
    pub(crate) winner: Option<JobId>,
    pub(crate) report: Option<AttemptResult>,
    /// Since when lookups have found fewer jobs than were asked for.
    pub(crate) missing_since: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KnownJob {
    pub(crate) id: JobId,
    pub(crate) end: Option<JobEnd>,
    /// Since when lookups have missed it.
    pub(crate) missing_since: Option<Millis>,
    /// Whether we asked for its end, so that "cancelled" says nothing about the run.
    pub(crate) cancelled_by_us: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lifecycle {
    Submitting,
    Pending,
    Active,
    /// `cut_short` is our reason for ending the attempt, if it did not end by itself.
    Releasing {
        since: Millis,
        cut_short: Option<RunEnd>,
    },
    Ended {
        at: Millis,
        verdict: RunEnd,
    },
}

impl AttemptRecord {
    pub(crate) fn new(number: u64, random: u128, now: Millis) -> Self {
        Self {
            number,
            token: format!("tok_{random:032x}"),
            since: now,
            asked: 0,
            unanswered: None,
            jobs: Vec::new(),
            winner: None,
            report: None,
            missing_since: None,
        }
    }

    /// The entry for a job, which is added if it is new.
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

    /// The job that speaks for the attempt: the winner, or until there is one, the likeliest.
    pub(crate) fn main_job(&self) -> Option<&KnownJob> {
        let winner = self.jobs.iter().find(|job| Some(&job.id) == self.winner.as_ref());
        winner.or_else(|| self.jobs.iter().find(|job| job.end.is_none())).or(self.jobs.first())
    }
}

impl RunRecord {
    pub(crate) fn attempt_folder(&self) -> AttemptFolder {
        self.folder.attempt(self.epoch.number)
    }

    pub(crate) fn attempt(&self) -> Attempt<'_> {
        Attempt {
            placement: &self.terms.placement,
            token: &self.epoch.token,
            since: to_system_time(self.epoch.since),
            jobs: self.epoch.jobs.iter().map(|job| job.id.clone()).collect(),
            folder: self.attempt_folder().0,
            log: self.attempt_folder().job_log(),
            name: self.terms.name.as_ref().map(AsRef::as_ref),
        }
    }

    pub(crate) fn verdict(&self) -> Option<&RunEnd> {
        if let Lifecycle::Ended { verdict, .. } = &self.stage { Some(verdict) } else { None }
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.stage, Lifecycle::Releasing { .. } | Lifecycle::Ended { .. })
    }

    pub(crate) fn has_retries_left(&self) -> bool {
        self.retries_used < self.terms.retries
    }

    /// Begins the release, unless it has begun.
    pub(crate) fn begin_release(&mut self, cut_short: Option<RunEnd>, now: Millis) {
        if !self.is_over() {
            self.stage = Lifecycle::Releasing { since: now, cut_short };
        }
    }

    pub(crate) fn status(&self) -> Status {
        let verdict = self.verdict();
        Status {
            run: self.run.clone(),
            key: self.terms.key.clone(),
            profile: self.terms.profile.clone(),
            phase: match &self.stage {
                Lifecycle::Submitting => Phase::Submitting,
                Lifecycle::Pending => Phase::Pending,
                Lifecycle::Active => Phase::Active,
                Lifecycle::Releasing { .. } => Phase::Releasing,
                Lifecycle::Ended { verdict, .. } => verdict.phase(),
            },
            reason: verdict.and_then(|verdict| verdict.reason),
            epoch: self.epoch.number,
            exit_code: verdict.and_then(|verdict| verdict.exit_code),
            stale: false,
            backend_id: self.epoch.main_job().map(|job| job.id.clone()),
            message: match (&self.stage, &self.terms.after) {
                (Lifecycle::Submitting, _) => self.epoch.unanswered.clone(),
                (Lifecycle::Pending, Some(after)) if self.epoch.asked == 0 => Some(format!(
                    "waits for {after}, and then for a `status` or `wait` to submit it"
                )),
                _ => verdict.and_then(|verdict| verdict.message.clone()),
            },
            created: to_system_time(self.created),
            name: self.terms.name.clone(),
            withheld_env: match verdict {
                Some(RunEnd { reason: None, exit_code: Some(1..), .. }) => {
                    self.terms.withheld_env.clone()
                }
                _ => Vec::new(),
            },
        }
    }
}
