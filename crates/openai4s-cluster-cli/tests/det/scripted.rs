//! Checking, waiting and releasing, which need no connection.

use crate::site::{SHELL, Site, sh, wait_until};
use rustix::process::{Signal, kill_process};

#[test]
fn check_verifies_every_input_and_contacts_nothing() {
    let mut site = Site::scripted("RUNNING");
    sh(&site.project, "mkdir lib; touch code.py program");
    site.set(&format!(
        "pin = [{{ path = 'code.py', sha256 = '{}' }}]\nlink = [{{ name = 'a/lib', target = 'lib' }}]
        payload.command = ['./program']\nverify.command = ['test', '-s', '{{{{plan}}}}']",
        site.digest("code.py")
    ));
    let (exit, result) = site.check();
    assert_eq!((exit, result["pinned"].as_array().unwrap().len()), (0, 2));
    for (spoil, mend, code) in [
        ("echo > code.py", ": > code.py", "digest_mismatch"),
        ("mv code.py x; mkfifo code.py", "mv x code.py", "input_unreadable"),
        ("rmdir lib", "mkdir lib", "input_unreadable"),
        ("rm program", "touch program", "input_unreadable"),
    ] {
        sh(&site.project, spoil);
        let (exit, result) = site.check();
        assert_eq!((exit, result["error"].as_str()), (1, Some(code)), "{spoil}");
        site.launch().expect(125, code);
        sh(&site.project, mend);
    }
    for (setting, code) in [
        ("tools.ssh = 'no-such-ssh'", "tool_unusable"),
        ("output_dir = 'program/out'", "folder_unusable"),
        ("verify.command = ['false']", "verify_failed"),
        ("payload.comand = []", "config_invalid"),
    ] {
        site.set(setting);
        assert_eq!(site.check().1["error"], code);
    }
    assert!(!site.master.path().join("calls").exists() && !site.has(".openai4s"));
}

#[test]
fn a_shell_that_is_not_the_configured_one_is_left_alone() {
    for (state, setting, code) in [
        ("RUNNING", "shell.workspace_id = 7", "wrong_workspace"),
        ("RUNNING", "shell.pool = 'other'", "wrong_pool"),
        ("TERMINATED", "", "shell_ended"),
    ] {
        let mut site = Site::scripted(state);
        site.set(setting);
        site.launch().expect(125, code);
        assert_eq!(site.calls("kill"), 0);
    }
}

#[test]
fn an_id_that_is_not_listed_touches_no_other_shell() {
    let site = Site::scripted("RUNNING");
    site.launch_with(&mut site.command("run", &["--shell-id", &SHELL.replace('1', "9")]))
        .expect(125, "shell_not_found");
    site.launch_with(&mut site.command("run", &["--shell-id", &SHELL[..8]])).expect(2, "usage");
    assert_eq!(site.calls("kill"), 0);
}

#[test]
fn a_closed_stdout_does_not_stop_the_release() {
    let mut site = Site::scripted("STARTING");
    site.set("limits.budget_s = 0.1");
    let (_, closed) = std::io::pipe().unwrap();
    assert_eq!(site.run().stdout(closed).output().unwrap().status.code(), Some(124));
    site.assert_released();
}

#[test]
fn noverify_from_the_environment_is_refused_before_det_runs() {
    let mut site = Site::scripted("RUNNING");
    site.set("master.url = 'https://127.0.0.1'");
    let mut run = site.run();
    site.launch_with(run.env("DET_MASTER_CERT_FILE", "NoVerify")).expect(125, "tls_not_verified");
    assert_eq!(site.calls("list"), 0);
}

#[test]
fn a_second_launcher_is_refused_whatever_its_data_folder() {
    let site = Site::scripted("STARTING");
    let mut first = site.launch();
    first.await_text("STARTING");
    site.launch().expect(125, "shell_locked");
    let mut elsewhere = site.run();
    elsewhere.arg("--data-dir").arg(site.project.join("other"));
    site.launch_with(&mut elsewhere).expect(125, "shell_locked");
    assert_eq!((site.calls("kill"), site.status().get("result")), (0, None));
    first.signal(Signal::TERM);
    first.expect(143, "interrupted");
}

