//! Canonical records: one sequence of bytes for each value, in Rust and in Python.
//!
//! A value is first copied into a tree that can hold only what the form allows. Its size is
//! counted on the way, so a huge or endless value is refused early.

mod json;
mod serializer;
mod tree;

use std::fmt;

use serde::{Serialize, ser};

use crate::{Capacity, Digest};
use tree::{Budget, MAX_DEPTH, MAX_VALUES, Node, Place};

/// A value in canonical form.
///
/// ```
/// use gloo_frame::{Capacity, Record};
///
/// #[derive(serde::Serialize)]
/// struct Stage { rank: u32, error: Option<String> }
///
/// let record = Record::new(&Stage { rank: 1, error: None }, Capacity::MAX)?;
/// assert_eq!(record.as_str(), r#"{"error":null,"rank":1}"#);
/// assert_eq!(Record::new(&0.5, Capacity::MAX).unwrap_err().code(), "unsupported_type");
/// # Ok::<(), gloo_frame::RecordError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record(String);

impl Record {
    /// Puts a value into canonical form. Structs, tuples, options and enums take the shapes that
    /// `serde_json` gives them.
    ///
    /// # Errors
    /// The first thing found that the form forbids, or that exceeds a limit.
    pub fn new<T: Serialize + ?Sized>(value: &T, capacity: Capacity) -> Result<Self, RecordError> {
        Self::build(capacity, |root| value.serialize(root))
    }

    /// Puts JSON text into canonical form. Unlike a detour through `serde_json::Value`, this reads
    /// numbers as Python does: `-0` and a very long run of digits are integers.
    ///
    /// # Errors
    /// As for [`new`](Self::new), or the text is not JSON, or it is over 16 MiB.
    pub fn from_json(text: &str, capacity: Capacity) -> Result<Self, RecordError> {
        Self::build(capacity, |root| json::read(text, root))
    }

    fn build(
        capacity: Capacity,
        fill: impl FnOnce(Place<'_>) -> Result<Node, RecordError>,
    ) -> Result<Self, RecordError> {
        let tree = fill(Budget::new(capacity).root())?;
        let mut text = String::new();
        tree.write(&mut text).map_err(<RecordError as ser::Error>::custom)?;
        if text.len() > capacity.get() {
            return Err(RecordError::TooLarge { capacity: capacity.get() });
        }
        Ok(Self(text))
    }

    /// The canonical JSON.
    #[must_use]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The canonical JSON, as it is sent and hashed.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The SHA-256 of the canonical JSON.
    #[must_use]
    pub fn digest(&self) -> Digest {
        Digest::of(self.as_bytes())
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A record serialises as the value that it holds, so it can be gathered, or be part of another.
impl Serialize for Record {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json::read(&self.0, Budget::new(Capacity::MAX).root())
            .map_err(ser::Error::custom)?
            .serialize(serializer)
    }
}

/// Why a value has no canonical form. No message repeats the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The value holds a floating-point number or a byte string. Code `unsupported_type`.
    #[error("a record cannot hold {kind}; use an integer or a string")]
    #[non_exhaustive]
    UnsupportedType {
        /// What it holds, in words.
        kind: &'static str,
    },
    /// An integer does not fit an `i64`. Code `int_range`.
    #[error("an integer in the record is outside the range of i64; use a string")]
    IntegerRange,
    /// A map has a key that is not a string. Code `non_string_key`.
    #[error("a key in the record is not a string; convert the keys first")]
    NonStringKey,
    /// A map has the same key twice, as flattened structs can. Code `duplicate_key`.
    #[error("a map in the record has the same key twice; rename one")]
    DuplicateKey,
    /// The value is nested too deeply. Code `too_deep`.
    #[error("the record is more than {MAX_DEPTH} levels deep; flatten it")]
    TooDeep,
    /// The value has too many parts. Code `too_many_items`.
    #[error("the record has more than {MAX_VALUES} values; send a digest of the rest")]
    TooManyValues,
    /// The canonical form is too long. Code `too_large`.
    #[error("the record is over {capacity} bytes; shorten it, or send a digest")]
    #[non_exhaustive]
    TooLarge {
        /// The limit that it exceeds.
        capacity: usize,
    },
    /// A JSON string has an escape that is half of a surrogate pair. Code `invalid_utf8`.
    #[error("a string in the record has a lone surrogate; use valid Unicode")]
    InvalidUnicode,
    /// The text is not JSON. Code `invalid_json`.
    #[error("the record is not valid JSON at line {line}, column {column}; correct it there")]
    #[non_exhaustive]
    InvalidJson {
        /// The line, from 1.
        line: usize,
        /// The column, in bytes.
        column: usize,
    },
    /// The value's own `Serialize` failed. Code `unserializable`.
    #[error("the record cannot be serialised: {cause}")]
    #[non_exhaustive]
    Serialize {
        /// What it said.
        cause: String,
    },
}

impl RecordError {
    /// An identifier for programs to match on. Messages may change; codes never do.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::UnsupportedType { .. } => "unsupported_type",
            Self::IntegerRange => "int_range",
            Self::NonStringKey => "non_string_key",
            Self::DuplicateKey => "duplicate_key",
            Self::TooDeep => "too_deep",
            Self::TooManyValues => "too_many_items",
            Self::TooLarge { .. } => "too_large",
            Self::InvalidUnicode => "invalid_utf8",
            Self::InvalidJson { .. } => "invalid_json",
            Self::Serialize { .. } => "unserializable",
        }
    }
}

impl ser::Error for RecordError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Serialize { cause: message.to_string() }
    }
}
