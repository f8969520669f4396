use crate::EnvError;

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

pub(crate) fn require(ok: bool, field: &'static str, rule: &'static str) -> Result<(), SpecError> {
    if ok { Ok(()) } else { Err(SpecError::Invalid { field, rule }) }
}

pub(crate) fn agree(ok: bool, problem: &'static str) -> Result<(), SpecError> {
    if ok { Ok(()) } else { Err(SpecError::Inconsistent { problem }) }
}