#[test]
fn an_interrupt_in_the_queue_keeps_the_place_and_queueing_costs_no_budget() {
    let mut site = Site::scripted("QUEUED");
    site.set("limits.budget_s = 0.05");
    let mut launch = site.launch();
    wait_until("several polls", || site.calls("list") > 3);
    launch.signal(Signal::INT);
    launch.expect(130, "interrupted");
    assert_eq!(launch.events(), ["started", "scheduler", "interrupted", "queue_preserved"]);
    assert_eq!((site.calls("kill"), &site.status()["before_allocation"]), (0, &true.into()));
}

#[test]
fn every_active_state_starts_the_budget_and_is_released() {
    for state in ["PULLING", "STARTING", "RUNNING", "WAITING", "TERMINATING"] {
        let mut site = Site::scripted(state);
        site.set("limits.budget_s = 0.3");
        match state {
            "TERMINATING" => site.launch().expect(125, "shell_ended"),
            _ => site.launch().expect(124, "budget_spent"),
        }
        site.assert_released();
    }
}

#[test]
fn an_outage_is_given_up_only_after_its_timeout() {
    let mut site = Site::scripted("STARTING");
    site.steer("fail-list", "");
    site.set("limits.outage_timeout_s = 0.2");
    site.launch().expect(125, "det_failed");
    assert!(site.calls("list") > 1 && site.calls("kill") == 0);
}

#[test]
fn release_waits_for_terminated_through_refusals_and_further_signals() {
    let site = Site::scripted("PULLING");
    site.steer("fail-kill", "");
    site.steer("after-kill", "TERMINATING");
    let mut launch = site.launch();
    launch.await_text("PULLING");
    launch.signal(Signal::HUP);
    launch.await_text(r#""attempt":2"#);
    site.mend("fail-kill");
    launch.signal(Signal::INT);
    launch.signal(Signal::TERM);
    let polls = site.calls("list");
    wait_until("more polls", || site.calls("list") > polls + 3);
    assert_eq!(site.status()["event"], "allocation_release_attempt");
    site.steer("after-kill", "TERMINATED");
    site.steer("state", "TERMINATED");
    launch.expect(129, "interrupted");
    site.assert_released();
}

#[test]
fn an_acknowledged_kill_is_not_a_release() {
    let mut site = Site::scripted("WAITING");
    site.steer("after-kill", "WAITING");
    site.set("limits.budget_s = 0.1\nlimits.release_timeout_s = 0.3");
    site.launch().expect(125, "release_unconfirmed");
    let status = site.status();
    assert_eq!([&status["release_acknowledged"], &status["release_confirmed"]], [true, false]);
}

#[test]
fn losing_the_output_folder_does_not_stop_the_release() {
    let site = Site::scripted("STARTING");
    let mut launch = site.launch();
    launch.await_text("STARTING");
    sh(&site.project, "mv run gone");
    launch.await_text("write_failed");
    launch.signal(Signal::TERM);
    launch.expect(143, "interrupted");
    assert_eq!(site.calls("kill"), 1);
}

#[test]
fn a_killed_launchers_watchdog_holds_the_lock_and_releases() {
    let site = Site::scripted("STARTING");
    site.steer("fail-kill", "");
    let mut launch = site.launch();
    launch.await_text("STARTING");
    launch.signal(Signal::KILL);
    wait_until("the watchdog's kill", || site.calls("kill") > 0);
    site.launch().expect(125, "shell_locked");
    site.mend("fail-kill");
    wait_until("the release", || site.status()["event"] == "allocation_release");
    assert_eq!(site.status()["error_code"], "launcher_lost");
    site.assert_released();
}

#[test]
fn a_launcher_killed_in_the_queue_kills_nothing() {
    let site = Site::scripted("QUEUED");
    let mut launch = site.launch();
    launch.await_text("QUEUED");
    launch.signal(Signal::KILL);
    wait_until("the watchdog's end", || site.status()["event"] == "queue_preserved");
    assert_eq!(site.calls("kill"), 0);
}

#[test]
fn a_killed_watchdog_is_replaced() {
    let site = Site::scripted("STARTING");
    let mut launch = site.launch();
    launch.await_text("STARTING");
    let first = launch.child("watchdog").unwrap();
    kill_process(first, Signal::KILL).unwrap();
    wait_until("another", || launch.child("watchdog").is_some_and(|next| next != first));
    let polls = site.calls("list");
    wait_until("the next poll", || site.calls("list") > polls);
    launch.signal(Signal::KILL);
    wait_until("the release", || site.status()["event"] == "allocation_release");
    site.assert_released();
}
