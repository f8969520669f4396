//! What a caller asks for, before a profile has had its say.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gang_run::{Pin, Plan, PlanBuilder, Procs, Secrets};
use run_supervisor::{Key, RunId};
use slurm_argv::EnvPolicy;

use crate::Error;
use crate::cluster::Variables;

/// A name without a value takes the caller's. Clones share the values, so no secret is copied.
type Named = BTreeMap<OsString, Option<Arc<OsStr>>>;

/// A command, and how to run it. It is checked when a [`Cluster`](crate::Cluster) is given it.
#[derive(Clone)]
#[must_use]
pub struct Request {
    plan: PlanBuilder,
    env: Named,
    secrets: Named,
    pins: Vec<(PathBuf, Option<String>)>,
    pub(crate) profile: Option<String>,
    pub(crate) nodes: Option<NonZeroU32>,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) retries: u32,
    pub(crate) key: Option<Key>,
    pub(crate) after: Option<RunId>,
}

impl Request {
    /// Runs this program with these arguments, which no shell reads, with the profile's defaults.
    pub fn new(command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self {
            plan: Plan::builder(command),
            env: Named::new(),
            secrets: Named::new(),
            pins: Vec::new(),
            profile: None,
            nodes: None,
            time_limit: None,
            retries: 0,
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
        self.plan = self.plan.procs_per_node(procs);
        self
    }

    /// Sets the time limit, up to the profile's `max_walltime_s`.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Sets the folder that the ranks run in. The default is the current one.
    pub fn chdir(mut self, folder: impl AsRef<Path>) -> Self {
        self.plan = self.plan.chdir(folder);
        self
    }

    /// Starts the run again, up to this often, after a preemption or a node's failure.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Sets a variable, which the journal keeps. A name that suggests a secret is refused.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    /// As [`env`](Self::env), with the value of the caller's variable of that name.
    pub fn inherit_env(mut self, name: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().into(), None);
        self
    }

    /// Sets a variable for the command alone, through a 0600 file that is deleted at release.
    /// Neither the scheduler nor the journal sees its value.
    pub fn secret(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.secrets.insert(name.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    /// As [`secret`](Self::secret), with the value of the caller's variable of that name.
    pub fn inherit_secret(mut self, name: impl AsRef<OsStr>) -> Self {
        self.secrets.insert(name.as_ref().into(), None);
        self
    }

    /// Starts no rank unless this file is, on every node, as it was when the run was submitted.
    pub fn pin(mut self, path: impl AsRef<Path>) -> Self {
        self.pins.push((path.as_ref().into(), None));
        self
    }

    /// As [`pin`](Self::pin), and the file must have this SHA-256, in hexadecimal.
    pub fn pin_digest(mut self, path: impl AsRef<Path>, sha256: impl Into<String>) -> Self {
        self.pins.push((path.as_ref().into(), Some(sha256.into())));
        self
    }

    /// Makes [`submit`](crate::Cluster::submit) safe to repeat: the same key gives the same run.
    ///
    /// A repeat that differs in anything but a secret's value is refused, so give the folder with
    /// [`chdir`](Self::chdir) if the current one varies. An attached run can have no key.
    pub fn key(mut self, key: Key) -> Self {
        self.key = Some(key);
        self
    }

    /// Starts a submitted run only once `run` has completed, and cancels it otherwise.
    pub fn after(mut self, run: RunId) -> Self {
        self.after = Some(run);
        self
    }

    pub(crate) fn plan(
        &self,
        policy: &EnvPolicy,
        caller: &Variables,
    ) -> Result<PlanBuilder, Error> {
        self.env.keys().try_for_each(|name| policy.check(name))?;
        let plan = self.plan.clone().envs(values(&self.env, caller)?);
        let pins = self.pins.iter().map(|(path, digest)| match digest {
            Some(digest) => Pin::expect(path, digest),
            None => Pin::take(path),
        });
        Ok(plan.pins(pins.collect::<Result<Vec<_>, _>>()?))
    }

    pub(crate) fn secrets(&self, policy: &EnvPolicy, caller: &Variables) -> Result<Secrets, Error> {
        self.secrets.keys().try_for_each(|name| policy.check_secret(name))?;
        Ok(Secrets::new(values(&self.secrets, caller)?)?)
    }
}

fn values(named: &Named, caller: &Variables) -> Result<Variables, Error> {
    let entry = |(name, given): (&OsString, &Option<Arc<OsStr>>)| {
        let value = given.as_deref().or_else(|| caller.get(name).map(AsRef::as_ref));
        let value = value.ok_or_else(|| Error::EnvUnset { name: name.clone() })?;
        Ok((name.clone(), value.to_owned()))
    };
    named.iter().map(entry).collect()
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("plan", &self.plan)
            .field("profile", &self.profile)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}
