//! The ranks can use all that Slurm gave their job.

use slurm_lab::Lab;

use crate::site::{PROGRAM, Run, Site};

#[test]
#[ignore = "needs Slurm"]
fn a_rank_can_start_a_step_of_its_own() {
    let site = Site::on_slurm();
    let script = r#"[ "$RANK" != 0 ] || srun --immediate=60 -N2 -n2 echo step"#;
    assert_eq!(
        site.script("run --no-label --nodes 2", script).ran().exits(0).stdout,
        "step\nstep\n"
    );
}

#[test]
#[ignore = "needs Slurm"]
fn an_exclusive_run_and_its_execs_have_the_whole_node() {
    // A lab of its own, because the job waits for an idle node.
    let lab = Lab::without_accounting("");
    let site = Site::on(&lab);
    site.configure("", "exclusive = true");
    let show = "scontrol show step $SLURM_JOB_ID.$SLURM_STEP_ID | grep -o 'cpu=[0-9]*,mem=[0-9]*M'";
    let run = site.submit("", &format!("{show} >seen.new; mv seen.new seen; exec sleep 600"));
    site.await_file("seen");
    assert_eq!(site.read("seen"), "cpu=8,mem=16000M\n");
    assert_eq!(site.script(&format!("exec {run}"), show).ran().exits(0).stdout, site.read("seen"));
    site.call(&format!("cancel {run}")).exits(0);
}

#[test]
#[ignore = "needs Slurm"]
fn an_exclusive_run_still_needs_the_memory_that_it_asks_for() {
    let site = Site::on_slurm();
    site.write("data/cluster.toml", "[profiles.p]\nexclusive = true\nmemory_mb = 99999");
    site.call("run --json -- true").fails(125, "rejected");
}

#[test]
#[ignore = "needs Slurm"]
fn extra_srun_reaches_srun_unless_it_would_change_the_tasks() {
    let site = Site::on_slurm();
    site.wrap("srun", r#"case " $* " in *" --cpu-bind=none "*) real "$@";; *) exit 192;; esac"#);
    site.configure("", "extra_srun = ['--cpu-bind', 'none']");
    assert_eq!(site.call("run -- echo ran").exits(0).stdout, "ran\n");
    site.configure("", "extra_srun = ['--ntasks=9']");
    assert!(site.call("run -- echo ran").exits(125).stderr.contains("--ntasks"));
    assert_eq!(site.jobs("all", "%i").len(), 1);
}

#[test]
#[ignore = "needs Slurm"]
fn the_callers_limits_and_identity_reach_the_ranks_as_the_site_allows() {
    let folder = tempfile::tempdir().unwrap();
    let prolog = folder.path().join("prolog");
    let write = r#"printf '#!/bin/sh\necho "export SEEN=$USER:$HOME"\n' >"$0"; chmod +x "$0""#;
    assert!(
        std::process::Command::new("sh").args(["-c", write]).arg(&prolog).ran().code == Some(0)
    );
    let lab = Lab::without_accounting(&format!(
        "PropagateResourceLimitsExcept=STACK\nMpiDefault=pmi2\nTaskProlog={}",
        prolog.display()
    ));
    let site = Site::on(&lab);
    let report = r#"echo "$(ulimit -Sn) $(ulimit -Ss) $SEEN ${PMI_FD-none}""#;
    let limited =
        r#"ulimit -Sn 777; ulimit -Ss 7777; exec "$0" run --no-label --nodes 2 -- sh -c "$1""#;
    let ran = site.tool("sh", "-c").args([limited, PROGRAM, report]).env("USER", "ada").ran();
    let ran = ran.exits(0);
    let identity = format!("ada:{}", site.path("").components().as_path().display());
    assert_eq!(ran.sorted_lines().len(), 2);
    for line in ran.sorted_lines() {
        let [files, stack, seen, pmi] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        assert_eq!([files, seen, pmi], ["777", &identity, "none"]);
        assert_ne!(stack, "7777");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn init_writes_the_largest_sizes_that_slurm_accepts() {
    let lab = Lab::without_accounting(
        "EnforcePartLimits=ALL\nPartitionName=few Nodes=n[2-3] MaxCPUsPerNode=3 MaxMemPerNode=900",
    );
    let site = Site::on(&lab);
    std::fs::remove_file(site.path("data/cluster.toml")).unwrap();
    site.call("init").exits(0);
    let file = site.read("data/cluster.toml");
    let table = file.split("[profiles.").find(|table| table.starts_with("few]")).unwrap();
    for line in
        ["max_cpus = 3", "memory_mb = 300", "max_memory_mb = 900", "gpus = 0", "max_gpus = 2"]
    {
        assert!(table.lines().any(|found| found == line), "{line} in {table}");
    }
    site.call("run --profile few --cpus 3 --mem 900M --gpus 2 -- true").exits(0);
}
