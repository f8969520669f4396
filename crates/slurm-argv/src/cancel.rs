//! scancel: ending jobs, and signalling them.

use std::fmt;

use crate::env::ToolEnv;
use crate::error::{SpecError, require};
use crate::ids::JobRef;
use crate::invocation::{Invocation, Tool};
use crate::text::impl_validated_serde;

/// The most ids in one call, which keeps a list within Linux's limit on one argument.
pub(crate) const MAX_IDS: usize = 10_000;

/// A signal that Slurm knows by name. Signals are sent by name because their numbers differ between
/// machines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "UPPERCASE"))]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`.
    Hup,
    /// `SIGINT`.
    Int,
    /// `SIGQUIT`.
    Quit,
    /// `SIGKILL`.
    Kill,
    /// `SIGTERM`.
    Term,
    /// `SIGUSR1`.
    Usr1,
    /// `SIGUSR2`.
    Usr2,
    /// `SIGURG`.
    Urg,
    /// `SIGCONT`.
    Cont,
    /// `SIGSTOP`.
    Stop,
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_uppercase())
    }
}

/// The processes of a job that receive a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Recipients {
    /// The tasks that srun started.
    Steps,
    /// The batch script's own process.
    Script,
}

/// One or more jobs to cancel or signal.
///
/// ```
/// use slurm_argv::{Targets, ToolEnv};
///
/// let jobs = Targets::new(["12".parse()?, "13_4".parse()?])?;
/// let calls = jobs.cancel(&ToolEnv::default());
/// assert_eq!(calls[0].to_string(), "scancel --quiet 12 13_4");
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Targets(Vec<JobRef>);
impl_validated_serde!(Targets, Vec<JobRef>, |targets| &targets.0, Self::new);

impl From<JobRef> for Targets {
    fn from(job: JobRef) -> Self {
        Self(vec![job])
    }
}

impl Targets {
    /// Creates a list of jobs, which may be on different clusters.
    ///
    /// # Errors
    /// If `jobs` is empty, because scancel would then act on all of the user's jobs.
    pub fn new(jobs: impl IntoIterator<Item = JobRef>) -> Result<Self, SpecError> {
        let mut jobs: Vec<JobRef> = jobs.into_iter().collect();
        require(!jobs.is_empty(), "list of jobs", "name at least one")?;
        jobs.sort_unstable();
        jobs.dedup();
        Ok(Self(jobs))
    }

    /// Returns the scancel calls that end the jobs: one for each cluster and each 10,000 jobs. A
    /// call also succeeds for a job that has ended or is unknown.
    #[must_use]
    pub fn cancel(&self, env: &ToolEnv) -> Vec<Invocation> {
        self.calls(env, |_| ())
    }

    /// Returns the scancel calls that send a signal to the jobs.
    #[must_use]
    pub fn signal(&self, env: &ToolEnv, signal: Signal, to: Recipients) -> Vec<Invocation> {
        self.calls(env, |call| {
            call.option_if_some("signal", Some(signal));
            if to == Recipients::Script {
                call.flag("batch");
            }
        })
    }

    fn calls(&self, env: &ToolEnv, options: impl Fn(&mut Invocation)) -> Vec<Invocation> {
        let by_cluster = self.0.chunk_by(|a, b| a.cluster() == b.cluster());
        let call = |jobs: &[JobRef]| {
            let mut call =
                Invocation::new(Tool::Scancel, env, jobs.first().and_then(JobRef::cluster));
            // No filter such as --me: with one, 22.05 fails on a job that it has forgotten, and
            // cancels all of an array's pending tasks when given one of them.
            call.flag("quiet");
            options(&mut call);
            call.args.extend(jobs.iter().map(|job| job.local().into()));
            call
        };
        by_cluster.flat_map(|jobs| jobs.chunks(MAX_IDS)).map(call).collect()
    }
}
