//! Adds to the JSON forms of statuses and details what those leave out, so that a client reads back
//! the values that the cluster has: times to the millisecond, `withheld_env` and `requeued`.

use std::time::SystemTime;

use openai4s_cluster::{Event, RunDetails, Status};
use serde_json::{Value, json};

fn seconds(time: impl Into<Option<SystemTime>>) -> Value {
    let since_1970 = time.into().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    json!(since_1970.map(|span| span.as_millis() as f64 / 1000.0))
}

fn complete_status(object: &mut Value, status: &Status) {
    object["backend_id"] = json!(status.backend_id);
    object["message"] = json!(status.message);
    object["created"] = seconds(status.created);
    object["withheld_env"] = json!(status.withheld_env);
    object["requeued"] = json!(status.requeued);
}

pub(crate) fn status(status: &Status) -> Value {
    let mut object = json!(status);
    complete_status(&mut object, status);
    object
}

pub(crate) fn event(event: &Event) -> Value {
    let mut object = json!(event);
    if let Event::Status(status) = event {
        complete_status(&mut object, status);
    }
    object
}

pub(crate) fn details(details: &RunDetails) -> Value {
    let mut object = json!(details);
    complete_status(&mut object, &details.status);
    object["started"] = seconds(details.started);
    object["ended"] = seconds(details.ended);
    object["estimated_start"] = seconds(details.estimated_start);
    for (index, attempt) in details.attempts.iter().enumerate() {
        object["attempts"][index]["started"] = seconds(attempt.started);
        object["attempts"][index]["ended"] = seconds(attempt.ended);
    }
    for (index, rank) in details.ranks.iter().flatten().enumerate() {
        object["ranks"][index]["last_output"] = seconds(rank.last_output);
    }
    object
}
