//! The `parse` commands: their keys, their exit codes and their use of memory.
#![cfg(test)]

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::thread;

use serde_json::{Value, json};

fn start(args: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_openai4s-cluster"));
    command
        .arg("parse")
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command.spawn().unwrap()
}

/// The exit code, the objects printed, and standard error.
fn parse(args: &[&str], input: &str) -> (i32, Vec<Value>, String) {
    let mut child = start(args);
    // A usage error ends the program before it reads.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let objects = output.stdout.lines().map(|line| line.unwrap().parse().unwrap()).collect();
    (output.status.code().unwrap(), objects, String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_jobs_name_cannot_steer_the_terminal_and_still_reads_back() {
    let name = "a\x1b[2J\u{9b}2J\u{202e}é";
    let mut child = start(&["sacct"]);
    write!(child.stdin.take().unwrap(), "JobID|JobName\n7|{name}\n").unwrap();
    let printed = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}']), "{printed:?}");
    assert_eq!(printed.parse::<Value>().unwrap()["name"], name);
}

#[test]
fn a_row_has_the_keys_that_its_columns_give() {
    let text = "JobID|JobName|State|ExitCode|Start|End|Elapsed|Timelimit|NodeList|AllocTRES|Odd|Odd\n\
        12_4.0|a|b|CANCELLED by 7|0:15|2026-03-03T10:00:00|Unknown|01:00|UNLIMITED|n[1-2]|gres/gpu=2|x|y\n";
    let wanted = json!({
        "job_id": "12_4", "step": "0", "state": "CANCELLED", "flags": [], "terminal": true, "cancelled_by": 7,
        "exit_code": 0, "signal": 15, "name": "a|b", "start": "2026-03-03T10:00:00", "end": null,
        "elapsed_s": 60, "time_limit_s": "unlimited", "nodes": ["n1", "n2"], "gpus": 2,
    });
    let (code, mut rows, _) = parse(&["sacct"], text);
    let fields = rows[0].as_object_mut().unwrap().remove("fields").unwrap();
    assert_eq!((code, rows), (0, vec![wanted]));
    assert_eq!([&fields["End"], &fields["Odd"], &fields["Odd#2"]], ["Unknown", "x", "y"]);
}

#[test]
fn a_bad_row_is_reported_by_its_line_and_the_others_are_printed() {
    let (args, text) =
        (["squeue", "--columns", "jobid,state,nodelist"], "1|R|n1\n2|R\n3|R|n[1-\n4|PD|\n");
    let (code, rows, errors) = parse(&args, text);
    assert_eq!(
        (code, rows.iter().map(|row| &row["job_id"]).collect::<Vec<_>>()),
        (1, vec![&json!("1"), &json!("4")])
    );
    assert!(errors.contains("line 2") && errors.contains("line 3"), "{errors}");
    let errors = parse(&[&args[..], &["--json"]].concat(), text).2;
    let codes = errors.lines().map(|line| line.parse::<Value>().unwrap()["error"].take());
    assert!(codes.eq(["malformed_row", "truncated_value"]));
}

#[test]
fn what_cannot_be_read_at_all_says_how_to_mend_it() {
    let (code, _, errors) = parse(&["sacct"], "1|FAILED\n");
    assert!(code == 1 && errors.contains("--columns"), "{errors}");
    assert_eq!(parse(&["sacct", "--delimiter="], "").0, 2);
    assert_eq!(parse(&["sacct", "/no/such/file"], "").0, 1);
    assert_eq!(parse(&["sacct"], ""), (0, vec![], String::new()));
}

#[test]
fn json_keeps_its_members_and_an_outage_is_a_failure() {
    let (_, rows, _) = parse(
        &["squeue"],
        r#"{"jobs": [{"job_id": 7, "job_state": ["CANCELLED", "COMPLETING"]}]}"#,
    );
    assert_eq!(
        [&rows[0]["flags"], &rows[0]["fields"]["job_id"]],
        [&json!(["COMPLETING"]), &json!(7)]
    );
    let reply = |error| {
        parse(&["squeue"], &json!({"jobs": [], "errors": [{"error": error}]}).to_string()).0
    };
    assert_eq!(
        ["Invalid job id specified", "Unable to contact slurm controller"].map(reply),
        [0, 1]
    );
}

#[test]
fn each_value_has_its_keys() {
    for (kind, text, wanted) in [
        ("sbatch", "hello\n7;beta\n", json!({"job_id": "7", "cluster": "beta"})),
        (
            "job-id",
            "7_[1-5:2%2]",
            json!({"job": 7, "tasks": [1, 3, 5], "max_running": 2, "het_offset": null, "step": null}),
        ),
        (
            "job-id",
            "7+1.batch",
            json!({"job": 7, "tasks": null, "max_running": null, "het_offset": 1, "step": "batch"}),
        ),
        (
            "state",
            "cg",
            json!({"state": "COMPLETING", "flags": ["COMPLETING"], "terminal": false, "cancelled_by": null}),
        ),
        ("hostlist", "n[08-09]", json!({"hosts": ["n08", "n09"]})),
        ("duration", "-1", json!({"seconds": "unlimited"})),
        ("duration", "22:53.824", json!({"seconds": 1373.824})),
        ("duration", "N/A", json!({"seconds": null})),
        ("memory", "1.5Gc", json!({"mib": 1536, "per": "cpu"})),
        (
            "tres",
            "cpu=2,mem=1G,gres/gpu=1",
            json!({"cpus": 2, "mem_mib": 1024, "nodes": null, "gpus": 1}),
        ),
    ] {
        assert_eq!(parse(&[kind, text], "").1, std::slice::from_ref(&wanted));
        assert_eq!(parse(&[kind, "-"], text).1, [wanted]);
        assert_eq!(parse(&[kind, "[?"], "").0, 1);
    }
}

#[test]
fn memory_stays_under_16_mib_however_much_is_read() {
    let mut child = start(&["sacct"]);
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let writer = thread::spawn(move || {
        input.write_all(b"JobID|NodeList|Account\n1|n[1-500000]|a\n2||").unwrap();
        input.write_all(&vec![b'|'; 24 << 20]).unwrap();
        input.write_all(format!("\n3||{}\n", "x".repeat(10_000)).repeat(2000).as_bytes()).unwrap();
        input.write_all(b"4||last\n").unwrap();
        input
    });
    // The last row arrives while the input is still open, so the program is there to be measured.
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    assert_eq!(lines.position(|line| line.contains("last")), Some(2001));
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let kib = |name| -> u64 {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    };
    // The pages of an unoptimised program are not the parser's.
    assert!(kib("VmHWM:") - kib("RssFile:") < 16 << 10, "{status}");
    drop(writer.join().unwrap());
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

#[test]
fn the_manuals_examples_print_what_it_says() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/parsing.md");
    let manual = std::fs::read_to_string(path).unwrap();
    let examples = manual.split("## Single values").nth(1).unwrap().lines();
    let examples: Vec<Vec<_>> = examples
        .filter(|line| line.starts_with("| `"))
        .map(|line| line.split('`').collect())
        .collect();
    assert_eq!(examples.len(), 7);
    for parts in examples {
        assert_eq!(parse(&[parts[1], parts[3]], "").1, [parts[5].parse::<Value>().unwrap()]);
    }
}

#[test]
fn memory_has_no_digits_that_slurm_did_not_mean() {
    let (_, rows, _) = parse(&["sacct"], "JobID|AllocTRES\n1|mem=1.95G\n2|mem=1K\n3|mem=2G\n");
    let amounts: Vec<_> = rows.iter().map(|row| row["mem_mib"].to_string()).collect();
    assert_eq!(amounts, ["1996.8", "0.0009765625", "2048"]);
}

#[test]
fn a_key_that_the_row_cannot_tell_is_left_out() {
    let row = |tool, text| {
        let (code, mut rows, errors) = parse(&[tool], text);
        assert_eq!((code, rows.len()), (0, 1), "{errors}");
        rows.remove(0)
    };
    let ambiguous = row("sacct", "JobID|JobName|Constraints|State\n44|wrap|alpha|beta|PENDING\n");
    assert_eq!(ambiguous["ambiguous"], json!(["JobName", "Constraints"]));
    assert_eq!(ambiguous["fields"], json!({"JobID": "44", "State": "PENDING"}));
    assert_eq!((&ambiguous["job_id"], ambiguous.get("name")), (&json!("44"), None));

    assert_eq!(row("squeue", "JOBID|NODES|TRES_PER_NODE\n40|1|N/A\n").get("gpus"), None);

    let cut = row("sinfo", "HOSTNAMES           GRES      \ngpu-03.cluster.exampgpu:2     \n");
    assert_eq!((&cut["gpus"], cut.get("nodes")), (&json!(2), None));
    assert_eq!(cut["truncated"], json!(["HOSTNAMES"]));
}
