//! Queries for squeue, sacct, sinfo and scontrol.

use std::fmt;
use std::time::Duration;

use crate::cancel::MAX_IDS;
use crate::counts::MAX_TIME;
use crate::env::ToolEnv;
use crate::error::{SpecError, require, require_consistent};
use crate::ids::{ClusterName, JobName, JobRef};
use crate::invocation::{Invocation, Tool};
use crate::text::is_plain;

/// Past this many names a filter costs Slurm more than it saves, so all the user's jobs are listed.
const MAX_NAMES: usize = 100;

/// A random string, which no job's name, comment or output can contain on purpose. It ends each
/// field of [`Columns`], and the tasks of a [step](crate::StepSpec::srun) print it when they start.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "delimiter")]
pub struct Marker(String);

impl Marker {
    /// Creates a marker from 64 random bits. Draw new bits for each call.
    #[must_use]
    pub fn new(random: u64) -> Self {
        // A leading digit would be read as a width. The first byte occurs only once, so no text
        // before a marker can overlap it.
        Self(format!("~{random:016x}"))
    }

    /// Returns the marker's text.
    #[must_use]
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The fields that a query prints, without truncation.
///
/// The delimiter ends every field, including the last. The first row is a header, so there is
/// output even if no job matches. Times are in seconds since 1970.
///
/// The delimiter is random because Slurm escapes nothing: with a known one, a job's comment could
/// forge a row.
///
/// ```
/// use slurm_argv::{Columns, Marker, QueueQuery, ToolEnv};
/// use std::hash::{BuildHasher, RandomState};
///
/// let end = Marker::new(RandomState::new().hash_one(()));
/// let query = QueueQuery::new(Columns::new(["JobID", "State"], end.clone())?);
/// // It prints `JOBID{end}STATE{end}`, and then lines such as `12{end}RUNNING{end}`.
/// let squeue = query.squeue(&ToolEnv::new(std::env::vars_os()));
/// assert!(squeue.args().contains(&format!("--Format=JobID:{end},State:{end}").into()));
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns {
    names: Vec<String>,
    delimiter: Marker,
}

impl Columns {
    /// Selects fields by the names that `sacct --format`, `squeue --Format` or `sinfo --Format`
    /// accepts.
    ///
    /// # Errors
    /// If there are no names or more than 200, or a name has a width or other punctuation.
    pub fn new(
        names: impl IntoIterator<Item = impl AsRef<str>>,
        delimiter: Marker,
    ) -> Result<Self, SpecError> {
        let names: Vec<String> = names.into_iter().take(201).map(|n| n.as_ref().into()).collect();
        let ok = (1..=200).contains(&names.len()) && names.iter().all(|n| is_plain(n, 64, b"_-"));
        require(ok, "columns", "give 1 to 200 field names, without widths")?;
        Ok(Self { names, delimiter })
    }

    fn with_suffixes(&self) -> String {
        join(self.names.iter().map(|name| format!("{name}:{}", self.delimiter)))
    }
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

fn name_filter<'a>(names: impl IntoIterator<Item = &'a JobName>) -> Option<String> {
    let names: Vec<_> = names.into_iter().take(MAX_NAMES + 1).collect();
    (1..=MAX_NAMES).contains(&names.len()).then(|| join(names))
}

/// A call to squeue that lists the caller's jobs in every partition and state, including finished
/// jobs. See [`Columns`] for an example.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct QueueQuery {
    columns: Columns,
    names: Option<String>,
    cluster: Option<ClusterName>,
    is_sorted_by_id: bool,
}

impl QueueQuery {
    /// Creates a query for all of the caller's jobs.
    pub fn new(columns: Columns) -> Self {
        Self { columns, names: None, cluster: None, is_sorted_by_id: false }
    }

    /// Queries `cluster` in place of the default cluster.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Lets squeue omit jobs with other names. You must still compare the names yourself, because
    /// Slurm ignores case, and no filter is sent for more than 100 names.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a JobName>) -> Self {
        self.names = name_filter(names);
        self
    }

    /// Lists the jobs in the order of their ids. That takes squeue less time than its default order,
    /// which is by partition, state and priority.
    pub fn sorted_by_id(self) -> Self {
        Self { is_sorted_by_id: true, ..self }
    }

    /// Returns the call to squeue.
    pub fn squeue(&self, env: &ToolEnv) -> Invocation {
        let mut call = Invocation::query(Tool::Squeue, env, self.cluster.as_ref());
        ["me", "all", "states=all"].into_iter().for_each(|flag| call.flag(flag));
        call.option_if_some("name", self.names.as_ref());
        call.option_if_some("sort", self.is_sorted_by_id.then_some("i"));
        call.option("Format", self.columns.with_suffixes());
        call
    }
}

/// A call to sacct that lists jobs without their steps. A requeued job has a row for each time it
/// ran.
///
/// ```
/// use slurm_argv::{AccountingQuery, Columns, Marker, ToolEnv};
/// use std::time::Duration;
///
/// let columns = Columns::new(["JobID", "State"], Marker::new(0x5eed))?;
/// let query = AccountingQuery::recent(columns, Duration::from_secs(3600));
/// assert!(query.sacct(&ToolEnv::default()).args().contains(&"--starttime=now-3600".into()));
/// # Ok::<(), slurm_argv::SpecError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct AccountingQuery {
    columns: Columns,
    uid: Option<u32>,
    cluster: Option<ClusterName>,
    names: Option<String>,
    scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Scope {
    Last(Duration),
    Jobs { numbers: String, cluster: Option<ClusterName> },
}

