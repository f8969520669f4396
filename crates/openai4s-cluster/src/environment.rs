//! Chooses which of the caller's variables a run gets. No I/O.
//!
//! From the highest priority to the lowest, a variable comes from: a name in the request, a prefix
//! in the request, the profile's `env`, and the caller's whole environment.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cluster_profile::{Backend, Profile};
use gang_run::Plan;
use slurm_argv::{EnvError, EnvPolicy};

use crate::error::Error;
use crate::warning::{Warning, WithheldReason};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// A name without a value takes the caller's. Clones share the values, so no secret is copied.
pub(crate) type NamedValues = BTreeMap<OsString, Option<Arc<OsStr>>>;

/// Where loaders and interpreters look for code. A program that is found on the caller's `PATH`
/// often cannot start without these, so a failure mentions them, and no other variable.
const SEARCH_PATHS: [&str; 12] = [
    "CLASSPATH",
    "JULIA_DEPOT_PATH",
    "JULIA_LOAD_PATH",
    "LD_LIBRARY_PATH",
    "NODE_PATH",
    "PERL5LIB",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "R_LIBS",
    "R_LIBS_SITE",
    "R_LIBS_USER",
];
/// These name sockets, directories or displays of the caller's host, which a node does not have.
const HOST_SPECIFIC: [&str; 8] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "HOST",
    "HOSTNAME",
    "TMPDIR",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
];
/// Each shell sets these for itself.
const SHELL_STATE: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

/// What a request says about variables.
#[derive(Clone, Default)]
pub(crate) struct EnvRequest {
    pub(crate) named: NamedValues,
    pub(crate) secrets: NamedValues,
    pub(crate) prefixes: BTreeSet<OsString>,
    pub(crate) inherit_all: bool,
}

/// The variables of one run.
pub(crate) struct ResolvedEnv {
    /// Asked for by name or by prefix. A repeat of an idempotency key must match these.
    pub(crate) requested: Variables,
    /// From the profile or the whole environment. A repeat may differ in these.
    pub(crate) defaults: Variables,
    pub(crate) secrets: Variables,
    /// The caller's search paths that the ranks do not get.
    pub(crate) missing_search_paths: Vec<&'static str>,
    pub(crate) warnings: Vec<Warning>,
}

impl EnvRequest {
    pub(crate) fn resolve(
        &self,
        caller: &Variables,
        policy: &EnvPolicy,
        profile: &Profile,
    ) -> Result<ResolvedEnv, Error> {
        self.secrets.keys().try_for_each(|name| policy.check_secret(name))?;
        let secrets = values(&self.secrets, caller)?;
        self.named.keys().try_for_each(|name| policy.check(name))?;
        let mut requested = values(&self.named, caller)?;
        self.prefixes.iter().try_for_each(|prefix| check_prefix(prefix))?;
        let mut defaults = profile_env(profile, policy).map_err(|cause| Error::ProfileEnv {
            profile: profile.name().into(),
            cause: cause.into(),
        })?;

        let mut withheld = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in caller {
            let has_prefix =
                self.prefixes.iter().any(|it| name.as_bytes().starts_with(it.as_bytes()));
            let is_wanted = has_prefix || self.inherit_all && !defaults.contains_key(name);
            let is_named = requested.contains_key(name) || secrets.contains_key(name);
            if !is_wanted || is_named || !can_be_copied(name) {
                continue;
            }
            let is_for_this_host = !has_prefix
                && profile.backend() != Backend::Local
                && HOST_SPECIFIC.iter().any(|other| name == other);
            let reason = match objection(name, value, policy) {
                Some(WithheldReason::LoadsCode) if self.inherit_all => None,
                reason => reason.or(is_for_this_host.then_some(WithheldReason::Host)),
            };
            match reason {
                Some(reason) => withheld.entry(reason).or_default().push(name.clone()),
                None if is_set_by_gang(name) => {}
                None if has_prefix => drop(requested.insert(name.clone(), value.clone())),
                None => drop(defaults.insert(name.clone(), value.clone())),
            }
        }

        let is_missing = |name: &&str| {
            let key = OsStr::new(name);
            caller.get(key).is_some_and(|value| !value.is_empty())
                && [&requested, &defaults, &secrets].iter().all(|given| !given.contains_key(key))
                && !profile.setup().iter().any(|line| line.contains(name))
        };
        let missing_search_paths = SEARCH_PATHS.into_iter().filter(is_missing).collect();
        let warnings = withheld
            .into_iter()
            .map(|(reason, names)| Warning::EnvWithheld { names, reason })
            .collect();
        Ok(ResolvedEnv { requested, defaults, secrets, missing_search_paths, warnings })
    }
}

