//! The status file. It starts with the launch's identity, and each event's fields are merged into
//! it.

use crate::event::Event;
use crate::private_files;
use serde_json::{Map, Value, json};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) const FILE_NAME: &str = "queue-launcher-status.json";
/// The version of the status file and of the record.
pub(crate) const FORMAT: u32 = 1;

pub(crate) struct StatusFile {
    pub(crate) path: PathBuf,
    fields: Map<String, Value>,
}

impl StatusFile {
    pub(crate) fn new(path: PathBuf, identity: Value) -> Self {
        let mut status = Self { path, fields: Map::new() };
        status.merge(identity);
        status
    }

    /// Carries on from what the launcher with this `identity` last wrote.
    pub(crate) fn resume(path: PathBuf, identity: Value) -> Self {
        let read = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).ok();
        let last = std::fs::read(&path).ok().and_then(read);
        Self::new(path, last.filter(|last| last["stamp"] == identity["stamp"]).unwrap_or(identity))
    }

    pub(crate) fn has_result(&self) -> bool {
        self.fields.contains_key("result")
    }

    pub(crate) fn merge(&mut self, fields: Value) {
        if let Value::Object(fields) = fields {
            self.fields.extend(fields);
        }
    }

    pub(crate) fn record(&mut self, event: &Event) -> io::Result<()> {
        self.fields.remove("cause");
        self.merge(serde_json::to_value(event)?);
        match event {
            Event::Completed { .. } | Event::Failed { .. } | Event::Interrupted { .. } => {
                self.merge(json!({ "result": self.fields.get("event") }));
            }
            Event::QueuePreserved => {
                self.merge(json!({ "release_acknowledged": false, "release_confirmed": false }));
            }
            _ => {}
        }
        self.merge(json!({ "updated_at": jiff::Timestamp::now().to_string() }));
        write_json(&self.path, &self.fields)
    }
}

pub(crate) fn write_json(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    private_files::write(path, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
}
