//! The names that runs and jobs go by. Each is safe in a path, an argument and a terminal.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $rule:literal, $valid:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The name as text.
            #[must_use]
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;
            fn try_from(text: String) -> Result<Self, Error> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) {
                    return Ok(Self(text));
                }
                Err(Error::InvalidName { what: $what, rule: $rule })
            }
        }

        impl FromStr for $name {
            type Err = Error;
            fn from_str(text: &str) -> Result<Self, Error> {
                text.to_owned().try_into()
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
    /// A run's id, such as `run_5d41402abc4b`.
    RunId, "a run's id", "1 to 64 letters, digits, `_` or `-`, as `submit` printed it", is_word
);
name!(
    /// A backend's id for one job.
    JobId, "a job's id", "1 to 64 letters, digits, `_` or `-`", is_word
);
name!(
    /// The caller's name for a submission, which makes it safe to repeat.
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
        Self(format!("run_{:012x}", random >> 80))
    }
}
