//! `--json` and slurmrestd's replies. The list of records is read one record at a time, so that
//! memory does not grow with it and one bad record does not cost the others.

mod record;
mod scan;

use serde_json::{Map, Value};

use self::record::{JsonRow, RecordKind};
use self::scan::{skip_space, value_end};
use super::columns::Cells;
use super::error::ReadError;
use super::header;
use super::source::Input;
use crate::stderr::ErrorClass;
use crate::tool::Tool;

#[derive(Debug)]
pub(super) struct Json {
    pub(super) row: JsonRow,
    position: JsonPosition,
    /// The steps of the last job that have not been given out, and the line of that job.
    steps: std::vec::IntoIter<Value>,
    line: u64,
}

#[derive(Clone, Copy, Debug)]
enum JsonPosition {
    /// Before, between or after documents.
    Outside,
    /// Among the members of a reply.
    Reply,
    /// In a list of records, which is a member of a reply or, as `jq .jobs` prints it, alone.
    List { subject: RecordKind, in_reply: bool },
}

fn broken(input: &Input<'_>) -> ReadError {
    let problem = "the JSON is malformed or breaks off here, so the rest of the input is not read";
    ReadError::Layout { line: input.line_number(), problem }
}

fn malformed(line: u64, problem: impl Into<String>) -> ReadError {
    ReadError::Malformed { line, last: line, problem: problem.into() }
}

impl Json {
    pub(super) fn new(tool: Tool, line: u64) -> Self {
        Self {
            row: JsonRow::new(tool),
            position: JsonPosition::Outside,
            steps: Vec::new().into_iter(),
            line,
        }
    }

    /// Reads a row, and returns its line number.
    pub(super) fn next(
        &mut self,
        input: &mut Input<'_>,
        cells: &mut Cells,
    ) -> Result<Option<u64>, ReadError> {
        if let Some(step) = self.steps.next() {
            self.row.step(&step, cells).map_err(|problem| malformed(self.line, problem))?;
            return Ok(Some(self.line));
        }
        loop {
            let (at, mark) = skip_space(input, 0)?;
            input.take(at);
            let default = if self.row.columns.tool == Tool::Sinfo {
                RecordKind::Nodes
            } else {
                RecordKind::Job
            };
            self.position = match (self.position, mark) {
                (JsonPosition::Outside, None) => return Ok(None),
                (_, None) => return Err(broken(input)),
                (JsonPosition::Outside, Some(b'{')) if !self.is_reply(input)? => {
                    return self.record(input, default, cells).map(Some);
                }
                (JsonPosition::Outside, Some(b'{'))
                | (JsonPosition::List { in_reply: true, .. }, Some(b']')) => JsonPosition::Reply,
                (JsonPosition::Outside, Some(b'[')) => {
                    JsonPosition::List { subject: default, in_reply: false }
                }
                // Each of several joined files may have a byte order mark.
                (JsonPosition::Outside, Some(_)) if input.rest().starts_with('\u{feff}') => {
                    input.take('\u{feff}'.len_utf8());
                    continue;
                }
                (JsonPosition::Outside, Some(_)) => {
                    let (line, Some(text)) = (input.line_number(), input.line_at(0)?) else {
                        continue;
                    };
                    let is_noise = header::is_noise(text.of(input.rest()));
                    input.skip_line()?;
                    if is_noise {
                        continue;
                    }
                    return Err(malformed(line, "the line is not JSON"));
                }
                (JsonPosition::Reply, Some(b'}')) | (JsonPosition::List { .. }, Some(b']')) => {
                    JsonPosition::Outside
                }
                (position, Some(b',')) => position,
                (JsonPosition::Reply, Some(_)) => {
                    self.member(input)?;
                    continue;
                }
                (JsonPosition::List { subject, .. }, Some(_)) => {
                    return self.record(input, subject, cells).map(Some);
                }
            };
            input.take(1);
        }
    }

    /// What the records in a reply's member are, if it is a list of them.
    fn list(&self, key: &str) -> Option<RecordKind> {
        match key {
            "jobs" => Some(RecordKind::Job),
            "steps" if self.row.columns.tool != Tool::Sacct => Some(RecordKind::Step),
            "sinfo" | "nodes" | "partitions" => Some(RecordKind::Nodes),
            _ => None,
        }
    }

    /// Whether the object is a reply rather than one record, as `jq .jobs[]` prints them.
    fn is_reply(&self, input: &mut Input<'_>) -> Result<bool, ReadError> {
        let mut at = 1;
        while let Some((key, start, mark)) = scan::key(input, at)? {
            if key == "errors" || (mark == b'[' && self.list(&key).is_some()) {
                return Ok(true);
            }
            let Some(end) = value_end(input, start)? else { break };
            let (next, Some(b',')) = skip_space(input, end)? else { break };
            at = next + 1;
        }
        Ok(false)
    }

    /// Enters a list of records, or passes over another member of a reply.
    fn member(&mut self, input: &mut Input<'_>) -> Result<(), ReadError> {
        let (key, start, mark) = scan::key(input, 0)?.ok_or_else(|| broken(input))?;
        input.take(start);
        if let Some(subject) = self.list(&key).filter(|_| mark == b'[') {
            input.take(1);
            self.position = JsonPosition::List { subject, in_reply: true };
            return Ok(());
        }
        let (line, value) = take_value(input)?;
        match (key.as_str(), value) {
            ("errors", Value::Array(errors)) => self.report(line, &errors),
            ("jobs", value) if !value.is_null() => Err(malformed(line, "`jobs` is not a list")),
            _ => Ok(()),
        }
    }

    fn report(&self, line: u64, errors: &[Value]) -> Result<(), ReadError> {
        let words = |error: &Value| {
            let parts = ["description", "error"].into_iter().filter_map(|key| error[key].as_str());
            let words = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
            if words.is_empty() { error.to_string() } else { words }
        };
        // Before 23.02, an empty answer from the database is listed as an error.
        let messages = errors.iter().map(words).filter(|words| !words.contains("Nothing found"));
        let messages: Vec<_> = messages.collect();
        if messages.is_empty() {
            return Ok(());
        }
        let lines: String = messages.iter().flat_map(|words| ["error: ", words, "\n"]).collect();
        let class = ErrorClass::of(self.row.columns.tool, lines);
        Err(ReadError::Reported {
            line,
            class,
            message: messages.join("; ").chars().take(1000).collect(),
        })
    }

    fn record(
        &mut self,
        input: &mut Input<'_>,
        subject: RecordKind,
        cells: &mut Cells,
    ) -> Result<u64, ReadError> {
        let (line, mut value) = take_value(input)?;
        let members: Option<&mut Map<_, _>> = value.as_object_mut();
        let steps = members.and_then(|members| members.remove("steps"));
        self.row.read(&value, subject, cells).map_err(|problem| malformed(line, problem))?;
        if let Some(Value::Array(steps)) = steps {
            (self.steps, self.line) = (steps.into_iter(), line);
        }
        Ok(line)
    }
}

/// Takes the next value, and returns it with the number of its first line.
fn take_value(input: &mut Input<'_>) -> Result<(u64, Value), ReadError> {
    let line = input.line_number();
    let end = value_end(input, 0)?.ok_or_else(|| broken(input))?;
    let value = serde_json::from_str(&input.rest()[..end]);
    input.take(end);
    value.map(|value| (line, value)).map_err(|error| ReadError::Malformed {
        line,
        last: input.line_number(),
        problem: format!("the record is not valid JSON: {error} of the record"),
    })
}
