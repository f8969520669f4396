use serde_json::{Value, json};
use slurm_parse::{ErrorClass, ReadError, Reader, Row, Tool};

use crate::support::{each, sacct, shown, squeue};

fn job(mut members: Value, show: impl FnMut(Row<'_>) -> String) -> Vec<String> {
    members["job_id"] = 7.into();
    each(sacct(), json!({"jobs": [members], "errors": []}).to_string().as_bytes(), show)
}

fn set(number: u64) -> Value {
    json!({"set": true, "infinite": false, "number": number})
}

fn unset() -> Value {
    json!({"set": false, "infinite": false, "number": 0})
}

#[test]
fn each_release_spells_an_exit_in_its_own_way() {
    for (exit, wanted) in [
        (json!(1792), "7:0"),
        (set(9), "0:9"),
        (json!({"status": "SUCCESS", "return_code": 0}), "-"),
        (json!({"status": "SIGNALED", "return_code": -127, "signal": {"signal_id": 9}}), "0:9"),
        (json!({"status": ["ERROR"], "return_code": set(7), "signal": {"id": unset()}}), "7:0"),
        (
            json!({"status": ["SIGNALED"], "return_code": unset(), "signal": {"id": set(15)}}),
            "0:15",
        ),
        (json!({"status": ["PENDING"], "return_code": unset()}), "-"),
    ] {
        assert_eq!(
            job(json!({"job_state": "FAILED", "exit_code": exit}), |row| shown(row.exit())),
            [wanted]
        );
    }
}

#[test]
fn each_release_spells_a_limit_in_its_own_way() {
    for (members, wanted) in [
        (json!({"time_limit": 90}), "01:30:00"),
        (json!({"time_limit": null}), "UNLIMITED"),
        (json!({"time_limit": {"set": false, "infinite": true, "number": 0}}), "UNLIMITED"),
        (json!({"time_limit": 4_294_967_294_u32}), "-"),
        (json!({"time": {"limit": set(90)}}), "01:30:00"),
        (json!({"time": {"limit": unset()}}), "Partition_Limit"),
    ] {
        assert_eq!(job(members, |row| shown(row.time_limit())), [wanted]);
    }
}

#[test]
fn ids_are_spelled_as_in_text() {
    let steps = json!([
        {"step": {"id": "7.batch"}},
        {"step": {"id": {"job_id": 7, "step_id": 0, "step_het_component": 1}}},
        {"step": {"job_id": 7, "id": "extern", "het": {"component": null}}},
    ]);
    for (members, wanted) in [
        (
            json!({"array": {"job_id": 5, "task_id": set(0), "task": ""}, "steps": steps}),
            &["5_0", "5_0.batch", "5_0.0+1", "5_0.extern"][..],
        ),
        (json!({"array": {"job_id": 7, "task_id": null, "task": "0x1C"}}), &["7_[2-4]"]),
        (
            json!({"array_job_id": set(7), "array_task_id": unset(), "array_task_string": "1-10%2"}),
            &["7_[1-10%2]"],
        ),
        (json!({"het_job_id": set(6), "het_job_offset": set(1)}), &["6+1"]),
        (json!({"het_job_id": set(0), "het_job_offset": set(0), "array_job_id": 0}), &["7"]),
    ] {
        assert_eq!(job(members, |row| shown(row.job_id())), wanted);
    }
}

#[test]
fn unmeasured_energy_and_typed_gpus_do_not_spoil_the_resources() {
    let allocated = json!([
        {"type": "mem", "name": null, "count": 512}, {"type": "energy", "name": "", "count": -2},
        {"type": "gres", "name": "gpu:h100", "count": 1}, {"type": "gres", "name": "gpu:h200", "count": 1},
    ]);
    let show = |row: Row<'_>| {
        format!("{} {} {}", shown(row.gpus()), row.memory().unwrap(), shown(row.end()))
    };
    assert_eq!(
        job(json!({"tres": {"allocated": allocated}, "time": {"end": 0}}), show),
        ["2 512M -"]
    );
}

#[test]
fn a_reply_with_errors_is_not_an_empty_queue() {
    for (error, wanted) in [
        ("Invalid job id specified", ErrorClass::UnknownJob),
        ("Unable to contact slurm controller (connect failure)", ErrorClass::ControllerUnreachable),
    ] {
        let text =
            json!({"jobs": [], "errors": [{"description": "Unable to query", "error": error}]})
                .to_string();
        let error = squeue().build(text.as_bytes()).unwrap().next_row().map(drop).unwrap_err();
        assert!(matches!(error, ReadError::Reported { class, .. } if class == wanted), "{error:?}");
    }
}

#[test]
fn a_bad_record_costs_no_other_and_a_reply_that_breaks_off_is_reported() {
    let ids = |text: &str| each(squeue(), text.as_bytes(), |row| shown(row.job_id()));
    let text =
        "{\"jobs\": [\n{\"job_id\": 1},\n{\"job_id\": NaN},\n{},\n{\"job_id\": 4},\n{\"job_id\"";
    assert_eq!(
        ids(text),
        ["1", "malformed_row at 3", "malformed_row at 4", "4", "unknown_layout at 6"]
    );
    assert_eq!(ids("{\"meta\": {}}"), ["malformed_row at 1"]);
    for picked in [
        "[{\"job_id\": 1}, {\"job_id\": 2}]",
        "[me@login ~]$ jq\n{\"job_id\": 1}\n{\"job_id\": 2}\n",
    ] {
        assert_eq!(ids(picked), ["1", "2"]);
    }
}

#[test]
fn sinfo_has_rows_too() {
    let text = json!({"sinfo": [{
        "node": {"state": ["IDLE", "DRAIN"]}, "nodes": {"total": 2, "nodes": ["n3", "n4"]},
        "gres": {"total": "gpu:a100:4(S:0-1)"}, "partition": {"name": "gpu", "maximums": {"time": set(60)}},
    }]});
    let show = |row: Row<'_>| {
        [shown(row.node_state()), shown(row.nodes()), shown(row.gpus()), shown(row.time_limit())]
            .join(" ")
    };
    assert_eq!(
        each(Reader::builder(Tool::Sinfo), text.to_string().as_bytes(), show),
        ["IDLE+DRAIN n3,n4 4 01:00:00"]
    );
}

#[test]
fn joined_files_read_whatever_columns_were_named() {
    let text = "\u{feff}{\"jobs\":[{\"job_id\":1}]}\n".repeat(2);
    for options in [squeue(), squeue().columns(["JobID", "State"])] {
        assert_eq!(each(options, text.as_bytes(), |row| shown(row.job_id())), ["1", "1"]);
    }
}

#[test]
fn gpus_that_are_not_accounted_for_are_counted_on_the_nodes() {
    let members =
        json!({"tres_req_str": "cpu=2", "gres_detail": ["gpu:2(IDX:0,2)", "gpu:a100:1(IDX:0)"]});
    assert_eq!(job(members, |row| shown(row.gpus())), ["3"]);
}
