//! Values and names that Slurm cut without a mark.

use slurm_parse::{Reader, Timestamp, Tool};

use crate::support::{cut, each, rows, sacct, shown, squeue};

#[test]
fn an_id_that_fills_its_column_is_marked() {
    for text in [
        "JOBI    STATE\n1_12  PENDING\n   2  RUNNING\n",
        "JOBI STATE\n1_12 PENDING\n   2 RUNNING\n",
        "JOBID    STATE\n1_120  PENDING\n    2  RUNNING\n",
        "JOBI|STATE\n1_12|PENDING\n   2|RUNNING\n",
        "   JOBID|STATE\n12345_12|PENDING\n12_[1-9]|PENDING\n",
        "JOBID   |STATE\n12345678|PENDING\n2       |RUNNING\n",
    ] {
        let marks = each(squeue(), text.as_bytes(), cut);
        assert!(marks[0].starts_with("JOBI") && marks[1].is_empty(), "{text}{marks:?}");
    }
}

#[test]
fn without_a_header_only_padding_shows_that_an_id_may_be_cut() {
    let marks = |text: &str| each(squeue().columns(["JobID", "State"]), text.as_bytes(), cut);
    assert_eq!(marks("1_12  PENDING\n   2  RUNNING\n"), ["JobID", ""]);
    assert_eq!(marks("   2|RUNNING\n1_12|PENDING\n"), ["", "JobID"]);
    for whole in ["1_12 PENDING\n", "1_12|PENDING\n", "1_12                PENDING   \n"] {
        assert_eq!(marks(whole), [""], "{whole}");
    }
}

#[test]
fn padded_columns_are_cut_between_delimiters_too() {
    let text = "JOBID|    USER|NODELIST  \n1|margaret|node1,node\n";
    assert_eq!(each(squeue(), text.as_bytes(), cut), ["USER,NODELIST"]);
    assert_eq!(each(squeue(), text.as_bytes(), |row| shown(row.nodes())), ["truncated_value"]);
}

#[test]
fn what_is_left_of_a_name_is_not_a_shorter_name() {
    let elapsed = |text: &str| each(squeue(), text.as_bytes(), |row| shown(row.elapsed()));
    assert_eq!(
        elapsed("   JOBID TIME_  TIME    STATE\n       2  5:00  0:02  RUNNING\n"),
        ["00:00:02"]
    );
    assert_eq!(elapsed("   JOBID TIME_    STATE\n       2  5:00  RUNNING\n"), ["-"]);
    assert_eq!(elapsed("   JOBID TIME  TIME    STATE\n       2 5:00  0:02  RUNNING\n"), ["-"]);
}

#[test]
fn a_name_too_short_to_know_does_not_hide_the_one_that_it_touches() {
    for (text, wanted) in [
        ("JOBID   NODSTATE     \n1       1  PENDING   \n", "1·1·PENDING"),
        ("JOBID   NODESTATE     \n1       1   PENDING   \n", "1·1·PENDING"),
        ("JOBID   NODCPUSTATE     \n1       1  8  PENDING   \n", "1·1·8·PENDING"),
    ] {
        assert_eq!(rows(squeue(), text), [wanted]);
        assert_eq!(each(squeue(), text.as_bytes(), |row| shown(row.state())), ["PENDING"]);
    }
}

#[test]
fn a_date_or_a_cut_number_is_not_seconds_since_1970() {
    let start = |options, text: &str| each(options, text.as_bytes(), |row| shown(row.start()));
    let text = "JobID    Start \n----- -------- \n2     17982140 \n";
    assert_eq!(start(sacct(), text), ["truncated_value"]);
    assert_eq!(start(squeue(), "   JOBID START_TI\n       2 17982140\n"), ["truncated_value"]);
    let text = "JobID      Start \n----- ---------- \n2     1798214013 \n3     2026-12-25 \n";
    assert_eq!(each(sacct(), text.as_bytes(), cut), ["", "Start"]);
    let text = "JobID|Start\n2|1798214013\n3|20261225\n4|20261225155330\n";
    let unix = each(sacct(), text.as_bytes(), |row| {
        shown(row.start().map(|time| time.as_ref().and_then(Timestamp::unix)))
    });
    assert_eq!(unix, ["1798214013", "-", "-"]);
    assert_eq!(start(sacct(), text)[1], "20261225");
}

#[test]
fn a_shifted_value_is_cut_only_if_it_is_as_long_as_its_column() {
    let text = "\
PARTITION       GRES NODELIST
cpu*      gpu:2 n[3-4]
longername      gpu:2 n[3-4]
gpu gpu:a100:1 n5
";
    assert_eq!(each(Reader::builder(Tool::Sinfo), text.as_bytes(), cut), ["", "", "GRES"]);
}
