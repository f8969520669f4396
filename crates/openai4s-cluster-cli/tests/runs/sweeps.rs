//! Sweeps, as a user tries them.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};
use slurm_lab::eventually;

use crate::pty::Pty;
use crate::site::{Ran, Run, Site};

on_both!(
    failed_tasks_are_named_and_can_be_rerun,
    a_long_task_holds_back_no_other,
    cancel_ends_the_tasks_and_prune_leaves_nothing,
    a_sweep_waits_for_a_run_and_a_run_for_a_sweep,
);

pub(crate) const UNTIL_GO: &str = "until ls | grep -qx go; do sleep 0.1; done";

pub(crate) fn sweep(site: &Site<'_>, options: &str, script: &str) -> String {
    site.script(&format!("sweep {options}"), script).ran().exits(0).stdout.trim().to_owned()
}

/// Returns one key of each task, as a list.
pub(crate) fn column(site: &Site<'_>, run: &str, key: &str) -> Value {
    let tasks = site.call(&format!("tasks --json {run}")).exits(0).json();
    tasks.iter().map(|task| task[key].clone()).collect()
}

pub(crate) fn await_count(site: &Site<'_>, run: &str, state: &str, count: u64) {
    eventually(state, || (site.status(run)["tasks"][state] == count).then_some(()));
}

fn logs(site: &Site<'_>, words: &str) -> String {
    site.call(&format!("logs {words}")).exits(0).stdout
}

fn failed_tasks_are_named_and_can_be_rerun(site: &Site<'_>) {
    let script = "echo out {} $OPENAI4S_TASK $S$RANK; echo err {index} >/dev/stderr
        test -e mended || case {} in 3) exit 7 ;; 20) exit 2 ;; esac";
    let options = "sweep --array 20,0-5 --jobs 2 --slots 2 --secret S --key k --wait";
    let submit = |options| site.script(options, script).env("S", "secret").ran();
    let ran = submit(options).exits(7);
    let run = ran.stdout.trim();
    for said in ["task 3 exited with 7", "task 20 exited with 2", &format!("`logs {run} --task 3`")]
    {
        assert!(ran.stderr.contains(said), "{}", ran.stderr);
    }
    let counts = json!({ "pending": 0, "running": 0, "completed": 5, "failed": 2, "lost": 0, "cancelled": 0 });
    let [status] = &site.statuses()[..] else { panic!("the jobs of a sweep are not listed") };
    assert_eq!((&status["tasks"], &status["phase"]), (&counts, &json!("failed")));
    assert_eq!(column(site, run, "exit_code"), json!([0, 0, 0, 7, 0, 0, 2]));
    assert_eq!(logs(site, "k --task 20"), "out 20 20 secret\n");
    assert_eq!(
        logs(site, &format!("{} --stderr", &run[..10])),
        "err 0\nerr 1\nerr 2\nerr 3\nerr 4\nerr 5\nerr 20\n"
    );
    site.call("logs --json k --task 6").fails(1, "unknown_task");
    let shown = site.call("show --json k").exits(0).json().remove(0);
    assert_eq!((&shown["tasks"], shown["attempts"].as_array().unwrap().len()), (&counts, 2));
    assert_eq!(Site::files_with(&site.path("data"), "\"secret\""), [""; 0]);

    assert_eq!(submit(options).exits(7).stdout.trim(), run);
    submit(&(options.replace("20,", "21,") + " --json")).fails(125, "key_conflict");
    site.write("mended", "");
    let again = site.command("rerun k").env("S", "other").ran().exits(0).stdout;
    site.call(&format!("wait {again}")).exits(0);
    assert_eq!(column(site, &again, "index"), json!([3, 20]));
    assert_eq!(logs(site, &again), "out 3 3 other\nout 20 20 other\n");
    site.call(&format!("rerun --json {again}")).fails(1, "invalid_request");
    site.assert_nothing_left();
}

fn a_long_task_holds_back_no_other(site: &Site<'_>) {
    let script = format!("echo first; if [ {{}} = 0 ]; then {UNTIL_GO}; fi; echo last");
    let run = sweep(site, "--array 0-39 --jobs 2 --slots 1", &script);
    await_count(site, &run, "completed", 39);
    assert_eq!(site.call(&format!("tasks --json {run} --state running")).json()[0]["index"], 0);
    assert_eq!(logs(site, &format!("{run} --task 1 --follow --tail 1")), "last\n");
    site.call(&format!("exec {run} -- true")).exits(0);
    site.call(&format!("rerun --json {run}")).fails(1, "invalid_request");
    let following = site.command(&format!("logs {run} --task 0 --follow")).started(1);
    site.write("go", "");
    assert_eq!(following.ended().exits(0).stdout, "last\n");
    site.call(&format!("wait {run}")).exits(0);
}

