//! Turns a JSON record of any release into a row: its members as fields, and for the getters the
//! same values as Slurm would print them in text.

use serde_json::Value;

use crate::read::columns::{Cells, Columns};
use crate::read::kind::Kind;
use crate::read::source::Span;
use crate::tool::Tool;

/// What a record is about.
#[derive(Clone, Copy, Debug)]
pub(super) enum RecordKind {
    Job,
    Step,
    Nodes,
}

/// Slurm's 32-bit values for "not set" and "no limit", which older releases let through.
const NO_VAL: u64 = 0xffff_fffe;
const INFINITE: u64 = 0xffff_ffff;

type FormatFn = fn(&Value) -> String;
/// Where each kind of value is found, first in the controller's records and then in the database's.
type Paths = &'static [(Kind, FormatFn, &'static [&'static str])];

const IDS: Paths = &[
    (Kind::ArrayJob, count, &["/array_job_id", "/array/job_id"]),
    (
        Kind::ArrayTask,
        count,
        &["/array_task_id", "/array/task_id", "/array_task_string", "/array/task"],
    ),
    (Kind::HetJob, count, &["/het_job_id", "/het/job_id"]),
    (Kind::HetOffset, count, &["/het_job_offset", "/het/job_offset"]),
];

const JOB: Paths = &[
    (Kind::State, words, &["/job_state", "/state/current", "/state"]),
    (Kind::Name, words, &["/name", "/step/name"]),
    (Kind::Comment, words, &["/comment/job", "/comment"]),
    (Kind::Reason, words, &["/state_description", "/state_reason", "/state/reason"]),
    (Kind::Submit, time, &["/submit_time", "/time/submission"]),
    (Kind::Start, time, &["/start_time", "/time/start"]),
    (Kind::End, time, &["/end_time", "/time/end"]),
    (Kind::Elapsed, count, &["/time/elapsed", "/run_time"]),
    (Kind::Nodes, words, &["/nodes/range", "/nodes"]),
    (Kind::NodeCount, count, &["/node_count", "/allocation_nodes", "/nodes/count"]),
    (Kind::AllocTres, tres, &["/tres_alloc_str", "/tres/allocated"]),
    (Kind::ReqTres, tres, &["/tres_req_str", "/tres/requested"]),
    (Kind::JobTres, words, &["/tres_per_job"]),
    (Kind::NodeTres, words, &["/tres_per_node"]),
    (Kind::TaskTres, words, &["/tres_per_task"]),
    (Kind::TaskCount, count, &["/tasks"]),
    (Kind::AllocGres, words, &["/gres_detail"]),
    (Kind::User, words, &["/user_name", "/user"]),
    (Kind::Account, words, &["/account"]),
    (Kind::Partition, words, &["/partition"]),
    (Kind::Qos, words, &["/qos"]),
    (Kind::Cluster, words, &["/cluster"]),
];

/// sinfo's rows, and the nodes and partitions of scontrol and of sinfo before 23.02.
const NODES: Paths = &[
    (Kind::Partition, words, &["/partition/name", "/partitions"]),
    (Kind::IsDefault, words, &["/partition/flags", "/flags"]),
    (Kind::Limit, limit, &["/partition/maximums/time", "/maximums/time"]),
    (Kind::Reason, words, &["/reason/description", "/reason"]),
    (Kind::Gres, words, &["/gres/total", "/gres"]),
    (Kind::NodeCount, count, &["/nodes/total"]),
    (Kind::Cpus, same, &["/cpus"]),
    (Kind::Memory, same, &["/memory", "/real_memory"]),
    (Kind::Cluster, words, &["/cluster", "/cluster_name"]),
];

#[derive(Debug)]
pub(in crate::read) struct JsonRow {
    pub(in crate::read) columns: Columns,
    pub(in crate::read) text: String,
    /// What the last job's steps inherit: its number, and its place in an array or het job.
    job: String,
    ids: Vec<(Kind, String)>,
}

impl JsonRow {
    pub(super) fn new(tool: Tool) -> Self {
        Self {
            columns: Columns::new(tool),
            text: String::new(),
            job: String::new(),
            ids: Vec::new(),
        }
    }

    pub(super) fn read(
        &mut self,
        record: &Value,
        subject: RecordKind,
        cells: &mut Cells,
    ) -> Result<(), &'static str> {
        let typed = match subject {
            RecordKind::Nodes => nodes(record),
            RecordKind::Job => {
                (self.job, self.ids) = (count(&record["job_id"]), lookup(record, IDS).collect());
                if self.job.is_empty() {
                    return Err("the record has no job_id");
                }
                self.job_or_step(record, self.job.clone())
            }
            RecordKind::Step => {
                (self.job, self.ids) = (String::new(), Vec::new());
                return self.step(record, cells);
            }
        };
        self.fill(record, typed, cells)
    }

    pub(super) fn step(&mut self, record: &Value, cells: &mut Cells) -> Result<(), &'static str> {
        let id = record.pointer("/step/id").unwrap_or(&record["id"]);
        // `7.batch`, or before 23.11 its parts, in either of two places.
        let (job, step, component) = match id {
            Value::Object(_) => {
                (count(&id["job_id"]), count(&id["step_id"]), count(&id["step_het_component"]))
            }
            _ => match count(id).split_once('.') {
                Some((job, step)) => (job.to_owned(), step.to_owned(), String::new()),
                None => (String::new(), count(id), count(&record["step"]["het"]["component"])),
            },
        };
        let job = if self.job.is_empty() { &job } else { &self.job };
        if job.is_empty() || step.is_empty() {
            return Err("the step has no id");
        }
        let plus = if component.is_empty() { "" } else { "+" };
        let typed = self.job_or_step(record, format!("{job}.{step}{plus}{component}"));
        self.fill(record, typed, cells)
    }

    fn job_or_step(&self, record: &Value, id: String) -> Vec<(Kind, String)> {
        let is_job = !id.contains('.');
        let mut typed: Vec<_> = lookup(record, JOB).chain(self.ids.clone()).collect();
        let failed = typed.iter().any(|(kind, text)| *kind == Kind::State && text == "FAILED");
        typed.push((Kind::RawId, id));
        typed.extend(record.get("exit_code").map(|code| (Kind::Exit, exit(code, failed))));
        let time_limit = match (record.get("time_limit"), record.pointer("/time/limit")) {
            // Before 23.02 the controller prints null for no limit.
            (Some(Value::Null), _) => Some("UNLIMITED".to_owned()),
            (_, Some(unset @ Value::Object(_))) if is_job && limit(unset).is_empty() => {
                Some("Partition_Limit".to_owned())
            }
            // As in sacct's text, a step without a limit of its own shows none.
            (_, Some(recorded)) if !is_job => Some(count(recorded)),
            (queued, recorded) => queued.or(recorded).map(limit),
        };
        typed.extend(time_limit.map(|text| (Kind::Limit, text)));
        typed
    }

    fn fill(
        &mut self,
        record: &Value,
        typed: Vec<(Kind, String)>,
        cells: &mut Cells,
    ) -> Result<(), &'static str> {
        let members = record.as_object().ok_or("the record is not an object")?;
        self.columns = Columns::new(self.columns.tool);
        self.text.clear();
        cells.spans.clear();
        let mut push = |text: &str| {
            cells.spans.push(Span { start: self.text.len(), end: self.text.len() + text.len() });
            self.text.push_str(text);
        };
        for (name, value) in members {
            self.columns.push(name, if value.is_string() { Kind::Text } else { Kind::Json });
            match value {
                Value::String(text) => push(text),
                _ => push(&value.to_string()),
            }
        }
        for (kind, text) in typed {
            self.columns.push_hidden(kind);
            push(&text);
        }
        Ok(())
    }
}

