use proptest::prelude::*;
use slurm_parse::{Property, Reader, Row, Tool};

use crate::support::{each, rows, sacct, seeded, shown, squeue};

#[test]
fn the_header_tells_a_delimiter_of_any_length() {
    let long = "=+".repeat(100);
    for delimiter in ["|", ",", ";", "\t", "||", " | ", "<7f3a>", "XyZ", "§", "\x1f", ":", &long] {
        for end in ["", delimiter] {
            let line = |cells: [&str; 4]| cells.join(delimiter) + end + "\n";
            let text =
                line(["State", "Mystery", "JobID", "User"]) + &line(["FAILED", "?", "7", ""]);
            assert_eq!(rows(sacct(), &text), ["FAILED·?·7·"], "{text:?}");
        }
    }
}

#[test]
fn an_unknown_column_is_not_taken_for_a_part_of_the_delimiter() {
    for header in ["JobID|Odd|User", "JobID|Odd|Even", "JobID|Odd|User|"] {
        let end = if header.ends_with('|') { "|" } else { "" };
        assert_eq!(rows(sacct(), format!("{header}\n7|a|b{end}\n")), ["7·a·b"], "{header}");
    }
    assert_eq!(rows(sacct(), "JobID<7f3a>User\n7<7f3a>a\n"), ["7·a"]);
    assert_eq!(rows(squeue(), "JOBID ODD USER\n7 a b\n"), ["7·a·b"]);
}

#[test]
fn a_trailing_delimiter_is_told_from_an_empty_last_field() {
    let options = || sacct().columns(["jobid", "JOBNAME%30", "State", "Comment"]);
    assert_eq!(rows(options(), "1|a|FAILED||\n2|b|FAILED|x|\n"), ["1·a·FAILED·", "2·b·FAILED·x"]);
    assert_eq!(
        rows(options(), "1|a|b|FAILED|\n2|b|FAILED|x|\n"),
        ["1·a|b·FAILED·", "2·b·FAILED·x|"]
    );
    assert_eq!(rows(options(), "1|a|FAILED|x|\n2|b|FAILED|y\n"), ["1·a·FAILED·x|", "2·b·FAILED·y"]);
}

#[test]
fn a_field_that_holds_the_delimiter_or_a_newline_is_read_when_it_has_one_reading() {
    for (text, wanted) in [
        ("JobID|JobName|State|Comment\n1|a|b|FAILED|x|y\n", &["1·a|b·FAILED·x|y"][..]),
        ("JobID|Constraints|State\n1|[p100|v100]|FAILED\n", &["1·[p100|v100]·FAILED"]),
        (
            "JobID|Comment|State\n1|a\n\nb|FAILED\n2|c\nd|TIMEOUT\n",
            &["1·a\n\nb·FAILED", "2·c\nd·TIMEOUT"],
        ),
        (
            "JobID|State|Comment\n1|FAILED|a\n2\nb\n\n3|FAILED|\n",
            &["1·FAILED·a\n2\nb", "3·FAILED·"],
        ),
        ("JobName|JobID|State\nz|1|FAILED\na\nb|2|FAILED\n", &["z·1·FAILED", "a\nb·2·FAILED"]),
        ("JobID|Comment|State|End\n1|a|b|c\nd|FAILED|Unknown\n", &["1·a|b|c\nd·FAILED·Unknown"]),
        ("JobID|State|Comment|\n1|FAILED|a\nb|\n", &["1·FAILED·a\nb"]),
        (
            "JobID,JobName,AllocTRES,State,NodeList\n1,a,b=1,cpu=1,mem=2G,FAILED,n[1,3],m\n",
            &["1·a,b=1·cpu=1,mem=2G·FAILED·n[1,3],m"],
        ),
        ("JobID:Elapsed:State:ExitCode\n1:00:01:02:FAILED:7:0\n", &["1·00:01:02·FAILED·7:0"]),
    ] {
        assert_eq!(rows(sacct(), text), wanted, "{text:?}");
    }
}

#[test]
fn a_row_with_two_readings_is_reported_and_invents_no_job() {
    for row in [
        "1|a|FAILED|RUNNING|x",
        "1|a\n4242|b|COMPLETED|x",
        "1|a|FAILED|x\n4242|COMPLETED|None|z",
        "1|a|FAILED|x\ny|RUNNING|z",
    ] {
        let text = format!("JobID|JobName|State|Comment\n{row}\n2|b|FAILED|\n");
        assert_eq!(rows(sacct(), text), ["ambiguous_row at 2", "2·b·FAILED·"], "{row:?}");
    }
    assert_eq!(rows(sacct(), "JobID|JobName|Comment\n1|a|b|c\n"), ["ambiguous_row at 2"]);
}

