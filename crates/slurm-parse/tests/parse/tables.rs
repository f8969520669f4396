use slurm_parse::{Reader, Row, Tool};

use crate::support::{cut, each, rows, sacct, shown, squeue};

const QUEUE: &str =
    "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n";

#[test]
fn sacct_keeps_its_empty_cells_apart_after_an_overflow() {
    let text = "\
JobID           CPUTime    Account    JobName      State \n\
------------ ---------- ---------- ---------- ---------- \n\
1            160-00:00:00                my job  COMPLETED \n\
2              00:00:01               a\nb  c     FAILED \n\
oops\n";
    let text = text.replace("   a\n", "    a\n");
    assert_eq!(
        rows(sacct(), text),
        ["1·160-00:00:00··my job·COMPLETED", "2·00:00:01··a\nb  c·FAILED", "malformed_row at 6"]
    );
}

#[test]
fn a_value_that_sacct_cut_is_read_only_if_it_has_one_reading() {
    let text = "\
JobID             State  Timelimit   NodeList  AllocTRES \n\
------------ ---------- ---------- ---------- ---------- \n\
12345678.ba+ OUT_OF_ME+ 365-00:00+ None assi+      cpu=1 \n\
123456789_1+ CANCELLED+ Partition+ gpu[001-0+ billing=1+ \n\
1234567_10.+ REQUEUE_H+ 10-00:00:+ node1,nod+            \n";
    let show = |row: Row<'_>| {
        [
            shown(row.job_id()),
            shown(row.state()),
            shown(row.time_limit()),
            shown(row.nodes()),
            shown(row.tres()),
        ]
        .join(" ")
    };
    let wanted = [
        "12345678.batch OUT_OF_MEMORY 365-00:00:00 - cpu=1",
        "truncated_value CANCELLED Partition_Limit truncated_value truncated_value",
        "truncated_value REQUEUE_HOLD 10-00:00:00 truncated_value -",
    ];
    assert_eq!(each(sacct(), text.as_bytes(), show), wanted);
}

#[test]
fn squeue_names_may_hold_spaces_and_bytes_that_are_cut_in_two() {
    let mut text = QUEUE.as_bytes().to_vec();
    text.extend(b"                 1       cpu a b  R c    alice  R       0:15      1 n1\n");
    text.extend(b"                 2       cpu my long     alice  R 100-00:00:15      1 n1\n");
    text.extend(b"                 3       cpu \xc3\xa9\xc3\xa9\xc3\xa9x\xc3    alice CG       0:15      1 \n");
    text.extend(b"                 4       cpu      a\nb    alice PD       0:00      1 (launch failed requeued held)\n");
    let wanted = [
        "1·cpu·a b  R c·alice·R·0:15·1·n1",
        "2·cpu·my long·alice·R·100-00:00:15·1·n1",
        "3·cpu·éééx\u{fffd}·alice·CG·0:15·1·",
        "4·cpu·a\nb·alice·PD·0:00·1·(launch failed requeued held)",
    ];
    assert_eq!(rows(squeue(), &text), wanted);
    assert_eq!(each(squeue(), &text[..], cut), ["NAME", "NAME", "NAME", ""]);
}

#[test]
fn full_columns_with_nothing_between_them_are_parted_by_the_header() {
    let text = "\
JOBID               NAME                TRES_ALLOC          STATE               \n\
1                   a rather long job nacpu=2,mem=3000M,nodeRUNNING             \n\
2                   nineteen letters ok cpu=2,gres/gpu=1    PENDING             \n";
    let wanted = [
        "1·a rather long job na·cpu=2,mem=3000M,node·RUNNING",
        "2·nineteen letters ok·cpu=2,gres/gpu=1·PENDING",
    ];
    assert_eq!(rows(squeue(), text), wanted);
    assert_eq!(each(squeue(), text.as_bytes(), |row| shown(row.gpus())), ["truncated_value", "1"]);
    let text = "   JOBID    NAME   STATE\n       1my long  RUNNING\n       2    nameCOMPLETI\n";
    assert_eq!(rows(squeue(), text), ["1·my long·RUNNING", "2·name·COMPLETI"]);
}

#[test]
fn a_state_that_squeue_cut_without_a_mark_is_not_a_new_state() {
    let text = "JOBID STATE\n1 COMPLETI\n2 OUT_OF_M\n3 COMPLET\n4 HIBERNATING\n";
    let read = each(squeue(), text.as_bytes(), |row| shown(row.state()));
    assert_eq!(read, ["COMPLETING", "OUT_OF_MEMORY", "truncated_value", "HIBERNATING"]);
}

