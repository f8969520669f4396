/// An error in parsing a single value, such as a job id or a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ValueError {
    /// The text is not a value that Slurm prints. Code `invalid_value`.
    #[error("{text:?} is not {expected}")]
    #[non_exhaustive]
    Invalid {
        /// The start of the text.
        text: Box<str>,
        /// What was expected, with examples.
        expected: &'static str,
    },
    /// Slurm cut the value short, and the rest does not tell what it was. Code `truncated_value`.
    #[error(
        "{text:?} was cut short; ask for a wider column or for delimited output, \
         and set SLURM_BITSTR_LEN=0 for lists of array tasks"
    )]
    #[non_exhaustive]
    Truncated {
        /// The start of the text.
        text: Box<str>,
    },
    /// The value is larger than a limit. Code `value_too_large`.
    #[error("{text:?} is too large; the limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The start of the text.
        text: Box<str>,
        /// The limit, with its unit.
        limit: &'static str,
    },
}

impl ValueError {
    /// Returns an identifier for programs to match on. Messages may change, but codes never do.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Invalid { .. } => "invalid_value",
            Self::Truncated { .. } => "truncated_value",
            Self::TooLarge { .. } => "value_too_large",
        }
    }

    #[cold]
    pub(crate) fn invalid(text: &str, expected: &'static str) -> Self {
        Self::Invalid { text: excerpt(text), expected }
    }

    #[cold]
    pub(crate) fn truncated(text: &str) -> Self {
        Self::Truncated { text: excerpt(text) }
    }

    #[cold]
    pub(crate) fn too_large(text: &str, limit: &'static str) -> Self {
        Self::TooLarge { text: excerpt(text), limit }
    }
}

fn excerpt(text: &str) -> Box<str> {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
