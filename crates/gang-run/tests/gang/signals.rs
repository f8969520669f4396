//! Which processes get the warning and `SIGTERM`, and how often.

use std::time::Duration;

use gang_run::{Gang, Outcome};
use rustix::process::Signal;

use crate::rig::{Rig, children, signal, terminate_tree, terminated, wait_until};

trials![
    the_warning_reaches_a_wrapped_program_once_and_kills_nothing,
    a_rank_that_dies_of_the_warning_is_reported_as_such,
    a_rank_gets_one_sigterm_whoever_else_gets_it,
];

/// Forks a helper, as a data loader does, and reports each warning that either of them gets.
const PROGRAM: &str = r#"
    $| = 1;
    $SIG{USR1} = sub { print "warned\n" };
    $helper = fork;
    print "ready\n" if $helper;
    select undef, undef, undef, 0.02 until -e "finish";
    waitpid $helper, 0 if $helper;
"#;

fn start(rig: &Rig, script: &str) -> Gang {
    std::fs::write(rig.path("program"), PROGRAM).unwrap();
    let plan = rig.plan(["bash", "-c", script]);
    let gang = rig.launch(rig.gang(plan).warn_before(Duration::from_secs(7200)));
    rig.wait_for_lines(1);
    gang
}

fn warn(gang: &Gang) {
    gang.set_time_limit(Some(Duration::from_secs(3600)), Duration::ZERO);
}

fn the_warning_reaches_a_wrapped_program_once_and_kills_nothing() {
    for script in [
        "perl program; echo done",
        "sh -c 'perl program; true' | tee log; echo done",
        "trap 'echo done' EXIT; perl program",
        "trap 'echo done' USR1; perl program; true",
        "trap 'sleep 0.1; kill -USR1 $pid' USR1; perl program & pid=$!; wait; wait; echo done",
    ] {
        let rig = Rig::new(1);
        let gang = start(&rig, script);
        warn(&gang);
        rig.wait_for_lines(2);
        // A second warning would come within this time.
        std::thread::sleep(Duration::from_millis(300));
        std::fs::write(rig.path("finish"), "").unwrap();
        assert_eq!(rig.finish(&gang), Outcome::Completed, "{script}");
        assert_eq!(rig.stdout.text(), "ready\nwarned\ndone\n", "{script}");
    }
}

fn a_rank_that_dies_of_the_warning_is_reported_as_such() {
    for warned in [true, false] {
        let rig = Rig::new(1);
        let gang = start(&rig, "echo $$; sleep 600; echo done");
        if warned {
            warn(&gang)
        } else {
            signal(rig.stdout.text().trim().parse().unwrap(), Signal::USR1)
        }
        let outcome = rig.finish(&gang);
        assert!(
            matches!(outcome, Outcome::RankFailed { exit_code: 138, killed_by_warning, .. } if killed_by_warning == warned),
            "{outcome:?}"
        );
        assert_eq!(outcome.to_string().contains("warning"), warned);
    }
}

fn a_rank_gets_one_sigterm_whoever_else_gets_it() {
    let senders: [fn(u32); 3] = [
        terminate_tree,
        |guard| signal(guard, Signal::TERM),
        |guard| [children(guard)[0], guard].into_iter().for_each(|pid| signal(pid, Signal::TERM)),
    ];
    let script = r#"$| = 1; $SIG{TERM} = sub { print "term\n" }; print "ready\n";
        select undef, undef, undef, 0.02 until -e "finish""#;
    std::thread::scope(|scope| {
        for send in senders {
            scope.spawn(move || {
                let rig = Rig::new(1);
                let gang = rig.launch(rig.gang(rig.plan(["perl", "-e", script])));
                rig.wait_for_lines(1);
                wait_until(|| children(rig.guard(0)).len() == 2);
                send(rig.guard(0));
                rig.wait_for_lines(2);
                // A second signal would come within this time.
                std::thread::sleep(Duration::from_millis(1500));
                std::fs::write(rig.path("finish"), "").unwrap();
                assert_eq!(rig.finish(&gang), terminated(&[0]));
                assert_eq!(rig.stdout.text(), "ready\nterm\n");
            });
        }
    });
}