#[test]
fn a_damaged_row_is_reported_and_costs_no_other() {
    let show = |row: Row<'_>| match (row.job_id(), row.state(), row.exit()) {
        (Ok(Some(id)), Ok(_), Ok(_)) => id.to_string(),
        _ => format!("value at {}", row.line()),
    };
    for (header, good) in [
        ("JobID|State|ExitCode", "|FAILED|1:0"),
        ("JobID|JobName|State|ExitCode", "|a|FAILED|1:0"),
        ("JobID|State|ExitCode|Comment", "|FAILED|1:0|x"),
    ] {
        let whole = format!("2{good}");
        let cut = &whole[..whole.find("LED").unwrap()];
        for bad in [cut, &whole.replace("1:0", "x:y"), &format!("two{good}"), "sacct: error: no"] {
            let text = format!("{header}\n1{good}\n{bad}\n3{good}\n");
            let read = each(sacct(), text.as_bytes(), show);
            assert!(
                matches!(&read[..], [a, b, c] if a == "1" && b.ends_with(" at 3") && c == "3"),
                "{text}{read:?}"
            );
        }
    }
}

#[test]
fn input_without_a_header_needs_its_columns_and_they_must_agree_with_one() {
    assert_eq!(rows(sacct(), "1|FAILED\n"), ["no_header at 1"]);
    let options = || sacct().columns(["JobID", "State"]);
    assert_eq!(rows(options(), "JobID|State\n1|FAILED\n"), ["1·FAILED"]);
    assert_eq!(rows(options(), "State|JobID\nFAILED|1\n"), ["unknown_layout at 1"]);
    assert_eq!(rows(options(), "oops\n1|FAILED\n"), ["malformed_row at 1", "1·FAILED"]);
    assert_eq!(sacct().delimiter("").build(&b""[..]).unwrap_err().code(), "invalid_options");
}

#[test]
fn joined_outputs_are_each_read_by_their_own_header() {
    let text = "JobID|State\n1|FAILED\nJobID|State\n2|FAILED\nState|JobID|User\nTIMEOUT|3|al\n";
    assert_eq!(each(sacct(), text.as_bytes(), |row| shown(row.job_id())), ["1", "2", "3"]);
    assert_eq!(rows(sacct(), "1|FAILED\nJobID|State\n2|FAILED\n"), ["1·FAILED", "2·FAILED"]);
}

#[test]
fn raw_columns_have_their_own_units() {
    let text = "ElapsedRaw|TimelimitRaw\n90|90\n0|Partition_Limit\n";
    let read =
        each(sacct(), text.as_bytes(), |row| shown(row.elapsed()) + " " + &shown(row.time_limit()));
    assert_eq!(read, ["00:01:30 01:30:00", "00:00:00 Partition_Limit"]);
}

#[test]
fn of_squeues_two_ids_the_one_with_the_task_is_the_id() {
    for text in ["JOBID|JOBID\n15|12_1\n", "JOBID|JOBID\n12_1|15\n"] {
        assert_eq!(
            each(squeue(), text.as_bytes(), |row| shown(row.job_id()) + " " + &shown(row.raw_id())),
            ["12_1 15"]
        );
    }
}

