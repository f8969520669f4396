//! Sites with plugins, wrappers and nodes that fail to start a job.

use std::fs;
use std::process::Command;

use slurm_lab::{Lab, eventually};
use tempfile::TempDir;

use crate::site::{Run, Site};

/// Starts a lab with a Lua plugin. Slurm looks for the plugin's script beside `slurm.conf`, so the
/// plugin is turned on once that folder exists.
fn lab_with_plugins(lab: Lab, job_submit: &str) -> Lab {
    let plugin = format!(
        "function slurm_job_submit(job, partitions, uid)\n{job_submit}\nreturn slurm.SUCCESS end
        function slurm_job_modify() return slurm.SUCCESS end"
    );
    fs::write(lab.folder().join("job_submit.lua"), plugin).unwrap();
    let filter = r#"function slurm_cli_setup_defaults() return slurm.SUCCESS end
        function slurm_cli_post_submit() return slurm.SUCCESS end
        function slurm_cli_pre_submit(options)
            if options["comment"] ~= "filtered" then return slurm.SUCCESS end
            slurm.log_error("the filter says: try again later")
            return slurm.ERROR
        end"#;
    fs::write(lab.folder().join("cli_filter.lua"), filter).unwrap();
    let conf = fs::read_to_string(lab.conf()).unwrap();
    lab.stop(slurm_lab::Daemon::Controller);
    fs::write(lab.conf(), conf + "\nJobSubmitPlugins=lua\nCliFilterPlugins=lua\n").unwrap();
    lab.restart(slurm_lab::Daemon::Controller);
    lab
}

fn states(lab: &Lab) -> String {
    lab.run(&["squeue", "-h", "-t", "all", "-S", "i", "-o", "%T"]).replace('\n', " ")
}

