//! Two login hosts that share the data folder over a file system with local locks and caches.

use std::process::Command;
use std::thread;

use rustix::process::Signal;
use serde_json::Value;
use slurm_lab::{Host, Hosts, Lab, SharedFs, eventually};

use crate::site::{PROGRAM, Run, Site};

const LOGINS: [Host; 2] = [Host::Login1, Host::Login2];
const UNTIL_GO: &str = "echo up; until ls | grep -qx go; do sleep 0.1; done";

struct SharedSite<'a> {
    site: Site<'a>,
    hosts: &'a Hosts,
}

impl<'a> SharedSite<'a> {
    fn new(lab: Option<&'a Lab>, hosts: &'a Hosts) -> Self {
        Self { site: Site::below(&hosts.shared_folder(), lab), hosts }
    }

    fn on(&self, host: Host, words: &str) -> Command {
        let mut command = self.site.tool(self.hosts.command(host, PROGRAM).get_program(), "");
        command.arg(PROGRAM).args(words.split_whitespace());
        command
    }

    fn script(&self, host: Host, words: &str, script: &str) -> Command {
        let mut command = self.on(host, words);
        command.args(["--", "sh", "-c", script]);
        command
    }

    fn latest(&self, host: Host) -> Value {
        self.on(host, "status --json --verbose").ran().exits(0).json().pop().unwrap()
    }

    /// An attached run's output can come before its journal entry says that it is active.
    fn await_active(&self) {
        let is_active = || self.latest(Host::Login2)["phase"] == "active";
        eventually("the run is active", || is_active().then_some(()));
    }

    /// Runs the same command `each` times on both login hosts at once.
    fn at_once(&self, each: usize, command: impl Fn(Host) -> Command + Sync) -> Vec<Value> {
        let hosts = LOGINS.into_iter().cycle().take(2 * each);
        let running: Vec<_> = hosts.map(|host| command(host).started(0)).collect();
        running.into_iter().map(|it| it.ended().json().remove(0)).collect()
    }
}

#[test]
#[ignore = "needs Slurm, root and FUSE"]
fn two_login_hosts_share_their_runs() {
    let lab = Lab::with_hosts("", SharedFs::default());
    let hosts = lab.hosts();
    let shared = || SharedSite::new(Some(&lab), hosts);
    thread::scope(|scope| {
        scope.spawn(|| no_command_on_another_host_ends_an_attached_run(&shared()));
        scope.spawn(|| another_host_can_cancel_an_attached_run_whose_process_died(&shared()));
        scope.spawn(|| one_key_from_two_hosts_makes_one_run_with_one_end(&shared()));
        scope.spawn(|| following_prints_all_output_although_sizes_are_cached(&shared()));
    });
    two_hosts_make_one_retry(&shared(), &lab);
}

fn no_command_on_another_host_ends_an_attached_run(shared: &SharedSite<'_>) {
    let running = shared.script(Host::Login1, "run", UNTIL_GO).started(1);
    shared.await_active();
    let run = shared.latest(Host::Login2)["run"].as_str().unwrap().to_owned();
    let waiting = shared.on(Host::Login2, &format!("wait {run}")).started(0);
    shared.on(Host::Login2, "prune --older-than 0s").ran().exits(0);
    shared.on(Host::Login2, &format!("exec {run} -- sleep 2")).ran().exits(0);
    assert_eq!(shared.latest(Host::Login2)["phase"], "active");
    shared.site.write("go", "");
    running.ended().exits(0);
    waiting.ended().exits(0);
}

fn another_host_can_cancel_an_attached_run_whose_process_died(shared: &SharedSite<'_>) {
    for dies in [false, true] {
        let mut running = shared.script(Host::Login1, "run", UNTIL_GO).started(1);
        shared.await_active();
        if dies {
            rustix::process::kill_process(
                rustix::process::Pid::from_child(&running.child),
                Signal::KILL,
            )
            .unwrap();
            running.child.wait().unwrap();
        }
        let status = shared.latest(Host::Login2);
        assert_eq!(status["phase"], "active");
        shared
            .on(Host::Login2, &format!("cancel {}", status["run"].as_str().unwrap()))
            .ran()
            .exits(0);
        assert_eq!(running.ended().code, (!dies).then_some(125));
        assert_eq!(LOGINS.map(|host| shared.latest(host)["reason"].clone()), ["user_cancelled"; 2]);
    }
}

