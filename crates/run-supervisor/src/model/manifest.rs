//! What a job is told about its attempt.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::paths::{AttemptFolder, RunFolder};
use super::spec::{GangSpec, SoftLimits};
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
    pub(crate) may_retry: bool,
    /// Whether the nodes may be different machines, which cannot dial a loopback address.
    #[serde(default)]
    pub(crate) spans_hosts: bool,
    /// The resource limits of the process that submits the job.
    #[serde(default)]
    pub(crate) submitter_limits: SoftLimits,
    #[serde(default)]
    pub(crate) time_limit_query: Option<TimeLimitQuery>,
}

/// How the job learns the scheduler's time limit for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TimeLimitQuery {
    pub(crate) command: Vec<String>,
    pub(crate) interval: Duration,
}
