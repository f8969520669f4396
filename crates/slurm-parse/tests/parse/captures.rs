//! What real Slurm printed reads as `fixtures/captures/index.jsonl` says.

use serde_json::{Map, Value, json};
use slurm_parse::{
    ErrorClass, HostList, JobId, Outcome, Property, Reader, ReaderBuilder, Row, Submitted, Tool,
};

use crate::support::{capture, each, fixture};

fn tool(name: &str) -> Tool {
    match name {
        "sacct" => Tool::Sacct,
        "sbatch" => Tool::Sbatch,
        "scancel" => Tool::Scancel,
        "scontrol" => Tool::Scontrol,
        "sinfo" => Tool::Sinfo,
        "squeue" => Tool::Squeue,
        "srun" => Tool::Srun,
        _ => panic!("{name}"),
    }
}

/// The options that go with the command that was run.
fn options(argv: &[&str]) -> ReaderBuilder {
    let mut options = Reader::builder(tool(argv[0]));
    let format = argv[argv.len() - 1].trim_start_matches("--format=");
    if argv.iter().any(|word| ["-h", "--noheader", "-npX", "-nPX"].contains(word)) {
        let letters =
            [("i", "JobArrayID"), ("j", "Name"), ("T", "State"), ("r", "Reason"), ("k", "Comment")];
        let name =
            |code: &str| letters.iter().find(|(letter, _)| code.starts_with(letter)).unwrap().1;
        options = match format.strip_prefix('%') {
            Some(codes) => options.columns(codes.split('%').map(name)),
            None => options.columns(format.split(',')),
        };
    }
    match argv.iter().find_map(|word| word.strip_prefix("--delimiter=")) {
        Some(delimiter) => options.delimiter(delimiter),
        None if format.contains('\x1f') => options.delimiter("\x1f"),
        None => options,
    }
}

/// A row in the index's terms.
fn facts(row: Row<'_>) -> Value {
    let (id, state, exit) = (row.job_id().unwrap(), row.state().unwrap(), row.exit().unwrap());
    json!({
        "id": id.as_ref().map(JobId::to_string),
        "job": id.as_ref().map(|id| id.number().to_string()),
        "step": id.and_then(|id| id.step()).map(|step| step.to_string()),
        "state": state.as_ref().map(|state| state.name()),
        "cancelled_by": state.as_ref().and_then(|state| state.cancelled_by()),
        "exit_code": exit.map(|exit| exit.code()),
        "signal": exit.map(|exit| exit.signal()),
        "name": row.name(),
        "comment": row.comment(),
        "reason": row.reason().map(|reason| reason.as_str()),
        "nodes": row.nodes().unwrap().map(|nodes| nodes.iter().map(String::from).collect::<Vec<_>>()),
        "gpus": row.gpus().unwrap(),
        "mem_mb": row.memory().map(|memory| memory.bytes() >> 20),
        "cpus": row.cpus(),
        "time_limit_s": row.time_limit().unwrap().and_then(|limit| limit.duration()).map(|limit| limit.as_secs()),
        "end": row.end().unwrap().map(|end| end.to_string()),
        "partition": row.partition(),
        "default": row.is_default_partition(),
    })
}

fn by(rows: &[&Value], key: &str, value: &str) -> Value {
    let pairs = rows.iter().map(|row| (row[key].as_str().unwrap().to_owned(), row[value].clone()));
    pairs.collect::<Map<_, _>>().into()
}

