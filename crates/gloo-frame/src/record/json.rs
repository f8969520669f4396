//! JSON text to a tree.
//!
//! `serde_json` checks the syntax and splits containers into raw pieces. Numbers are judged by
//! their spelling, since it would turn `-0` and very long integers into floats.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::RecordError;
use super::tree::{FLOAT, MAX_VALUES, Node, Place, insert};

/// Far above any spelling of a record that fits: escapes make it at most six times as long.
const MAX_TEXT_BYTES: usize = 16 << 20;

pub(super) fn read(text: &str, place: Place<'_>) -> Result<Node, RecordError> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(RecordError::TooLarge { capacity: MAX_TEXT_BYTES });
    }
    value(serde_json::from_str(text).map_err(syntax)?, place)
}

fn value(raw: &RawValue, mut place: Place<'_>) -> Result<Node, RecordError> {
    let text = raw.get();
    Ok(match text.bytes().next() {
        Some(b'n') => Node::Null,
        Some(b't') => Node::Bool(true),
        Some(b'f') => Node::Bool(false),
        Some(b'"') => Node::Text(string(raw, &mut place)?),
        Some(b'[') => {
            let items = pieces(text)?.into_iter().map(|item| value(item, place.child()?));
            Node::List(items.collect::<Result<_, _>>()?)
        }
        Some(b'{') => {
            let mut map = BTreeMap::new();
            for [key, item] in pieces(text)?.as_chunks().0 {
                insert(&mut map, string(key, &mut place)?, value(item, place.child()?)?)?;
            }
            Node::Map(map)
        }
        _ if text.contains(['.', 'e', 'E']) => return Err(FLOAT),
        _ => Node::Integer(text.parse().map_err(|_| RecordError::IntegerRange)?),
    })
}

fn string(raw: &RawValue, place: &mut Place<'_>) -> Result<String, RecordError> {
    // The syntax is checked already, all but the pairing of surrogates.
    let text: String = serde_json::from_str(raw.get()).map_err(|_| RecordError::InvalidUnicode)?;
    place.text(&text)
}

fn syntax(error: serde_json::Error) -> RecordError {
    RecordError::InvalidJson { line: error.line(), column: error.column() }
}

/// A list's items, or a map's keys and values in turn. It keeps only enough to exceed the limit.
fn pieces(container: &str) -> Result<Vec<&RawValue>, RecordError> {
    serde_json::Deserializer::from_str(container).deserialize_any(Pieces).map_err(syntax)
}

struct Pieces;

impl<'de> Visitor<'de> for Pieces {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut pieces = Vec::new();
        while let Some(item) = list.next_element()? {
            if pieces.len() < MAX_VALUES {
                pieces.push(item);
            }
        }
        Ok(pieces)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut pieces = Vec::new();
        while let Some((key, item)) = map.next_entry()? {
            if pieces.len() < 2 * MAX_VALUES {
                pieces.extend::<[&RawValue; 2]>([key, item]);
            }
        }
        Ok(pieces)
    }
}
