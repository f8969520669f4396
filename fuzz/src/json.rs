//! Mutates JSON as a tree. Most changes to its bytes only give a syntax error.

use serde_json::{Value, json};

use crate::{Choices, replace_or_mutate};

/// Values at the edges of their types, and the wrappers in which Slurm prints numbers.
const VALUES: &str = r#"null true false 0 1 -1 7 1.0 1e300 255 256 4294967294 4294967295 4294967296
    9223372036854775808 18446744073709551615 "" "7" "\u0000" "\u001b\n" [] {}
    {"set":false,"infinite":true,"number":0} {"set":true,"infinite":false,"number":7}"#;

/// The mutator of a target that reads JSON. One mutation in four changes bytes instead.
pub fn mutate(data: &mut [u8], size: usize, max: usize, seed: u32) -> usize {
    let mut choices = Choices::new(seed);
    let mutated = mutate_tree(&data[..size], &mut choices);
    replace_or_mutate(data, size, max, mutated)
}

/// The same for JSON Lines, of which it changes one.
pub fn mutate_lines(data: &mut [u8], size: usize, max: usize, seed: u32) -> usize {
    let mut choices = Choices::new(seed);
    let lines = Vec::from_iter(data[..size].split(|byte| *byte == b'\n'));
    let at = choices.below(lines.len());
    let mutated = mutate_tree(lines[at], &mut choices)
        .map(|line| [&lines[..at], &[&line[..]], &lines[at + 1..]].concat().join(&b'\n'));
    replace_or_mutate(data, size, max, mutated)
}

fn mutate_tree(json: &[u8], choices: &mut Choices) -> Option<Vec<u8>> {
    let mut document: Value =
        (choices.below(4) > 0).then(|| serde_json::from_slice(json).ok())??;
    let other = node(&mut document, choices).clone();
    change(node(&mut document, choices), other, choices);
    Some(document.to_string().into_bytes())
}

/// Walks down from `value`, usually to a leaf.
fn node<'a>(value: &'a mut Value, choices: &mut Choices) -> &'a mut Value {
    let children = value.as_array().map(Vec::len).or(value.as_object().map(|it| it.len()));
    let Some(count @ 1..) = children.filter(|_| choices.below(8) > 0) else { return value };
    let index = choices.below(count);
    let child = match value {
        Value::Object(members) => members.values_mut().nth(index),
        items => items.get_mut(index),
    };
    node(child.unwrap(), choices)
}

/// `other` is another part of the same document.
fn change(value: &mut Value, other: Value, choices: &mut Choices) {
    match (choices.below(8), value) {
        (0..4, Value::String(text)) => {
            let (mut bytes, size) = (text.as_bytes().to_vec(), text.len());
            bytes.resize(size + 16, 0);
            let size = libfuzzer_sys::fuzzer_mutate(&mut bytes, size, size + 16);
            *text = String::from_utf8_lossy(&bytes[..size]).into_owned();
        }
        (0..3, Value::Array(items)) if !items.is_empty() => {
            items.push(items[choices.below(items.len())].clone());
        }
        (3..6, Value::Array(items)) if !items.is_empty() => {
            items.remove(choices.below(items.len()));
        }
        (0..3, Value::Object(members)) if other.is_object() => {
            members.extend(other.as_object().cloned().into_iter().flatten());
        }
        (0..6, Value::Object(members)) => {
            let key = members.keys().nth(choices.below(members.len())).cloned();
            members.remove(&key.unwrap_or_default());
        }
        (6, value) => *value = if choices.below(3) == 0 { json!([value]) } else { other },
        (_, value) => *value = choices.word(VALUES).parse().unwrap(),
    }
}