#[test]
fn fields_set_apart_by_single_spaces_are_told_by_their_shapes() {
    let text = "JOBID NAME STATE NODELIST\n12345678 my job RUNNING n1\n2 x PENDING \n3 x\n";
    assert_eq!(
        rows(squeue(), text),
        ["12345678·my job·RUNNING·n1", "2·x·PENDING·", "malformed_row at 4"]
    );
    assert_eq!(rows(squeue(), "JOBID NAME COMMENT\n1 a b c\n"), ["ambiguous_row at 2"]);
    let options = || sacct().columns(["JobID", "JobName", "Account", "State"]);
    let text = "1    fit    lab  CANCELLED by 7 \n2     my job        FAILED \n";
    assert_eq!(rows(options(), text), ["1·fit·lab·CANCELLED by 7", "ambiguous_row at 2"]);
}

#[test]
fn each_cluster_and_each_iteration_brings_its_own_header() {
    let row = "                 1       cpu        a    alice  R       0:15      1 n1\n";
    let text = format!(
        "CLUSTER: alpha\n{QUEUE}{row}\nFri Dec 25 10:23:41 2026\nCLUSTER: beta\n{QUEUE}{row}"
    );
    assert_eq!(
        each(squeue(), text.as_bytes(), |row| row.cluster().unwrap().to_owned()),
        ["alpha", "beta"]
    );
}

#[test]
fn sinfo_gives_node_states_with_their_marks() {
    let text = "\
REASON               USER      TIMESTAMP           STATE  NODELIST\n\
Not responding       slurm     2026-03-03T10:00:00 down*  n[1-2]\n\
none                 Unknown   Unknown             unk    n3\n\
none                 Unknown   Unknown             n/a    \n";
    let show = |row: Row<'_>| {
        format!("{} {} {}", shown(row.node_state()), shown(row.nodes()), shown(Ok(row.reason())))
    };
    let wanted = ["DOWN+NOT_RESPONDING n[1-2] Not responding", "UNKNOWN n3 -", "- - -"];
    assert_eq!(each(Reader::builder(Tool::Sinfo), text.as_bytes(), show), wanted);
}

#[test]
fn names_that_fill_their_columns_are_told_apart() {
    let text =
        "JOBID   PARTITIONNAME    ST\n12      gpu      train   R \n13      very_longtrain   PD\n";
    assert_eq!(rows(squeue(), text), ["12·gpu·train·R", "13·very_long·train·PD"]);
    assert_eq!(each(squeue(), text.as_bytes(), cut), ["", "PARTITION"]);
    let text = "JOBID     TRES_PER_NSTATE     \n12        gres:gpu:1RUNNING   \n";
    assert_eq!(rows(squeue(), text), ["12·gres:gpu:1·RUNNING"]);
    assert_eq!(each(squeue(), text.as_bytes(), cut), ["TRES_PER_N"]);
}

#[test]
fn rows_above_their_header_are_not_a_banner() {
    let text =
        "Welcome to 2 clusters\n   11     debug  R\nJOBID PARTITION ST\n   12     debug PD\n";
    assert_eq!(rows(squeue(), text), ["11·debug·R", "12·debug·PD"]);
    let (rule, header) = ("------------ ---------- \n", "JobID             State \n");
    let row = "1             COMPLETED \n";
    for text in [[row, header, rule], [rule, row, header]] {
        assert_eq!(rows(sacct(), text.concat()), ["1·COMPLETED"]);
    }
    let text =
        "Nodes are down\ndebug*      idle n1\nPARTITION  STATE NODELIST\nzz          idle m1\n";
    assert_eq!(rows(Reader::builder(Tool::Sinfo), text), ["debug*·idle·n1", "zz·idle·m1"]);
}

#[test]
fn a_host_list_that_fills_its_column_invents_no_host() {
    let nodes = |text: String| each(squeue(), text.as_bytes(), |row| shown(row.nodes()));
    let lists = ["NODELIST", "gpu-node-001,gpu-nod", "gpu-node-001"];
    let last =
        ["JOBID", "1", "2"].iter().zip(lists).map(|(id, list)| format!("{id:20}{list:20}\n"));
    assert_eq!(nodes(last.collect()), ["truncated_value", "gpu-node-001"]);
    let first = ["JOBID", "1", "2"].iter().zip(lists).map(|(id, list)| format!("{list:20} {id}\n"));
    assert_eq!(nodes(first.collect()), ["truncated_value", "gpu-node-001"]);
    assert_eq!(nodes("  JOBID NODELIST\n      1 gpu-n001\n".into()), ["gpu-n001"]);
}

