//! Canonical records: one sequence of bytes for each value, in Rust and in Python.
//!
//! A value is first copied into a tree that can hold only what the form allows. Its size is
//! counted on the way, so a huge or endless value is refused early.

mod error;
mod json;
mod limits;
mod serializer;
mod tree;

use std::fmt;

use serde::{Serialize, ser};

use crate::digest::Digest;
use crate::frame::Capacity;
pub use error::RecordError;
use tree::{Budget, JsonNode, ValueSlot};

/// A value as canonical JSON. Equal values have the same bytes and digest, in Rust and in Python.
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
    /// Converts a value to canonical JSON. Structs, tuples, options and enums are represented as
    /// `serde_json` represents them.
    ///
    /// # Errors
    /// Fails if the value contains an unsupported type, such as a float, or exceeds a limit.
    pub fn new<T: Serialize + ?Sized>(value: &T, capacity: Capacity) -> Result<Self, RecordError> {
        Self::build(capacity, |root| value.serialize(root))
    }

    /// Converts JSON text to canonical JSON. Unlike `serde_json::Value`, this reads numbers as
    /// Python does: `-0` and very long runs of digits are integers.
    ///
    /// # Errors
    /// Fails in the same cases as [`new`](Self::new), and if the text is not JSON or is larger than
    /// 16 MiB.
    pub fn from_json(text: &str, capacity: Capacity) -> Result<Self, RecordError> {
        Self::build(capacity, |root| json::read(text, root))
    }

    fn build(
        capacity: Capacity,
        fill: impl FnOnce(ValueSlot<'_>) -> Result<JsonNode, RecordError>,
    ) -> Result<Self, RecordError> {
        let tree = fill(Budget::new(capacity).root())?;
        let mut text = String::new();
        tree.write(&mut text).map_err(<RecordError as ser::Error>::custom)?;
        if text.len() > capacity.get() {
            return Err(RecordError::TooLarge { capacity: capacity.get() });
        }
        Ok(Self(text))
    }

    /// Returns the canonical JSON.
    #[must_use]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the bytes that are sent and hashed.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Returns the SHA-256 digest of the canonical JSON.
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
