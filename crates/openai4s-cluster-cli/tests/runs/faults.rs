//! Lost replies and outages, on real Slurm. Wrappers stage only what Slurm cannot be made to do.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use slurm_lab::{Daemon, Lab, eventually};

use crate::site::{Run, Site};

const TIMED_OUT: &str = "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1";

/// The first sbatch does `first` and reports a timeout. Lookups find nothing while `blind` exists.
fn lose_the_reply(site: &Site<'_>, first: &str) {
    site.write("blind", "");
    site.wrap("sbatch", &format!("mkdir \"$site/lost\" 2>/dev/null || {{ real \"$@\"; exit; }}\n{first} >/dev/null; {TIMED_OUT}"));
    for tool in ["squeue", "sacct"] {
        site.wrap(
            tool,
            "if [ -e \"$site/blind\" ]; then real \"$@\" | grep -v tok_; exit 0; fi; real \"$@\"",
        );
    }
}

fn see_again(site: &Site<'_>) {
    std::fs::remove_file(site.path("blind")).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn a_lost_reply_and_blind_lookups_give_one_run_of_the_command() {
    let site = Site::on_slurm();
    lose_the_reply(&site, "real --begin=now+3 \"$@\"");
    let submit = || {
        site.script("submit --json --key k", "echo ran >>count; exit 7")
            .ran()
            .exits(0)
            .json()
            .remove(0)
    };
    let first = submit();
    assert_eq!(first["outcome"], "unknown");
    for _ in 0..5 {
        thread::sleep(Duration::from_secs(2));
        assert_eq!(submit()["run"], first["run"]);
    }
    see_again(&site);
    site.call(&format!("wait {}", first["run"].as_str().unwrap())).exits(7);
    assert_eq!(
        (site.read("count").as_str(), site.statuses().len(), site.jobs("all", "%i").len()),
        ("ran\n", 1, 1)
    );
}

#[test]
#[ignore = "needs Slurm"]
fn of_two_jobs_of_one_attempt_only_one_runs_the_command() {
    let site = Site::on_slurm();
    lose_the_reply(&site, "real --hold \"$@\"");
    let run = site.submit("", "echo ran >>count; until [ -e go ]; do sleep 0.1; done; exit 7");
    eventually("it is submitted again", || site.status(&run)["backend_id"].as_str().map(drop));
    site.await_file("count");
    let held = site.jobs("PD", "%i").remove(0);
    site.lab.unwrap().run(&["scontrol", "release", &held]);
    eventually("the loser fails", || (site.jobs("F", "%i") == [held.clone()]).then_some(()));
    see_again(&site);
    assert_eq!(site.status(&run)["phase"], "active");
    site.write("go", "");
    site.call(&format!("wait {run}")).exits(7);
    assert_eq!(site.read("count"), "ran\n");
    assert_ne!(site.status(&run)["backend_id"], held);
}

#[test]
#[ignore = "needs Slurm"]
fn an_attached_run_goes_on_after_a_lost_reply() {
    let site = Site::on_slurm();
    lose_the_reply(&site, "real \"$@\"");
    see_again(&site);
    assert_eq!(site.script("run", "echo once").ran().exits(0).stdout, "once\n");
    assert_eq!(site.jobs("all", "%T"), ["COMPLETED"]);
}

/// Outages are short to wait out when the tools give up quickly.
const IMPATIENT: &str = "MessageTimeout=3";

#[test]
#[ignore = "needs Slurm"]
fn an_outage_changes_no_phase_and_all_goes_on_afterwards() {
    let lab = Lab::start(IMPATIENT);
    let site = Site::on(&lab);
    let run = site.submit("", "touch up; until [ -e go ]; do sleep 0.1; done");
    site.await_file("up");
    site.await_phase("active");
    for daemon in [Daemon::Controller, Daemon::Munge] {
        lab.stop(daemon);
        let status = site.status(&run);
        assert_eq!(
            (&status["phase"], &status["stale"]),
            (&"active".into(), &true.into()),
            "{daemon:?}"
        );
        lab.restart(daemon);
        eventually("Slurm answers", || (site.status(&run)["stale"] == false).then_some(()));
    }
    lab.stop(Daemon::Controller);
    let late = site.script("submit --json", "echo ran >>count").ran().exits(0).json().remove(0);
    assert_eq!(late["outcome"], "unknown");
    site.call("run --json -- true").fails(125, "controller_unreachable");
    lab.restart(Daemon::Controller);
    site.write("go", "");
    site.call(&format!("wait {run} {}", late["run"].as_str().unwrap())).exits(0);
    assert_eq!(site.read("count"), "ran\n");
}

#[test]
#[ignore = "needs Slurm"]
fn a_release_that_cannot_be_confirmed_says_so_and_is_finished_later() {
    let lab = Lab::start(IMPATIENT);
    let site = Site::on(&lab);
    let detached = site.submit("", "touch up; sleep 600");
    let attached = site.script("run --json", "echo up; sleep 600").started(1);
    site.await_file("up");
    lab.stop(Daemon::Controller);
    let cancelling = site.command(&format!("cancel --json {detached}")).started(0);
    assert!(attached.signal(Signal::INT).fails(130, "not_released").contains("not yet given back"));
    cancelling.ended().fails(1, "not_released");
    assert!(
        site.statuses()
            .iter()
            .all(|status| status["phase"] == "releasing" && status["stale"] == true)
    );
    lab.restart(Daemon::Controller);
    eventually("both end", || {
        site.statuses().iter().all(|status| status["phase"] == "cancelled").then_some(())
    });
    site.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm"]
fn without_the_database_only_a_run_that_nothing_settles_is_stale() {
    let lab = Lab::with_accounting("MinJobAge=2", "");
    let site = Site::on(&lab);
    lab.stop(Daemon::Accounting);
    assert_eq!(site.script("run", "echo ran").ran().exits(0).stdout, "ran\n");
    let (live, settled) = (site.submit("", "touch up; sleep 600"), site.submit("", "exit 200"));
    site.configure("", "extra_sbatch = ['--begin=now+3600']");
    let unsettled = site.submit("", "true");
    lab.run(&["scancel", site.status(&unsettled)["backend_id"].as_str().unwrap()]);
    eventually("the queue forgets", || (site.jobs("all", "%T") == ["RUNNING"]).then_some(()));
    for (run, phase, stale) in
        [(&live, "active", false), (&settled, "failed", false), (&unsettled, "pending", true)]
    {
        let status = site.status(run);
        assert_eq!((&status["phase"], &status["stale"]), (&phase.into(), &stale.into()));
    }
    lab.restart(Daemon::Accounting);
    site.call(&format!("wait --json {unsettled}")).fails(125, "user_cancelled");
    site.call(&format!("cancel {live}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_forgotten_job_is_judged_by_its_result_also_for_those_that_wait_for_it() {
    let lab = Lab::without_accounting("MinJobAge=2");
    let site = Site::on(&lab);
    let (good, bad) = (site.submit("", "true"), site.submit("", "exit 200"));
    eventually("the queue forgets", || site.jobs("all", "%i").is_empty().then_some(()));
    let after_good = site.submit(&format!("--after {good}"), "true");
    let after_bad = site.submit(&format!("--after {bad}"), "touch ran");
    eventually("the queue forgets", || site.jobs("all", "%i").is_empty().then_some(()));
    let phases =
        [&good, &bad, &after_good, &after_bad].map(|run| site.status(run)["phase"].clone());
    assert_eq!(phases, ["completed", "failed", "completed", "cancelled"]);
    assert_eq!(site.status(&bad)["exit_code"], 200);
    assert!(!site.path("ran").exists());
}

#[test]
#[ignore = "needs Slurm"]
fn the_status_of_100_runs_takes_two_calls_and_notices_a_cancel() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--begin=now+3600']");
    let runs: Vec<_> = (0..100).map(|_| site.submit("", "true")).collect();
    site.lab.unwrap().run(&["scancel", site.status(&runs[50])["backend_id"].as_str().unwrap()]);
    for tool in ["sbatch", "squeue", "sacct", "scancel", "sinfo", "scontrol"] {
        site.wrap(tool, "echo \"$0\" >>\"$site/calls\"; real \"$@\"");
    }
    for (index, status) in site.statuses().iter().enumerate() {
        assert_eq!(status["phase"], if index == 50 { "cancelled" } else { "pending" });
    }
    assert!((1..=2).contains(&site.read("calls").lines().count()), "{}", site.read("calls"));
    site.call(&format!("cancel {}", runs.join(" "))).exits(0);
    site.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm"]
fn slurm_is_not_polled_while_a_gang_runs() {
    let site = Site::on_slurm();
    site.write(
        "data/cluster.toml",
        "[cluster]\npoll_interval_s = 600\n[profiles.p]\nmemory_mb = 100",
    );
    site.wrap("squeue", "[ -e \"$site/quiet\" ] && touch \"$site/polled\"; real \"$@\"");
    let script = "sleep 5; touch quiet; sleep 8; rm quiet";
    site.script("run", script).ran().exits(0);
    site.call(&format!("wait {}", site.submit("", script))).exits(0);
    assert!(!site.path("polled").exists());
}

#[test]
#[ignore = "needs Slurm"]
fn the_words_of_a_wrapper_that_refuses_are_shown() {
    let site = Site::on_slurm();
    site.wrap("sbatch", "echo 'ERROR: name an account' >&2; exit 1");
    let ran = site.call("submit -- true").exits(0);
    assert!(ran.stderr.contains("name an account"), "{}", ran.stderr);
    assert!(site.statuses()[0]["message"].as_str().unwrap().contains("name an account"));
    assert!(
        site.call(&format!("wait --json {}", ran.stdout))
            .fails(125, "rejected")
            .contains("name an account")
    );
}

#[test]
#[ignore = "needs Slurm"]
fn another_clusters_login_node_leaves_a_run_alone() {
    let site = Site::on_slurm();
    let run = site.submit("", "touch up; sleep 600");
    site.await_file("up");
    let conf = std::fs::read_to_string(site.lab.unwrap().conf()).unwrap();
    site.write("other.conf", conf.replace("ClusterName=lab", "ClusterName=other"));
    let seen = site
        .command("status --json --verbose")
        .env("SLURM_CONF", site.path("other.conf"))
        .ran()
        .exits(0)
        .json();
    assert!(
        seen[0]["stale"] == true && seen[0]["message"].as_str().unwrap().contains("cluster lab"),
        "{seen:?}"
    );
    site.call(&format!("cancel {run}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_stopped_controller_does_not_keep_its_job_from_being_cancelled() {
    let site = Site::on_slurm();
    let running = site.script("run --json", "echo up; sleep 600").started(1);
    let run = site.await_phase("active")["run"].as_str().unwrap().to_owned();
    rustix::process::kill_process(rustix::process::Pid::from_child(&running.child), Signal::STOP)
        .unwrap();
    let mut cancelling = site.command(&format!("cancel --json {run}")).started(0);
    eventually("the job ends", || site.jobs("R", "%T").is_empty().then_some(()));
    assert!(cancelling.child.try_wait().unwrap().is_none(), "only as the wait was given up");
    let cancelled = cancelling.ended();
    running.signal(Signal::CONT).fails(125, "user_cancelled");
    assert!(cancelled.fails(1, "not_released").contains("may be stopped"));
}

#[test]
fn a_submit_that_meets_a_fault_after_recording_its_run_still_names_it() {
    let site = Site::here();
    block_the_submission_of_key_k(&site);
    let answer =
        site.script("submit --json --key k", "echo ran >>count").ran().exits(0).json().remove(0);
    assert_eq!((&answer["run"], &answer["outcome"]), (&"run_1".into(), &"unknown".into()));
    std::fs::remove_dir_all(site.path("data/cluster-work/runs/run_1/0/brief")).unwrap();
    site.call("wait run_1").exits(0);
    assert_eq!(site.read("count"), "ran\n");
}

fn block_the_submission_of_key_k(site: &Site<'_>) {
    // The key's file fixes the run's id, so that something can be put in its brief's way.
    let key_of_k = "8254c329a92850f6d539dd376f4816ee2764517da5e0235514af433164480d7a";
    site.write(&format!("data/cluster/runs/keys/{key_of_k}"), "run_1");
    site.write("data/cluster-work/runs/run_1/0/brief/in-the-way", "");
}

#[test]
fn a_run_that_was_recorded_without_its_secrets_does_not_use_up_its_key() {
    let site = Site::here();
    block_the_submission_of_key_k(&site);
    let submit = || {
        site.script("submit --key k --secret S", "echo $S").env("S", "given").ran().exits(0).stdout
    };
    submit();
    for folder in ["secrets", "0/brief"] {
        std::fs::remove_dir_all(site.path("data/cluster-work/runs/run_1").join(folder)).unwrap();
    }
    let run = submit();
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(site.call(&format!("logs {run}")).stdout, "given\n");
}

#[test]
fn a_work_folder_that_fails_for_a_moment_ends_no_run() {
    let script =
        "cd data/cluster-work/runs/*/; mv 0 away; touch 0; sleep 2; rm 0; mv away 0; echo done";
    assert_eq!(Site::here().script("run", script).ran().exits(0).stdout, "done\n");
}

#[test]
#[ignore = "needs Slurm"]
fn a_cancellation_that_slurm_keeps_refusing_ends_with_its_words() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--hold']");
    let run = site.submit("", "true");
    site.wrap("scancel", "echo 'scancel: error: Access/permission denied' >&2; exit 1");
    assert!(site.call(&format!("cancel --json {run}")).fails(1, "not_released").contains("denied"));
    std::fs::remove_file(site.path("bin/scancel")).unwrap();
    assert_eq!(site.status(&run)["phase"], "cancelled");
}
