//! The names that runs and jobs go by.

use std::fmt;

use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

/// The rule that a name broke.
#[derive(Debug)]
pub(crate) struct NameRule {
    pub(crate) what: &'static str,
    pub(crate) rule: &'static str,
}

// Ids are the keys of large maps, so the usual ones are stored inline and cost nothing to clone.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(CompactString);

        impl $name {
            /// Returns the name as text.
            #[must_use]
            pub fn as_str(&self) -> &str {
                &self.0
            }

            pub(crate) fn checked(text: String) -> Result<Self, NameRule> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) { Ok(Self(text.into())) } else { Err(NameRule { what: $what, rule: $rule }) }
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

fn is_word(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
}

name!(
    /// The id of a run, such as `run_5d41402abc4b`. It is safe to use in a path or an argument.
    ///
    /// ```
    /// use run_supervisor::RunId;
    ///
    /// assert!("run_5d41402abc4b".parse::<RunId>().is_ok());
    /// assert_eq!("../etc".parse::<RunId>().unwrap_err().code(), "invalid_name");
    /// ```
    RunId, "a run's id", "1 to 64 letters, digits, `_` or `-`", is_word
);
name!(
    /// The id that a scheduler gave to one job.
    JobId, "a job's id", "1 to 64 letters, digits, `_` or `-`", is_word
);
name!(
    /// An idempotency key. Submitting the same request with the same key again gives the same run.
    ///
    /// A key is any text of 1 to 1,024 bytes without control characters.
    #[doc(alias = "IdempotencyKey")]
    Key, "a key", "1 to 1,024 bytes with no control character",
    |text| (1..=1024).contains(&text.len()) && !text.contains(char::is_control)
);
name!(
    /// A label that helps people to recognise a run. Several runs may have the same one.
    RunName, "a run's name", "1 to 200 bytes with no control character",
    |text| (1..=200).contains(&text.len()) && !text.contains(char::is_control)
);

impl RunId {
    pub(crate) fn from_random(random: u128) -> Self {
        Self(format_compact!("run_{:012x}", random >> 80))
    }

    /// Returns the id of one job of the sweep that has this id.
    pub(crate) fn of_sweep_job(&self, number: u32) -> Self {
        Self(format_compact!("{}-{number}", self.0))
    }

    /// Returns `true` for the id of a sweep's job, so that a listing need not read its entry.
    pub(crate) fn is_sweep_job(&self) -> bool {
        let suffix = self.0.strip_prefix("run_").and_then(|rest| rest.get(12..)?.strip_prefix('-'));
        suffix.is_some_and(|number| number.parse::<u32>().is_ok())
    }
}
