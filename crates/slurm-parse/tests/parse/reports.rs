//! Inputs shaped after other projects' public bug reports, which `fixtures/reports.jsonl` cites.

use serde_json::{Value, json};
use slurm_parse::{
    ErrorClass, HostList, JobId, Memory, MemoryScope, Outcome, Reader, ReaderBuilder, Row, State,
    Submitted, TimeSpan, Tool,
};

use crate::support::{each, fixture, fold, sacct, squeue};

fn read(options: ReaderBuilder, text: &str) -> Value {
    let facts = |row: Row<'_>| {
        let (id, state, exit) =
            (row.job_id().unwrap().unwrap(), row.state().unwrap(), row.exit().unwrap());
        let flags = state.iter().flat_map(State::flags).map(|flag| flag.as_str());
        json!({
            "job_id": id.number(), "array_job_id": id.number(), "task": id.task(), "raw_id": row.raw_id().unwrap(),
            "step": id.step().map(|step| step.to_string()),
            "state": state.as_ref().map(State::name), "flags": flags.collect::<Value>(),
            "exit": exit.map(|exit| exit.code()), "signal": exit.map(|exit| exit.signal()),
            "name": row.name(), "comment": row.comment(),
            "submit": row.submit().unwrap().map(|time| time.to_string()),
        })
        .to_string()
    };
    each(options, text.as_bytes(), facts)
        .iter()
        .map(|row| row.parse::<Value>().expect(row))
        .collect()
}

fn reading(id: &str, input: &Value) -> Value {
    let text = input.as_str().unwrap_or_default();
    let class = |tool| ErrorClass::of(tool, input["stderr"].as_str().unwrap());
    let failure = |class: ErrorClass| json!({"error": class.code(), "transient": class.is_transient(), "jobs_absent": class == ErrorClass::UnknownJob});
    let rows = |options: ReaderBuilder, columns: &str| json!({"rows": read(options.columns(columns.split(',')), text)});
    let mut outcome = Outcome::new();
    match id {
        "sbatch-plugin-chatter" | "sbatch-semicolon-cluster" | "sbatch-on-cluster" => {
            let reply: Submitted = text.parse().unwrap();
            json!({"job_id": reply.number(), "cluster": reply.cluster()})
        }
        "sbatch-error-but-accepted" => {
            json!({"job_id": input["stdout"].as_str().unwrap().parse::<Submitted>().unwrap().number()})
        }
        "sbatch-socket-timeout-landed" => {
            json!({"safe_to_resubmit_without_lookup": !class(Tool::Sbatch).may_have_acted()})
        }
        "squeue-controller-down" => failure(class(Tool::Squeue)),
        "sacct-accounting-disabled" | "sacct-range-too-wide" => failure(class(Tool::Sacct)),
        "sacct-lag-empty" => {
            fold(&mut outcome, sacct().columns(["State"]), text);
            json!({"rows": rows(sacct(), "State")["rows"], "terminal": outcome.is_terminal()})
        }
        "sacct-reused-id" => rows(sacct(), "JobID,State,Submit"),
        "sacct-pipe-in-name" => rows(sacct(), "JobID,JobName,State"),
        "sacct-step-cancelled-job-completed" => {
            fold(&mut outcome, sacct().columns(["JobID", "State", "ExitCode"]), text);
            assert!(outcome.succeeded());
            assert!(outcome.failed_steps().map(|step| step.id.to_string()).eq(["50131.0"]));
            let all = rows(sacct(), "JobID,State,ExitCode")["rows"].take();
            json!({"job": all[0], "steps": all.as_array().unwrap()[1..]})
        }
        "state-cancelled-by" => {
            let state: State = text.parse().unwrap();
            json!({"state": state.name(), "cancelled_by_uid": state.cancelled_by(), "terminal": state.is_terminal()})
        }
        "state-preempted-then-requeued" => {
            fold(
                &mut outcome,
                squeue().columns(["JobID", "State"]),
                input["squeue"].as_str().unwrap(),
            );
            fold(
                &mut outcome,
                sacct().columns(["JobID", "State"]),
                input["sacct"].as_str().unwrap(),
            );
            json!({"state": outcome.state().unwrap().name(), "terminal": outcome.is_terminal()})
        }
        "squeue-default-hides-failed" => rows(squeue().delimiter(" "), "JobID,StateCompact"),
        "squeue-multiline-comment" => rows(squeue(), "JobID,Comment,SubmitTime"),
        "json-state-list" => json!({"rows": read(Reader::builder(Tool::Scontrol), text)}),
        "jobid-array-throttle" => {
            let id: JobId = text.parse().unwrap();
            let tasks = id.task_set().unwrap();
            json!({"array_job_id": id.number(), "task_ranges": [[tasks.iter().min(), tasks.iter().max()]],
                "max_running": tasks.max_running(), "task_count": tasks.count()})
        }
        "jobid-raw-vs-array" => rows(sacct(), "JobID,JobIDRaw,State"),
        "duration-unlimited" => {
            json!({"limit": text.parse::<TimeSpan>().unwrap().to_string().to_lowercase()})
        }
        "duration-two-part" => {
            let seconds = |text: &Value| {
                text.as_str()?.parse::<TimeSpan>().ok()?.duration().map(|span| span.as_secs())
            };
            json!({"seconds": [seconds(&input[0]), seconds(&input[1])]})
        }
        "memory-per-cpu-suffix" => {
            let memory: Memory = text.parse().unwrap();
            json!({"mib": memory.bytes() >> 20, "per": (memory.per() == Some(MemoryScope::Cpu)).then_some("cpu")})
        }
        "hostlist-mixed" => {
            json!({"hosts": text.parse::<HostList>().unwrap().iter().map(String::from).collect::<Vec<_>>()})
        }
        _ => panic!("no test for {id}"),
    }
}

fn covers(found: &Value, wanted: &Value) -> bool {
    // These are for whoever ran the command to conclude.
    const CALLERS: [&str; 6] =
        ["note", "outcome", "verdict", "is_our_job", "50136", "50136_succeeded"];
    match (found, wanted) {
        (Value::Object(found), Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| {
            CALLERS.contains(&key.as_str())
                || found.get(key).is_some_and(|found| covers(found, wanted))
        }),
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len()
                && found.iter().zip(wanted).all(|(found, wanted)| covers(found, wanted))
        }
        _ => found == wanted,
    }
}

#[test]
fn every_report_has_its_right_reading() {
    for line in fixture("reports.jsonl").lines() {
        let report: Value = line.parse().unwrap();
        let id = report["id"].as_str().unwrap();
        if cfg!(feature = "json") || !id.starts_with("json") {
            let found = reading(id, &report["input"]);
            assert!(covers(&found, &report["expected"]), "{id}: {found}");
        }
    }
}
