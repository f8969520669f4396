//! Parses names from text. This is apart from `id` because the error type itself holds ids.

use std::str::FromStr;

use crate::error::Error;
use crate::id::{JobId, Key, NameRule, RunId, RunName};

macro_rules! parsed_from_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                Self::checked(text).map_err(|NameRule { what, rule }| Error::InvalidName { what, rule })
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                text.to_owned().try_into()
            }
        }
    )*};
}

parsed_from_text!(RunId, JobId, Key, RunName);
