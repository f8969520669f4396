//! New epochs after real preemptions and failures of nodes.

use slurm_lab::{Lab, eventually};

use crate::site::{Run, Site};

const PREEMPTING: &str = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=n[1-4] PriorityTier=10";
/// Waits in its first epoch, where it answers SIGTERM as a program that checkpoints does.
const SECOND_TIME_LUCKY: &str = "trap 'exit 0' TERM; echo epoch $OPENAI4S_EPOCH; touch up; while [ $OPENAI4S_EPOCH = 0 ]; do sleep 0.1; done";

fn preempt(lab: &Lab) {
    lab.run(&["sbatch", "-p", "urgent", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "true"]);
}

#[test]
#[ignore = "needs Slurm"]
fn an_attached_run_is_retried_after_a_preemption_and_its_old_credentials_are_void() {
    let lab = Lab::start(PREEMPTING);
    let site = Site::on(&lab);
    let script = format!("{SECOND_TIME_LUCKY}; touch again; until [ -e go ]; do sleep 0.1; done");
    let running = site.script("run --nodes 2 --retries 1", &script).started(2);
    let run = site.await_phase("active")["run"].as_str().unwrap().to_owned();
    let old = site
        .call(&format!("cred issue --allocation {run} --epoch 0 --rank 3 --out old"))
        .exits(0)
        .stdout;
    preempt(&lab);
    site.await_file("again");
    site.call(&format!("cred --json consume {old}")).fails(1, "stale_epoch");
    site.write("go", "");
    assert_eq!(running.ended().exits(0).sorted_lines(), ["[0] epoch 1", "[1] epoch 1"]);
    assert_eq!(site.status(&run)["epoch"], 1);
    site.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm"]
fn a_preempted_run_is_retried_only_if_it_may_be_and_its_dependent_follows() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    let site = Site::on(&lab);
    let retried = site.submit("--retries 1", &format!("{SECOND_TIME_LUCKY}; touch finished"));
    let dependent = site.submit(&format!("--after {retried}"), "test -e finished");
    let lost = site.submit("", "touch also-up; sleep 600");
    site.await_file("up");
    site.await_file("also-up");
    preempt(&lab);
    eventually("all have left the queue", || site.jobs("PD,R,CG", "%i").is_empty().then_some(()));
    site.call(&format!("wait {dependent}")).exits(0);
    assert_eq!(site.call(&format!("logs {retried}")).stdout, "epoch 0\nepoch 1\n");
    site.call(&format!("wait --json {lost}")).fails(125, "preempted");
    assert_eq!(site.status(&lost)["phase"], "lost");
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_is_retried_after_a_nodes_failure_and_never_after_its_own() {
    let lab = Lab::with_quick_requeue("");
    let site = Site::on(&lab);
    let run = site.submit("--nodes 2 --retries 3", &format!("{SECOND_TIME_LUCKY}; exit 3"));
    site.await_file("up");
    lab.run(&["scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test"]);
    site.call(&format!("wait {run}")).exits(3);
    assert_eq!(site.status(&run)["epoch"], 1);
    assert_eq!(site.jobs("all", "%T"), ["FAILED"], "both attempts are one job");
}

#[test]
#[ignore = "needs Slurm"]
fn a_requeued_job_does_not_run_the_command_again() {
    let site = Site::on_slurm();
    let (lab, run) = (site.lab.unwrap(), site.submit("", "echo ran >>count; sleep 600"));
    site.await_file("count");
    let job = site.jobs("R", "%i").remove(0);
    lab.run(&["scontrol", "update", "job", &job, "Requeue=1"]);
    lab.run(&["scontrol", "requeue", &job]);
    site.call(&format!("wait {run}")).exits(125);
    assert_eq!(site.read("count"), "ran\n");
    site.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm"]
fn a_suspension_uses_up_neither_the_grace_nor_the_time_limit() {
    let site = Site::on_slurm();
    site.configure("controller_grace_s = 9", "");
    let script = |name| format!("touch {name}; until [ -e go ]; do sleep 0.1; done; echo done");
    let attached = site.script("run --nodes 2 --time 30s", &script("a")).started(0);
    let detached = site.submit("--nodes 2 --time 30s", &script("b"));
    ["a", "b"].into_iter().for_each(|name| site.await_file(name));
    let (lab, jobs) = (site.lab.unwrap(), site.jobs("R", "%i").join(","));
    lab.run(&["scontrol", "suspend", &jobs]);
    std::thread::sleep(std::time::Duration::from_secs(32));
    lab.run(&["scontrol", "resume", &jobs]);
    site.write("go", "");
    assert_eq!(attached.ended().exits(0).sorted_lines(), ["[0] done", "[1] done"]);
    site.call(&format!("wait {detached}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_signal_for_the_whole_job_reaches_the_ranks_and_ends_nothing() {
    let site = Site::on_slurm();
    let run = site.submit(
        "",
        "trap 'touch saved' USR1; touch up; until [ -e saved ]; do sleep 0.1; done; sleep 1",
    );
    site.await_file("up");
    site.lab.unwrap().run(&["scancel", "--full", "--signal=USR1", &site.jobs("R", "%i")[0]]);
    site.call(&format!("wait {run}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_retry_waits_out_a_drained_partition() {
    let lab = Lab::with_quick_requeue("");
    let site = Site::on(&lab);
    let run = site.submit("--retries 1", SECOND_TIME_LUCKY);
    site.await_file("up");
    // A job that Slurm does not requeue is replaced by a new one, which the partition refuses.
    lab.run(&["scontrol", "update", "job", &site.jobs("R", "%i")[0], "Requeue=0"]);
    lab.run(&["scontrol", "update", "PartitionName=cpu", "State=DRAIN"]);
    lab.run(&[
        "scontrol",
        "update",
        &format!("NodeName={}", site.jobs("R", "%N")[0]),
        "State=DOWN",
        "Reason=test",
    ]);
    assert_eq!(site.await_phase("submitting")["epoch"], 1);
    lab.run(&["scontrol", "update", "PartitionName=cpu", "State=UP"]);
    site.call(&format!("wait {run}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_that_ends_within_a_preemptions_grace_is_retried() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    lab.run(&["scontrol", "update", "PartitionName=cpu", "GraceTime=600"]);
    let site = Site::on(&lab);
    let run = site.submit("--retries 1", SECOND_TIME_LUCKY);
    site.await_file("up");
    preempt(&lab);
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(site.call(&format!("logs {run}")).stdout, "epoch 0\nepoch 1\n");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_fits_one_of_its_partitions_waits_for_that() {
    let lab = Lab::start("PartitionName=short Nodes=n1 MaxTime=5");
    let site = Site::on(&lab);
    site.configure("", "partition = 'cpu,short'");
    let busy = lab.run(&[
        "sbatch",
        "--parsable",
        "-N4",
        "--exclusive",
        "-o",
        "/dev/null",
        "--wrap",
        "sleep 600",
    ]);
    let run = site.submit("", "true");
    eventually("Slurm blames the short one", || {
        (site.jobs("PD", "%r") == ["PartitionTimeLimit"]).then_some(())
    });
    assert_eq!(site.status(&run)["phase"], "pending");
    lab.run(&["scancel", busy.trim()]);
    site.call(&format!("wait {run}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn a_closed_partition_holds_a_dependent_run_back_and_refuses_any_other() {
    let lab = Lab::start("");
    let site = Site::on(&lab);
    site.configure("default_profile = 'p'", "[profiles.here]\nbackend = 'local'");
    let first = site.submit("--profile here", "until [ -e go ]; do sleep 0.1; done");
    let second = site.submit(&format!("--after {first}"), "true");
    lab.run(&["scontrol", "update", "PartitionName=cpu", "State=DRAIN"]);
    site.write("go", "");
    site.call(&format!("wait {first}")).exits(0);
    assert!(site.status(&second)["message"].as_str().unwrap().contains("drain"));
    assert!(site.call("submit -- true").exits(1).stderr.contains("try again later"));
    lab.run(&["scontrol", "update", "PartitionName=cpu", "State=UP"]);
    site.call(&format!("wait {second}")).exits(0);
}