/// For each kind that the record has, the first of its values that is not empty.
fn lookup(record: &Value, paths: Paths) -> impl Iterator<Item = (Kind, String)> {
    paths.iter().filter_map(|&(kind, format, pointers)| {
        let texts = pointers.iter().filter_map(|pointer| record.pointer(pointer)).map(format);
        Some((kind, texts.min_by_key(String::is_empty)?))
    })
}

fn nodes(record: &Value) -> Vec<(Kind, String)> {
    let mut typed: Vec<_> = lookup(record, NODES).collect();
    let state = record.pointer("/node/state").or(record.get("state")).map(|state| {
        let parts = [words(state), words(&record["state_flags"])];
        parts.join(",").trim_matches(',').to_owned()
    });
    typed.extend(state.map(|state| (Kind::NodeState, state)));
    let listed = record.pointer("/nodes/nodes").or(record.pointer("/nodes/configured"));
    typed.extend(listed.or(record.get("name")).map(|nodes| (Kind::Nodes, words(nodes))));
    typed.extend(listed.and(record.get("name")).map(|name| (Kind::Partition, words(name))));
    typed
}

/// A string, or a list of them.
fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(","),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::Null | Value::Object(_) => String::new(),
    }
}

/// A number, bare or as `{"set": true, "number": 7}`. Anything else is left for a getter to refuse.
fn count(value: &Value) -> String {
    match value {
        Value::Object(_) if value["set"] == false => String::new(),
        Value::Object(_) => count(&value["number"]),
        _ if matches!(value.as_u64(), Some(NO_VAL | INFINITE)) => String::new(),
        Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
        _ => words(value),
    }
}

/// A number that all the nodes share.
fn same(value: &Value) -> String {
    match (value.get("minimum"), value.get("maximum")) {
        (Some(least), Some(most)) if least == most => count(least),
        _ => count(value),
    }
}

fn time(value: &Value) -> String {
    Some(count(value)).filter(|seconds| seconds != "0").unwrap_or_default()
}

fn limit(value: &Value) -> String {
    let is_unlimited = value["infinite"] == true || value.as_u64() == Some(INFINITE);
    if is_unlimited { "UNLIMITED".to_owned() } else { count(value) }
}

fn tres(value: &Value) -> String {
    let Value::Array(entries) = value else { return words(value) };
    let format = |entry: &Value| {
        // Energy that was not measured is null or negative.
        let amount =
            Some(count(&entry["count"])).filter(|n| n.parse::<u64>().is_ok_and(|n| n < 1 << 63))?;
        Some(match words(&entry["name"]) {
            name if name.is_empty() => format!("{}={amount}", words(&entry["type"])),
            name => format!("{}/{name}={amount}", words(&entry["type"])),
        })
    };
    entries.iter().filter_map(format).collect::<Vec<_>>().join(",")
}

fn exit(value: &Value, failed: bool) -> String {
    let Some(status) = value.get("status") else { return count(value) };
    let signal = &value["signal"];
    let signal = count(signal.get("id").unwrap_or(&signal["signal_id"]));
    match (words(status).as_str(), count(&value["return_code"])) {
        // Before 23.11, where the status is not a list, every exit code is printed as a success.
        ("SUCCESS", _) if failed && status.is_string() => String::new(),
        ("SUCCESS" | "ERROR", code) if !code.is_empty() => format!("{code}:0"),
        ("SIGNALED" | "CORE_DUMPED", _) if !signal.is_empty() => format!("0:{signal}"),
        _ => String::new(),
    }
}