fn cancel_ends_the_tasks_and_prune_leaves_nothing(site: &Site<'_>) {
    let run = sweep(site, "--array 0-5 --jobs 2 --slots 1 --retries 3", "[ {} = 0 ] || sleep 600");
    await_count(site, &run, "completed", 1);
    await_count(site, &run, "running", 2);
    let status = site.call(&format!("cancel --json {run}")).exits(0).json().remove(0);
    assert_eq!(
        (&status["reason"], &status["tasks"]["cancelled"]),
        (&json!("user_cancelled"), &json!(5))
    );
    site.assert_nothing_left();
    assert_eq!(site.call(&format!("tasks --json {run} --state cancelled")).json().len(), 5);
    site.call(&format!("wait {run}")).exits(125);
    assert_eq!(site.call("prune --json --older-than 0s").json(), [json!({ "run": run })]);
    for folder in ["cluster/runs/live", "cluster/runs/done", "cluster-work/runs"] {
        assert_eq!(site.path("data").join(folder).read_dir().unwrap().count(), 0, "{folder}");
    }
}

fn a_sweep_waits_for_a_run_and_a_run_for_a_sweep(site: &Site<'_>) {
    let first = site.submit("", &format!("{UNTIL_GO}; echo first >>order"));
    let good = sweep(site, &format!("--array 1-4 --jobs 2 --after {first}"), "echo task >>order");
    let bad = sweep(site, &format!("--array 1-2 --after {good}"), "test {} = 1");
    site.submit(&format!("--after {good}"), "echo last >>order; touch done");
    let never = sweep(site, &format!("--array 1-2 --after {bad}"), "touch wrong");
    site.write("go", "");
    // No command moves the runs on.
    site.await_file("done");
    assert_eq!(site.read("order"), "first\ntask\ntask\ntask\ntask\nlast\n");
    let status = site.call(&format!("wait --json {never}")).exits(125).json().remove(0);
    assert_eq!(
        (&status["reason"], &status["tasks"]["cancelled"]),
        (&json!("dependency_failed"), &json!(2))
    );
    assert!(!site.path("wrong").exists());
}

fn with_input(site: &Site<'_>, words: &str, input: &[u8]) -> Ran {
    let mut child = site.command(words).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap().into()
}

#[test]
fn values_stay_text_however_their_file_was_saved() {
    let site = Site::here();
    let input = "\u{feff}a b\r\n\r\n$(touch x); {index} {}\r\n'é\"".as_bytes();
    let words = r#"sweep --key lines --wait --args-from - -- printf %s|%s\n {} {"n":{index}}"#;
    with_input(&site, words, input).exits(0);
    assert_eq!(
        logs(&site, "lines"),
        "a b|{\"n\":0}\n$(touch x); {index} {}|{\"n\":1}\n'é\"|{\"n\":2}\n"
    );
    let padded = with_input(&site, "sweep --dry-run --args-from - -- echo", b"a\nb \n").exits(0);
    assert!(padded.stderr.contains("task 1 ends in a space"), "{}", padded.stderr);
    site.call("sweep --key grid --wait --grid a=x,y --grid b=1,2 -- echo {a}{b} {}").exits(0);
    assert_eq!(logs(&site, "grid"), "x1 {}\nx2 {}\ny1 {}\ny2 {}\n");
    assert_eq!(column(&site, "grid", "command")[3], json!(["echo", "y2", "{}"]));

    site.call("sweep --key missing --wait --array 0 -- no-such-program").exits(127);
    assert!(logs(&site, "missing --stderr --task 0").starts_with("cannot run"));
}

