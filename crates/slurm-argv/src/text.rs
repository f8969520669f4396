//! Text that need not be UTF-8: its checks, its quoting and its serde form.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

use crate::error::{SpecError, require};

/// Linux refuses to exec with a longer argument or variable.
pub(crate) const MAX_WORD: usize = 128 * 1024 - 1;
/// Half of Linux's usual room for arguments and variables together.
pub(crate) const MAX_TOTAL: usize = 1 << 20;
pub(crate) const MAX_PATH: usize = 4095;

/// Bytes, which serde writes as a string where they are one.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Text(pub(crate) OsString);

impl Text {
    pub(crate) fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().to_owned())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Slurm resolves a relative path against a folder that it then scans for `%` patterns.
    pub(crate) fn check_path(&self, field: &'static str) -> Result<(), SpecError> {
        let path = self.bytes();
        let ok = path.starts_with(b"/") && path.len() <= MAX_PATH && !path.contains(&0);
        require(ok, field, "give an absolute path of at most 4,095 bytes, without NUL")
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Whether `text` is 1 to `max` ASCII letters, digits and bytes of `others`.
pub(crate) fn is_plain(text: &str, max: usize, others: &[u8]) -> bool {
    (1..=max).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte))
}

/// Returns `true` if a shell reads `word` as itself, without quotes.
pub(crate) fn is_shell_literal(word: &OsStr) -> bool {
    word.to_str().is_some_and(|text| is_plain(text, usize::MAX, b"_-+=.,:/@%"))
}

/// Returns `true` if a shell can have a variable with this name.
pub(crate) fn is_variable_name(name: &str) -> bool {
    is_plain(name, 255, b"_") && !name.starts_with(|c: char| c.is_ascii_digit())
}

/// Reads digits alone, where `str::parse` would also take a sign.
pub(crate) fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// The start of a name that was refused, short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(80).collect()
}

/// Appends `word` as one word of a POSIX shell.
pub(crate) fn quote(word: &[u8], script: &mut Vec<u8>) {
    script.push(b'\'');
    for &byte in word {
        match byte {
            b'\'' => script.extend(br"'\''"),
            // sbatch refuses a script that has CRLF anywhere, even in quotes.
            b'\r' => script.extend(b"\r''"),
            _ => script.push(byte),
        }
    }
    script.push(b'\'');
}

/// Gives a type that has `FromStr` and `Display` the conversions that go through them.
macro_rules! impl_string_conversions {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = $crate::error::SpecError;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use impl_string_conversions;

/// Gives a type a serde form: that of a part of it, read back through the check that makes it.
macro_rules! impl_validated_serde {
    ($type:ty, $part:ty, $get:expr, $check:expr) => {
        #[cfg(feature = "serde")]
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                let get: fn(&Self) -> &$part = $get;
                serde::Serialize::serialize(get(self), to)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let check: fn($part) -> Result<Self, $crate::error::SpecError> = $check;
                check(serde::Deserialize::deserialize(from)?).map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use impl_validated_serde;

#[cfg(feature = "serde")]
mod with_serde {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Text;

    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or an array of bytes")]
    enum StringOrBytes {
        String(String),
        Bytes(Vec<u8>),
    }

    impl Serialize for Text {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            match self.0.to_str() {
                Some(text) if to.is_human_readable() => text.serialize(to),
                _ => self.bytes().serialize(to),
            }
        }
    }

    impl<'de> Deserialize<'de> for Text {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            if !from.is_human_readable() {
                return Ok(Self(OsString::from_vec(Vec::deserialize(from)?)));
            }
            Ok(Self(match StringOrBytes::deserialize(from)? {
                StringOrBytes::String(text) => text.into(),
                StringOrBytes::Bytes(bytes) => OsString::from_vec(bytes),
            }))
        }
    }
}
