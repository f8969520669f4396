//! The errors for a specification or a variable that is refused.

/// Why a specification, or a part of one, was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// A value breaks the rule of its field. Code `invalid_value`.
    #[error("invalid {field}; {rule}")]
    #[non_exhaustive]
    Invalid {
        /// The field, such as `job name`.
        field: &'static str,
        /// What a valid value looks like.
        rule: &'static str,
    },
    /// Two values cannot both hold. Code `inconsistent_spec`.
    #[error("{problem}")]
    #[non_exhaustive]
    Inconsistent {
        /// How they disagree, and the remedy.
        problem: &'static str,
    },
    /// The script has an option in its header. Code `script_directive`.
    #[error("line {line} of the script is a directive to sbatch; move it to the job's options")]
    #[non_exhaustive]
    Directive {
        /// The line, counted from 1.
        line: usize,
    },
    /// An extra option is one that only the specification may give, or that it has given.
    /// Code `reserved_option`.
    #[error(
        "{given:?} is not allowed as an extra option, because it would override --{option}; remove it"
    )]
    #[non_exhaustive]
    ReservedOption {
        /// The option as it was spelled, without its value.
        given: String,
        /// Its full name.
        option: &'static str,
    },
    /// An extra option is not one whole option. Code `malformed_option`.
    #[error("the extra option {given:?} {problem}; write each as --full-name or --full-name=VALUE")]
    #[non_exhaustive]
    MalformedOption {
        /// The option as it was spelled, without its value.
        given: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// A variable was refused.
    #[error(transparent)]
    Env(#[from] EnvError),
}

impl SpecError {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid { .. } => "invalid_value",
            Self::Inconsistent { .. } => "inconsistent_spec",
            Self::Directive { .. } => "script_directive",
            Self::ReservedOption { .. } => "reserved_option",
            Self::MalformedOption { .. } => "malformed_option",
            Self::Env(error) => error.code(),
        }
    }
}

/// Why a variable was refused. It names the variable, and never holds its value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EnvError {
    /// It is not the name of a shell variable. Code `env_invalid_name`.
    #[error(
        "{name:?} is not a variable's name; use 1 to 255 ASCII letters, digits or `_`, and no digit first"
    )]
    #[non_exhaustive]
    InvalidName {
        /// The variable.
        name: String,
    },
    /// The name suggests a secret, which Slurm would store. Code `env_secret`.
    #[error(
        "{name} looks like a secret; pass it as one (--secret), or list it in allow_env if it is harmless"
    )]
    #[non_exhaustive]
    Secret {
        /// The variable.
        name: String,
    },
    /// The variable makes a loader, shell or interpreter run other code. Code `env_loads_code`.
    #[error("{name} makes programs load other code; set it in the job, or list it in allow_env")]
    #[non_exhaustive]
    LoadsCode {
        /// The variable.
        name: String,
    },
    /// Slurm's tools read the variable as an option. Code `env_slurm_option`.
    #[error("{name} is an option to Slurm; say it in the job's options instead")]
    #[non_exhaustive]
    SlurmOption {
        /// The variable.
        name: String,
    },
    /// sbatch drops the variable without a word. Code `env_dropped`.
    #[error("Slurm does not pass {name} to a job; set it in the job's command instead")]
    #[non_exhaustive]
    Dropped {
        /// The variable.
        name: String,
    },
    /// The value has a NUL, or is too long alone or with the others. Code `env_invalid_value`.
    #[error("cannot pass {name}; a value has no NUL and is under 128 KiB, and all are under 1 MiB")]
    #[non_exhaustive]
    InvalidValue {
        /// The variable.
        name: String,
    },
}

impl EnvError {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidName { .. } => "env_invalid_name",
            Self::Secret { .. } => "env_secret",
            Self::LoadsCode { .. } => "env_loads_code",
            Self::SlurmOption { .. } => "env_slurm_option",
            Self::Dropped { .. } => "env_dropped",
            Self::InvalidValue { .. } => "env_invalid_value",
        }
    }
}

pub(crate) fn require(ok: bool, field: &'static str, rule: &'static str) -> Result<(), SpecError> {
    if ok { Ok(()) } else { Err(SpecError::Invalid { field, rule }) }
}

pub(crate) fn require_consistent(ok: bool, problem: &'static str) -> Result<(), SpecError> {
    if ok { Ok(()) } else { Err(SpecError::Inconsistent { problem }) }
}
