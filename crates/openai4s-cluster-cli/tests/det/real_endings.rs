//! However a run ends, its processes and staging folder go, and its shell is released.

use crate::site::{Launch, Site, is_alive, sh, wait_until};
use rustix::process::{Signal, kill_process};

/// Leaves a read-only folder and a daemon that ignores SIGTERM, and notes their ids.
const STUBBORN: &str = r#"mkdir -p "$STAGE/a/b"; chmod 500 "$STAGE/a"
(trap '' TERM; setsid sleep 600 & echo $! $$ > new); mv new pids"#;

fn stubborn(then: &str) -> Site {
    let mut site = Site::real("RUNNING");
    site.set("payload.env.STAGE = '{{stage}}'");
    site.script("payload", &format!("{STUBBORN}; {then}"));
    site
}

fn started(site: &Site) -> Launch<'_> {
    let mut launch = site.launch();
    launch.await_text(r#""payload""#);
    wait_until("the payload", || site.has("pids"));
    assert!(!site.staging_is_empty() && !payload_is_gone(site));
    launch
}

fn payload_is_gone(site: &Site) -> bool {
    !site.read("pids").split_whitespace().any(is_alive)
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_failing_payload_gives_its_own_code() {
    // 255 is also what ssh says when it fails.
    for (ending, code) in [("exit 255", 255), ("kill -KILL $$", 137)] {
        let site = stubborn(ending);
        site.launch().expect(code, "payload_failed");
        assert!(payload_is_gone(&site));
        site.assert_released();
    }
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_spent_budget_ends_the_payload() {
    // The budget has to outlast the start, however slow the machine is.
    for budget_s in [15, 60, 240] {
        let mut site = stubborn("sleep 600");
        site.set(&format!("limits.budget_s = {budget_s}"));
        site.launch().expect(124, "budget_spent");
        site.assert_released();
        if site.has("pids") {
            return assert!(payload_is_gone(&site));
        }
    }
    panic!("the payload never started");
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn signals_warn_the_payload_and_do_not_cut_the_release_short() {
    let mut site = Site::real("RUNNING");
    site.set("limits.stop_grace_s = 200");
    site.script(
        "payload",
        "trap 'echo warned; exit' TERM; sleep 600 & echo $$ > new; mv new pids; wait",
    );
    let mut launch = started(&site);
    launch.signal(Signal::INT);
    launch.await_text("allocation_release_attempt");
    launch.signal(Signal::TERM);
    launch.expect(130, "interrupted");
    assert!(payload_is_gone(&site) && site.log().contains("warned"));
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_killed_launcher_leaves_nothing() {
    let site = stubborn("sleep 600");
    started(&site).signal(Signal::KILL);
    wait_until("the release", || site.status()["event"] == "allocation_release");
    assert!(payload_is_gone(&site));
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_lost_connection_ends_the_payload_which_is_not_started_again() {
    let site = stubborn("sleep 600");
    let mut launch = started(&site);
    kill_process(launch.child("'").unwrap(), Signal::KILL).unwrap();
    launch.expect(125, "connection_lost");
    wait_until("the node's clean-up", || payload_is_gone(&site) && site.staging_is_empty());
    assert_eq!(site.calls("tunnel"), 1);
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_silent_launcher_loses_its_payload() {
    let mut site = stubborn("sleep 600");
    site.set("limits.silence_timeout_s = 10");
    let mut launch = started(&site);
    launch.signal(Signal::STOP);
    wait_until("the node's clean-up", || payload_is_gone(&site) && site.staging_is_empty());
    launch.signal(Signal::CONT);
    launch.expect(125, "connection_lost");
    site.assert_released();
}

#[test]
#[ignore = "takes 40 s"]
fn a_suspended_launchers_shell_is_released_after_its_budget() {
    let mut site = Site::scripted("STARTING");
    site.set("limits.budget_s = 10");
    let mut launch = site.launch();
    launch.await_text("STARTING");
    launch.signal(Signal::STOP);
    wait_until("the watchdog's kill", || site.calls("kill") > 0);
    launch.signal(Signal::CONT);
    launch.expect(124, "budget_spent");
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_digest_changed_while_queued_runs_nothing_and_releases() {
    let site = Site::real("QUEUED");
    let mut launch = site.launch();
    launch.await_text("QUEUED");
    sh(&site.project, "echo >> run/plan.json");
    site.steer("state", "RUNNING");
    launch.expect(125, "digest_mismatch");
    assert_eq!(site.calls("tunnel"), 0);
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn a_master_that_errs_at_every_step_is_outlasted() {
    let site = Site::real("RUNNING");
    let steps = [
        ("list", "fail-list"),
        ("ready", "unready"),
        ("tunnel", "fail-tunnel"),
        ("kill", "fail-kill"),
    ];
    steps.iter().for_each(|(_, fault)| site.steer(fault, ""));
    let mut launch = site.launch();
    for (call, fault) in steps {
        wait_until(call, || site.calls(call) >= 2);
        assert_eq!(site.has("ran"), call == "kill");
        site.mend(fault);
    }
    launch.expect(0, "");
    site.assert_released();
}

#[test]
#[ignore = "needs det, ssh and sshd"]
fn an_unconfirmed_release_fails_a_run_that_succeeded() {
    let mut site = Site::real("RUNNING");
    site.steer("fail-kill", "");
    site.set("limits.release_timeout_s = 1");
    site.launch().expect(125, "release_unconfirmed");
    assert_eq!(site.status()["result"], "completed");
}
