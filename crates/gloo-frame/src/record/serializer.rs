//! Any `Serialize` value to a tree.

use std::collections::BTreeMap;

use serde::ser::{self, Error as _, Serialize, Serializer};

use super::error::RecordError;
use super::json;
use super::tree::{Budget, FLOAT, JsonNode, ValueSlot, insert};
use crate::frame::Capacity;

type Result<T = JsonNode> = std::result::Result<T, RecordError>;

/// How `serde_json` names the struct that wraps a `RawValue`, and a `Number` if any crate in the
/// build turns on `arbitrary_precision`. Its one field is JSON text.
const JSON_TEXT: &str = "$serde_json::private::";

macro_rules! integers {
    ($($method:ident: $integer:ty),*) => {$(
        fn $method(self, value: $integer) -> Result {
            i64::try_from(value).map(JsonNode::Integer).map_err(|_| RecordError::IntegerRange)
        }
    )*};
}

impl<'a> Serializer for ValueSlot<'a> {
    type Ok = JsonNode;
    type Error = RecordError;
    type SerializeSeq = List<'a>;
    type SerializeTuple = List<'a>;
    type SerializeTupleStruct = List<'a>;
    type SerializeTupleVariant = Variant<List<'a>>;
    type SerializeMap = Map<'a>;
    type SerializeStruct = Struct<'a>;
    type SerializeStructVariant = Variant<Map<'a>>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    integers!(serialize_i128: i128, serialize_u128: u128);

    fn serialize_bool(self, value: bool) -> Result {
        Ok(JsonNode::Bool(value))
    }

    fn serialize_f32(self, _: f32) -> Result {
        Err(FLOAT)
    }

    fn serialize_f64(self, _: f64) -> Result {
        Err(FLOAT)
    }

    fn serialize_char(self, value: char) -> Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(mut self, value: &str) -> Result {
        self.text(value).map(JsonNode::Text)
    }

    fn serialize_bytes(self, _: &[u8]) -> Result {
        Err(RecordError::UnsupportedType { kind: "a byte string" })
    }

    fn serialize_none(self) -> Result {
        Ok(JsonNode::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result {
        Ok(JsonNode::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        Ok(JsonNode::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        mut self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result {
        Ok(named(self.text(variant)?, value.serialize(self.into_child()?)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<List<'a>> {
        Ok(List { slot: self, items: Vec::new() })
    }

    fn serialize_tuple(self, _: usize) -> Result<List<'a>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<List<'a>> {
        self.serialize_seq(None)
    }

    fn serialize_tuple_variant(
        mut self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Variant<List<'a>>> {
        Ok(Variant { name: self.text(variant)?, fields: self.into_child()?.serialize_seq(None)? })
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Map<'a>> {
        Ok(Map { slot: self, entries: BTreeMap::new(), key: None })
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Struct<'a>> {
        if name.starts_with(JSON_TEXT) {
            return Ok(Struct::JsonText(self, JsonNode::Null));
        }
        self.serialize_map(None).map(Struct::Fields)
    }

    fn serialize_struct_variant(
        mut self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Variant<Map<'a>>> {
        Ok(Variant { name: self.text(variant)?, fields: self.into_child()?.serialize_map(None)? })
    }
}

fn named(name: String, value: JsonNode) -> JsonNode {
    JsonNode::Map(BTreeMap::from([(name, value)]))
}

pub(super) struct List<'a> {
    slot: ValueSlot<'a>,
    items: Vec<JsonNode>,
}

macro_rules! lists {
    ($($kind:ident::$method:ident),*) => {$(
        impl ser::$kind for List<'_> {
            type Ok = JsonNode;
            type Error = RecordError;

            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
                self.items.push(item.serialize(self.slot.child()?)?);
                Ok(())
            }

            fn end(self) -> Result {
                Ok(JsonNode::List(self.items))
            }
        }
    )*};
}

lists!(SerializeSeq::serialize_element, SerializeTuple::serialize_element);
lists!(SerializeTupleStruct::serialize_field);

pub(super) struct Map<'a> {
    slot: ValueSlot<'a>,
    entries: BTreeMap<String, JsonNode>,
    key: Option<String>,
}

impl ser::SerializeMap for Map<'_> {
    type Ok = JsonNode;
    type Error = RecordError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        // A key is not counted as a value, so it stands in the map's own place.
        match key.serialize(self.slot.reborrow()) {
            Ok(JsonNode::Text(key)) => self.key = Some(key),
            Err(error @ (RecordError::TooLarge { .. } | RecordError::Serialize { .. })) => {
                return Err(error);
            }
            _ => return Err(RecordError::NonStringKey),
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let key = self.key.take().ok_or_else(|| RecordError::custom("a value has no key"))?;
        insert(&mut self.entries, key, value.serialize(self.slot.child()?)?)
    }

    fn end(self) -> Result {
        Ok(JsonNode::Map(self.entries))
    }
}

pub(super) enum Struct<'a> {
    Fields(Map<'a>),
    JsonText(ValueSlot<'a>, JsonNode),
}

impl ser::SerializeStruct for Struct<'_> {
    type Ok = JsonNode;
    type Error = RecordError;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<()> {
        match self {
            Self::Fields(map) => ser::SerializeMap::serialize_entry(map, key, value),
            Self::JsonText(slot, node) => {
                let JsonNode::Text(text) = value.serialize(Budget::new(Capacity::MAX).root())?
                else {
                    return Err(RecordError::custom("raw JSON is not text"));
                };
                *node = json::read(&text, slot.reborrow())?;
                Ok(())
            }
        }
    }

    fn end(self) -> Result {
        match self {
            Self::Fields(map) => Ok(JsonNode::Map(map.entries)),
            Self::JsonText(_, node) => Ok(node),
        }
    }
}

/// An enum's variant, which becomes a map from its name to its fields.
pub(super) struct Variant<F> {
    name: String,
    fields: F,
}

impl ser::SerializeTupleVariant for Variant<List<'_>> {
    type Ok = JsonNode;
    type Error = RecordError;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, item: &T) -> Result<()> {
        ser::SerializeSeq::serialize_element(&mut self.fields, item)
    }

    fn end(self) -> Result {
        Ok(named(self.name, JsonNode::List(self.fields.items)))
    }
}

impl ser::SerializeStructVariant for Variant<Map<'_>> {
    type Ok = JsonNode;
    type Error = RecordError;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<()> {
        ser::SerializeMap::serialize_entry(&mut self.fields, key, value)
    }

    fn end(self) -> Result {
        Ok(named(self.name, JsonNode::Map(self.fields.entries)))
    }
}
