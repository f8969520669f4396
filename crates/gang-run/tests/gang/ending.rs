//! Every way for a gang to end, and that no process is left by any.

use std::fs;
use std::time::{Duration, Instant};

use gang_run::{Event, Gang, Outcome};
use rustix::process::Signal;

use crate::rig::{
    Rig, children, deadline, events_until, failed, is_alive, lost, outcome_of, procs, signal,
    terminate_tree, terminated, wait_until,
};

trials![
    the_first_rank_to_fail_stops_the_others_and_gives_its_exact_code,
    what_a_finished_rank_leaves_behind_is_ended,
    stop_ends_every_process,
    kill_does_not_wait_for_the_stop_timeout,
    stop_before_any_rank_starts_ends_at_once,
    the_warning_comes_before_the_time_limit,
    sigterm_to_a_whole_job_is_terminated_and_the_checkpoint_is_heard,
    a_rank_that_exits_0_just_before_its_workers_sigterm_has_not_completed,
    sigterm_to_one_worker_reaches_every_rank,
    a_killed_worker_leaves_no_rank_and_fails_its_gang,
    a_worker_that_never_reaches_a_controller_gives_up,
    a_worker_whose_controller_has_gone_ends_its_ranks,
    dropping_a_running_gang_ends_its_ranks,
    the_guard_holds_its_stdin_until_it_exits,
];

/// Leaves three children that are hard to find or to end, and says so when they are in place.
const STUBBORN: &str = r#"
    echo $$ >>pids
    stay='trap "" TERM; echo $$ >>pids; echo >>$0; exec sleep 600'
    setsid sh -c "$stay" up$RANK &
    (sh -c "$stay" up$RANK &)
    (setsid sh -c "$stay" up$RANK >/dev/null 2>&1 &)
    until [ "$(cat up$RANK 2>/dev/null | wc -l)" = 3 ]; do sleep 0.02; done
    echo ready
"#;
const BRIEFLY: Duration = Duration::from_millis(200);

fn stubborn_gang(rig: &Rig) -> Gang {
    let gang = rig.launch(rig.gang(rig.sh(&format!("{STUBBORN} wait"))).stop_timeout(BRIEFLY));
    rig.wait_for_lines(rig.nodes as usize);
    gang
}

fn survivors(rig: &Rig) -> Vec<u32> {
    let pids = fs::read_to_string(rig.path("pids")).unwrap();
    assert_eq!(pids.lines().count(), 4 * rig.nodes as usize);
    pids.lines().map(|pid| pid.parse().unwrap()).filter(|&pid| is_alive(pid)).collect()
}

fn the_first_rank_to_fail_stops_the_others_and_gives_its_exact_code() {
    for (ending, exit_code, signal) in [("exit 200", 200, None), ("kill -9 0", 137, Some(9))] {
        let rig = Rig::new(2);
        let script = format!("[ $RANK = 3 ] || exec sleep 600; echo why >&2; {ending}");
        let outcome = rig.run(rig.sh(&script).procs_per_node(procs(2)));
        assert_eq!(outcome, failed(3, exit_code, signal));
        assert_eq!(rig.stderr.text(), "[3] why\n");
    }
}

fn what_a_finished_rank_leaves_behind_is_ended() {
    let rig = Rig::new(1);
    let gang = rig.launch(rig.gang(rig.sh(STUBBORN)));
    assert_eq!(outcome_of(&gang), Outcome::Completed);
    assert_eq!(survivors(&rig), [0; 0]);
}

fn stop_ends_every_process() {
    let rig = Rig::new(2);
    let gang = stubborn_gang(&rig);
    gang.stop();
    assert_eq!(outcome_of(&gang), Outcome::Stopped);
    assert_eq!(survivors(&rig), [0; 0]);
}

fn kill_does_not_wait_for_the_stop_timeout() {
    let rig = Rig::new(1);
    let gang = rig.gang(rig.sh(&format!("{STUBBORN} wait")));
    let gang = rig.launch(gang.stop_timeout(Duration::from_secs(3600)));
    rig.wait_for_lines(1);
    gang.stop();
    gang.kill();
    assert_eq!(outcome_of(&gang), Outcome::Stopped);
    assert_eq!(survivors(&rig), [0; 0]);
}

fn stop_before_any_rank_starts_ends_at_once() {
    let rig = Rig::new(2);
    let gang = rig.start(rig.gang(rig.sh("touch started")));
    gang.stop();
    assert_eq!(outcome_of(&gang), Outcome::Stopped);

    let rig = Rig::new(1);
    let setup = ["echo $$ >pid; mv pid setup; exec sleep 600"];
    let gang = rig.launch(rig.gang(rig.sh("touch started").setup(setup)));
    wait_until(|| rig.path("setup").exists());
    gang.stop();
    assert_eq!(rig.finish(&gang), Outcome::Stopped);
    assert!(!is_alive(fs::read_to_string(rig.path("setup")).unwrap().trim().parse().unwrap()));
    assert!(!rig.path("started").exists());
}

