//! Unix text in JSON: a string if it is UTF-8, and `{"hex": "..."}` if not.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Error;

pub(crate) type Env = BTreeMap<OsString, OsString>;

/// Linux's limit on one argument or one `NAME=VALUE`, less the NUL that ends it.
const MAX_WORD: usize = (128 << 10) - 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum OsText {
    Text(String),
    Bytes {
        #[serde(with = "hex")]
        hex: Vec<u8>,
    },
}

impl OsText {
    pub(crate) fn new(text: impl Into<OsString>) -> Self {
        text.into().into_string().map_or_else(|raw| Self::Bytes { hex: raw.into_vec() }, Self::Text)
    }

    pub(crate) fn into_os(self) -> OsString {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes { hex } => OsString::from_vec(hex),
        }
    }

    pub(crate) fn into_path(self) -> PathBuf {
        self.into_os().into()
    }
}

/// An environment as a list of pairs, since a JSON key can only be UTF-8.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pairs(Vec<(OsText, OsText)>);

impl Pairs {
    pub(crate) fn new(env: &Env) -> Self {
        Self(env.iter().map(|(name, value)| (OsText::new(name), OsText::new(value))).collect())
    }

    pub(crate) fn into_env(self) -> Env {
        self.0.into_iter().map(|(name, value)| (name.into_os(), value.into_os())).collect()
    }
}

pub(crate) fn owned((name, value): (impl AsRef<OsStr>, impl AsRef<OsStr>)) -> (OsString, OsString) {
    (name.as_ref().to_owned(), value.as_ref().to_owned())
}

/// Checks that a program can be given `word`, and returns the room that it takes there.
pub(crate) fn check_word(word: &OsStr, what: &'static str) -> Result<usize, Error> {
    if word.as_bytes().contains(&0) {
        return Err(Error::Nul { what });
    }
    let remedy = "put the text in a file, and pass its name";
    Error::at_most(word.len(), MAX_WORD, "the size in bytes of one argument or variable", remedy)?;
    Ok(word.len() + 1 + size_of::<u64>())
}

/// As [`check_word`], for every variable.
pub(crate) fn check_env(env: &Env) -> Result<usize, Error> {
    let check = |(name, value): (&OsString, &OsString)| {
        let before_equals = name.as_bytes().split(|&byte| byte == b'=').next().unwrap_or_default();
        if name.is_empty() || before_equals.len() < name.len() {
            return Err(Error::InvalidName { name: OsStr::from_bytes(before_equals).into() });
        }
        check_word(&[name.as_os_str(), value].join(OsStr::new("=")), "a variable")
    };
    env.iter().map(check).sum()
}
