//! What a job is told about its attempt.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use task_sweep::SweepFolder;

use super::continuation::Allowance;
use super::paths::{AttemptFolder, RunFolder};
use super::result::{AttemptFiles, NewAttemptCause};
use super::spec::{GangSpec, SoftLimits};
use super::sweep::SweepJob;
use crate::id::RunId;

/// The first argument of a worker program that is to act as a job.
pub(crate) const JOB_MARKER: &str = "__openai4s-job";

pub(crate) fn job_args(folder: &AttemptFolder) -> Vec<OsString> {
    vec![JOB_MARKER.into(), folder.0.clone().into()]
}

/// The job's instructions. The worker program that reads them was staged with the run, and so may
/// be older than the program that writes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobManifest {
    pub(crate) run: RunId,
    pub(crate) epoch: u64,
    pub(crate) folder: RunFolder,
    pub(crate) gang: GangSpec,
    /// Whether the job hosts the gang itself.
    pub(crate) detached: bool,
    /// A host on the nodes' network. The gate listens on the address that routes to it.
    pub(crate) landmark: Option<String>,
    pub(crate) rank_variable: String,
    /// An attempt of another run, which must have completed.
    pub(crate) after: Option<AttemptFolder>,
    #[serde(default)]
    pub(crate) also_after: Vec<AttemptFolder>,
    #[serde(rename = "may_retry")]
    pub(crate) for_first_release: ForFirstRelease,
    #[serde(default)]
    pub(crate) allowance: Allowance,
    #[serde(default)]
    pub(crate) requeue_command: Option<Vec<String>>,
    /// Whether the nodes may be different machines, which cannot dial a loopback address.
    #[serde(default)]
    pub(crate) spans_hosts: bool,
    /// The resource limits of the process that submits the job.
    #[serde(default)]
    pub(crate) submitter_limits: SoftLimits,
    #[serde(default)]
    pub(crate) time_limit_query: Option<TimeLimitQuery>,
    #[serde(default)]
    pub(crate) sweep_job: Option<SweepJob>,
    /// Sweeps whose tasks must all have completed.
    #[serde(default)]
    pub(crate) after_sweeps: Vec<SweepFolder>,
}

impl JobManifest {
    pub(crate) fn attempt_folder(&self) -> AttemptFolder {
        self.folder.attempt(self.epoch)
    }

    /// Returns the cause of the attempt that may follow this one, given this one's files.
    pub(crate) fn next_cause(&self, files: &AttemptFiles) -> Option<NewAttemptCause> {
        self.allowance.next_attempt(files.result.as_ref(), files.interruption, files)
    }

    /// Returns the manifest of the attempt that follows this one for `cause`, if one may.
    pub(crate) fn following(&self, cause: NewAttemptCause) -> Option<Self> {
        Some(Self {
            epoch: self.epoch.checked_add(1)?,
            allowance: self.allowance.after(cause)?,
            ..self.clone()
        })
    }
}

/// What only a worker program of the first release reads. Later ones read the allowance.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum ForFirstRelease {
    MayRetry(bool),
    /// That program ignores fields that it does not know. Given text here, it runs nothing, and
    /// quotes the text in its error.
    Refusal(String),
}

impl ForFirstRelease {
    pub(crate) fn new(
        gang: &GangSpec,
        has_new_kind_of_parents: bool,
        allowance: Allowance,
    ) -> Self {
        let has_new_option = gang.resumes > 0 || gang.restarts > 0 || gang.hang_timeout.is_some();
        if has_new_option || has_new_kind_of_parents {
            Self::Refusal("the worker program is too old for this run; name a newer one".into())
        } else {
            Self::MayRetry(allowance.has_any())
        }
    }
}

/// How the job learns the scheduler's time limit for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TimeLimitQuery {
    pub(crate) command: Vec<String>,
    pub(crate) interval: Duration,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::tests::pending;

    #[test]
    fn no_attempt_follows_the_one_with_the_highest_number() {
        let record = pending();
        let manifest = |epoch: u64| -> JobManifest {
            let fields = serde_json::json!({
                "run": record.run, "epoch": epoch, "folder": "/run", "gang": record.spec.gang,
                "detached": true, "rank_variable": "RANK", "may_retry": false,
            });
            serde_json::from_value(fields).unwrap()
        };
        let next = |epoch| manifest(epoch).following(NewAttemptCause::TooEarly).map(|it| it.epoch);
        assert_eq!([next(0), next(u64::MAX)], [Some(1), None]);
    }

    #[test]
    fn the_first_release_can_read_only_what_it_would_honour() {
        let gang = pending().spec.gang;
        let as_it_reads = |gang: &GangSpec, parents| {
            let field = ForFirstRelease::new(gang, parents, Allowance::default());
            serde_json::to_value(field).unwrap().as_bool()
        };
        assert_eq!(as_it_reads(&gang, false), Some(false));
        assert_eq!(as_it_reads(&gang, true), None);
        assert_eq!(as_it_reads(&GangSpec { resumes: 1, ..gang }, false), None);
    }
}