#[test]
fn an_empty_field_is_where_it_left_its_space() {
    let text = "JOBID STATE NODELIST REASON\n1 PENDING  Resources\n2 RUNNING n1 None\n";
    assert_eq!(rows(squeue(), text), ["1·PENDING··Resources", "2·RUNNING·n1·None"]);
}

#[test]
fn a_step_without_its_rule_has_no_partition() {
    let columns = ["JobID", "JobName", "Partition", "Account", "AllocCPUS", "State"];
    let text = "2                   job      debug       free          1  COMPLETED \n\
2.batch           batch                  free          1  COMPLETED \n";
    assert_eq!(
        rows(sacct().columns(columns), text),
        ["2·job·debug·free·1·COMPLETED", "2.batch·batch··free·1·COMPLETED"]
    );
}

#[test]
fn memory_that_fills_its_column_may_have_lost_digits() {
    let text = "NODELIST   CPUS MEMORY TMP_DISK\nn1          128 206400        0\nn2          128  64000        0\n";
    assert_eq!(each(Reader::builder(Tool::Sinfo), text.as_bytes(), cut), ["MEMORY", ""]);
}

#[test]
fn a_bare_number_above_the_header_is_no_job() {
    let text = "42\nJobID    JobName \n------ --------- \n42           fit \n";
    assert_eq!(rows(sacct(), text), ["42·fit"]);
}

#[test]
fn a_column_without_a_getter_is_not_read_if_it_was_cut() {
    let text = "JobID    MaxRSS \n----- --------- \n7     12345678+ \n";
    let mut reader = slurm_parse::Reader::builder(Tool::Sacct).build(text.as_bytes()).unwrap();
    let row = reader.next_row().unwrap().unwrap();
    assert_eq!(row.parse::<slurm_parse::Memory>("maxrss").unwrap_err().code(), "truncated_value");
    assert_eq!(row.parse::<slurm_parse::Memory>("MaxVMSize"), Ok(None));
}

#[test]
fn a_list_without_a_width_is_told_from_the_reason_after_it() {
    let text = "   JOBID  NODES NODELIST REASON
       1      1  JobHeldUser
       2      1 n1 None
       3      1  launch failed requeued held
";
    let wanted = ["1·1··JobHeldUser", "2·1·n1·None", "3·1··launch failed requeued held"];
    assert_eq!(rows(squeue(), text), wanted);
    let text =
        "PARTITION  STATE NODELIST REASON\ncpu*  drain n2 not mounted\ncpu*    mix n1 none\n";
    let wanted = ["cpu*·drain·n2·not mounted", "cpu*·mix·n1·none"];
    assert_eq!(rows(Reader::builder(Tool::Sinfo), text), wanted);
}

#[test]
fn another_tools_header_is_refused() {
    let sinfo = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n";
    for (options, header) in [
        (sacct(), QUEUE),
        (sacct(), "JOBID|TIME\n"),
        (squeue(), sinfo),
        (squeue(), "JobID|State|Elapsed\n"),
    ] {
        assert_eq!(rows(options, format!("{header}1\n")), ["unknown_layout at 1"], "{header}");
    }
    assert_eq!(rows(sacct(), "JOBID|STATE|ELAPSED\n1|FAILED|00:01\n"), ["1·FAILED·00:01"]);
}

#[test]
fn the_options_that_verbose_lists_are_no_header() {
    let options = format!("nodes       = \n{}", "users       = (null)\n".repeat(20));
    let table = format!(
        "last_update_time=1798214013 records=1\n{QUEUE}{:>18}       cpu        a    alice  R       0:15      1 n1\n",
        1
    );
    let text = format!("---------\n{options}---------\n\n{table}\n{table}");
    assert_eq!(rows(squeue(), text), ["1·cpu·a·alice·R·0:15·1·n1"; 2]);
    for row in ["1|R", "1 R"] {
        let text = format!("---------\n{options}---------\n\n{row}\n");
        assert_eq!(rows(squeue().columns(["JobID", "State"]), text), ["1·R"]);
    }
}

#[test]
fn sinfo_counts_the_cpus_of_each_node() {
    let cpus = |text: &str| {
        each(Reader::builder(Tool::Sinfo), text.as_bytes(), |row| shown(Ok(row.cpus())))
    };
    assert_eq!(cpus("NODELIST|CPUS(A/I/O/T)\nn[1-2]|1/7/8/16\nn3|0/8/0/8\n"), ["-", "8"]);
    assert_eq!(cpus("NODELIST|CPUS(A/I/O/T)|CPUS\nn[1-2]|1/7/8/16|8\n"), ["8"]);
}
