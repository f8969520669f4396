use slurm_parse::{Reader, Row, Tool};

use crate::support::{capture, each, shown};

fn read(text: &str, show: impl FnMut(Row<'_>) -> String) -> Vec<String> {
    each(Reader::builder(Tool::Scontrol), text.as_bytes(), show)
}

/// A real record with this name and comment, then a plain one, in both of scontrol's forms.
fn both_forms(name: &str, comment: &str) -> [Vec<String>; 2] {
    let spread = capture("scontrol-show-job-24");
    let single = spread.trim_end().replace("\n   ", " ") + "\n";
    [spread, single].map(|plain| {
        let text =
            plain.replace("a-rather-long-job-name", name).replace("tok-run", comment) + &plain;
        let mut rows = read(&text, |row| {
            format!(
                "{} {} {:?} {:?}",
                shown(row.job_id()),
                shown(row.state()),
                row.name().unwrap(),
                row.comment().unwrap()
            )
        });
        assert_eq!(rows.pop().unwrap(), r#"3 RUNNING "a-rather-long-job-name" "tok-run""#);
        rows
    })
}

#[test]
fn a_users_text_supplies_no_key_and_no_job() {
    for text in [
        "OOD Code Server",
        "lr=0.1 bs=32",
        "x JobState=COMPLETED",
        "x\nJobState=COMPLETED",
        "x\n\ny",
        "x\n   JobState=COMPLETED",
    ] {
        let wanted = [format!("3 RUNNING {text:?} {text:?}")];
        assert_eq!(both_forms(text, text), [wanted.clone(), wanted], "{text:?}");
    }
    let forged = "x\n\nJobId=4242 JobName=y\n   JobState=COMPLETED";
    let wanted = [format!("3 RUNNING \"a\" {forged:?}")];
    assert_eq!(both_forms("a", forged), [wanted.clone(), wanted]);
}

#[test]
fn text_that_spells_the_next_key_is_reported() {
    for (name, comment) in
        [("a\n   UserId=root(0)", "x"), ("a", "x\n   StdErr=/y"), ("a\nJobId=4242 JobName=b", "x")]
    {
        for rows in both_forms(name, comment) {
            assert_eq!(rows, ["ambiguous_row at 1"], "{name:?} {comment:?}");
        }
    }
}

#[test]
fn array_tasks_and_components_have_the_ids_that_squeue_gives_them() {
    let text = "\
JobId=15 ArrayJobId=12 ArrayTaskId=1 JobState=RUNNING
JobId=12 ArrayJobId=12 ArrayTaskId=3-9:2%2 ArrayTaskThrottle=2 JobState=PENDING
JobId=14 HetJobId=13 HetJobOffset=1 JobState=RUNNING
JobId=21 ArrayJobId=21 ArrayTaskId=1,4,9,... JobState=PENDING
";
    assert_eq!(
        read(text, |row| shown(row.job_id())),
        ["12_1", "12_[3-9:2%2]", "13+1", "truncated_value"]
    );
}

#[test]
fn a_waiting_job_shows_the_gpus_that_it_asks_for() {
    let text = "\
JobId=1 NodeList= NumNodes=1-1 ReqTRES=cpu=8,gres/gpu=1 AllocTRES=(null) Command= WorkDir= TresPerTask=cpu=4
JobId=2 NumNodes=2-2 TRES= AllocTRES=(null) TresPerNode=gres/gpu:a100:4
JobId=3 NumNodes=2-4 ReqTRES=cpu=1 TresPerNode=gres:gpu:4
";
    assert_eq!(read(text, |row| shown(row.gpus())), ["1", "8", "-"]);
}

#[test]
fn a_line_outside_any_record_is_reported() {
    let text = format!("{0}oops\n{0}", capture("scontrol-show-job-22"));
    assert_eq!(read(&text, |row| shown(row.job_id())), ["3", "malformed_row at 31", "3"]);
    assert_eq!(read("No jobs in the system\n", |_| String::new()), [""; 0]);
}

#[test]
fn the_one_key_that_has_a_colon_is_a_field() {
    let text = "\
JobId=1 JobName=a\n   JobState=RUNNING\n   TresPerJob=gpu:3\n   NtasksPerTRES:0\n
JobId=2 JobName=a JobState=RUNNING TresPerJob=gpu:1 NtasksPerTRES:4
";
    let show =
        |row: Row<'_>| format!("{} {}", shown(row.gpus()), row.get("NtasksPerTRES").unwrap());
    assert_eq!(read(text, show), ["3 0", "1 4"]);
}

#[test]
fn the_end_of_a_record_above_the_first_is_reported() {
    let text =
        "   PATH=/bin\n   JobState=RUNNING Reason=None\n\nJobId=2 JobName=b\n   JobState=PENDING\n";
    assert_eq!(read(text, |row| shown(row.job_id())), ["malformed_row at 2", "2"]);
}

#[test]
fn a_nodes_reason_supplies_no_key() {
    let show = |row: Row<'_>| {
        let names: Vec<_> = row.fields().map(|field| field.name()).collect();
        format!("{} {}", names.join(","), row.reason().unwrap())
    };
    for gap in ["\n   ", " "] {
        for reason in [
            "not mounted, rc=1 [root@2026-03-03T10:00:00]".to_owned(),
            "was State=DOWN Comment=x [root@2026-03-03T10:00:00]".to_owned(),
            format!("a [root@2026-03-03T10:00:00]{gap}       rc=1{gap}       and more"),
        ] {
            let text = ["NodeName=n2", "State=IDLE", &format!("Reason={reason}"), "Comment=c\n"];
            let wanted = format!("NodeName,State,Reason,Comment {reason}");
            assert_eq!(read(&text.join(gap).repeat(2), show), [wanted.as_str(); 2]);
        }
    }
}

#[test]
fn a_partition_says_whether_it_is_the_default() {
    let text = "PartitionName=a Default=YES QoS=N/A\nPartitionName=b Default=NO QoS=none\n";
    let show = |row: Row<'_>| format!("{} {:?}", row.is_default_partition(), row.qos());
    assert_eq!(read(text, show), ["true None", "false Some(\"none\")"]);
}
