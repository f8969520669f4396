//! What a run was asked to do, in the form that is stored. Fields may only be added, with defaults.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use gang_run::Plan;
use serde::{Deserialize, Serialize};

use super::placement::SharedPlacement;
use crate::id::{Key, RunId, RunName};

/// The same as Slurm's usual `KillWait` and torchrun's shutdown timeout.
pub(crate) const DEFAULT_STOP_GRACE: Duration = Duration::from_secs(30);

/// The limit for each of retries, resumes and restarts.
pub(crate) const MAX_REPEATS: u32 = 1000;

/// A process's soft resource limits, in a fixed order. `None` is unlimited.
pub(crate) type SoftLimits = Vec<Option<u64>>;

/// What the gang is to do, and within which times. Both the journal and the job hold a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GangSpec {
    pub(crate) plan: Plan,
    pub(crate) nodes: NonZeroU32,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) warn_before: Option<Duration>,
    pub(crate) gang_timeout: Duration,
    /// How long a worker goes on without its controller.
    #[serde(rename = "grace")]
    pub(crate) controller_grace: Duration,
    pub(crate) ports: RangeInclusive<u16>,
    pub(crate) has_secrets: bool,
    /// The caller's. A scheduler would pass on that of whichever process submits a later attempt.
    pub(crate) umask: Option<u32>,
    /// The time between `SIGTERM` and `SIGKILL`. It is `None` in a run of the first release, whose
    /// job does not look for a request to stop.
    #[serde(default)]
    pub(crate) stop_grace: Option<Duration>,
    #[serde(default)]
    pub(crate) max_time_limit: Option<Duration>,
    /// The caller's, for the same reason as `umask`.
    #[serde(default)]
    pub(crate) resource_limits: SoftLimits,
    /// How many new attempts may follow the time limit, exit code 75 or a requeue.
    #[serde(default)]
    pub(crate) resumes: u32,
    /// How many times one attempt may start its ranks again after a failure or a hang.
    #[serde(default)]
    pub(crate) restarts: u32,
    #[serde(default)]
    pub(crate) hang_timeout: Option<Duration>,
}

/// The part of an order that the journal keeps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredSpec<G = GangSpec> {
    pub(crate) profile: String,
    pub(crate) placement: SharedPlacement,
    pub(crate) gang: G,
    pub(crate) retries: u32,
    pub(crate) key: Option<Key>,
    /// The digest that a repeat of the key must match.
    pub(crate) identity: String,
    /// The first of the runs to wait for.
    pub(crate) after: Option<RunId>,
    /// The other runs to wait for. It is empty if `after` is `None`.
    #[serde(default)]
    pub(crate) also_after: Vec<RunId>,
    #[serde(default)]
    pub(crate) name: Option<RunName>,
    #[serde(default)]
    pub(crate) withheld_env: Vec<String>,
    /// `None` waits for ever.
    #[serde(default = "default_unschedulable_after")]
    pub(crate) unschedulable_after: Option<Duration>,
    /// The copy that the plan's folder is in.
    #[serde(default)]
    pub(crate) snapshot: Option<PathBuf>,
    /// The secrets that a rerun must be given. The first release did not record them.
    #[serde(default)]
    pub(crate) secret_names: Vec<String>,
    /// The worker program that the order named in place of the supervisor's.
    #[serde(default)]
    pub(crate) worker_program: Option<PathBuf>,
    /// What each node was asked for. Only the figures for efficiency use these two.
    #[serde(default)]
    pub(crate) node_cpus: Option<NonZeroU32>,
    #[serde(default)]
    pub(crate) node_memory_mb: Option<NonZeroU64>,
    /// How many words at the start of the plan's command are a wrapper, and not the user's.
    #[serde(default)]
    pub(crate) wrapper_words: usize,
}

impl<G> StoredSpec<G> {
    /// Returns every run that this one waits for, each once.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &RunId> {
        self.after.iter().chain(&self.also_after)
    }
}

#[expect(clippy::unnecessary_wraps, reason = "serde needs the field's type")]
pub(crate) fn default_unschedulable_after() -> Option<Duration> {
    Some(Duration::from_secs(600))
}