#[test]
fn framed_rows_pass_over_a_banner_but_not_over_a_row() {
    let options = || sacct().columns(["JobID", "State"]).terminator("<>");
    assert_eq!(rows(options(), "Welcome\n1<>FAILED<>\n2 jobs\n"), ["1·FAILED"]);
    assert_eq!(
        rows(options(), "1|FAILED\n2<>\n3<>FAILED<>\n4"),
        ["malformed_row at 1", "malformed_row at 2", "3·FAILED", "malformed_row at 4"]
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn framed_values_come_back_exactly(values in prop::collection::vec("(\\PC|[|\n\r\x1e]|7\\|FAILED\n){0,12}", 1..5)) {
        let text: String = values.iter().map(|value| format!("{value}<7f3a>7<7f3a>{value}<7f3a>\n")).collect();
        let wanted: Vec<_> = values.iter().map(|value| format!("{value}·7·{value}")).collect();
        prop_assume!(!text.starts_with('\u{feff}'));
        prop_assert_eq!(rows(sacct().columns(["JobName", "JobID", "Comment"]).terminator("<7f3a>"), text), wanted);
    }

    #[test]
    fn text_that_spells_no_state_is_read_right_or_reported(
        texts in prop::collection::vec(("x[a-b |\n]{0,6}y", "x[a-b |\n]{0,6}y"), 1..4),
    ) {
        let wanted: Vec<_> = (1..).zip(&texts).map(|(id, (name, comment))| format!("{id}·{name}·FAILED·{comment}")).collect();
        let text = format!("JobID·JobName·State·Comment\n{}\n", wanted.join("\n")).replace('·', "|");
        let read = rows(sacct(), &text);
        prop_assert!(read == wanted || read.iter().any(|row| row.contains("_row at ")), "{text:?} {read:?}");
        prop_assert!(read.iter().all(|row| wanted.contains(row) || row.contains("_row at ")), "{text:?} {read:?}");
    }
}

#[test]
fn a_job_that_names_gpus_never_reads_as_one_without() {
    let gpus = |options, text: &str| {
        each(options, text.as_bytes(), |row| match row.has(Property::Gpus) {
            true => shown(row.gpus()),
            false => "unknown".to_owned(),
        })
    };
    let text = "\
JobID|AllocGRES|ReqGRES|AllocTRES
1|gpu:8|gpu:4|cpu=1,node=2
2|7696487:2|gpu:2|cpu=1,node=1
3||PER_NODE:gpu:2|cpu=1,node=2
4|||cpu=1,node=1
";
    assert_eq!(gpus(sacct(), text), ["8", "2", "unknown", "-"]);
    let text = "\
JOBID|TRES_PER_TASK|TRES_PER_NODE|TASKS
1|cpu=2,gres/gpu=2|N/A|4
2|N/A|gres/gpu:2|4
3|cpu=2|N/A|4
";
    assert_eq!(gpus(squeue(), text), ["8", "unknown", "unknown"]);
}

#[test]
fn a_row_has_no_gpus_only_if_its_columns_cover_every_way_to_ask_for_them() {
    let can_tell = |options, text: &str| {
        each(options, text.as_bytes(), |row| row.has(Property::Gpus).to_string())
    };
    // The job asked with `--gpus`, which `%b` does not show.
    assert_eq!(can_tell(squeue(), "JOBID|NODES|TRES_PER_NODE\n40|1|N/A\n"), ["false"]);
    let every_way = "JOBID|TRES_PER_JOB|TRES_PER_NODE|TRES_PER_SOCKET|TRES_PER_TASK";
    assert_eq!(can_tell(squeue(), &format!("{every_way}\n41|N/A|N/A|N/A|N/A\n")), ["true"]);
    assert_eq!(can_tell(sacct(), "JobID|AllocTRES\n1|\n2|cpu=1\n"), ["false", "true"]);
    assert_eq!(can_tell(sacct(), "JobID|AllocTRES|ReqTRES\n1||cpu=1\n"), ["true"]);
    assert_eq!(can_tell(Reader::builder(Tool::Sinfo), "NODELIST|GRES\nn1|(null)\n"), ["true"]);
}

#[test]
fn a_partial_row_has_the_fields_that_all_its_readings_agree_on() {
    let show = |row: Row<'_>| {
        let fields =
            row.fields().map(|field| if field.is_ambiguous() { "?" } else { field.text() });
        format!("{} {}", fields.collect::<Vec<_>>().join("·"), row.has(Property::Name))
    };
    let read = |text: &str| each(sacct().partial_rows(true), text.as_bytes(), show);
    assert_eq!(
        read("JobID|JobName|Constraints|State\n44|wrap|alpha|beta|PENDING\n45|b||FAILED\n"),
        ["44·?·?·PENDING false", "45·b··FAILED true"]
    );
    assert_eq!(
        read("JobID|JobName|State|Comment|User|WorkDir|\n1|a|b|FAILED|x|y|al|/w|\n"),
        ["1·a|b·FAILED·?·?·? true"]
    );
    for unusable in [
        "JobID|JobName|State|Comment\n1|a|FAILED|RUNNING|x\n",
        "JobID|JobName|State|Comment\n1|a\n4242|b|COMPLETED|x\n",
        "JobName|Comment\na|b|c\n",
    ] {
        assert_eq!(read(unusable), ["ambiguous_row at 2"], "{unusable}");
    }
}