#[test]
#[ignore = "needs Slurm"]
fn a_plugins_refusal_is_reported_in_its_words_after_one_sbatch() {
    let rules = r#"if job.comment == "explained" then slurm.log_user("ask for a GPU") end
        if job.comment == "coded" then slurm.log_user("no budget"); return slurm.ESLURM_INVALID_ACCOUNT end
        if job.comment then return slurm.ERROR end"#;
    let lab = lab_with_plugins(Lab::without_accounting(""), rules);
    let site = Site::on(&lab);
    site.wrap("sbatch", r#"echo >>"$site/calls"; real "$@""#);
    for (comment, words) in [
        ("explained", "ask for a GPU"),
        ("coded", "no budget"),
        ("bare", "Unspecified error"),
        ("filtered", "the filter says: try again later"),
    ] {
        site.configure("", &format!("comment = '{comment}'"));
        site.write("calls", "");
        let message = site.call("run --json -- true").fails(125, "rejected");
        assert!(message.contains(words), "{message}");
        assert_eq!(site.read("calls"), "\n", "{comment}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_whose_name_and_comment_were_rewritten_is_followed_and_cancelled() {
    let rewrite = r#"job.name = "site-job"; job.comment = "audited""#;
    let lab = lab_with_plugins(Lab::with_accounting("MinJobAge=2", ""), rewrite);
    let site = Site::on(&lab);
    site.configure("", "extra_sbatch = ['--hold']");
    // The reply is lost as well, so the job's id is never known.
    site.wrap("sbatch", r#"real "$@" >/dev/null; exit 1"#);
    site.call("submit -- true");
    let run = eventually("the job is found", || {
        site.statuses().pop().filter(|it| it["phase"] == "pending" && it["stale"] != true)
    });
    assert_eq!(lab.run(&["squeue", "-h", "-o", "%j %k"]), "site-job audited");
    site.call(&format!("cancel {}", run["run"].as_str().unwrap())).exits(0);
    assert_eq!(lab.run(&["squeue", "-h"]), "");

    // Accounting finds such a job once the queue has forgotten it.
    site.wrap("sbatch", r#"real "$@""#);
    site.wrap("squeue", r#"real "$@" | head -n 1"#);
    let run = site.submit("", "true");
    lab.run(&["scancel", "--name=site-job"]);
    site.call(&format!("wait {run}"));
    assert_eq!(site.status(&run)["reason"], "user_cancelled");
}

#[test]
#[ignore = "needs Slurm"]
fn the_job_has_the_runs_name_and_the_profiles_comment_behind_a_remote_wrapper() {
    let site = Site::on_slurm();
    site.wrap(
        "sbatch",
        r#"case "$*" in *--export-file*|*--cpus-per-task*|*--ntasks*) exit 255;; esac
        cd / && exec env -i SLURM_CONF="$SLURM_CONF" sh -c "/usr/bin/sbatch $*""#,
    );
    site.configure("work_dir = \"~/it's, b\"", "comment = \"it's, b\"\ncpu_flag = 'none'");
    let script = r#"squeue -h -j "$SLURM_JOB_ID" -o '%k|%j'"#;
    let printed = site.script("run --name lr=0.1", script).ran().exits(0).stdout;
    assert!(printed.starts_with(&format!("it's, b|lr_0.1-{}-tok_", site.prefix())), "{printed}");
}

/// Starts a lab whose Prolog runs `code`, in a folder that the test can read.
fn lab_with_prolog(conf: &str, code: &str) -> (TempDir, Lab) {
    let folder = tempfile::tempdir().unwrap();
    let prolog = folder.path().join("prolog");
    let script = format!("#!/bin/sh\nPATH=/usr/bin:/bin; cd \"${{0%/*}}\"\n{code}\nexit 0\n");
    // A child writes it, so that no other test's fork can inherit it open for writing.
    let write = r#"printf %s "$1" >"$0"; chmod +x "$0""#;
    Command::new("sh").args(["-c", write]).arg(&prolog).arg(script).ran().exits(0);
    let lab = Lab::without_accounting(&format!("{conf}\nProlog={}", prolog.display()));
    (folder, lab)
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_whose_prolog_fails_is_submitted_again_and_runs_once() {
    for (conf, node) in [("", "n1"), ("", "n2"), ("PrologFlags=Alloc", "n2")] {
        let (_folder, lab) =
            lab_with_prolog(conf, &format!("[ $SLURMD_NODENAME != {node} ] || exit 1"));
        let site = Site::on(&lab);
        let ran = site.script("run --nodes 2", "echo $RANK >>ran").ran();
        assert_eq!(ran.code, Some(0), "{conf} {node}: {} {}", states(&lab), ran.stderr);
        assert_eq!(site.read("ran").lines().count(), 2, "{conf} {node}");
        assert_eq!(states(&lab).split(' ').count(), 2, "{conf} {node}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_a_person_cancels_during_its_prolog_is_not_submitted_again() {
    let wait = "touch began; for i in $(seq 600); do [ -e go ] && break; sleep 0.1; done";
    let (folder, lab) = lab_with_prolog("", wait);
    let site = Site::on(&lab);
    let run = site.submit("", "true");
    eventually("the Prolog starts", || folder.path().join("began").exists().then_some(()));
    lab.run(&["scancel", "--me"]);
    fs::write(folder.path().join("go"), "").unwrap();
    site.call(&format!("wait {run}"));
    assert_eq!(site.status(&run)["reason"], "user_cancelled");
    assert_eq!(states(&lab), "CANCELLED");
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_whose_node_does_not_boot_is_submitted_again() {
    // The cloud node is tried first, and nothing ever starts it.
    let lab = Lab::without_accounting(
        "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nResumeTimeout=2\nSuspendTime=3600
        NodeName=cloud NodeAddr=127.0.0.1 Port=1 CPUs=8 RealMemory=16000 State=CLOUD
        PartitionName=elastic Nodes=cloud PriorityTier=2",
    );
    let site = Site::on(&lab);
    site.configure("", "partition = 'elastic'");
    let run = site.submit("", "echo once >>ran");
    eventually("the node is given", || (states(&lab) != "PENDING").then_some(()));
    lab.run(&["scontrol", "update", "PartitionName=elastic", "Nodes=cloud,n1"]);
    site.call(&format!("wait {run}")).exits(0);
    assert_eq!(site.read("ran"), "once\n");
    assert!(states(&lab).starts_with("NODE_FAIL "), "{}", states(&lab));
}

#[test]
#[ignore = "needs Slurm"]
fn a_run_waits_for_a_partition_that_has_no_nodes_yet() {
    let lab = Lab::without_accounting("PartitionName=elastic");
    let site = Site::on(&lab);
    site.configure("", "partition = 'elastic'");
    // Slurm 24.11 refuses every job for such a partition, so there is nothing to wait for.
    if lab.run(&["sbatch", "--version"]).contains(" 24.11.") {
        let refused = site.script("submit", "true").ran().exits(1);
        return assert!(refused.stderr.contains("node configuration is not available"));
    }
    let run = site.submit("", "true");
    eventually("Slurm gives a reason", || (site.jobs("PD", "%r") != ["None"]).then_some(()));
    assert_eq!(site.status(&run)["phase"], "pending", "{:?}", site.jobs("all", "%r"));
    lab.run(&["scontrol", "update", "PartitionName=elastic", "Nodes=n1"]);
    site.call(&format!("wait {run}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn tool_env_reaches_the_tools_but_neither_a_rank_nor_an_exec() {
    let site = Site::on_slurm();
    site.configure("tool_env = ['SITE_TICKET']", "");
    site.wrap("sbatch", r#"[ "$SITE_TICKET" = hunter2 ] && real "$@""#);
    let show = "echo ${SITE_TICKET-unset}";
    let call = |words: &str, script: &str| {
        site.script(words, script).env("SITE_TICKET", "hunter2").ran().exits(0).stdout
    };
    let run = call("submit", &format!("{show} >seen.new; mv seen.new seen; exec sleep 600"));
    site.await_file("seen");
    assert_eq!(site.read("seen"), "unset\n");
    assert_eq!(call(&format!("exec {run}"), show), "unset\n");
    site.call(&format!("cancel {run}")).exits(0);
}
