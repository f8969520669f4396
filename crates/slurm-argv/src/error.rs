//! The errors for a specification or a variable that is refused.

/// An error from building a specification, or from parsing a part of one.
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
    /// Two values contradict each other. Code `inconsistent_spec`.
    #[error("{problem}")]
    #[non_exhaustive]
    Inconsistent {
        /// How they disagree, and how to fix that.
        problem: &'static str,
    },
    /// The script has an option in its header. Code `script_directive`.
    #[error("line {line} of the script is a directive to sbatch; move it to the job's options")]
    #[non_exhaustive]
    Directive {
        /// The line, counted from 1.
        line: usize,
    },
    /// An extra option would override an option that the specification controls. Code
    /// `reserved_option`.
    #[error(
        "{given:?} is not allowed as an extra option, because it would override --{option}; remove it"
    )]
    #[non_exhaustive]
    ReservedOption {
        /// The option as it was spelled, without its value.
        given: String,
        /// The full name of the option that it would override.
        option: &'static str,
    },
    /// An extra option is ambiguous, lacks its value, or is not an option. Code `malformed_option`.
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
    /// Returns a stable identifier for programs to match on. Messages may change, but codes never
    /// do.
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

/// An error for a variable that may not be passed to a job. It holds the name, but never the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EnvError {
    /// The name is not valid for a shell variable. Code `env_invalid_name`.
    #[error(
        "{name:?} is not a valid variable name; use 1 to 255 ASCII letters, digits or `_`, and do not start with a digit"
    )]
    #[non_exhaustive]
    InvalidName {
        /// The variable.
        name: String,
    },
    /// The name suggests a secret, which Slurm would store. Code `env_secret`.
    #[error("{name} looks like a secret; pass it as a secret, or allow the name if it is harmless")]
    #[non_exhaustive]
    Secret {
        /// The variable.
        name: String,
    },
    /// The variable makes a loader, shell or interpreter run other code. Code `env_loads_code`.
    #[error("{name} makes programs load other code; set it inside the job, or allow the name")]
    #[non_exhaustive]
    LoadsCode {
        /// The variable.
        name: String,
    },
    /// Slurm's tools read the variable as an option. Code `env_slurm_option`.
    #[error("{name} is an option to Slurm; use the job's options instead")]
    #[non_exhaustive]
    SlurmOption {
        /// The variable.
        name: String,
    },
    /// sbatch would silently drop the variable. Code `env_dropped`.
    #[error("Slurm does not pass {name} to a job; set it in the job's command instead")]
    #[non_exhaustive]
    Dropped {
        /// The variable.
        name: String,
    },
    /// The value contains a NUL byte, or it or the whole environment is too long. Code
    /// `env_invalid_value`.
    #[error(
        "cannot pass {name}; a value must have no NUL byte and be under 128 KiB, and all values together must be under 1 MiB"
    )]
    #[non_exhaustive]
    InvalidValue {
        /// The variable.
        name: String,
    },
}

impl EnvError {
    /// Returns a stable identifier for programs to match on. Messages may change, but codes never
    /// do.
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