fn one_key_from_two_hosts_makes_one_run_with_one_end(shared: &SharedSite<'_>) {
    let answers = shared.at_once(4, |host| {
        shared.script(host, "submit --json --key k", "echo ran >>count; exit 7")
    });
    assert_eq!(answers.iter().filter(|answer| answer["outcome"] == "created").count(), 1);
    assert!(answers.iter().all(|answer| answer["run"] == answers[0]["run"]), "{answers:?}");
    let wait = format!("wait --json {}", answers[0]["run"].as_str().unwrap());
    let ends = shared.at_once(2, |host| shared.on(host, &wait));
    assert!(ends.iter().all(|end| *end == ends[0] && end["exit_code"] == 7), "{ends:?}");
    assert_eq!(
        (shared.site.read("count").as_str(), shared.site.jobs("all", "%i").len()),
        ("ran\n", 1)
    );
}

fn following_prints_all_output_although_sizes_are_cached(shared: &SharedSite<'_>) {
    let script = format!("sleep 1; {UNTIL_GO}; seq 20000; exit 7");
    let run = shared.script(Host::Login1, "submit", &script).ran().exits(0).stdout;
    let following = shared.on(Host::Login2, &format!("logs --follow {run}")).started(1);
    shared.site.write("go", "");
    let expected: String = (1..=20_000).map(|n| format!("{n}\n")).collect();
    assert!(following.ended().exits(0).stdout == expected);
    shared.on(Host::Login1, &format!("wait {run}")).ran().exits(7);
}

fn two_hosts_make_one_retry(shared: &SharedSite<'_>, lab: &Lab) {
    let script = "echo $OPENAI4S_EPOCH >>attempts; [ $OPENAI4S_EPOCH = 1 ] || sleep 600";
    let run = shared.script(Host::Login1, "submit --retries 3", script).ran().exits(0).stdout;
    shared.site.await_file("attempts");
    // A job that Slurm does not requeue has to be replaced by one of the hosts.
    lab.run(&["scontrol", "update", "job", &shared.site.jobs("R", "%i")[0], "Requeue=0"]);
    let node = format!("NodeName={}", shared.site.jobs("R", "%N")[0]);
    lab.run(&["scontrol", "update", &node, "State=DOWN", "Reason=test"]);
    eventually("the job has failed", || (shared.site.jobs("NF", "%i").len() == 1).then_some(()));
    let ends = shared.at_once(3, |host| shared.on(host, &format!("wait --json {run}")));
    assert!(ends.iter().all(|end| end["phase"] == "completed" && end["epoch"] == 1), "{ends:?}");
    assert_eq!(
        (shared.site.read("attempts").as_str(), shared.site.jobs("all", "%i").len()),
        ("0\n1\n", 2)
    );
}

#[test]
#[ignore = "needs root and FUSE"]
fn without_hard_links_the_error_says_so_and_no_secret_is_left() {
    let hosts = Hosts::start(SharedFs { hard_links: false, ..SharedFs::default() });
    let shared = SharedSite::new(None, &hosts);
    for (command, code) in [("submit --key k", 1), ("submit", 1), ("run", 125)] {
        let mut command =
            shared.script(Host::Login1, &format!("{command} --json --secret S"), "true");
        let message = command.env("S", "hunter2").ran().fails(code, "no_hard_links");
        assert!(message.contains("hard links are needed"), "{message}");
    }
    assert!(
        shared.on(Host::Login1, "doctor").ran().exits(1).stdout.contains("hard links are needed")
    );
    assert_eq!(Site::files_with(&shared.site.path("data/cluster-work/runs"), "hunter2"), [""; 0]);
    assert_eq!(Site::files_with(&shared.site.path("data/cluster"), ""), [""; 0]);
}
