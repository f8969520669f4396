//! Questions to squeue, sacct, sinfo and scontrol.

use std::fmt;
use std::time::Duration;

use crate::cancel::MAX_IDS;
use crate::error::{SpecError, agree, require};
use crate::text::is_plain;
use crate::{ClusterName, Invocation, JobName, JobRef, Tool, ToolEnv};

/// Past this many names a filter costs Slurm more than it saves, so all the user's jobs are listed.
const MAX_NAMES: usize = 100;

/// Text that no job can hold, because it is drawn anew for each call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Marker(String);

impl Marker {
    /// A marker made of 64 random bits.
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

/// The fields to print, uncut. The delimiter ends every field, the last too. The first row is a
/// header, which shows that the tool answered even when there is no other.
///
/// Slurm escapes nothing, so with a known delimiter a job's comment could forge a row.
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
    /// Every job of the caller's on `cluster`, or else on the default one.
    pub fn new(columns: Columns, cluster: Option<ClusterName>) -> Self {
        Self { columns, names: None, cluster }
    }

    /// Lets squeue leave out jobs with other names. Compare names yourself: Slurm ignores case,
    /// and for over 100 names nothing is left out.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a JobName>) -> Self {
        self.names = name_filter(names);
        self
    }

    /// The call to squeue.
    pub fn squeue(&self, env: &ToolEnv) -> Invocation {
        let mut call = Invocation::reading(Tool::Squeue, env, self.cluster.as_ref());
        ["me", "all", "states=all"].into_iter().for_each(|flag| call.flag(flag));
        call.maybe("name", self.names.as_ref());
        call.option("Format", self.columns.with_suffixes());
        call
    }
}

/// sacct, for one user's jobs without their steps. A requeued job has a row for each attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct AccountingQuery {
    columns: Columns,
    uid: u32,
    cluster: Option<ClusterName>,
    names: Option<String>,
    scope: Scope,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Scope {
    Last(Duration),
    Jobs(String),
}

impl AccountingQuery {
    /// The jobs that waited, ran or ended in the last `window`, which is cut to ten years. Sites
    /// may refuse a wide one.
    pub fn recent(
        columns: Columns,
        uid: u32,
        cluster: Option<ClusterName>,
        window: Duration,
    ) -> Self {
        let window = window.clamp(Duration::from_secs(1), crate::job::MAX_TIME);
        Self { columns, uid, cluster, names: None, scope: Scope::Last(window) }
    }

    /// Every task and component of these jobs, however old. Ids are reused, so check the rows.
    ///
    /// # Errors
    /// If there is no job, there are over 10,000, or they are on different clusters.
    pub fn jobs(columns: Columns, uid: u32, jobs: &[JobRef]) -> Result<Self, SpecError> {
        require((1..=MAX_IDS).contains(&jobs.len()), "list of jobs", "name 1 to 10,000")?;
        let cluster = jobs.first().and_then(JobRef::cluster);
        let together = jobs.iter().all(|job| job.cluster() == cluster);
        agree(together, "the jobs are on different clusters; ask each cluster apart")?;
        // By number alone, because sacct has no row for an array's task that is still pending.
        let scope = Scope::Jobs(join(jobs.iter().map(JobRef::number)));
        Ok(Self { columns, uid, cluster: cluster.cloned(), names: None, scope })
    }

    /// Lets sacct leave out jobs with other names, as [`QueueQuery::names`] does.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a JobName>) -> Self {
        self.names = name_filter(names);
        self
    }

    /// The call to sacct.
    pub fn sacct(&self, env: &ToolEnv) -> Invocation {
        let mut call = Invocation::reading(Tool::Sacct, env, self.cluster.as_ref());
        let flags = ["parsable", "allocations", "duplicates"];
        flags.into_iter().for_each(|flag| call.flag(flag));
        call.maybe("uid", Some(self.uid));
        call.maybe("name", self.names.as_ref());
        match &self.scope {
            Scope::Jobs(ids) => call.option("jobs", ids),
            Scope::Last(window) => {
                // Relative times need no time zone. The end allows for a controller's fast clock.
                call.option("starttime", format!("now-{}", window.as_secs()));
                call.option("endtime", "now+60");
                // Without states, sacct omits jobs that were cancelled before they were eligible.
                call.option("state", "PD,R,S,CD,CA,F,TO,NF,PR,BF,DL,OOM,RQ");
            }
        }
        call.maybe("delimiter", Some(&self.columns.delimiter));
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
}

impl NodeQuery {
    /// The nodes of `cluster`, or else of the default one.
    pub fn new(columns: Columns, cluster: Option<ClusterName>) -> Self {
        Self { columns, cluster }
    }

    /// The call to sinfo.
    pub fn sinfo(&self, env: &ToolEnv) -> Invocation {
        let mut call = Invocation::reading(Tool::Sinfo, env, self.cluster.as_ref());
        ["Node", "exact", "noconvert"].into_iter().for_each(|flag| call.flag(flag));
        call.option("Format", self.columns.with_suffixes());
        call
    }
}

/// What `scontrol show` is to print.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Show {
    /// The settings of this cluster, or else of the default one.
    Config(Option<ClusterName>),
    /// Its partitions.
    Partitions(Option<ClusterName>),
    /// Its nodes.
    Nodes(Option<ClusterName>),
    /// One job. Its texts are not escaped, so decide nothing by them.
    Job(JobRef),
}

impl Show {
    /// The call to scontrol.
    pub fn scontrol(&self, env: &ToolEnv) -> Invocation {
        let (cluster, what, id) = match self {
            Self::Config(cluster) => (cluster.as_ref(), "config", None),
            Self::Partitions(cluster) => (cluster.as_ref(), "partition", None),
            Self::Nodes(cluster) => (cluster.as_ref(), "node", None),
            Self::Job(job) => (job.cluster(), "job", Some(job.local())),
        };
        let mut call = Invocation::reading(Tool::Scontrol, env, cluster);
        call.args.extend(["show", what].into_iter().chain(id.as_deref()).map(Into::into));
        call
    }
}
