//! What a real program finds as a rank: its variables, its Python, and its signals.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use slurm_lab::eventually;

use crate::site::{Run, Site};

on_both![
    a_python_rank_that_is_ended_loses_no_output,
    a_checkpoint_that_takes_longer_than_a_few_seconds_is_saved,
    a_login_profile_does_not_hide_the_callers_python,
];

fn a_python_rank_that_is_ended_loses_no_output(site: &Site) {
    let job = "import time\nprint('step 1')\nopen('printed', 'w').close()\ntime.sleep(600)";
    site.write("job.py", job);
    let script =
        "[ $RANK = 1 ] || exec python3 job.py; until [ -e printed ]; do sleep 0.1; done; exit 3";
    assert_eq!(site.script("run --nodes 2", script).ran().exits(3).stdout, "[0] step 1\n");
}

fn a_checkpoint_that_takes_longer_than_a_few_seconds_is_saved(site: &Site) {
    let script = "if [ $RANK = 1 ]; then until [ -e ready ]; do sleep 0.1; done; exit 3; fi
        trap 'sleep 6; echo whole >checkpoint; exit 0' TERM
        sh -c 'touch ready; exec sleep 600' & wait";
    // The tests' usual profile shortens the grace, and this is about its default.
    site.configure("", "# no grace_s");
    site.script("run --procs-per-node 2", script).ran().exits(3);
    assert_eq!(site.read("checkpoint"), "whole\n");
}

fn a_login_profile_does_not_hide_the_callers_python(site: &Site) {
    for name in ["base", "venv"] {
        let python = format!("{name}/python");
        site.write(&python, format!("#!/bin/sh\necho {name}\n"));
        fs::set_permissions(site.path(&python), fs::Permissions::from_mode(0o755)).unwrap();
    }
    // This is what Red Hat's profile, which keeps the caller's PATH, leaves after conda's.
    let path = format!("{}:/usr/bin:/bin", site.path("venv").display());
    site.write(".bash_profile", format!("PATH=$HOME/base:{path}"));
    site.configure("", "setup = ['ulimit -c 0']");
    assert_eq!(site.command("run -- python").env("PATH", path).ran().exits(0).stdout, "venv\n");
}

#[test]
#[ignore = "needs Slurm"]
fn each_rank_has_the_variables_of_a_task_under_srun_and_can_call_srun() {
    let print = "echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_NTASKS $SLURM_NPROCS \
        $SLURM_NTASKS_PER_NODE $SLURM_TASKS_PER_NODE $SLURM_STEP_NUM_TASKS $SLURM_GTIDS \
        $SLURM_STEP_TASKS_PER_NODE $SLURM_CPUS_PER_TASK $SLURM_CPUS_ON_NODE $SLURM_NNODES";
    let site = Site::on_slurm();
    site.configure("", "cpus = 2");
    site.write("print.sh", print);
    let batch = "--wait -o plain -N2 --ntasks-per-node=2 -c1 --mem=100 --wrap";
    site.tool("sbatch", batch).arg("srun sh print.sh").ran().exits(0);
    let plain = site.read("plain");
    let mut plain = Vec::from_iter(plain.lines());
    plain.sort_unstable();
    assert_eq!(plain.len(), 4);
    for options in ["", "--mpi pmi2"] {
        let run = format!("run --nodes 2 --procs-per-node 2 --no-label {options}");
        assert_eq!(site.script(&run, print).ran().exits(0).sorted_lines(), plain, "{options}");
    }

    let nested = "[ $RANK != 3 ] || { srun printenv SLURM_PROCID && srun -N2 -n2 echo step; }";
    for cpus in ["cpus = 1", "cpus = 4"] {
        site.configure("", cpus);
        let ran = site.script("run --nodes 2 --procs-per-node 2 --no-label", nested).ran().exits(0);
        assert_eq!(ran.sorted_lines(), ["0", "1", "2", "3", "step", "step"], "{cpus}");
    }
}

#[test]
#[ignore = "needs Slurm"]
fn scancel_gives_each_rank_one_sigterm() {
    let count = r#"$SIG{TERM} = sub { open my $log, ">>", "terms"; print $log "$ENV{RANK}\n" };
        open my $ready, ">", "ready$ENV{RANK}"; sleep 1 while 1"#;
    // The first plugin signals every process of a step, and the second only the worker's first.
    for plugin in ["linuxproc", "pgid"] {
        let lab = slurm_lab::Lab::without_accounting(&format!(
            "ProctrackType=proctrack/{plugin}\nKillWait=4"
        ));
        let site = Site::on(&lab);
        site.write("count.pl", count);
        site.submit("--nodes 2", "exec perl count.pl");
        ["ready0", "ready1"].into_iter().for_each(|file| site.await_file(file));
        lab.run(&["scancel", &site.jobs("R", "%i")[0]]);
        eventually("the job's end", || site.jobs("R,CG", "%i").is_empty().then_some(()));
        let terms = site.read("terms");
        assert!(terms == "0\n1\n" || terms == "1\n0\n", "{plugin}: {terms:?}");
    }
}
