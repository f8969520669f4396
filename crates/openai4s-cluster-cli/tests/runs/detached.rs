//! Runs that need no process of ours.

use std::thread;

use serde_json::json;

use crate::site::{PROGRAM, Run, Site};

const UNTIL_GO: &str = "touch up; until [ -e go ]; do sleep 0.1; done";

on_both!(
    a_parent_that_ignores_sigchld_breaks_nothing,
    a_step_that_its_runs_end_cuts_short_is_no_success,
    a_submitted_run_keeps_its_logs_and_exit_code,
    eight_submits_of_one_key_make_one_run,
    logs_follow_until_the_end,
    cancel_ends_a_run_and_can_be_repeated,
    exec_runs_inside_an_active_run,
    a_run_starts_after_another_with_nobody_watching,
    a_run_after_a_failure_is_cancelled,
    the_time_limit_holds_with_nobody_watching,
);

fn a_submitted_run_keeps_its_logs_and_exit_code(site: &Site<'_>) {
    let run = site.submit(
        "--nodes 2 --key k",
        "echo out; echo err >&2; touch $RANK; until [ -e 0 -a -e 1 ]; do sleep 0.1; done; exit 200",
    );
    site.call(&format!("wait {run}")).exits(200);
    assert_eq!(site.call(&format!("logs {run}")).sorted_lines(), ["[0] out", "[1] out"]);
    assert_eq!(site.call(&format!("logs --stderr {run}")).sorted_lines(), ["[0] err", "[1] err"]);
    let profile = if site.lab.is_some() { "p" } else { "local" };
    let expected = json!({"run": run, "key": "k", "profile": profile, "phase": "failed", "reason": null, "epoch": 0, "exit_code": 200, "stale": false, "name": null, "created": site.status(&run)["created"]});
    assert_eq!(site.call("status --json").json(), [expected]);
    site.assert_nothing_left();
}

fn eight_submits_of_one_key_make_one_run(site: &Site<'_>) {
    let submit =
        || site.script("submit --json --key k", "echo ran >>count").ran().exits(0).json().remove(0);
    let answers: Vec<_> = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(submit)).map(|it| it.join().unwrap()).into()
    });
    assert_eq!(answers.iter().filter(|answer| answer["outcome"] == "created").count(), 1);
    assert!(answers.iter().all(|answer| answer["run"] == answers[0]["run"]));
    site.call(&format!("wait {}", answers[0]["run"].as_str().unwrap())).exits(0);
    assert_eq!(
        (submit()["outcome"].as_str(), site.read("count").as_str()),
        (Some("existing"), "ran\n")
    );
    site.script("submit --json --key k", "echo ran >>count").env("TZ", "UTC").ran().exits(0);
    site.script("submit --json --key k", "another").ran().fails(1, "key_conflict");
}

fn logs_follow_until_the_end(site: &Site<'_>) {
    let run = site.submit("", &format!("echo first; {UNTIL_GO}; printf last"));
    let following = site.command(&format!("logs --follow {run}")).started(1);
    site.write("go", "");
    assert_eq!(following.ended().exits(0).stdout, "last");
}

fn cancel_ends_a_run_and_can_be_repeated(site: &Site<'_>) {
    let run = site.submit("--nodes 2", "setsid sleep 600 & touch up; wait");
    site.await_file("up");
    site.call(&format!("cancel --json {run} run_unknown")).fails(1, "unknown_run");
    assert_eq!(site.status(&run)["phase"], "active");
    site.call(&format!("cancel {run}")).exits(0);
    site.assert_nothing_left();
    let before = site.status(&run);
    site.call(&format!("cancel {run}")).exits(0);
    assert_eq!((site.status(&run), &before["phase"]), (before.clone(), &"cancelled".into()));
    site.call(&format!("wait --json {run}")).fails(125, "user_cancelled");
}

