//! Questions to squeue, sacct, sinfo and scontrol.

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

/// Text that nobody can know beforehand, so that no job's name, comment or output holds it. It ends
/// the fields of [`Columns`], and announces the tasks of a [step](crate::StepSpec::srun).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker(String);

impl Marker {
    /// A marker made of 64 bits that you draw at random, anew for each call.
    #[must_use]
    pub fn new(random: u64) -> Self {
        // A leading digit would be read as a width. The first byte occurs only once, so no text
        // before a marker can overlap it.
        Self(format!("~{random:016x}"))
    }

    /// The marker's text.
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

/// The fields that a query prints, uncut. The delimiter ends every field, the last too. The first
/// row is a header, which shows that the tool answered even when there is no other. Times are in
/// seconds since 1970.
///
/// Slurm escapes nothing, so with a known delimiter a job's comment could forge a row.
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
    /// Fields by the names that `sacct --format`, `squeue --Format` or `sinfo --Format` takes.
    ///
    /// # Errors
    /// If there is no name, there are over 200, or one is not a bare name.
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

/// squeue, for the caller's jobs in every partition and state, finished ones included.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct QueueQuery {
    columns: Columns,
    names: Option<String>,
    cluster: Option<ClusterName>,
}

impl QueueQuery {
    /// Every job of the caller's.
    pub fn new(columns: Columns) -> Self {
        Self { columns, names: None, cluster: None }
    }

    /// Asks another cluster than the default one.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Lets squeue leave out jobs with other names. Compare names yourself: Slurm ignores case,
    /// and for over 100 names nothing is left out.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a JobName>) -> Self {
        self.names = name_filter(names);
        self
    }

    /// The call to squeue.
    pub fn squeue(&self, env: &ToolEnv) -> Invocation {
        let mut call = Invocation::query(Tool::Squeue, env, self.cluster.as_ref());
        ["me", "all", "states=all"].into_iter().for_each(|flag| call.flag(flag));
        call.option_if_some("name", self.names.as_ref());
        call.option("Format", self.columns.with_suffixes());
        call
    }
}

/// sacct, for jobs without their steps. A requeued job has a row for each attempt.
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
    /// The jobs that waited, ran or ended in the last `window`, which is cut to ten years. Sites
    /// may refuse a wide one.
    pub fn recent(columns: Columns, window: Duration) -> Self {
        Self::new(columns, Scope::Last(window.clamp(Duration::from_secs(1), MAX_TIME)))
    }

    /// Every task and component of these jobs, however old. Ids are reused, so check the rows.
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
        require_consistent(together, "the jobs are on different clusters; ask each cluster apart")?;
        // By number alone, because sacct has no row for an array's task that is still pending.
        let numbers = join(jobs.iter().map(|job| job.number()));
        Ok(Self::new(columns, Scope::Jobs { numbers, cluster: cluster.cloned() }))
    }

    fn new(columns: Columns, scope: Scope) -> Self {
        Self { columns, uid: None, cluster: None, names: None, scope }
    }

    /// Keeps to one user's jobs. Without it, sacct may show anybody's to root, and for
    /// [`jobs`](Self::jobs) to everyone.
    pub fn uid(self, uid: u32) -> Self {
        Self { uid: Some(uid), ..self }
    }

    /// Asks another cluster than the default one, unless the jobs' ids name theirs.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Lets sacct leave out jobs with other names, as [`QueueQuery::names`] does.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a JobName>) -> Self {
        self.names = name_filter(names);
        self
    }

    /// The call to sacct.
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

/// sinfo, with one row for each node of each partition that the caller may use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NodeQuery {
    columns: Columns,
    cluster: Option<ClusterName>,
    hidden: bool,
}

impl NodeQuery {
    /// Every such node.
    pub fn new(columns: Columns) -> Self {
        Self { columns, cluster: None, hidden: false }
    }

    /// Also lists the partitions that are hidden, or closed to the caller's group.
    pub fn with_hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// Asks another cluster than the default one.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// The call to sinfo.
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

/// `scontrol show`, which prints `Key=value` records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Show {
    entity: &'static str,
    job: Option<JobRef>,
    cluster: Option<ClusterName>,
}

impl Show {
    /// The cluster's settings, which are printed as `Key = value` lines.
    pub fn config() -> Self {
        Self::all("config")
    }

    /// The partitions.
    pub fn partitions() -> Self {
        Self::all("partition")
    }

    /// The nodes.
    pub fn nodes() -> Self {
        Self::all("node")
    }

    /// One job. Its texts are not escaped, so decide nothing by them.
    pub fn job(job: JobRef) -> Self {
        Self { job: Some(job), ..Self::all("job") }
    }

    fn all(entity: &'static str) -> Self {
        Self { entity, job: None, cluster: None }
    }

    /// Asks another cluster than the default one, unless the job's id names its own.
    pub fn cluster(self, cluster: impl Into<Option<ClusterName>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// The call to scontrol.
    pub fn scontrol(&self, env: &ToolEnv) -> Invocation {
        let cluster = self.job.as_ref().and_then(JobRef::cluster).or(self.cluster.as_ref());
        let mut call = Invocation::query(Tool::Scontrol, env, cluster);
        call.args.extend(["show", self.entity].map(Into::into));
        call.args.extend(self.job.as_ref().map(|job| job.local().into()));
        call
    }
}