impl AccountingQuery {
    /// Creates a query for the jobs that waited, ran or ended in the last `window`, which is
    /// limited to ten years. A site may refuse a long window.
    pub fn recent(columns: Columns, window: Duration) -> Self {
        Self::new(columns, Scope::Last(window.clamp(Duration::from_secs(1), MAX_TIME)))
    }

    /// Creates a query for every task and component of these jobs, however old they are. Slurm
    /// reuses ids, so check that each row is the job that you mean.
    ///
    /// # Errors
    /// If there is no job, there are over 10,000, or they are on different clusters.
    pub fn jobs<'a>(
        columns: Columns,
        jobs: impl IntoIterator<Item = &'a JobRef>,
    ) -> Result<Self, SpecError> {
        let jobs: Vec<&JobRef> = jobs.into_iter().take(MAX_IDS + 1).collect();
        require((1..=MAX_IDS).contains(&jobs.len()), "list of jobs", "name 1 to 10,000")?;
        let cluster = jobs.first().and_then(|job| job.cluster());
        let together = jobs.iter().all(|job| job.cluster() == cluster);
        require_consistent(
            together,
            "the jobs are on different clusters; query each cluster separately",
        )?;
        // By number alone, because sacct has no row for an array's task that is still pending.
        let numbers = join(jobs.iter().map(|job| job.number()));
        Ok(Self::new(columns, Scope::Jobs { numbers, cluster: cluster.cloned() }))
    }

    fn new(columns: Columns, scope: Scope) -> Self {
        Self { columns, uid: None, cluster: None, names: None, scope }
    }

    /// Limits the query to one user's jobs. Without this, root may see everyone's jobs, and so may
    /// any user who asks by [`jobs`](Self::jobs).
    pub fn uid(self, uid: u32) -> Self {
        Self { uid: Some(uid), ..self }
    }

    /// Queries `cluster` in place of the default cluster, unless the jobs' ids name a cluster.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Lets sacct leave out jobs with other names, as [`QueueQuery::names`] does.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a JobName>) -> Self {
        self.names = name_filter(names);
        self
    }

    /// Returns the call to sacct.
    pub fn sacct(&self, env: &ToolEnv) -> Invocation {
        let named = match &self.scope {
            Scope::Jobs { cluster, .. } => cluster.as_ref(),
            Scope::Last(_) => None,
        };
        let mut call = Invocation::query(Tool::Sacct, env, named.or(self.cluster.as_ref()));
        let flags = ["parsable", "allocations", "duplicates"];
        flags.into_iter().for_each(|flag| call.flag(flag));
        call.option_if_some("uid", self.uid);
        call.option_if_some("name", self.names.as_ref());
        match &self.scope {
            Scope::Jobs { numbers, .. } => call.option("jobs", numbers),
            Scope::Last(window) => {
                // Relative times need no time zone. The end allows for a controller's fast clock.
                call.option("starttime", format!("now-{}", window.as_secs()));
                call.option("endtime", "now+60");
                // Without states, sacct omits jobs that were cancelled before they were eligible.
                call.option("state", "PD,R,S,CD,CA,F,TO,NF,PR,BF,DL,OOM,RQ");
            }
        }
        call.option_if_some("delimiter", Some(&self.columns.delimiter));
        call.option("format", join(&self.columns.names));
        call
    }
}

/// A call to sinfo that prints one row for each node of each partition that the caller may use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NodeQuery {
    columns: Columns,
    cluster: Option<ClusterName>,
    hidden: bool,
}

impl NodeQuery {
    /// Creates a query for all of those nodes.
    pub fn new(columns: Columns) -> Self {
        Self { columns, cluster: None, hidden: false }
    }

    /// Also lists the partitions that are hidden, or closed to the caller's group.
    pub fn with_hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// Queries `cluster` in place of the default cluster.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Returns the call to sinfo.
    pub fn sinfo(&self, env: &ToolEnv) -> Invocation {
        let mut call = Invocation::query(Tool::Sinfo, env, self.cluster.as_ref());
        ["Node", "exact", "noconvert"].into_iter().for_each(|flag| call.flag(flag));
        if self.hidden {
            call.flag("all");
        }
        call.option("Format", self.columns.with_suffixes());
        call
    }
}

/// A call to `scontrol show`, which prints `Key=value` records.
///
/// ```
/// let call = slurm_argv::Show::partitions().scontrol(&Default::default());
/// assert_eq!(call.to_string(), "scontrol show partition");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Show {
    entity: &'static str,
    job: Option<JobRef>,
    cluster: Option<ClusterName>,
}

impl Show {
    /// Shows the cluster's settings, as `Key = value` lines.
    pub fn config() -> Self {
        Self::all("config")
    }

    /// Shows the partitions.
    pub fn partitions() -> Self {
        Self::all("partition")
    }

    /// Shows the nodes.
    pub fn nodes() -> Self {
        Self::all("node")
    }

    /// Shows one job. Free text such as the comment is not escaped, so do not base decisions on
    /// this output.
    pub fn job(job: JobRef) -> Self {
        Self { job: Some(job), ..Self::all("job") }
    }

    fn all(entity: &'static str) -> Self {
        Self { entity, job: None, cluster: None }
    }

    /// Queries `cluster` in place of the default cluster, unless the job's id names a cluster.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Returns the call to scontrol.
    pub fn scontrol(&self, env: &ToolEnv) -> Invocation {
        let cluster = self.job.as_ref().and_then(JobRef::cluster).or(self.cluster.as_ref());
        let mut call = Invocation::query(Tool::Scontrol, env, cluster);
        call.args.extend(["show", self.entity].map(Into::into));
        call.args.extend(self.job.as_ref().map(|job| job.local().into()));
        call
    }
}