#[test]
fn a_bad_sweep_is_refused_before_anything_is_written() {
    let site = Site::below(&std::env::temp_dir(), None);
    site.write("empty", "\r\n\n");
    let refused = [
        ("--args-from empty", "no_tasks"),
        ("--args-from missing", "tasks_unreadable"),
        ("--args-from /dev/zero", "invalid_tasks"),
        ("--array 9-1", "invalid_tasks"),
        ("--array 0-99999999999", "too_many_tasks"),
        ("--grid a=1 --grid a=2", "invalid_tasks"),
        ("--array 1 --jobs 1001", "invalid_sweep"),
        ("--array 1 --time 1m --task-time 2m", "invalid_sweep"),
        ("--array 1 --nodes 2", "invalid_request"),
        ("--array 1 --resumes 2", "invalid_request"),
    ];
    for (options, code) in refused {
        site.call(&format!("sweep --json {options} -- true")).fails(1, code);
    }
    for options in ["", "--array 1 --grid a=1", "--grid a", "--array 1 --slots 0"] {
        site.call(&format!("sweep --json {options} -- true")).fails(2, "usage");
    }
    let described = site.call("sweep --dry-run --array 5-9 -- echo n{}").exits(0).stdout;
    assert!(described.contains("5 task(s)") && described.contains("\"n5\""), "{described}");
    assert_eq!(site.path("data").read_dir().unwrap().count(), 1);
    let run = site.submit("", "true");
    site.call(&format!("wait {run}")).exits(0);
    site.call(&format!("tasks --json {run}")).fails(1, "not_a_sweep");
}

#[test]
fn a_sweep_whose_jobs_cannot_start_says_why() {
    let site = Site::below(&std::env::temp_dir(), None);
    let sweep = "sweep --json --wait --array 0-9 --jobs 2";
    let message = site.call(&format!("{sweep} --env CUDA_VISIBLE_DEVICES= --slots gpu -- true"));
    assert!(message.fails(125, "bootstrap_failed").contains("the job sees none"));
    site.configure("", "setup = ['false']");
    site.call(&format!("{sweep} -- true")).fails(125, "preflight_failed");
}

#[test]
fn a_terminal_shows_the_counts_and_the_time_left_and_then_the_failed_tasks() {
    let site = Site::here();
    let script = "until [ -e go{} ]; do sleep 0.1; done; [ {} != 1 ]";
    let mut terminal = Pty::start(&site.script("sweep --wait --array 0-2 --slots 1", script));
    terminal.expect("0/3, --:--:-- left");
    site.write("go0", "");
    terminal.expect("1/3, 00:0").expect("1 completed");
    site.write("go1", "");
    terminal.expect("2/3, 00:0").expect("1 failed");
    site.write("go2", "");
    terminal.expect("--task 1");
    assert_eq!(terminal.exit_code(), Some(1));
}

#[test]
fn three_thousand_tasks_take_few_files() {
    let site = Site::here();
    site.call("sweep --key k --wait --array 0-2999 --jobs 4 --slots 2 -- echo {}").exits(0);
    let files = site.tool("find", "data").ran().stdout.lines().count();
    assert!(files < 600, "{files}");
    assert_eq!(logs(&site, "k"), String::from_iter((0..3000).map(|index| format!("{index}\n"))));
}

#[test]
#[ignore = "needs Slurm"]
fn each_task_gets_a_gpu_of_its_own() {
    let site = Site::on_slurm();
    site.configure("", "partition = 'gpu'\nmax_gpus = 2");
    site.call("sweep --json --array 0 --slots gpu -- true").fails(1, "sweep_without_gpus");
    let script = "mkdir gpu$CUDA_VISIBLE_DEVICES || exit; echo $CUDA_VISIBLE_DEVICES
        [ {} -gt 1 ] || { touch met{}; until [ -e met0 -a -e met1 ]; do sleep 0.1; done; }
        rmdir gpu$CUDA_VISIBLE_DEVICES";
    site.script("sweep --key k --wait --gpus 2 --array 0-7 --slots gpu", script).ran().exits(0);
    let seen = logs(&site, "k");
    assert!(seen.starts_with("0\n1\n") && seen.len() == 16, "{seen}");
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_makes_do_with_the_jobs_that_are_accepted() {
    let site = Site::on_slurm();
    let refusal =
        "echo 'sbatch: error: Batch job submission failed: Invalid qos specification' >&2; exit 1";
    site.wrap("sbatch", refusal);
    let words = "sweep --key k --wait --array 0-9 --jobs 3 --slots 1";
    site.call(&format!("{words} --json -- true")).fails(125, "rejected");
    assert_eq!(site.path("data/cluster/runs/live").read_dir().unwrap().count(), 0);
    site.wrap(
        "sbatch",
        &format!("mkdir \"$site/one\" 2>/dev/null || {{ {refusal}; }}; real \"$@\""),
    );
    let ran = site.call(&format!("{words} -- true")).exits(0);
    assert!(ran.stderr.contains("1 of its 3 jobs"), "{}", ran.stderr);
}
