//! Every option that we send exists in every supported release of Slurm.
//!
//! In `fixtures/options.tsv`, `yes` means that the first and the latest version of that release
//! list the option in the tool's manual page, and define it in the tool's source.

use std::collections::BTreeSet;
use std::time::Duration;

use slurm_argv::*;

use crate::*;

/// The rows of the table, as `tool --option` and whether every release has it.
fn table() -> impl Iterator<Item = (String, bool)> {
    include_str!("fixtures/options.tsv").lines().skip(1).map(|row| {
        let cells: Vec<&str> = row.split('\t').collect();
        assert_eq!(cells.len(), 2 + 8, "{row}");
        (cells[..2].join(" "), cells[2..].iter().all(|cell| *cell == "yes"))
    })
}

fn jobs() -> Vec<JobSpec> {
    let size = "1G".parse().unwrap();
    let memories = [Memory::PerNode(size), Memory::PerCpu(size), Memory::PerGpu(size)];
    let flags =
        [GpuFlag::PerJob, GpuFlag::PerNode, GpuFlag::Gres, GpuFlag::PerTask, GpuFlag::PerSocket];
    let full = job()
        .comment("c")
        .cluster("beta".parse().ok())
        .partition("p")
        .qos("q")
        .account("a")
        .constraint("f")
        .reservation("r")
        .exclusive(true)
        .tasks(count(1))
        .tasks_per_node(count(1))
        .cpus_per_task(count(1))
        .time_limit(Duration::from_secs(600))
        .warn(Signal::Usr1, Recipients::Script, Duration::from_secs(60))
        .array("0-1".parse().unwrap())
        .dependency(Dependency::AfterOk(id("1;beta")))
        .requeue(true)
        .chdir("/")
        .stdout("/o")
        .stderr("/e")
        .append_output(true);
    let sized = flags.into_iter().zip(memories.into_iter().cycle());
    let sized =
        sized.map(|(flag, memory)| full.clone().gpus(Gpus::new(flag, count(1))).memory(memory));
    sized.chain([job()]).map(|job| job.build().unwrap()).collect()
}

/// Each call, with every option that its builder has.
fn command_lines() -> Vec<(&'static str, String)> {
    let (tools, beta) = (tools().with("SITE_TICKET", "1").with("SLURM_JWT", "1"), id("1;beta"));
    let columns = || Columns::new(["JobID"], Marker::new(1)).unwrap();
    let names = ["job".parse().unwrap()];
    let step = StepSpec::builder(beta.clone(), ["true"]).cpus_per_task(count(1)).chdir("/");
    let mut calls = vec![
        Invocation::version(Tool::Sbatch, &tools),
        step.build().unwrap().srun(&tools, None),
        QueueQuery::new(columns())
            .cluster(beta.cluster().cloned())
            .names(&names)
            .sorted_by_id()
            .squeue(&tools),
        AccountingQuery::recent(columns(), Duration::ZERO).uid(1).names(&names).sacct(&tools),
        AccountingQuery::jobs(columns(), [&beta]).unwrap().sacct(&tools),
        NodeQuery::new(columns()).cluster(beta.cluster().cloned()).with_hidden().sinfo(&tools),
        Show::job(beta.clone()).scontrol(&tools),
    ];
    calls.extend(Targets::from(beta).signal(&tools, Signal::Usr1, Recipients::Script));
    calls.extend(jobs().iter().map(|job| Sbatch::new(job).test_only(true).invocation(&tools)));
    let mut lines: Vec<_> =
        calls.iter().map(|call| (call.tool().as_str(), args(call).join(" "))).collect();

    let launcher = Launcher::new(count(2)).mpi("pmi2".parse().unwrap()).overlap();
    for launcher in [launcher.clone().cpus_per_task(count(1)), launcher.sharing_each_node(count(2))]
    {
        let script = Script::command(launcher.words(["true"])).unwrap();
        lines.push(("srun", String::from_utf8_lossy(script.as_bytes()).replace('\'', "")));
    }
    lines.push(("squeue", time_limit_command()[2].to_owned()));
    lines
}

#[test]
fn the_options_that_we_send_are_those_that_every_release_has() {
    let mut sent = BTreeSet::new();
    for (tool, line) in command_lines() {
        let options =
            line.split_whitespace().filter(|word| word.starts_with("--") && *word != "--");
        sent.extend(options.map(|word| format!("{tool} {}", word.split('=').next().unwrap())));
    }
    let everywhere = table().filter(|(_, everywhere)| *everywhere).map(|(option, _)| option);
    assert_eq!(sent, everywhere.collect());
}
