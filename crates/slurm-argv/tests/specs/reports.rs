//! Faults that other projects' users met, each after the public report that is named.

use slurm_argv::{
    AccountingQuery, Columns, Environment, GpuFlag, Gpus, Marker, Memory, QueueQuery, StepSpec,
    Targets, ToolEnv,
};

use crate::*;

fn lacks_prefix(call: &Invocation, prefix: &str) -> bool {
    !args(call).iter().any(|arg| arg.starts_with(prefix))
}

/// <https://github.com/snakemake/snakemake/issues/2230>
#[test]
fn a_job_submitted_from_a_job_inherits_none_of_its_variables() {
    let parent = ToolEnv::new([("SLURM_JOB_ID", "50145"), ("SLURM_MEM_PER_CPU", "2000")]);
    let spec = job().memory(Memory::PerNode("4096".parse().unwrap())).build().unwrap();
    assert_eq!(spec.sbatch(&parent, "/env").env().count(), 0);
    let exported = String::from_utf8(spec.export_file(&parent)).unwrap();
    assert!(!exported.contains("SLURM_JOB_ID") && !exported.contains("SLURM_MEM_PER_CPU"));
}

/// <https://github.com/Azure/az-hop/issues/1119>
#[test]
fn naming_one_variable_keeps_the_path() {
    let mut env = Environment::new();
    env.set("MODE", "1").unwrap();
    let call = StepSpec::builder(id("1"), ["uptime"])
        .environment(env)
        .build()
        .unwrap()
        .srun(&tools(), None);
    assert_has(&call, &["--export=ALL"]);
    assert!(call.env().map(|(name, _)| name).eq(["MODE", "PATH", "SLURM_CONF"]));
}

/// <https://github.com/fractal-analytics-platform/fractal-server/issues/3094>
#[test]
fn memory_can_be_asked_for_per_cpu_alone() {
    let call = sbatch(job().cpus_per_task(count(4)).memory(Memory::PerCpu("500".parse().unwrap())));
    assert_has(&call, &["--mem-per-cpu=500M"]);
    assert!(lacks_prefix(&call, "--mem=") && lacks_prefix(&call, "--mem-per-gpu="));
}

/// <https://github.com/MatterMiners/tardis/pull/197>
#[test]
fn a_fraction_of_a_gibibyte_becomes_whole_mebibytes() {
    assert_has(&sbatch(job().memory(Memory::PerNode("1.5G".parse().unwrap()))), &["--mem=1536M"]);
}

/// <https://github.com/harvardinformatics/cactus-snakemake/issues/17>
#[test]
fn gpus_can_be_asked_for_as_gres_alone() {
    let call = sbatch(job().gpus(Gpus::new(GpuFlag::Gres, count(1))));
    assert_has(&call, &["--gres=gpu:1"]);
    assert!(lacks_prefix(&call, "--gpus"));
}

/// <https://github.com/Parsl/parsl/issues/3675>
#[test]
fn every_later_call_names_the_jobs_cluster() {
    let job = id("50146;beta");
    assert_eq!(job.number(), 50146);
    let columns = Columns::new(["State"], Marker::new(1)).unwrap();
    for call in [
        QueueQuery::new(columns.clone()).cluster(job.cluster().cloned()).squeue(&tools()),
        AccountingQuery::jobs(columns, [&job]).unwrap().sacct(&tools()),
        StepSpec::builder(job.clone(), ["true"]).build().unwrap().srun(&tools(), None),
        Targets::from(job).cancel(&tools()).remove(0),
    ] {
        assert_has(&call, &["--clusters=beta"]);
    }
}

/// <https://github.com/llnl/LaunchMON/pull/57>
#[test]
fn a_step_shares_the_job_with_its_other_steps() {
    let step = StepSpec::builder(id("50147"), ["true"]).build().unwrap();
    assert_has(&step.srun(&tools(), None), &["--jobid=50147", "--overlap"]);
}
