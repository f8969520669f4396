//! Nothing starts on bad input, and each refusal says what to do.

use crate::site::{Run, Site};

on_both!(
    each_mistake_gets_one_error_and_no_run,
    a_pin_that_changes_while_the_job_waits_starts_no_rank,
    a_failing_setup_line_fails_the_run
);

fn each_mistake_gets_one_error_and_no_run(site: &Site<'_>) {
    site.configure("", "");
    site.write("input", "");
    let wrong_digest = format!("--pin input={}", "0".repeat(64));
    let mistakes = [
        ("--profile q", 125, "unknown_profile", "p"),
        ("--chdir nowhere", 125, "no_folder", "nowhere"),
        ("--time 10", 2, "usage", "10m"),
        ("--time 2h", 125, "time_too_long", "max_walltime_s"),
        ("--nodes 5", 125, "too_many_nodes", "max_nodes"),
        ("--nodes 0", 2, "usage", "--nodes"),
        ("--env OPENAI_API_KEY=sk-1", 125, "env_secret", "--secret"),
        ("--cpus 2", 125, "too_many_cpus", "max_cpus"),
        ("--mem 1G", 125, "too_much_memory", "max_memory_mb"),
        ("--mem 100", 2, "usage", "100M"),
        ("--gpus 1", 125, "too_many_gpus", "max_gpus"),
        ("--mpi pmi2,pmix", 125, "invalid_mpi", "pmi2"),
        ("--grace 30", 2, "usage", "30s"),
        ("--name=", 2, "usage", "--name"),
        ("--env *_PROXY", 125, "env_invalid_name", "at the end"),
        ("--env LD_LIBRARY_PATH=/lib", 125, "env_loads_code", "--inherit-env"),
        ("--env UNSET", 125, "env_unset", "UNSET"),
        ("--env RANK=3", 125, "env_reserved", "RANK"),
        ("--secret HF_TOKEN=sk-1", 2, "usage", "export"),
        ("--pin missing", 125, "pin_unreadable", "missing"),
        (&wrong_digest, 125, "pin_mismatch", "input"),
        ("--config missing.toml", 125, "config_missing", "missing.toml"),
    ];
    for (options, exit, code, hint) in mistakes {
        let ran = site.call(&format!("run --json {options} -- touch ran"));
        assert_eq!((ran.stderr.lines().count(), ran.stdout.as_str()), (1, ""), "{options}");
        let message = ran.fails(exit, code);
        assert!(message.contains(hint) && !message.contains("sk-1"), "{options}: {message}");
    }
    site.call("submit --json --profile q -- true").fails(1, "unknown_profile");
    site.configure("", "partiton = 'cpu'");
    assert!(
        site.call("run --json -- true").fails(125, "config_unknown_key").contains("cluster.toml:")
    );
    assert!(!site.path("data/cluster").exists() && !site.path("data/cluster-work").exists());
    assert_eq!(site.jobs("all", "%i"), [""; 0]);
}

fn a_pin_that_changes_while_the_job_waits_starts_no_rank(site: &Site<'_>) {
    site.write("weights.bin", "one");
    let first = site.submit("", "until [ -e go ]; do sleep 0.1; done");
    let second = site.submit(&format!("--nodes 2 --pin weights.bin --after {first}"), "touch ran");
    site.write("weights.bin", "two");
    site.write("go", "");
    let message = site.call(&format!("wait --json {second}")).fails(125, "preflight_failed");
    assert!(message.contains("weights.bin") && message.contains("ranks 0-1"), "{message}");
    assert!(!site.path("ran").exists());
}

fn a_failing_setup_line_fails_the_run(site: &Site<'_>) {
    site.configure("", "setup = ['export FROM_SETUP=yes']");
    assert_eq!(site.script("run", "echo $FROM_SETUP").ran().exits(0).stdout, "yes\n");
    site.configure("", "setup = ['false', 'true']");
    site.script("run --json", "touch ran").ran().fails(125, "preflight_failed");
    assert!(!site.path("ran").exists());
}

#[test]
fn a_slurm_profile_without_slurm_says_so() {
    let site = Site::here();
    site.write("data/cluster.toml", "[profiles.p]");
    for (command, exit) in [("run", 125), ("submit", 1)] {
        let ran = site
            .command(&format!("{command} --json -- true"))
            .env("PATH", site.path("empty"))
            .ran();
        assert!(ran.fails(exit, "slurm_missing").contains("PATH"));
    }
    assert!(!site.path("data/cluster").exists());
}

#[test]
fn this_machine_takes_at_most_256_workers() {
    Site::here().call("run --json --nodes 257 -- true").fails(125, "too_many_nodes");
}

#[test]
#[ignore = "needs Slurm"]
fn an_attached_runs_pin_is_checked_after_the_queue() {
    let site = Site::on_slurm();
    site.configure("", "extra_sbatch = ['--begin=now+3600']");
    site.write("weights.bin", "one");
    let running = site.script("run --json --nodes 2 --pin weights.bin", "touch ran").started(0);
    let job = site.await_phase("pending")["backend_id"].as_str().unwrap().to_owned();
    site.write("weights.bin", "two");
    site.lab.unwrap().run(&["scontrol", "update", "job", &job, "StartTime=now"]);
    assert!(running.ended().fails(125, "preflight_failed").contains("weights.bin"));
    assert!(!site.path("ran").exists());
    site.assert_nothing_left();
}

#[test]
#[ignore = "needs Slurm"]
fn a_rejection_gives_slurms_words_and_frees_the_key() {
    let site = Site::on_slurm();
    site.configure("", "partition = 'nope'");
    assert!(site.call("run --json -- true").fails(125, "rejected").contains("nope"));
    site.call("submit --json --key k -- true").fails(1, "rejected");
    site.configure("", "");
    assert_eq!(site.call("submit --json --key k -- true").exits(0).json()[0]["outcome"], "created");
}

#[test]
#[ignore = "needs Slurm"]
fn a_loopback_gate_is_refused_when_the_nodes_are_elsewhere() {
    let site = Site::on_slurm();
    // The address is reserved for documentation, and is only compared.
    site.wrap("sinfo", r#"real "$@" | sed 's/127\.0\.[0-9]*\.1/192.0.2.7/g'"#);
    assert!(site.call("run --json -- true").fails(125, "gate_unreachable").contains("listen"));
    assert_eq!(site.jobs("all", "%i"), [""; 0]);
}
