//! Runs that are retried, resumed and chained while no command asks about them.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use slurm_lab::{Lab, eventually};

use crate::site::{Run, Site};

pub(crate) const PREEMPTING: &str = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL
PartitionName=urgent Nodes=n[1-4] PriorityTier=10
PartitionName=requeues Nodes=n[1-4] PreemptMode=REQUEUE";
const FOREVER: &str = "while :; do sleep 0.1; done";
const NOTE: &str = "echo $OPENAI4S_EPOCH | tee -a attempts";

/// Runs each story at once, on a site of its own.
fn tell_all<'a>(new_site: impl Fn() -> Site<'a> + Sync, stories: &[fn(&Site<'_>)]) {
    thread::scope(|scope| {
        for story in stories {
            scope.spawn(|| story(&new_site()));
        }
    });
}

const ON_BOTH_BACKENDS: [fn(&Site<'_>); 6] = [
    exit_75_is_resumed_exactly_as_often_as_allowed,
    the_time_limit_and_a_failure_after_its_warning_are_resumed,
    the_programs_own_failure_is_final,
    a_chain_waits_for_the_last_attempt_of_every_run,
    an_attached_run_is_resumed,
    cancel_ends_a_run_that_keeps_resuming,
];

#[test]
fn on_this_machine() {
    tell_all(|| Site::below(&std::env::temp_dir(), None), &ON_BOTH_BACKENDS);
}

#[test]
#[ignore = "needs Slurm"]
fn on_slurm() {
    let lab = Lab::with_quick_requeue("");
    let only_on_slurm = [
        a_program_that_requeues_its_own_job_is_resumed,
        scancel_is_final,
        an_exit_with_0_after_slurms_notice_is_no_completion,
    ];
    tell_all(|| Site::on(&lab), &[&ON_BOTH_BACKENDS[..], &only_on_slurm].concat());
}

/// Waits until all jobs have ended, without a command that would move a run on.
fn await_unattended(site: &Site<'_>) {
    site.await_file("attempts");
    eventually("the jobs end", || {
        (site.jobs("PD,R,CG,CF", "%i").is_empty() && site.processes().is_empty()).then_some(())
    });
}

fn end_of(site: &Site<'_>, run: &str) -> Value {
    let status = site.call(&format!("wait --json {run}")).json().remove(0);
    serde_json::json!([status["epoch"], status["reason"], status["exit_code"]])
}

fn exit_75_is_resumed_exactly_as_often_as_allowed(site: &Site<'_>) {
    let mut submit = site
        .script("submit --resumes 2 --retries 5 --secret S", &format!("{NOTE}; echo $S; exit 75"));
    let run = submit.env("S", "s").ran().exits(0).stdout;
    await_unattended(site);
    assert_eq!(site.read("attempts"), "0\n1\n2\n");
    assert_eq!(end_of(site, &run), serde_json::json!([2, null, 75]));
    assert_eq!(site.call(&format!("logs {run}")).stdout, "0\ns\n1\ns\n2\ns\n");
}

fn the_time_limit_and_a_failure_after_its_warning_are_resumed(site: &Site<'_>) {
    let script = format!(
        "case $OPENAI4S_EPOCH in 0) trap 'exit 1' USR1 ;; *) trap '' USR1 ;; esac; {NOTE}; {FOREVER}"
    );
    let run = site.submit("--resumes 2 --time 8s --warn-before 2s", &script);
    await_unattended(site);
    assert_eq!(site.read("attempts"), "0\n1\n2\n");
    assert_eq!(end_of(site, &run), serde_json::json!([2, "time_limit_exceeded", null]));
}

fn the_programs_own_failure_is_final(site: &Site<'_>) {
    let run = site.submit("--resumes 2 --retries 2", &format!("{NOTE}; exit 3"));
    await_unattended(site);
    assert_eq!(end_of(site, &run), serde_json::json!([0, null, 3]));
}

fn a_chain_waits_for_the_last_attempt_of_every_run(site: &Site<'_>) {
    let resumed = |name, last, code| {
        let script =
            format!("{NOTE}; [ $OPENAI4S_EPOCH = {last} ] || exit 75; touch {name}; exit {code}");
        site.submit("--resumes 3", &script)
    };
    let (a, b, bad) = (resumed("a", 1, 0), resumed("b", 2, 0), resumed("bad", 1, 3));
    let both = site.submit(&format!("--after {a} --after {b}"), "ls a b >seen");
    let last = site.submit(&format!("--after {both}"), "cp seen copied");
    let never = site.submit(&format!("--after {a} --after {bad}"), "touch ran");
    await_unattended(site);
    assert_eq!((site.read("copied").as_str(), site.path("ran").exists()), ("a\nb\n", false));
    site.call(&format!("wait {a} {b} {both} {last}")).exits(0);
    site.call(&format!("wait --json {never}")).fails(125, "dependency_failed");
}

fn an_attached_run_is_resumed(site: &Site<'_>) {
    let script = format!("{NOTE}; [ $OPENAI4S_EPOCH = 0 ] && exit 75; {FOREVER}");
    assert_eq!(
        site.script("run --resumes 2 --time 3s", &script).ran().exits(124).stdout,
        "0\n1\n2\n"
    );
}

fn cancel_ends_a_run_that_keeps_resuming(site: &Site<'_>) {
    let run = site.submit("--resumes 1000", &format!("{NOTE}; sleep 0.3; exit 75"));
    eventually("it has been resumed", || site.read("attempts").starts_with("0\n1\n").then_some(()));
    site.call(&format!("cancel {run}")).exits(0);
    site.assert_nothing_left();
    assert_eq!(end_of(site, &run)[1], "user_cancelled");
}

fn a_program_that_requeues_its_own_job_is_resumed(site: &Site<'_>) {
    let script = format!("{NOTE}; scontrol requeue $SLURM_JOB_ID || exit 9; {FOREVER}");
    let run = site.submit("--resumes 2", &script);
    await_unattended(site);
    assert_eq!(end_of(site, &run), serde_json::json!([2, null, 9]), "the last attempt is refused");
    assert_eq!(site.script("run --resumes 1", &script).ran().exits(9).stdout, "0\n1\n");
}

/// The rank writes the notice itself, because the race with the real signal cannot be staged.
fn an_exit_with_0_after_slurms_notice_is_no_completion(site: &Site<'_>) {
    let script = format!(
        "{NOTE}; [ $OPENAI4S_EPOCH = 1 ] || \
         echo \"*** JOB $SLURM_JOB_ID ON n1 CANCELLED AT now DUE TO PREEMPTION ***\" \
         >>$(echo data/cluster-work/runs/*/0)/job.log"
    );
    let run = site.submit("--retries 1", &script);
    await_unattended(site);
    assert_eq!(end_of(site, &run), serde_json::json!([1, null, 0]));
}

fn scancel_is_final(site: &Site<'_>) {
    let lab = site.lab.unwrap();
    let running =
        site.submit("--resumes 2 --retries 2", &format!("trap 'exit 75' TERM; {NOTE}; {FOREVER}"));
    site.await_file("attempts");
    lab.run(&["scancel", &site.jobs("R", "%i")[0]]);
    await_unattended(site);

    let requeued = site.submit("--resumes 2", &format!("{NOTE}; exit 75"));
    let job = eventually("it is back in the queue", || {
        site.jobs("PD", "%i").pop().filter(|_| site.read("attempts") == "0\n0\n")
    });
    lab.run(&["scancel", &job]);
    for run in [running, requeued] {
        assert_eq!(end_of(site, &run), serde_json::json!([0, "user_cancelled", null]));
    }
    assert_eq!(site.read("attempts"), "0\n0\n");
}

pub(crate) fn preempt(lab: &Lab) {
    let urgent = ["-W", "-p", "urgent", "-N4", "--exclusive", "-o", "/dev/null", "--wrap", "true"];
    lab.run(&[&["sbatch"], &urgent[..]].concat());
}

fn fail_node(site: &Site<'_>, index: usize) {
    let lab = site.lab.unwrap();
    let nodes = lab.run(&["scontrol", "show", "hostnames", &site.jobs("R", "%N")[0]]);
    let node = format!("NodeName={}", nodes.lines().nth(index).unwrap());
    lab.run(&["scontrol", "update", &node, "State=DOWN", "Reason=test"]);
    eventually("the job has left", || site.jobs("R,CG", "%i").is_empty().then_some(()));
    // Slurm refuses this if the node has already returned to service by itself.
    lab.run(&["sh", "-c", "scontrol update \"$0\" State=RESUME || true", &node]);
}

/// Takes steps from its checkpoint on, and logs each. It takes at most ten in one attempt, and then
/// does what the test has put in the file `then`. A lock shows that no two attempts overlap.
const TRAINER: &str = r#"[ $RANK = 0 ] || exec sleep 600
exec 9>lock; flock -n 9 || touch overlapped
read step state <checkpoint
for _ in $(seq $STEPS); do
    step=$((step + 1)) state=$(((state * 31 + step) % 1000003))
    echo $step $state >draft && mv draft checkpoint; echo $step
done
touch up$OPENAI4S_EPOCH
until [ -e then$OPENAI4S_EPOCH ]; do sleep 0.1; done; . ./then$OPENAI4S_EPOCH"#;

#[test]
#[ignore = "needs Slurm"]
fn after_twenty_mixed_interruptions_the_result_is_that_of_an_uninterrupted_run() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    let (site, plain) = (Site::on(&lab), Site::on(&lab));
    for site in [&site, &plain] {
        site.write("checkpoint", "0 1\n");
    }
    plain.write("then0", "exit 0");
    let uninterrupted = plain.script("run --env STEPS=210", TRAINER).ran().exits(0).stdout;

    let run = site.submit("--nodes 2 --retries 12 --resumes 8 --env STEPS=10", TRAINER);
    for attempt in 0..20 {
        site.await_file(&format!("up{attempt}"));
        let then = |script: &str| {
            site.write("draft-then", script);
            std::fs::rename(site.path("draft-then"), site.path(&format!("then{attempt}"))).unwrap();
        };
        let mode = if attempt < 10 { "PreemptMode=CANCEL" } else { "PreemptMode=REQUEUE" };
        lab.run(&["scontrol", "update", "PartitionName=cpu", mode]);
        match attempt % 5 {
            0 => preempt(&lab),
            1 => then("exit 75"),
            2 => fail_node(&site, 0),
            3 => then("scontrol requeue $SLURM_JOB_ID; sleep 600"),
            _ => fail_node(&site, 1),
        }
    }
    site.await_file("up20");
    // Both counts are used up, so this ends the run.
    preempt(&lab);
    site.call(&format!("wait --json {run}")).fails(125, "preempted");

    assert_eq!(site.read("checkpoint"), plain.read("checkpoint"));
    assert_eq!(site.call(&format!("logs {run}")).stdout.replace("[0] ", ""), uninterrupted);
    assert_eq!((site.status(&run)["epoch"].as_u64(), site.jobs("all", "%i").len()), (Some(20), 1));
    assert!(!site.path("overlapped").exists());
}

#[test]
#[ignore = "needs Slurm"]
fn a_count_that_is_left_does_not_stand_in_for_the_other() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    let (cancels, requeues) = (Site::on(&lab), Site::on(&lab));
    requeues.configure("", "partition = 'requeues'");
    let sites = [&cancels, &requeues];
    let runs = sites.map(|site| site.submit("--resumes 3", &format!("{NOTE}; {FOREVER}")));
    sites.iter().for_each(|site| site.await_file("attempts"));
    preempt(&lab);
    for (site, run) in sites.into_iter().zip(runs) {
        await_unattended(site);
        assert_eq!(end_of(site, &run), serde_json::json!([0, "preempted", null]));
        assert_eq!(site.read("attempts"), "0\n");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn slurms_own_time_limit_and_a_preemption_with_a_grace_time_need_no_polling() {
    let lab = Lab::with_quick_requeue(PREEMPTING);
    lab.run(&["scontrol", "update", "PartitionName=cpu", "GraceTime=600"]);
    let site = Site::on(&lab);
    let script = format!("{NOTE}; [ $OPENAI4S_EPOCH = 2 ] || {FOREVER}");
    let run = site.submit("--time 1m --resumes 1 --retries 1", &script);
    site.await_file("attempts");
    preempt(&lab);
    // Slurm enforces the limit, up to 30 s late.
    let deadline = Instant::now() + Duration::from_secs(240);
    while site.read("attempts") != "0\n1\n2\n" {
        assert!(Instant::now() < deadline, "{}", site.read("attempts"));
        thread::sleep(Duration::from_millis(500));
    }
    assert_eq!(end_of(&site, &run), serde_json::json!([2, null, 0]));
}
