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

/// The variables that a job or step is given. `Debug` shows their names, but never their values.
///
/// ```
/// let mut env = slurm_argv::Environment::new();
/// env.set("SEED", "7")?;
/// assert_eq!(env.set("HF_TOKEN", "hf_1").unwrap_err().code(), "env_secret");
/// # Ok::<(), slurm_argv::EnvError>(())
/// ```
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
    /// Creates an empty environment with the default [`EnvPolicy`].
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates an empty environment that accepts only the names that `policy` allows.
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

    /// Iterates over the variables, sorted by name.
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

/// The environment that Slurm's own tools run in. `Debug` shows only the names.
///
/// The tools read hundreds of variables as options. For example, with `SCANCEL_STATE` set, scancel
/// can do nothing and still succeed. So the tools get only a short list of the caller's variables.
///
/// ```
/// let env = slurm_argv::ToolEnv::new([("PATH", "/usr/bin"), ("SCANCEL_STATE", "PENDING")]);
/// assert!(env.get("PATH").is_some() && env.get("SCANCEL_STATE").is_none());
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ToolEnv(pub(crate) BTreeMap<OsString, OsString>);

impl ToolEnv {
    /// Creates an environment with the caller's `PATH`, `SLURM_CONF`, `HOME`, `USER`, `LOGNAME` and
    /// `KRB5CCNAME`.
    pub fn new(caller: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        let kept = caller.into_iter().filter(|(name, _)| KEPT.iter().any(|k| name.as_ref() == *k));
        kept.fold(Self::default(), |env, (name, value)| env.with(name, value))
    }

    /// Adds a variable that your site's tools need, such as `SLURM_CONF_SERVER`. A batch job does
    /// not get it, but the tasks of a [`StepSpec`](crate::StepSpec) do. A variable that contains a
    /// NUL byte is ignored.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let (name, value) = (name.as_ref(), value.as_ref());
        if !name.as_bytes().contains(&0) && !value.as_bytes().contains(&0) {
            self.0.insert(name.to_owned(), value.to_owned());
        }
        self
    }

    /// Returns the value of one variable.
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
