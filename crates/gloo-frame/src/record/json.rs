//! JSON text to a tree.
//!
//! `serde_json` checks the syntax and splits containers into raw pieces. Numbers are judged by
//! their spelling, since it would turn `-0` and very long integers into floats.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::error::RecordError;
use super::limits::MAX_VALUES;
use super::tree::{FLOAT, JsonNode, ValueSlot, insert};

/// Far above any spelling of a record that fits: escapes make it at most six times as long.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub(super) fn read(text: &str, slot: ValueSlot<'_>) -> Result<JsonNode, RecordError> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(RecordError::TooLarge { capacity: MAX_TEXT_BYTES });
    }
    value(serde_json::from_str(text).map_err(syntax)?, slot)
}

fn value(raw: &RawValue, mut slot: ValueSlot<'_>) -> Result<JsonNode, RecordError> {
    let text = raw.get();
    Ok(match text.bytes().next() {
        Some(b'n') => JsonNode::Null,
        Some(b't') => JsonNode::Bool(true),
        Some(b'f') => JsonNode::Bool(false),
        Some(b'"') => JsonNode::Text(string(raw, &mut slot)?),
        Some(b'[') => {
            let items = raw_items(text)?.into_iter().map(|item| value(item, slot.child()?));
            JsonNode::List(items.collect::<Result<_, _>>()?)
        }
        Some(b'{') => {
            let mut map = BTreeMap::new();
            for [key, item] in raw_items(text)?.as_chunks().0 {
                insert(&mut map, string(key, &mut slot)?, value(item, slot.child()?)?)?;
            }
            JsonNode::Map(map)
        }
        _ if text.contains(['.', 'e', 'E']) => return Err(FLOAT),
        _ => JsonNode::Integer(text.parse().map_err(|_| RecordError::IntegerRange)?),
    })
}

fn string(raw: &RawValue, slot: &mut ValueSlot<'_>) -> Result<String, RecordError> {
    // The syntax is checked already, all but the pairing of surrogates.
    let text: String = serde_json::from_str(raw.get()).map_err(|_| RecordError::InvalidUnicode)?;
    slot.text(&text)
}

fn syntax(error: serde_json::Error) -> RecordError {
    RecordError::InvalidJson { line: error.line(), column: error.column() }
}

/// A list's items, or a map's keys and values in turn. It keeps only enough to exceed the limit.
fn raw_items(container: &str) -> Result<Vec<&RawValue>, RecordError> {
    serde_json::Deserializer::from_str(container).deserialize_any(RawItems).map_err(syntax)
}

struct RawItems;

impl<'de> Visitor<'de> for RawItems {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut raw_items = Vec::new();
        while let Some(item) = list.next_element()? {
            if raw_items.len() < MAX_VALUES {
                raw_items.push(item);
            }
        }
        Ok(raw_items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut raw_items = Vec::new();
        while let Some((key, item)) = map.next_entry()? {
            if raw_items.len() < 2 * MAX_VALUES {
                raw_items.extend::<[&RawValue; 2]>([key, item]);
            }
        }
        Ok(raw_items)
    }
}