fn the_warning_comes_before_the_time_limit() {
    // The clock starts before the ranks do, so a slow machine needs a later warning.
    for seconds in [1, 4, 16, 64] {
        let rig = Rig::new(1);
        let script =
            "trap 'echo warned' USR1; trap 'echo ended; exit' TERM; sleep 600 & wait; wait";
        let (lead, limit) = (Duration::from_secs(seconds), Duration::from_secs(2 * seconds));
        let gang = rig.launch(rig.gang(rig.sh(script)).time_limit(limit).warn_before(lead));
        let events = events_until(&gang, |event| matches!(event, Event::Ended(_)));
        if rig.stdout.text() == "warned\nended\n" {
            return assert_eq!(events[2..], [Event::Warned, Event::Ended(Outcome::TimeLimit)]);
        }
    }
    panic!("the rank was never warned");
}

fn sigterm_to_a_whole_job_is_terminated_and_the_checkpoint_is_heard() {
    let rig = Rig::new(2);
    let script = r#"trap 'trap "" TERM; sleep 1; echo saved; exit 0' TERM
        sh -c 'echo ready; exec sleep 600' & wait; sleep 5"#;
    let gang = rig.launch(rig.gang(rig.sh(script)).stop_timeout(Duration::ZERO));
    rig.wait_for_lines(2);
    (0..2).for_each(|index| terminate_tree(rig.guard(index)));
    assert_eq!(rig.finish(&gang), terminated(&[0, 1]));
    assert_eq!(rig.stdout.sorted_lines(), ["[0] ready", "[0] saved", "[1] ready", "[1] saved"]);
}

fn a_rank_that_exits_0_just_before_its_workers_sigterm_has_not_completed() {
    let rig = Rig::new(1);
    let script = "trap 'exit 0' TERM; echo $$; while :; do sleep 0.01; done";
    let gang = rig.launch(rig.gang(rig.sh(script)));
    rig.wait_for_lines(1);
    let (worker, rank) = (children(rig.guard(0))[0], rig.stdout.text().trim().parse().unwrap());
    signal(worker, Signal::CONT);
    signal(rank, Signal::TERM);
    wait_until(|| !is_alive(rank));
    std::thread::sleep(Duration::from_millis(100));
    signal(worker, Signal::TERM);
    assert_eq!(rig.finish(&gang), terminated(&[0]));
}

fn sigterm_to_one_worker_reaches_every_rank() {
    for inner in [false, true] {
        let rig = Rig::new(2);
        let gang = rig.launch(rig.gang(rig.sh("echo ready; sleep 600; true")));
        rig.wait_for_lines(2);
        signal(if inner { children(rig.guard(1))[0] } else { rig.guard(1) }, Signal::TERM);
        assert_eq!(rig.finish(&gang), terminated(&[1]));
    }
}

fn a_killed_worker_leaves_no_rank_and_fails_its_gang() {
    for inner in [false, true] {
        let rig = Rig::with_grace(2, Duration::from_secs(3600));
        let gang = stubborn_gang(&rig);
        signal(if inner { children(rig.guard(1))[0] } else { rig.guard(1) }, Signal::KILL);
        assert_eq!(rig.exit_code(1), inner.then_some(137));
        // What a launcher does when one of its workers fails.
        signal(rig.guard(0), Signal::TERM);
        assert_eq!(outcome_of(&gang), lost(&[1]));
        wait_until(|| survivors(&rig).is_empty());
    }
}

fn a_worker_that_never_reaches_a_controller_gives_up() {
    // One port answers nothing, and the other is then closed.
    let mut silent = Some(std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = silent.as_ref().unwrap().local_addr().unwrap();
    for _ in 0..2 {
        let rig = Rig::with_grace(1, Duration::from_millis(500));
        rig.port.set(address.port());
        let _gang = rig.launch(rig.gang(rig.plan(["true"])));
        assert_eq!(rig.exit_code(0), Some(1));
        assert!(rig.log().contains("node 0: no controller for 500ms"), "{}", rig.log());
        drop(silent.take());
    }
}

fn a_worker_whose_controller_has_gone_ends_its_ranks() {
    let rig = Rig::with_grace(1, Duration::from_secs(5));
    let relay = crate::links::Relay::before(&rig);
    let gang = stubborn_gang(&rig);
    relay.go_silent();
    assert_eq!(rig.exit_code(0), Some(1));
    assert_eq!(survivors(&rig), [0; 0]);
    assert_eq!(outcome_of(&gang), lost(&[0]));
}

fn dropping_a_running_gang_ends_its_ranks() {
    let rig = Rig::with_grace(1, Duration::from_secs(3600));
    drop(stubborn_gang(&rig));
    assert_eq!(rig.exit_code(0), Some(0));
    assert_eq!(survivors(&rig), [0; 0]);
}

fn the_guard_holds_its_stdin_until_it_exits() {
    let rig = Rig::new(1);
    let gang = rig.start(rig.gang(rig.plan(["true"])));
    let held = fs::File::create(rig.path("lock")).unwrap();
    held.lock().unwrap();
    rig.spawn(rig.worker(0).stdin(held));
    assert_eq!(outcome_of(&gang), Outcome::Completed);
    let other = fs::File::open(rig.path("lock")).unwrap();
    assert_eq!(gang.next_event(Instant::now() + BRIEFLY), None);
    assert!(other.try_lock().is_err());
    gang.dismiss(deadline());
    wait_until(|| other.try_lock().is_ok());
}
