//! The error for a value that cannot be a record.

use std::fmt;

use serde::ser;

use super::limits::{MAX_DEPTH, MAX_VALUES};

/// An error from converting a value to a [`Record`](crate::Record). No message contains the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The value holds a floating-point number or a byte string. Code `unsupported_type`.
    #[error("a record cannot hold {kind}; use an integer or a string")]
    #[non_exhaustive]
    UnsupportedType {
        /// A description of the unsupported type.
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
    /// The record contains too many values. Code `too_many_items`.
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
        /// The message of that error.
        cause: String,
    },
}

impl RecordError {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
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
