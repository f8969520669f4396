//! The two environments: the job's, and that of Slurm's tools.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use crate::env_policy::EnvPolicy;
use crate::error::EnvError;
use crate::text::{MAX_TOTAL, MAX_WORD, Text, is_variable_name};

/// The caller's variables that Slurm's tools always get.
const KEPT: [&str; 6] = ["PATH", "SLURM_CONF", "HOME", "USER", "LOGNAME", "KRB5CCNAME"];

/// The variables that a job or step is given. `Debug` shows their names alone.
#[derive(Clone, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(try_from = "Unchecked"))]
pub struct Environment {
    #[cfg_attr(feature = "serde", serde(rename = "allow"))]
    policy: EnvPolicy,
    vars: BTreeMap<String, Text>,
    #[cfg_attr(feature = "serde", serde(skip))]
    size: usize,
}

impl Environment {
    /// No variables, and no exception to the rules on names.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// No variables; `policy` judges those that are set.
    #[must_use]
    pub fn with_policy(policy: EnvPolicy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Sets or replaces a variable.
    ///
    /// # Errors
    /// If the policy refuses the name, or the value has a NUL or is too long.
    pub fn set(
        &mut self,
        name: impl AsRef<OsStr>,
        value: impl AsRef<OsStr>,
    ) -> Result<(), EnvError> {
        self.policy.check(&name)?;
        let (name, value) = (name.as_ref().to_string_lossy().into_owned(), value.as_ref());
        let entry = |value: &OsStr| name.len() + 1 + value.len();
        let size = self.size + entry(value) - self.vars.get(&name).map_or(0, |old| entry(&old.0));
        if value.as_bytes().contains(&0) || entry(value) > MAX_WORD || size > MAX_TOTAL {
            return Err(EnvError::InvalidValue { name });
        }
        self.size = size;
        self.vars.insert(name, Text::new(value));
        Ok(())
    }

    /// The variables, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.vars.iter().map(|(name, value)| (name.as_str(), value.0.as_os_str()))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Environment").field(&self.vars.keys()).finish()
    }
}

#[cfg(feature = "serde")]
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Unchecked {
    allow: EnvPolicy,
    vars: BTreeMap<String, Text>,
}

#[cfg(feature = "serde")]
impl TryFrom<Unchecked> for Environment {
    type Error = EnvError;

    fn try_from(read: Unchecked) -> Result<Self, EnvError> {
        let mut env = Self::with_policy(read.allow);
        read.vars.iter().try_for_each(|(name, value)| env.set(name, &value.0))?;
        Ok(env)
    }
}

/// The environment of Slurm's own tools. `Debug` shows the names alone.
///
/// The tools take hundreds of variables as options: `SCANCEL_STATE` alone makes a cancellation do
/// nothing and succeed. So they get a short list of the caller's variables, and no other.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ToolEnv(pub(crate) BTreeMap<OsString, OsString>);

impl ToolEnv {
    /// Keeps `PATH`, `SLURM_CONF`, `HOME`, `USER`, `LOGNAME` and `KRB5CCNAME` of `caller`.
    pub fn new(caller: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        let kept = caller.into_iter().filter(|(name, _)| KEPT.iter().any(|k| name.as_ref() == *k));
        kept.fold(Self::default(), |env, (name, value)| env.with(name, value))
    }

    /// Adds a variable that your site's tools need, such as `SLURM_CONF_SERVER`. Steps see it too.
    /// One that no process can have, for a NUL in it, is left out.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let (name, value) = (name.as_ref(), value.as_ref());
        if !name.as_bytes().contains(&0) && !value.as_bytes().contains(&0) {
            self.0.insert(name.to_owned(), value.to_owned());
        }
        self
    }

    /// The value of one variable.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(name.as_ref()).map(OsString::as_os_str)
    }

    /// The names of the variables that were added to the usual ones.
    pub(crate) fn added_names(&self) -> impl Iterator<Item = &str> {
        let names = self.0.keys().filter_map(|name| name.to_str());
        names.filter(|name| is_variable_name(name) && !KEPT.contains(name))
    }
}

impl fmt::Debug for ToolEnv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ToolEnv").field(&self.0.keys()).finish()
    }
}
