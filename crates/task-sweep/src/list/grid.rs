//! The values of a list that has one task for each combination.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::limits::{MAX_GRID_BYTES, MAX_VALUE_BYTES};

type Axes = Vec<(String, Vec<String>)>;

/// Distinct names, each with at least one value. The last name varies fastest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Axes")]
pub(crate) struct Grid(Axes);

impl TryFrom<Axes> for Grid {
    type Error = Error;

    fn try_from(axes: Axes) -> Result<Self, Error> {
        let (mut names, mut bytes) = (HashSet::new(), 0);
        for (name, values) in &axes {
            bytes += name.len() + values.iter().map(|value| value.len() + 1).sum::<usize>();
            let problem = if !is_name(name) {
                "must start with a letter or `_`, and have at most 64 letters, digits, `_`, `-` or `.`"
            } else if name == "index" {
                "stands for the task's index; choose another"
            } else if !names.insert(name) {
                "is given twice; list all its values together"
            } else if values.is_empty() {
                "has no value; give at least one"
            } else if values.iter().any(|it| it.contains('\0') || it.len() > MAX_VALUE_BYTES) {
                "has a value with a NUL byte or more than 128 KiB, which no argument can hold"
            } else if bytes > MAX_GRID_BYTES {
                "takes the grid past 4 MiB; use a list of lines"
            } else {
                continue;
            };
            let name: String = name.chars().take(70).collect();
            return Err(Error::invalid_tasks(format!("the grid's name {name:?} {problem}")));
        }
        if axes.is_empty() { Err(Error::NoTasks) } else { Ok(Self(axes)) }
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

impl Grid {
    /// Returns the number of combinations, or `u64::MAX` if there are more.
    pub(crate) fn len(&self) -> u64 {
        combinations(&self.0)
    }

    pub(crate) fn axis_named(&self, name: &[u8]) -> Option<usize> {
        self.0.iter().position(|(own, _)| own.as_bytes() == name)
    }

    /// Returns the value that the task with this index has on one axis.
    pub(crate) fn value(&self, axis: usize, index: u64) -> &str {
        let values = &self.0[axis].1;
        &values[(index / combinations(&self.0[axis + 1..]) % values.len() as u64) as usize]
    }
}

fn combinations(axes: &[(String, Vec<String>)]) -> u64 {
    axes.iter().fold(1, |count, (_, values)| count.saturating_mul(values.len() as u64))
}
