use std::collections::BTreeMap;

use gloo_frame::{Capacity, Digest, Record};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// What the Python module makes of a value.
#[derive(Deserialize)]
struct Vector {
    name: String,
    record_json: String,
    max_bytes: usize,
    canonical_hex: Option<String>,
    digest: Option<Digest>,
    refusal: Option<String>,
}

impl Vector {
    fn check(&self, make: impl Fn(Capacity) -> Result<Record, gloo_frame::RecordError>) {
        let record = Capacity::new(self.max_bytes)
            .map_err(|error| error.code())
            .and_then(|capacity| make(capacity).map_err(|error| error.code()));
        let name = &self.name;
        assert_eq!(record.as_ref().err().copied(), self.refusal.as_deref(), "{name}");
        let record = record.ok();
        assert_eq!(record.as_ref().map(Record::digest), self.digest, "{name}");
        assert_eq!(
            record.map(|record| hex::encode(record.as_bytes())),
            self.canonical_hex,
            "{name}"
        );
    }
}

fn vectors() -> Vec<Vector> {
    let lines = include_str!("fixtures/records.jsonl").lines();
    let vectors: Vec<_> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(vectors.len(), 52);
    vectors
}

fn canonical(value: &impl Serialize) -> Result<String, &'static str> {
    Record::new(value, Capacity::MAX).map(|record| record.to_string()).map_err(|error| error.code())
}

#[test]
fn json_text_matches_every_vector_of_the_python_module() {
    for vector in vectors() {
        vector.check(|capacity| Record::from_json(&vector.record_json, capacity));
    }
}

#[test]
fn values_match_every_vector_that_a_rust_value_can_express() {
    for vector in vectors().iter().filter(|vector| !vector.name.starts_with("lone_surrogate")) {
        match vector.record_json.parse::<i128>() {
            Ok(integer) => vector.check(|capacity| Record::new(&integer, capacity)),
            Err(_) => {
                let value: Value = serde_json::from_str(&vector.record_json).unwrap();
                vector.check(|capacity| Record::new(&value, capacity));
            }
        }
    }
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Unit,
    Newtype(u8),
    Tuple(u8, char),
    Struct { z: (), a: Option<bool> },
}

#[test]
fn rust_shapes_become_what_serde_json_makes_of_them() {
    let struct_variant = Shape::Struct { z: (), a: Some(true) };
    assert_eq!(
        canonical(&(Shape::Unit, Shape::Newtype(1), Shape::Tuple(2, 'é'), struct_variant)).unwrap(),
        r#"["Unit",{"Newtype":1},{"Tuple":[2,"é"]},{"Struct":{"a":true,"z":null}}]"#
    );
    assert_eq!(canonical(&BTreeMap::from([(Shape::Unit, 1_u128)])).unwrap(), r#"{"Unit":1}"#);
}

#[test]
fn raw_json_and_records_are_taken_as_the_values_they_hold() {
    let raw = RawValue::from_string(r#"{ "b": -0, "a": [] }"#.into()).unwrap();
    assert_eq!(canonical(&[&raw]).unwrap(), r#"[{"a":[],"b":0}]"#);
    let record = Record::new(&raw, Capacity::MAX).unwrap();
    assert_eq!(canonical(&[record]).unwrap(), r#"[{"a":[],"b":0}]"#);
    assert_eq!(canonical(&RawValue::from_string("[0.5]".into()).unwrap()), Err("unsupported_type"));
}

#[test]
fn what_the_form_forbids_is_a_typed_error() {
    #[derive(Serialize)]
    struct Twice {
        a: u8,
        #[serde(flatten)]
        rest: Value,
    }
    assert_eq!(canonical(&Twice { a: 1, rest: json!({"a": 2}) }), Err("duplicate_key"));
    assert_eq!(canonical(&Some(f32::NAN)), Err("unsupported_type"));
    assert_eq!(canonical(&c"bytes"), Err("unsupported_type"));
    assert_eq!(canonical(&u64::MAX), Err("int_range"));
    assert_eq!(canonical(&BTreeMap::from([(1, 1)])), Err("non_string_key"));
    assert_eq!(canonical(&BTreeMap::from([(u64::MAX, 1)])), Err("non_string_key"));
    assert_eq!(canonical(&BTreeMap::from([(["a"], 1)])), Err("non_string_key"));
    let busy = std::cell::RefCell::new(0);
    let _borrow = busy.borrow_mut();
    assert_eq!(canonical(&busy), Err("unserializable"));
}

#[test]
fn endless_values_are_refused() {
    struct Long;
    impl Serialize for Long {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(std::iter::repeat(0))
        }
    }
    struct Deep;
    impl Serialize for Deep {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_newtype_variant("Deep", 0, "Deeper", self)
        }
    }
    assert_eq!(canonical(&Long), Err("too_many_items"));
    assert_eq!(canonical(&Deep), Err("too_deep"));
}

#[test]
fn bad_json_text_is_refused() {
    let wide_map = Value::from_iter((0..4096).map(|key| (key.to_string(), 0))).to_string();
    for (text, code) in [
        ("", "invalid_json"),
        ("[1,]", "invalid_json"),
        ("1 2", "invalid_json"),
        ("NaN", "invalid_json"),
        ("-0.0", "unsupported_type"),
        (r#"{"a":1,"\u0061":2}"#, "duplicate_key"),
        (&"9".repeat(400), "int_range"),
        (&wide_map, "too_many_items"),
        (&("[".repeat(20_000) + &"]".repeat(20_000)), "too_deep"),
        (&" ".repeat(17 << 20), "too_large"),
    ] {
        assert_eq!(Record::from_json(text, Capacity::MAX).unwrap_err().code(), code);
    }
}

#[test]
fn a_digest_has_one_spelling() {
    let text = "0a".repeat(32);
    assert_eq!(text.parse::<Digest>().unwrap().to_string(), text);
    assert_eq!(canonical(&Digest::from([10; 32])).unwrap(), format!("\"{text}\""));
    for bad in [text.to_uppercase(), "0a".repeat(31), "0a".repeat(33), "é".repeat(32)] {
        assert_eq!(bad.parse::<Digest>().unwrap_err().code(), "invalid_digest");
        assert!(serde_json::from_value::<Digest>(bad.into()).is_err());
    }
}

fn values() -> impl Strategy<Value = Value> {
    let text = || vec(any::<char>(), 0..6).prop_map(String::from_iter);
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 5, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..5).prop_map(Value::from),
            btree_map(text(), inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_value_has_one_record_however_it_is_spelt(value in values()) {
        let record = Record::new(&value, Capacity::MAX).unwrap();
        // The maps were filled in key order, so this is sorted whichever way `Value` keeps them.
        prop_assert_eq!(record.as_str(), value.to_string());
        prop_assert_eq!(Record::from_json(&format!("{value:#}"), Capacity::MAX).unwrap(), record);
    }
}
