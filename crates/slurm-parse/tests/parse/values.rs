use std::fmt::Display;
use std::str::FromStr;

use slurm_parse::{
    Exit, HostList, JobId, Memory, NodeState, Reason, State, Submitted, TimeSpan, Timestamp, Tres,
    ValueError,
};

use crate::support::shown;

/// Each text reads as what prints as its partner, or fails with that code.
#[track_caller]
fn check<T: FromStr<Err = ValueError> + Display>(cases: &[(&str, &str)], invalid: &[&str]) {
    for (text, wanted) in
        cases.iter().copied().chain(invalid.iter().map(|text| (*text, "invalid_value")))
    {
        assert_eq!(shown(text.parse::<T>().map(Some)), wanted, "{text:?}");
    }
}

#[test]
fn job_ids_have_tasks_components_and_steps() {
    let cases = [
        ("7.BATCH", "7.batch"),
        ("7_[0x1C%2]", "7_[2-4%2]"),
        ("7_[1,3", "truncated_value"),
        ("7_[1,...]", "truncated_value"),
        ("7_1+", "truncated_value"),
    ];
    check::<JobId>(
        &cases,
        &[
            "",
            "0",
            "+7",
            "-7",
            "7_",
            "7.",
            "7.x",
            "7_[]",
            "7_[3-1]",
            "7_[1-3:0]",
            "7_1+1",
            "4294967296",
            "7 8",
        ],
    );
    let id: JobId = "7_[1,5-10:2%4]".parse().unwrap();
    assert!(id.task_set().unwrap().iter().eq([1, 5, 7, 9]));
}

#[test]
fn every_state_has_a_long_and_a_short_form() {
    let ended = "CD COMPLETED,CA CANCELLED,F FAILED,TO TIMEOUT,NF NODE_FAIL,PR PREEMPTED,BF BOOT_FAIL,DL DEADLINE,OOM OUT_OF_MEMORY";
    let live = "PD PENDING,R RUNNING,S SUSPENDED";
    let flags = "CG COMPLETING,SO STAGE_OUT,CF CONFIGURING,RS RESIZING,RQ REQUEUED,RF REQUEUE_FED,RH REQUEUE_HOLD,\
        SE SPECIAL_EXIT,ST STOPPED,RV REVOKED,RD RESV_DEL_HOLD,SI SIGNALING,EXPEDITING EXPEDITING";
    for pairs in [ended, live, flags] {
        for (short, long) in pairs.split(',').filter_map(|pair| pair.split_once(' ')) {
            let state: State = short.parse().unwrap();
            assert_eq!(Ok(&state), long.to_lowercase().parse().as_ref());
            assert_eq!(
                (state.name(), state.is_terminal(), state.base().is_none()),
                (long, pairs == ended, pairs == flags)
            );
            assert_eq!(
                state.base().map_or_else(|| state.flags()[0].short(), |base| base.short()),
                short
            );
        }
    }
    let cases = [
        ("CANCELLED by 10+", "CANCELLED"),
        ("COMPLET+", "truncated_value"),
        ("Hibernating", "HIBERNATING"),
        ("CA by -2", "CANCELLED by 4294967294"),
    ];
    check::<State>(&cases, &["", "None", "7", "CANCELLED by", "RUNNING,FAILED", "a b"]);
    assert!(!"CANCELLED,COMPLETING".parse::<State>().unwrap().is_terminal());
    check::<NodeState>(
        &[("alloc+", "ALLOCATED+COMPLETING"), ("idle+cloud~", "IDLE+CLOUD+POWERED_DOWN")],
        &["", "*", "idle now"],
    );
}

#[test]
fn an_exit_is_a_code_and_a_signal_or_a_wait_status() {
    check::<Exit>(
        &[("0:125", "0:125"), ("1792", "7:0"), ("139", "0:11")],
        &["", "1:", "1:2:3", "-1:0"],
    );
}

#[test]
fn durations_are_read_as_slurm_reads_them() {
    let cases = [
        ("90", "01:30:00"),
        ("45:00", "00:45:00"),
        ("100:00:00", "4-04:00:00"),
        ("1-06", "1-06:00:00"),
        ("1-2:3", "1-02:03:00"),
        ("22:53.824", "22:53.824"),
        ("infinite", "UNLIMITED"),
        ("-1", "UNLIMITED"),
        ("1-00:0+", "truncated_value"),
    ];
    check::<TimeSpan>(
        &cases,
        &["", "1:2:3:4", "1-", "-5", "1.5", "4h", "1::2", "99999999999999999999"],
    );
}

