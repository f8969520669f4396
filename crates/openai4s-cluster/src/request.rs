//! What a caller asks for, before a profile has had its say.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use gang_run::Procs;
use run_supervisor::{Key, RunId};

/// A command, and how to run it. It is checked when a [`Cluster`](crate::Cluster) is given it.
#[derive(Clone)]
#[must_use]
pub struct Request {
    pub(crate) command: Vec<OsString>,
    pub(crate) profile: Option<String>,
    pub(crate) nodes: Option<NonZeroU32>,
    pub(crate) procs: Option<Procs>,
    pub(crate) time: Option<Duration>,
    pub(crate) folder: PathBuf,
    pub(crate) retries: u32,
    /// A name without a value takes the caller's.
    pub(crate) env: BTreeMap<OsString, Option<OsString>>,
    pub(crate) secrets: BTreeSet<OsString>,
    pub(crate) pins: Vec<(PathBuf, Option<String>)>,
    pub(crate) key: Option<Key>,
    pub(crate) after: Option<RunId>,
}

impl Request {
    /// Runs this program with these arguments, which no shell reads, with the profile's defaults.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            profile: None,
            nodes: None,
            procs: None,
            time: None,
            folder: ".".into(),
            retries: 0,
            env: BTreeMap::new(),
            secrets: BTreeSet::new(),
            pins: Vec::new(),
            key: None,
            after: None,
        }
    }

    /// Names the profile. The default is `default_profile`, or the only one.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profile = Some(name.into());
        self
    }

    /// Sets the number of nodes, up to the profile's `max_nodes`.
    pub fn nodes(mut self, count: NonZeroU32) -> Self {
        self.nodes = Some(count);
        self
    }

    /// Sets how many ranks each node starts. The default is one.
    pub fn procs_per_node(mut self, procs: Procs) -> Self {
        self.procs = Some(procs);
        self
    }

    /// Sets the time limit, up to the profile's `max_walltime_s`.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time = Some(limit);
        self
    }

    /// Sets the folder that the ranks run in. The default is the current one.
    pub fn chdir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = folder.into();
        self
    }

    /// Starts the run again, up to this often, after a preemption or a node's failure.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Sets a variable. A name that suggests a secret is refused: use [`secret`](Self::secret).
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), Some(value.into()));
        self
    }

    /// Passes on one of the caller's variables, under the same rules as [`env`](Self::env).
    pub fn inherit(mut self, name: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), None);
        self
    }

    /// Passes one of the caller's variables to the command alone, in a 0600 file that is deleted at
    /// release. Neither the scheduler nor the journal sees its value.
    pub fn secret(mut self, name: impl Into<OsString>) -> Self {
        self.secrets.insert(name.into());
        self
    }

    /// Starts no rank unless this file is, on every node, as it was when the request was made. If
    /// `sha256` is given, in hex, the file must have that digest.
    pub fn pin(mut self, path: impl Into<PathBuf>, sha256: Option<&str>) -> Self {
        self.pins.push((path.into(), sha256.map(str::to_owned)));
        self
    }

    /// Makes [`submit`](crate::Cluster::submit) safe to repeat: the same key gives the same run.
    pub fn key(mut self, key: Key) -> Self {
        self.key = Some(key);
        self
    }

    /// Starts a submitted run only once `run` has completed, and cancels it otherwise.
    pub fn after(mut self, run: RunId) -> Self {
        self.after = Some(run);
        self
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("command", &self.command)
            .field("profile", &self.profile)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}
