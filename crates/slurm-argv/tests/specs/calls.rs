use std::time::Duration;

use slurm_argv::{
    AccountingQuery, Array, Columns, JobName, Marker, NodeQuery, QueueQuery, Recipients, Show,
    Signal, StepSpec, Targets,
};

use crate::*;

fn columns() -> Columns {
    Columns::new(["State", "Comment"], Marker::new(0xab)).unwrap()
}

#[test]
fn an_id_or_a_name_is_never_an_option_a_list_or_a_range() {
    for text in ["12", "12_0", "13+1", "12_4;beta"] {
        assert_eq!(id(text).to_string(), text);
    }
    for text in [
        "",
        "0",
        "--user=alice",
        "-1",
        "+1",
        "1,2",
        "1 2",
        "12_[3-5%2]",
        "12.0",
        "1_2_3",
        "1;",
        "4294967294",
        "1_4294967295",
    ] {
        assert!(text.parse::<JobRef>().is_err(), "{text}");
    }
    for text in ["", "all", "ALL", "-1", "a,b"] {
        assert!(text.parse::<ClusterName>().is_err(), "{text}");
    }
    for text in ["", "a,b", "a b", "a\n", &"a".repeat(181)] {
        assert!(text.parse::<JobName>().is_err(), "{text}");
    }
    assert!(Columns::new(["State:1,Name"], Marker::new(0)).is_err());
}

#[test]
fn a_cancellation_has_targets_and_a_call_for_each_cluster() {
    assert!(Targets::new([]).is_err());
    let targets = Targets::new(["2;beta", "3_1", "1", "1"].map(id)).unwrap();
    let lines =
        |calls: Vec<Invocation>| calls.iter().map(Invocation::to_string).collect::<Vec<_>>();
    assert_eq!(
        lines(targets.cancel(&tools())),
        ["scancel --quiet 1 3_1", "scancel --clusters=beta --quiet 2"]
    );
    let signals = lines(targets.signal(&tools(), Signal::Usr2, Recipients::Script));
    assert_eq!(signals[0], "scancel --quiet --signal=USR2 --batch 1 3_1");
}

#[test]
fn no_list_grows_past_what_exec_takes() {
    let jobs: Vec<_> = (0..25_000).map(|n| JobRef::new(4_000_000_000 + n).unwrap()).collect();
    let calls = Targets::new(jobs.clone()).unwrap().cancel(&tools());
    assert_eq!(
        calls.iter().map(|call| call.args().len() - 1).collect::<Vec<_>>(),
        [10_000, 10_000, 5_000]
    );
    assert!(AccountingQuery::jobs(columns(), &jobs).is_err());

    let names: Vec<JobName> = (0..1000).map(|n| format!("{n:0180}").parse().unwrap()).collect();
    for call in [
        AccountingQuery::jobs(columns(), &jobs[..10_000]).unwrap().sacct(&tools()),
        QueueQuery::new(columns()).names(&names).squeue(&tools()),
    ] {
        assert!(call.args().iter().all(|arg| arg.len() < 128 << 10));
    }
}

#[test]
fn queries_are_framed_uncut_and_need_no_time_zone() {
    let squeue = QueueQuery::new(columns()).squeue(&tools());
    let format = "--Format=State:~00000000000000ab,Comment:~00000000000000ab";
    assert_eq!(args(&squeue), ["--me", "--all", "--states=all", format]);
    assert_has(&QueueQuery::new(columns()).sorted_by_id().squeue(&tools()), &["--sort=i"]);
    let sacct =
        AccountingQuery::recent(columns(), Duration::from_secs(600)).uid(1001).sacct(&tools());
    assert_has(&sacct, &["--uid=1001", "--starttime=now-600", "--delimiter=~00000000000000ab"]);
    for call in [squeue, sacct] {
        for (name, value) in [("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")] {
            assert!(call.env().any(|entry| entry == (name.as_ref(), value.as_ref())));
        }
    }
}

#[test]
fn a_step_needs_a_whole_job_a_program_and_a_task_for_each_node() {
    let step = || StepSpec::builder(id("1"), ["true"]);
    for bad in [
        StepSpec::builder(id("1_2"), ["true"]),
        StepSpec::builder(id("1"), [""; 0]),
        step().nodes(count(2)).tasks(count(1)),
        step().chdir("relative"),
    ] {
        assert!(bad.build().is_err());
    }
    assert_has(
        &step().nodes(count(3)).build().unwrap().srun(&tools(), None),
        &["--nodes=3", "--ntasks=3"],
    );
}

#[test]
fn a_query_goes_to_the_cluster_of_its_jobs_or_else_to_the_one_that_is_set() {
    let north: ClusterName = "north".to_owned().try_into().unwrap();
    let by_id = |job| AccountingQuery::jobs(columns(), [&id(job)]).unwrap().cluster(north.clone());
    for (call, cluster) in [
        (by_id("1").sacct(&tools()), "north"),
        (by_id("1;south").sacct(&tools()), "south"),
        (Show::job(id("1")).cluster(north.clone()).scontrol(&tools()), "north"),
        (Show::job(id("1;south")).cluster(None).scontrol(&tools()), "south"),
        (NodeQuery::new(columns()).cluster(north.clone()).sinfo(&tools()), "north"),
    ] {
        assert_eq!(args(&call)[0], format!("--clusters={cluster}"));
    }
}

#[test]
fn a_new_limit_replaces_an_arrays_old_one() {
    let array: Array = "0-15:2,20%4".parse().unwrap();
    assert_eq!(array.clone().max_running(count(2)).to_string(), "0-15:2,20%2");
    let widest = array.max_running(NonZeroU32::MAX);
    assert_eq!(widest.to_string().parse(), Ok(widest));
}

#[test]
fn a_command_has_the_calls_words_and_variables() {
    let call = Show::nodes().scontrol(&tools());
    let command = call.command();
    assert_eq!(command.get_program(), "scontrol");
    assert!(command.get_args().eq(["show", "node"]));
    assert!(command.get_envs().eq(call.env().map(|(name, value)| (name, Some(value)))));
    // Only the debug text shows that nothing is inherited.
    assert!(format!("{command:?}").starts_with("env -i "));
}