fn values(named: &NamedValues, caller: &Variables) -> Result<Variables, Error> {
    let entry = |(name, given): (&OsString, &Option<Arc<OsStr>>)| {
        let value = given.as_deref().or_else(|| caller.get(name).map(AsRef::as_ref));
        let value = value.ok_or_else(|| Error::EnvUnset { name: name.clone() })?;
        Ok((name.clone(), value.to_owned()))
    };
    named.iter().map(entry).collect()
}

fn check_prefix(prefix: &OsStr) -> Result<(), EnvError> {
    match EnvPolicy::default().check(prefix) {
        Err(error @ EnvError::InvalidName { .. }) if !prefix.is_empty() => Err(error),
        _ => Ok(()),
    }
}

fn profile_env(profile: &Profile, policy: &EnvPolicy) -> Result<Variables, Error> {
    for name in profile.env().keys() {
        match policy.check(name) {
            // Whoever writes the profile can already run any code, in `setup`.
            Ok(()) | Err(EnvError::LoadsCode { .. }) => check_settable(name.as_ref())?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(profile.env().iter().map(|(name, value)| (name.into(), value.into())).collect())
}

/// Refuses a name that each rank gets from its gang, such as `RANK`, or that no process can have.
fn check_settable(name: &OsStr) -> Result<(), gang_run::Error> {
    Plan::builder(["true"]).chdir("/").envs([(name, "")]).build().map(drop)
}

/// Returns `false` for a variable that the rank gets anew, so that leaving it out needs no mention.
fn can_be_copied(name: &OsStr) -> bool {
    check_settable(name).is_ok()
        && !SHELL_STATE.iter().any(|other| name == *other)
        && !name.as_bytes().starts_with(b"OPENAI4S_WORKER_")
}

/// Returns `true` for a variable such as `GROUP_RANK`. A request may set it by name, but a caller's
/// value describes another job.
fn is_set_by_gang(name: &OsStr) -> bool {
    let plan = Plan::builder(["true"]).chdir("/").build();
    plan.and_then(|plan| plan.with_default_envs([(name, "")])).is_ok_and(|it| it.env().is_empty())
}

/// Returns the reason to withhold a variable that the user did not name.
fn objection(name: &OsStr, value: &OsStr, policy: &EnvPolicy) -> Option<WithheldReason> {
    let text = name.to_string_lossy();
    // These would connect an MPI program to the job step that the caller is in.
    let is_pmi =
        text.starts_with("PMI_") || text.starts_with("PMIX_") && !text.starts_with("PMIX_MCA_");
    match policy.check(name) {
        Err(EnvError::SlurmOption { .. }) => Some(WithheldReason::Slurm),
        _ if is_pmi => Some(WithheldReason::Slurm),
        _ if has_url_password(value) => Some(WithheldReason::Secret),
        Ok(()) => None,
        Err(EnvError::Secret { .. }) => Some(WithheldReason::Secret),
        Err(_) if has_secret_word(&text) => Some(WithheldReason::Secret),
        Err(EnvError::LoadsCode { .. }) => Some(WithheldReason::LoadsCode),
        // An exported bash function has a name such as `BASH_FUNC_module%%`.
        Err(_) => text.starts_with("BASH_FUNC_").then_some(WithheldReason::LoadsCode),
    }
}

/// Applies the policy's rule on secrets to a name that the policy refuses on other grounds first,
/// such as `db.password`.
fn has_secret_word(name: &str) -> bool {
    let words = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let verdict = EnvPolicy::default().check(format!("X_{words}"));
    // A name that is too long to be judged counts as a secret.
    matches!(verdict, Err(EnvError::Secret { .. } | EnvError::InvalidName { .. }))
}

/// Returns `true` if the value holds a URL such as `https://user:password@host`.
fn has_url_password(value: &OsStr) -> bool {
    value.to_string_lossy().split("://").skip(1).any(|rest| {
        let authority = rest.split(['/', ' ', ',', '\n']).next().unwrap_or_default();
        authority.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
    })
}
