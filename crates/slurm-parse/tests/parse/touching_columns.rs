//! Tables of `--Format`, in which a value that fills its column touches the next. The rows follow
//! what Slurm 22.05 prints.

use slurm_parse::{Property, Reader, ReaderBuilder, Row, Tool};

use crate::support::{cut, each, rows, shown, squeue};

fn sinfo() -> ReaderBuilder {
    Reader::builder(Tool::Sinfo)
}

fn read(options: ReaderBuilder, lines: &[&str], show: fn(Row<'_>) -> String) -> Vec<String> {
    each(options, (lines.join("\n") + "\n").as_bytes(), show)
}

#[test]
fn a_cut_host_name_does_not_shift_the_row_or_pass_for_a_host() {
    let text = "\
HOSTNAMES           GRES                          GRES_USED                     STATE               \n\
gpu-03.cluster.exampgpu:2                         gpu:0                         idle                \n\
gpu-04              gpu:2                         gpu:0                         idle                \n";
    let trimmed: String = text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    for text in [text, &trimmed] {
        let wanted = ["gpu-03.cluster.examp·gpu:2·gpu:0·idle", "gpu-04·gpu:2·gpu:0·idle"];
        assert_eq!(rows(sinfo(), text), wanted);
        let show = |row: Row<'_>| {
            format!("{} {} {}", shown(row.gpus()), shown(row.nodes()), row.has(Property::Nodes))
        };
        let wanted = ["2 truncated_value false", "2 gpu-04 true"];
        assert_eq!(each(sinfo(), text.as_bytes(), show), wanted);
    }
}

#[test]
fn values_of_every_kind_are_split_where_the_header_puts_them() {
    for (header, row, wanted) in [
        (
            "JOBID   REASON NODELIST STATE    ",
            "1234574 NonZeron3       FAILED   ",
            "1234574·NonZero·n3·FAILED",
        ),
        ("TIME_LIMITPARTITION     NAME  ", "100-00:00:cpu           a     ", "100-00:00:·cpu·a"),
        ("JOBID NODELACCOUNT  NODES ", "123456n[1,3root     3     ", "123456·n[1,3·root·3"),
        (
            "JOBID REASON               STATE",
            "123456None               RUNNING",
            "123456·None·RUNNING",
        ),
        ("JOBID EXIT_CODE", "1234560        ", "123456·0"),
        (
            "     JOBID          USERNAME       ",
            "   1234567          roottrain      ",
            "1234567·root·train",
        ),
        (
            "  JOBID     USER    STATEREASO",
            "1234567     root  RUNNINGNone ",
            "1234567·root·RUNNING·None",
        ),
        ("JOBID      PARTITIOTRES_P", "1234567    cpu     N/A   ", "1234567·cpu·N/A"),
        ("STATE   REASON NODELIST   ", "PENDING ReqNoden2         ", "PENDING·ReqNode·n2"),
        ("NAME         USER    ", "my long job nroot    ", "my long job n·root"),
        ("NAME      TRES_PER_", "my long jogres:gpu:", "my long jo·gres:gpu:"),
        ("TRES_PERCPUS          ", "N/A     12            ", "N/A·12"),
        ("JOBID   TIME_NAME   ", "1234567 5:00 held   ", "1234567·5:00·held"),
    ] {
        assert_eq!(rows(squeue(), format!("{header}\n{row}\n")), [wanted], "{header}");
    }
}

#[test]
fn earlier_rows_show_the_alignment_of_columns_that_touch() {
    let text = "JOBID   SUBMIT_TIME\n1234567 2026-12-29T\n1234570_2026-12-29T\n";
    assert_eq!(rows(squeue(), text), ["1234567·2026-12-29T", "1234570_·2026-12-29T"]);
}

#[test]
fn an_id_that_touches_the_next_column_is_not_given_as_another_jobs() {
    let lines = ["JOBID    NAME   ", "1234570_1a      ", "1234571  held   "];
    assert_eq!(read(squeue(), &lines, |row| shown(row.job_id())), ["truncated_value", "1234571"]);
    assert_eq!(read(squeue(), &lines, cut), ["JOBID", ""]);
}

#[test]
fn a_value_without_a_width_is_not_taken_for_one_that_touches() {
    let id = |row: Row<'_>| format!("{} {}", shown(row.job_id()), row.name().unwrap());
    let lines = ["JOBID NAME STATE     ", "123456 train RUNNING   ", "1234567 ab RUNNING   "];
    assert_eq!(read(squeue(), &lines, id), ["123456 train", "1234567 ab"]);
    assert_eq!(rows(squeue(), "NAME     REASON\nheld JobHeldUse\n"), ["held·JobHeldUse"]);
}

#[test]
fn a_cut_duration_is_completed_or_refused() {
    let lines = [
        "TIME_LISTATE    ",
        "1-02:03RUNNING  ",
        "10:00:0RUNNING  ",
        "1:00:00RUNNING  ",
        "30:00  RUNNING  ",
    ];
    let wanted = ["1-02:03:00", "truncated_value", "01:00:00", "00:30:00"];
    assert_eq!(read(squeue(), &lines, |row| shown(row.time_limit())), wanted);
    // Ten hours, not ten minutes.
    let lines = ["JOBID TIME STATE    ", "7     10:00RUNNING  "];
    assert_eq!(read(squeue(), &lines, |row| shown(row.elapsed())), ["truncated_value"]);
}

#[test]
fn a_count_that_touches_the_next_column_is_not_given() {
    let lines =
        ["NODELIST  MEMORCPUSSTATE ", "n1        160001024idle  ", "n2        8000 8   idle  "];
    let counts = |row: Row<'_>| format!("{} {}", shown(Ok(row.memory())), shown(Ok(row.cpus())));
    assert_eq!(read(sinfo(), &lines, counts), ["- -", "8000M 8"]);
}

#[test]
fn a_cut_node_state_is_not_a_new_or_another_state() {
    let state = |row: Row<'_>| shown(row.node_state());
    // What is left of `draining` is the short form of `drained`.
    let lines = ["STATENODELIST  ", "drainn1        ", "idle n2        "];
    assert_eq!(read(sinfo(), &lines, state), ["truncated_value", "IDLE"]);
    let lines = ["NODELIST    STATE", "n1       allocate", "n2          mixed"];
    assert_eq!(read(sinfo(), &lines, state), ["truncated_value", "MIXED"]);
}

#[test]
fn a_row_that_overflows_does_not_join_two_values_into_one() {
    let text = "JOBID         EXIT_CODE     TIME_LIMIT\n1234570_[119-10            100-00:00:00\n";
    assert_eq!(rows(squeue(), text), ["malformed_row at 2"]);
}