#[test]
fn a_time_is_never_given_a_date_or_zone_that_it_lacks() {
    let cases = [
        ("2026-03-03 10:00:00", "2026-03-03T10:00:00"),
        ("1970-01-01T01:00:07+0100", "7"),
        ("2026-03-03T10:0", "truncated_value"),
    ];
    check::<Timestamp>(&cases, &["", "2026-02-30T10:00:00", "soon", "2026-03-03T10:00:00x"]);
    for text in ["Ystday 10:00", "10:00:07", "3 Mar 2026", "03/04/2026 10:00"] {
        assert_eq!(text.parse(), Ok(Timestamp::Other(text.into())));
    }
}

#[test]
fn memory_counts_in_powers_of_1024() {
    let cases = [
        ("1536", "1.50G"),
        ("62.50G", "62.50G"),
        ("2048K", "2M"),
        ("4gN", "4Gn"),
        ("0?", "0"),
        ("1T", "1T"),
        ("1500Mc", "1500Mc"),
    ];
    check::<Memory>(&cases, &["", "G", "1.G", "-1G", "1X", "99999999P"]);
}

#[test]
fn each_gpu_is_counted_once() {
    for (text, wanted) in [
        ("gres/gpu:a100=2,gres/gpu=2", "2"),
        ("gres/gpu:a100=2,gres/gpu:1g.10gb=1", "3"),
        ("gres/gpumem=80G,gres/gpuutil=100,gres/shard=4", "-"),
        ("gpu:a100:2(IDX:0,2),gpu:v100:1(S:0-1),mps:100", "3"),
        ("gres:gpu:2", "2"),
        ("gres/gpu", "1"),
        ("gres/gpu:a100", "1"),
        ("gpu:(null):2(IDX:0-1)", "2"),
        ("cpu=00:01:02,fs/disk=1.5M", "-"),
        ("N/A", "-"),
        ("cpu=two", "invalid_value"),
        ("cpu=1,", "invalid_value"),
        ("cpu=1,gres/gp+", "truncated_value"),
    ] {
        assert_eq!(shown(Tres::parse(text).map(|tres| tres.gpus())), wanted, "{text}");
    }
}

#[test]
fn host_lists_keep_their_padding_order_and_suffixes() {
    for (text, wanted) in [
        ("n[9-10],m[09-10]", "n9 n10 m09 m10"),
        ("n[2,1,2]-ib.lab", "n2-ib.lab n1-ib.lab n2-ib.lab"),
        ("a[1-2]b[3-4]c[5]", "a1b3c5 a2b3c5 a1b4c5 a2b4c5"),
        ("a b,,[0]", "a b 0"),
        ("None assigned", ""),
    ] {
        assert_eq!(text.parse::<HostList>().unwrap().iter().collect::<Vec<_>>().join(" "), wanted);
    }
    check::<HostList>(
        &[("n[1-", "truncated_value"), ("io...,", "truncated_value"), (",None,", "")],
        &["n[]", "n[2-1]", "n[a]", "n]", "n[[1]]", "n[1,]", "a|b"],
    );
}

#[test]
fn sbatchs_reply_has_exactly_one_id() {
    let cases = [("42\nSubmitted batch job 7\r\nBye\n", "7"), ("quota ok\n7;b\n", "7;b")];
    check::<Submitted>(&cases, &["", "7\n8\n", "job 7", "7;", "0", "Submitted batch job 7x"]);
}

#[test]
fn a_reason_says_whether_waiting_can_help() {
    let judge = |text| Reason::new(text).map(|reason| (reason.is_held(), reason.needs_change()));
    assert_eq!(
        ["(None)", "Priority", "(JobHeldUser)", "PartitionTimeLimit"].map(judge),
        [None, Some((false, false)), Some((true, false)), Some((false, true))]
    );
}

#[test]
fn values_fill_the_width_that_a_format_asks_for() {
    fn check<T: std::str::FromStr<Err = slurm_parse::ValueError> + std::fmt::Display>(text: &str) {
        assert_eq!(format!("{:>30}", text.parse::<T>().unwrap()), format!("{text:>30}"));
    }
    check::<slurm_parse::Exit>("7:0");
    check::<slurm_parse::HostList>("n[1-2]");
    check::<slurm_parse::JobId>("12_[3-5%2].batch");
    check::<slurm_parse::Memory>("1.50Gc");
    check::<slurm_parse::NodeState>("IDLE+DRAIN");
    check::<slurm_parse::State>("CANCELLED by 7");
    check::<slurm_parse::Submitted>("7;beta");
    check::<slurm_parse::TaskSet>("1,3-5");
    check::<slurm_parse::TimeSpan>("1-02:03:04");
    check::<slurm_parse::Timestamp>("2026-03-03T10:00:00");
}

#[test]
fn job_ids_sort_by_number_and_before_their_steps() {
    let ids = ["9", "9.batch", "9.0", "10_2", "10_2.0", "10_11", "10_[12-20]", "11+0", "11+1"];
    assert!(ids.map(|id| id.parse::<slurm_parse::JobId>().unwrap()).is_sorted());
}
