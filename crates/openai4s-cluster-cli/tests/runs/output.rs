//! The gang starts with PyTorch's variables, and its output arrives whole.

use std::collections::BTreeMap;

use crate::site::{Run, Site};

on_both!(
    four_ranks_know_their_place,
    each_node_starts_several_ranks,
    one_ranks_output_is_byte_for_byte,
    long_lines_stay_under_their_own_label,
    output_streams_before_the_command_ends,
);

fn four_ranks_know_their_place(site: &Site<'_>) {
    let ran = site.script("run --nodes 4", r#"echo "rank $RANK of $WORLD_SIZE""#).ran().exits(0);
    assert_eq!(
        ran.sorted_lines(),
        ["[0] rank 0 of 4", "[1] rank 1 of 4", "[2] rank 2 of 4", "[3] rank 3 of 4"]
    );
    assert_eq!(ran.stderr, "");
    site.assert_nothing_left();
    assert_eq!(site.await_phase("completed")["exit_code"], 0);
    assert!(site.jobs("all", "%T").iter().all(|state| state == "COMPLETED"));
}

fn each_node_starts_several_ranks(site: &Site<'_>) {
    let script = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $NODE_RANK $OPENAI4S_EPOCH; echo $MASTER_ADDR:$MASTER_PORT >&2";
    let ran = site.script("run --nodes 2 --procs-per-node 2 --no-label", script).ran().exits(0);
    assert_eq!(ran.sorted_lines(), ["0 4 0 2 0 0", "1 4 1 2 0 0", "2 4 0 2 1 0", "3 4 1 2 1 0"]);
    let masters: Vec<std::net::SocketAddr> =
        ran.stderr.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(masters, [masters[0]; 4]);
}

fn one_ranks_output_is_byte_for_byte(site: &Site<'_>) {
    let bytes: Vec<u8> =
        (0..3_000_001u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    site.write("blob", &bytes);
    let output = site.script("run", "cat blob; printf 'no newline' >&2; exit 3").output().unwrap();
    assert!(output.stdout == bytes);
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(3), &b"no newline"[..]));
}

fn long_lines_stay_under_their_own_label(site: &Site<'_>) {
    let ran =
        site.script("run --nodes 4", r"head -c 3000000 /dev/zero | tr '\0' $RANK").ran().exits(0);
    let mut counts = BTreeMap::new();
    for line in ran.stdout.lines() {
        let (rank, text) = (&line[1..2], &line[4..]);
        assert!(line.starts_with('[') && text.trim_start_matches(rank).is_empty());
        *counts.entry(rank).or_insert(0) += text.len();
    }
    assert_eq!(counts, ["0", "1", "2", "3"].map(|rank| (rank, 3_000_000)).into());
}

fn output_streams_before_the_command_ends(site: &Site<'_>) {
    let running = site
        .script("run", "echo first; until [ -e go ]; do sleep 0.1; done; echo second")
        .started(1);
    site.write("go", "");
    assert_eq!(running.ended().exits(0).stdout, "second\n");
}

#[test]
#[ignore = "needs Slurm"]
fn slurms_record_shows_the_profile_and_each_node_has_one_worker() {
    let asks = "partition = 'gpu'\nqos = 'interactive'\ncpus = 2\ngpus = 2\ngpu_flag = 'gres'\nwalltime_s = 600";
    let lab = slurm_lab::Lab::with_accounting("", "");
    let site = Site::on(&lab);
    site.configure("", asks);
    let ran =
        site.script("run --nodes 2 --procs-per-node gpu", "echo $SLURMD_NODENAME").ran().exits(0);
    assert_eq!(ran.sorted_lines(), ["[0] n3", "[1] n3", "[2] n4", "[3] n4"]);
    let record = lab.run(&["scontrol", "show", "job", &site.jobs("all", "%i")[0]]);
    for wanted in [
        "Partition=gpu",
        "QOS=interactive",
        "CPUs/Task=2",
        "MinMemoryNode=100M",
        "gres/gpu=4",
        "TimeLimit=00:10:00",
        "Requeue=0",
    ] {
        assert!(record.contains(wanted), "{wanted} in {record}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn the_python_modules_example_file_works_unchanged() {
    let lab = slurm_lab::Lab::start("");
    let site = Site::on(&lab);
    site.write("data/cluster.toml", include_str!("fixtures/python.toml"));
    assert_eq!(
        site.script(
            "run --profile cpu-interactive",
            "echo $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE"
        )
        .ran()
        .exits(0)
        .stdout,
        "4 8192\n"
    );
}

#[test]
#[ignore = "needs Slurm, and script(1) for a terminal"]
fn a_terminal_shows_why_the_job_waits_and_for_how_long() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--begin=now+4']");
    let line = format!("stty cols 120; {} run -- echo done", crate::site::PROGRAM);
    let screen = site
        .tool("script", "-qe /dev/null -c")
        .arg(line)
        .env("TERM", "xterm")
        .ran()
        .exits(0)
        .stdout;
    assert!(
        screen.contains("BeginTime") && screen.contains("00:00:0") && screen.ends_with("done\r\n"),
        "{screen:?}"
    );
}
