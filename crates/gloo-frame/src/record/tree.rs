//! The values that a record may hold, and the limits on them.

use std::collections::BTreeMap;

use serde::Serialize;

use super::error::RecordError;
use super::limits::{MAX_DEPTH, MAX_VALUES};
use crate::frame::Capacity;

pub(super) const FLOAT: RecordError =
    RecordError::UnsupportedType { kind: "a floating-point number" };

/// Not a `serde_json::Value`, whose key order any crate in the build can change with a feature.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum JsonNode {
    Null,
    Bool(bool),
    Integer(i64),
    Text(String),
    List(Vec<JsonNode>),
    /// The byte order of UTF-8 is the order of code points.
    Map(BTreeMap<String, JsonNode>),
}

impl JsonNode {
    /// Appends the canonical JSON. This is `serde_json`'s compact form, with a faster path for text.
    pub(super) fn write(&self, out: &mut String) -> serde_json::Result<()> {
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Text(text) => write_text(text, out)?,
            Self::List(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(comma(index));
                    item.write(out)?;
                }
                out.push(']');
            }
            Self::Map(entries) => {
                out.push('{');
                for (index, (key, value)) in entries.iter().enumerate() {
                    out.push_str(comma(index));
                    write_text(key, out)?;
                    out.push(':');
                    value.write(out)?;
                }
                out.push('}');
            }
            Self::Null => out.push_str("null"),
            Self::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Integer(value) => out.push_str(&value.to_string()),
        }
        Ok(())
    }
}

fn write_text(text: &str, out: &mut String) -> serde_json::Result<()> {
    // A fold is vectorised, where `serde_json` looks at one byte at a time.
    let special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |found, byte| found | special(byte)) {
        out.push_str(&serde_json::to_string(text)?);
    } else {
        out.reserve(text.len() + 2);
        out.extend(["\"", text, "\""]);
    }
    Ok(())
}

/// What a record has used so far.
pub(super) struct Budget {
    capacity: usize,
    values: usize,
    text_bytes: usize,
}

impl Budget {
    pub(super) fn new(capacity: Capacity) -> Self {
        Self { capacity: capacity.get(), values: 1, text_bytes: 0 }
    }

    pub(super) fn root(&mut self) -> ValueSlot<'_> {
        ValueSlot { budget: self, depth: 0 }
    }
}

/// The position of one value in the tree. The value is already counted against the budget.
pub(super) struct ValueSlot<'a> {
    budget: &'a mut Budget,
    depth: usize,
}

impl<'a> ValueSlot<'a> {
    /// Makes room for one more value inside this one.
    pub(super) fn child(&mut self) -> Result<ValueSlot<'_>, RecordError> {
        self.reborrow().into_child()
    }

    pub(super) fn into_child(self) -> Result<ValueSlot<'a>, RecordError> {
        self.budget.values += 1;
        if self.depth == MAX_DEPTH {
            Err(RecordError::TooDeep)
        } else if self.budget.values > MAX_VALUES {
            Err(RecordError::TooManyValues)
        } else {
            Ok(ValueSlot { budget: self.budget, depth: self.depth + 1 })
        }
    }

    pub(super) fn reborrow(&mut self) -> ValueSlot<'_> {
        ValueSlot { budget: self.budget, depth: self.depth }
    }

    /// Copies a string or a key, if the text so far can still fit.
    pub(super) fn text(&mut self, text: &str) -> Result<String, RecordError> {
        self.budget.text_bytes += text.len();
        if self.budget.text_bytes > self.budget.capacity {
            return Err(RecordError::TooLarge { capacity: self.budget.capacity });
        }
        Ok(text.to_owned())
    }
}

pub(super) fn insert(
    map: &mut BTreeMap<String, JsonNode>,
    key: String,
    value: JsonNode,
) -> Result<(), RecordError> {
    map.insert(key, value).map_or(Ok(()), |_| Err(RecordError::DuplicateKey))
}