fn check_rows(name: &str, options: ReaderBuilder, expected: &Map<String, Value>) {
    let mut outcome = Outcome::new();
    let rows = each(options, capture(name).as_bytes(), |row| {
        if row.has(Property::State) {
            outcome.add_row(&row).unwrap();
        }
        facts(row).to_string()
    });
    let rows: Vec<Value> = rows.iter().map(|row| row.parse().expect(row)).collect();
    let (jobs, steps): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["step"].is_null());
    let column = |key| jobs.iter().map(|row| row[key].clone()).collect::<Value>();
    let ids =
        || jobs.iter().map(|row| (row["id"].as_str().unwrap().parse::<JobId>().unwrap(), row));
    let job = |id: &str| jobs.iter().find(|row| row["id"] == id).unwrap();
    for (key, wanted) in expected {
        let each_entry = || wanted.as_object().unwrap().iter();
        let found = match (name, key.as_str()) {
            // These tell what happened, which the output does not show.
            (_, "note" | "exit_note" | "script_did" | "really") => continue,
            ("squeue-seed-finished-24", "job") => {
                assert_eq!((rows.len(), outcome.state()), (0, None));
                continue;
            }
            ("sacct-json-22", "exit_code") => {
                assert_eq!(jobs[0][key], Value::Null);
                continue;
            }
            ("sacct-default-22", "cancelled_by") => {
                assert!(each_entry().all(|(id, _)| job(id)[key].is_null()));
                continue;
            }
            ("sacct-seed-array-mixed-24", "array_job") => jobs[2]["job"].clone(),
            ("sacct-seed-array-mixed-24", "tasks") => {
                assert_eq!(outcome.state().unwrap().name(), "FAILED");
                json!({"1": jobs[0]["state"], "2": jobs[1]["state"], "3": jobs[2]["state"]})
            }
            ("sinfo-nodes-24", "nodes") => {
                let mut nodes: Vec<_> = jobs.iter().map(|row| &row["nodes"]).collect();
                nodes.dedup();
                nodes.len().into()
            }
            ("sinfo-nodes-24", "gpus") => {
                let with = jobs.iter().filter(|row| !row["gpus"].is_null());
                with.map(|row| (row["nodes"][0].as_str().unwrap(), row["gpus"].clone())).collect()
            }
            (_, "cpus_each") => jobs[0]["cpus"].clone(),
            (_, "mem_mb_each") => jobs[0]["mem_mb"].clone(),
            (_, "partitions") => json!({
                "cpu": {"default": jobs[0]["default"], "time_limit_s": jobs[0]["time_limit_s"], "nodes":
                    [jobs[0]["nodes"][0], jobs[1]["nodes"][0], jobs[0]["nodes"][1], jobs[0]["nodes"][2]]},
                "gpu": {"nodes": jobs[2]["nodes"], "time_limit_s": jobs[2]["time_limit_s"]},
            }),
            (_, "rows") => rows.len().into(),
            (_, "states") => by(&jobs, "id", "state"),
            (_, "steps") => by(&steps, "step", "state"),
            (_, "attempts") => column("state"),
            (_, "all") => outcome.state().unwrap().name().into(),
            (_, "cancelled_by") if wanted.is_object() => {
                each_entry().map(|(id, _)| (id, job(id)[key].clone())).collect()
            }
            (_, "exits") => each_entry()
                .map(|(id, _)| match &job(id)["signal"] {
                    signal if signal == 0 => (id, json!({"code": job(id)["exit_code"]})),
                    signal => (id, json!({"signal": signal})),
                })
                .collect(),
            (_, "array_job") => ids().find(|(id, _)| id.task().is_some()).unwrap().1["job"].clone(),
            (_, "het_job") => {
                ids().find(|(id, _)| id.het_offset().is_some()).unwrap().1["job"].clone()
            }
            (_, "components") => ids().filter_map(|(id, _)| id.het_offset()).collect(),
            (_, "ran" | "running") => {
                let mut tasks: Vec<_> = ids().filter_map(|(id, _)| id.task()).collect();
                tasks.sort_unstable();
                tasks.into()
            }
            (_, "never_started" | "pending") => {
                ids().find_map(|(id, _)| Some(id.task_set()?.iter().collect())).unwrap()
            }
            (_, "throttle") => ids().find_map(|(id, _)| id.task_set()?.max_running()).into(),
            _ => jobs[0].get(key).expect(key).clone(),
        };
        assert_eq!(&found, wanted, "{name}: {key}");
    }
    if name == "sacct-node-fail-24" {
        let parts = outcome.parts().map(|part| format!("{} {}", part.id, part.state));
        assert_eq!(parts.collect::<Vec<_>>(), ["28 PENDING", "29 NODE_FAIL"]);
    }
}

fn check_failure(name: &str, class: ErrorClass, expected: &Map<String, Value>) {
    let wanted = match expected["error"].as_str().unwrap() {
        "dbd_down" => "accounting_down",
        "ctld_down" => "controller_unreachable",
        "ctld_hung" => "timed_out",
        "munge_down" => "authentication",
        "step_resources_busy" => "busy",
        "exec_not_found" => "exec_failed",
        code => code,
    };
    assert_eq!(class.code(), wanted, "{name}");
    if let Some(submitted) = expected.get("submitted") {
        assert_eq!(submitted, class.may_have_acted(), "{name}");
    }
}

#[test]
fn every_capture_reads_as_its_index_says() {
    let index = fixture("captures/index.jsonl");
    assert_eq!(index.lines().count(), 59);
    for line in index.lines() {
        let case: Value = line.parse().unwrap();
        let argv: Vec<_> =
            case["argv"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        let (name, expected) =
            (case["name"].as_str().unwrap(), case["expected"].as_object().unwrap());
        let ids = || {
            each(options(&argv), capture(name).as_bytes(), |row| {
                crate::support::shown(row.job_id())
            })
        };
        if case["rc"] != 0 {
            check_failure(
                name,
                ErrorClass::of(tool(argv[0]), case["stderr"].as_str().unwrap()),
                expected,
            );
        } else if argv[0] == "sbatch" {
            let reply: Submitted = capture(name).parse().unwrap();
            assert_eq!(expected["job"], reply.number().to_string());
            assert_eq!(expected.get("cluster").and_then(Value::as_str), reply.cluster());
        } else if argv.contains(&"hostnames") {
            let hosts: HostList = argv[3].parse().unwrap();
            assert!(hosts.iter().eq(capture(name).lines()));
        } else if name.contains("pipe-newline") {
            // The name may as well be `a|b c|PENDING|x|y\n4242`, and the state COMPLETED.
            assert_eq!(ids(), ["ambiguous_row at 1"]);
        } else if name == "squeue-array-truncated-24" {
            assert_eq!(ids(), ["truncated_value"]);
        } else if name.contains("json") && !cfg!(feature = "json") {
            assert_eq!(ids(), ["unknown_layout at 1"]);
        } else {
            check_rows(name, options(&argv), expected);
        }
    }
}