fn exec_runs_inside_an_active_run(site: &Site<'_>) {
    let run = site.submit("--env GREETING=a,b", UNTIL_GO);
    site.await_file("up");
    let step = site
        .script(&format!("exec {run}"), r#"echo "$GREETING" "$@" $SLURM_JOB_ID; exit 200"#)
        .args(["sh", ":"])
        .ran()
        .exits(200);
    assert_eq!(step.stdout.trim(), format!("a,b : {}", site.jobs("all", "%i").concat()).trim());
    site.call(&format!("exec {run} -- no-such-program")).exits(127);
    site.write("go", "");
    site.call(&format!("wait {run}")).exits(0);
    site.call(&format!("exec --json {run} -- true")).fails(125, "not_running");
}

fn a_run_starts_after_another_with_nobody_watching(site: &Site<'_>) {
    let first = site.submit("", &format!("{UNTIL_GO}; echo 1 >>order"));
    let second = site.submit(&format!("--after {first}"), "echo 2 >>order");
    let third = site.submit(&format!("--after {second}"), "echo 3 >>order; touch done");
    assert_eq!(site.status(&third)["phase"], "pending");
    site.write("go", "");
    site.await_file("done");
    assert_eq!(site.read("order"), "1\n2\n3\n");
    site.call(&format!("wait {first} {second} {third}")).exits(0);
}

fn a_run_after_a_failure_is_cancelled(site: &Site<'_>) {
    let first = site.submit("", &format!("{UNTIL_GO}; exit 3"));
    let early = site.submit(&format!("--after {first}"), "touch ran");
    site.write("go", "");
    slurm_lab::eventually("both jobs end", || {
        (site.processes().is_empty() && site.jobs("PD,R,CG", "%i").is_empty()).then_some(())
    });
    let late = site.submit(&format!("--after {first}"), "touch ran");
    for run in [early, late] {
        site.call(&format!("wait --json {run}")).fails(125, "dependency_failed");
        assert_eq!(site.status(&run)["phase"], "cancelled");
    }
    assert!(!site.path("ran").exists());
    site.call("submit --json --after run_unknown -- true").fails(1, "unknown_run");
}

fn the_time_limit_holds_with_nobody_watching(site: &Site<'_>) {
    site.configure("", "warn_before_s = 3");
    let run = site.submit(
        "--time 8s",
        "trap 'echo checkpoint' USR1; trap 'touch over; exit' TERM; while :; do sleep 0.1; done",
    );
    site.await_file("over");
    site.call(&format!("wait --json {run}")).fails(124, "time_limit_exceeded");
    assert_eq!(site.call(&format!("logs {run}")).stdout, "checkpoint\n");
}

#[test]
fn runs_on_one_machine_do_not_compete_for_a_fixed_port() {
    let (site, taken) = (Site::here(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    site.configure(&format!("listen = '{}'", taken.local_addr().unwrap()), "");
    site.call(&format!("wait {}", site.submit("--nodes 2", "true"))).exits(0);
}

fn a_step_that_its_runs_end_cuts_short_is_no_success(site: &Site<'_>) {
    for cancelled in [true, false] {
        let run = site.submit("", UNTIL_GO);
        site.await_phase("active");
        let script = r#"trap "exit 0" TERM; echo in; sleep 600 & wait"#;
        let step = site.script(&format!("exec --json {run}"), script).started(1);
        if cancelled {
            site.call(&format!("cancel {run}")).exits(0);
        } else {
            site.write("go", "");
        }
        step.ended().fails(125, "not_running");
        site.call(&format!("wait {run}"));
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_that_is_submitted_later_owes_nothing_to_the_command_that_submits_it() {
    let site = Site::on_slurm();
    site.configure("", "[profiles.here]\nbackend = 'local'");
    let shell = |script: String| site.tool("sh", "-c").arg(script).arg(PROGRAM).ran().exits(0);
    let first = site.submit("--profile here", UNTIL_GO);
    let submit = format!(
        "umask 027; ulimit -Ss 9000; $0 submit --profile p --after {first} -- sh -c 'umask; ulimit -s'"
    );
    let second = shell(submit).stdout.trim().to_owned();
    site.write("go", "");
    shell(format!(
        "umask 000; ulimit -Ss 7000; mkdir gone; cd gone; rmdir ../gone; $0 wait {second}"
    ));
    assert_eq!(site.call(&format!("logs {second}")).stdout, "0027\n9000\n");
}

fn a_parent_that_ignores_sigchld_breaks_nothing(site: &Site<'_>) {
    let call = |words: &str| {
        site.tool("env", "--ignore-signal=CHLD").arg(PROGRAM).args(words.split(' ')).ran()
    };
    call("run -- false").exits(1);
    let run = call("submit -- sleep 600").exits(0).stdout.trim().to_owned();
    site.await_phase("active");
    call(&format!("exec {run} -- true")).exits(0);
    call(&format!("cancel {run}")).exits(0);
}
