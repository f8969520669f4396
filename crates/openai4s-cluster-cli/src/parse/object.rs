//! A JSON object that keeps its keys in order, and expands lists only as it is written.

use std::collections::HashMap;
use std::io::{self, Write};

use openai4s_cluster::slurm_parse::{HostList, Memory, Row, State, TaskSet, TimeSpan, Timestamp};
use serde::ser::{Error, Serialize, SerializeMap, Serializer};
use serde_json::Value;

use crate::print;

#[derive(Default)]
pub(super) struct Object<'a>(Vec<(&'static str, Member<'a>)>);

pub(super) enum Member<'a> {
    Value(Value),
    Hosts(HostList),
    Tasks(TaskSet),
    Fields(Row<'a>),
}

impl<'a> Object<'a> {
    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Value>) -> &mut Self {
        self.0.push((key, Member::Value(value.into())));
        self
    }

    /// Sets a member that is null when absent.
    pub(super) fn set_lazy(&mut self, key: &'static str, member: Option<Member<'a>>) -> &mut Self {
        self.0.push((key, member.unwrap_or(Member::Value(Value::Null))));
        self
    }

    /// Sets a member that is left out when absent.
    pub(super) fn set_some(
        &mut self,
        key: &'static str,
        value: Option<impl Into<Value>>,
    ) -> &mut Self {
        self.0.extend(value.map(|value| (key, Member::Value(value.into()))));
        self
    }

    pub(super) fn set_state(&mut self, state: Option<&State>) -> &mut Self {
        let flags = state.iter().flat_map(|state| state.flags()).map(|flag| flag.as_str());
        self.set("state", state.map(State::name))
            .set("flags", flags.collect::<Value>())
            .set("terminal", state.is_some_and(State::is_terminal))
            .set("cancelled_by", state.and_then(State::cancelled_by))
    }

    pub(super) fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let members = self.0.iter().map(|(key, member)| (key, member));
        print::json_to(&mut *output).collect_map(members)?;
        output.write_all(b"\n")
    }
}

impl Serialize for Member<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(value) => value.serialize(serializer),
            Self::Hosts(hosts) => serializer.collect_seq(hosts.iter().map(String::from)),
            Self::Tasks(tasks) => serializer.collect_seq(tasks.iter()),
            Self::Fields(row) => fields(row, serializer),
        }
    }
}

fn fields<S: Serializer>(row: &Row<'_>, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    let mut seen = HashMap::with_capacity(row.fields().len());
    for field in row.fields() {
        // `squeue -o %all` has two columns named JOBID, and a JSON object can keep only one.
        match *seen.entry(field.name()).and_modify(|count| *count += 1).or_insert(1_u32) {
            _ if field.is_ambiguous() => continue,
            1 => map.serialize_key(field.name())?,
            count => map.serialize_key(&format!("{}#{count}", field.name()))?,
        }
        if field.is_json() {
            map.serialize_value(&field.text().parse::<Value>().map_err(S::Error::custom)?)?;
        } else {
            map.serialize_value(field.text())?;
        }
    }
    map.end()
}

/// A whole number is printed without a fraction.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as u64).into() } else { value.into() }
}

pub(super) fn mib(memory: Memory) -> Value {
    const MIB: f64 = 1_048_576.0;
    // `1.95G` is no whole number of bytes, and the digits that rounding it added are noise.
    let rounded = (0..=6).map(|places| 10_f64.powi(places));
    let mut rounded = rounded.map(|scale| (memory.mib() * scale).round() / scale);
    let short = rounded.find(|mib| (mib * MIB).round() as u64 == memory.bytes());
    number(short.filter(|_| !memory.bytes().is_multiple_of(1024)).unwrap_or(memory.mib()))
}

pub(super) fn seconds(span: TimeSpan) -> Value {
    match span {
        TimeSpan::Finite(duration) if duration.subsec_nanos() == 0 => duration.as_secs().into(),
        TimeSpan::Finite(duration) => number(duration.as_nanos() as f64 / 1e9),
        word => word.to_string().to_ascii_lowercase().into(),
    }
}

pub(super) fn time(time: Timestamp) -> Value {
    time.unix().map_or_else(|| time.to_string().into(), Value::from)
}
