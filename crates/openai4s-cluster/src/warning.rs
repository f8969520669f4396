use std::ffi::OsString;
use std::fmt;

/// Something about a request that does not stop it, but that its user may not expect.
///
/// [`Cluster::warnings`](crate::Cluster::warnings) returns these. A warning holds the names of
/// variables, and never their values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// Variables that were asked for by prefix, or with the whole environment, are not passed on.
    /// Code `env_withheld`.
    #[non_exhaustive]
    EnvWithheld {
        /// Their names, sorted.
        names: Vec<OsString>,
        /// Why they are withheld.
        reason: WithheldReason,
    },
    /// The caller has set a variable that plain sbatch would obey, and the run does not.
    /// Code `sbatch_variable_ignored`.
    #[non_exhaustive]
    SbatchVariableIgnored {
        /// The variable, such as `SBATCH_PARTITION`.
        name: String,
        /// The profile key that has the same effect, if there is one.
        key: Option<&'static str>,
    },
    /// The request sets a size that its profile never sends to Slurm. Code `size_not_sent`.
    #[non_exhaustive]
    SizeNotSent {
        /// The profile key that is set to `none`: `cpu_flag` or `memory_flag`.
        key: &'static str,
    },
    /// The request asks for a signal before the time limit, but the run has no time limit or too
    /// short a one. Code `no_warning_signal`.
    NoWarningSignal,
}

/// Why a variable of the caller is not passed to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum WithheldReason {
    /// Its name suggests a secret, or its value is a URL with a password.
    Secret,
    /// It is an option to Slurm, or describes the job that the caller is in.
    Slurm,
    /// It makes programs load other code, and was matched only by a prefix.
    LoadsCode,
    /// It describes the caller's host or login session, and would be wrong on a compute node.
    Host,
}

impl Warning {
    /// Returns a stable identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::EnvWithheld { .. } => "env_withheld",
            Self::SbatchVariableIgnored { .. } => "sbatch_variable_ignored",
            Self::SizeNotSent { .. } => "size_not_sent",
            Self::NoWarningSignal => "no_warning_signal",
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::EnvWithheld { names, reason } => {
                let kind = match reason {
                    WithheldReason::Secret => "look like secrets",
                    WithheldReason::Slurm => "steer Slurm",
                    WithheldReason::LoadsCode => "make programs load other code",
                    WithheldReason::Host => "describe this host or login session",
                };
                let names: Vec<_> = names.iter().map(|name| name.to_string_lossy()).collect();
                write!(f, "variables that {kind} are withheld: {}", names.join(", "))
            }
            Self::SbatchVariableIgnored { name, key: Some(key) } => write!(
                f,
                "{name} is set, but is ignored; set `{key}` in the profile in cluster.toml, \
                 or unset the variable"
            ),
            Self::SbatchVariableIgnored { name, key: None } => write!(
                f,
                "{name} is set, but is ignored, because that option of sbatch is chosen for each \
                 run; unset the variable"
            ),
            Self::SizeNotSent { key } => write!(
                f,
                "the profile has `{key} = \"none\"`, so Slurm is not told the size that this run \
                 asks for"
            ),
            Self::NoWarningSignal => f.write_str(
                "the ranks will get no warning signal, because the run needs a time limit that is \
                 longer than the warning period",
            ),
        }
    }
}
