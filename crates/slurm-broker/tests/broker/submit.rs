//! What reaches a job, and what Slurm records of it.

use std::ffi::OsString;
use std::fs;
use std::time::Duration;

use slurm_argv::{
    Dependency, Environment, ExtraOptions, GpuFlag, Gpus, JobSpec, Launcher, Memory, OutputFile,
    Recipients, Script, Signal, Word, time_limit_command,
};
use slurm_broker::{Broker, Status, Submission};
use slurm_lab::Lab;
use tempfile::TempDir;

use crate::support::*;

#[test]
#[ignore = "needs Slurm"]
fn slurm_records_every_field() {
    let lab = Lab::shared();
    let broker = broker(lab);
    let job = shell("fields", "true")
        .comment("a, b")
        .partition("gpu")
        .qos("interactive")
        .account("root")
        .nodes(count(2))
        .tasks(count(4))
        .cpus_per_task(count(3))
        .memory(Memory::PerNode("1.5G".parse().unwrap()))
        .gpus(Gpus::new(GpuFlag::PerJob, count(3)))
        .time_limit(Duration::from_secs(61))
        .warn(Signal::Usr1, Recipients::Script, Duration::from_secs(30))
        .exclusive(true)
        .extra(ExtraOptions::parse(["-H", "--nic=5"]).unwrap());
    let id = submit(&broker, job);
    let record = lab.run(&["scontrol", "show", "job", &id.to_string()]).replace('\n', " ") + " ";
    let fields = "JobName=fields|Comment=a, b|Partition=gpu|Account=root|NumTasks=4|CPUs/Task=3|\
        MinMemoryNode=1.50G|gpu:3|TimeLimit=00:02:00|OverSubscribe=NO|Nice=5|Requeue=0|WorkDir=/tmp";
    for field in fields.split('|').chain(lab.has_accounting().then_some("QOS=interactive")) {
        assert!(record.contains(&format!("{field} ")), "{field} in {record}");
    }
    cancel(&broker, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn slurm_accepts_every_spelling_of_memory_and_gpus() {
    let broker = broker(Lab::shared());
    let size = "200".parse().unwrap();
    let memories =
        [Memory::PerNode(size), Memory::PerCpu(size), Memory::PerGpu(size), Memory::WholeNode];
    let flags =
        [GpuFlag::PerJob, GpuFlag::PerNode, GpuFlag::Gres, GpuFlag::PerTask, GpuFlag::PerSocket];
    for (flag, memory) in flags.into_iter().zip(memories.into_iter().cycle()) {
        let sockets = (flag == GpuFlag::PerSocket).then_some("--sockets-per-node=1");
        let job = shell("spelling", "true").partition("gpu").tasks(count(1)).memory(memory);
        let job = job.gpus(Gpus::new(flag, count(1))).extra(ExtraOptions::parse(sockets).unwrap());
        let estimate = broker.test_only(&job.build().unwrap(), &never()).unwrap();
        assert!(estimate.contains("to start at"), "{flag:?}: {estimate}");
    }
    assert!(matches!(find(&broker, wanted("spelling")), Status::Absent));
}

#[test]
#[ignore = "needs Slurm"]
fn a_refusal_is_definite_and_says_why() {
    let broker = broker(Lab::shared());
    let job = || shell("refused", "true");
    for (job, why) in [
        (job().partition("nowhere"), "partition"),
        (job().constraint("a100"), "feature"),
        (job().reservation("none"), "reservation"),
        (job().memory(Memory::PerNode("1T".parse().unwrap())), "Memory"),
        (job().gpus(Gpus::new(GpuFlag::Gres, count(9))), "node configuration"),
        (job().extra(ExtraOptions::parse(["--no-such-plugin"]).unwrap()), "no-such-plugin"),
        (job().extra(ExtraOptions::parse(["--begin=whenever"]).unwrap()), "--begin"),
    ] {
        let job = job.build().unwrap();
        let said = broker.submit(&job, &never());
        let Submission::Rejected(error) = &said else { panic!("{why}: {said:?}") };
        assert!(!error.is_transient() && error.to_string().contains(why), "{error}");
        assert!(broker.test_only(&job, &never()).is_err());
    }
}

#[test]
#[ignore = "needs Slurm"]
fn words_cross_sbatch_and_a_nested_srun_unchanged() {
    let broker = broker(Lab::shared());
    let words = awkward_words();
    let code = r#"[ "$0" = "$SLURM_JOB_ID" ] && [ "$SLURM_CPUS_PER_TASK" = 2 ] &&
        if [ "$SLURM_PROCID" = 1 ]; then printf '%s\0' "$@"; fi"#;
    let command = ["sh".into(), "-c".into(), code.into(), Word::JobId];
    let command = command.into_iter().chain(words.iter().map(Word::from));
    let script =
        Script::command(Launcher::new(count(2)).cpus_per_task(count(2)).words(command)).unwrap();
    let job = JobSpec::builder(name("words"), script).nodes(count(2)).cpus_per_task(count(2));
    assert_eq!(output_of(&broker, job.tasks_per_node(count(1))), with_nuls(&words));
    assert!(
        jobs(find(&broker, wanted("words")))[0].outcome().parts().all(|p| p.id.task().is_none())
    );
}

#[test]
#[ignore = "needs Slurm"]
fn one_failed_task_ends_the_others_of_a_nested_srun() {
    let broker = broker(Lab::shared());
    let command =
        ["sh", "-c", r#"[ "$SLURM_PROCID" = 0 ] && exit 3; exec sleep 600"#].map(Word::from);
    let script =
        Script::command(Launcher::new(count(2)).cpus_per_task(count(1)).words(command)).unwrap();
    let job = JobSpec::builder(name("bad-exit"), script).nodes(count(2)).stdout("/dev/null");
    assert_eq!(ended(&broker, &submit(&broker, job)).state().name(), "FAILED");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_gets_its_own_variables_and_none_of_the_callers() {
    let lab = Lab::shared();
    let hostile = "OPENAI_API_KEY=leak HOME=/home/ada SLURM_MEM_PER_CPU=2000 SLURM_JOB_ID=50145 \
        SBATCH_ARRAY_INX=0-3 SBATCH_PARTITION=leak SLURM_LABELIO=1 SQUEUE_STATES=PD TZ=leak";
    let caller = hostile.split(' ').filter_map(|entry| entry.split_once('='));
    let (path, conf) = (path(), lab.conf());
    let caller = caller.chain([("PATH", path.as_str()), ("SLURM_CONF", conf.to_str().unwrap())]);
    let broker = Broker::new(caller);

    let mut env = Environment::new();
    let mut values = awkward_words();
    values.push(OsString::from("x".repeat(100_000)));
    values.iter().enumerate().for_each(|(n, value)| env.set(format!("V{n}"), value).unwrap());
    let job =
        shell("variables", "exec srun env -0").memory(Memory::PerNode("300".parse().unwrap()));
    let printed = output_of(&broker, job.environment(env.clone()));

    let entries: Vec<&[u8]> = printed.split(|byte| *byte == 0).collect();
    for (name, value) in env.iter() {
        let entry = [name.as_bytes(), b"=", value.as_encoded_bytes()].concat();
        assert!(entries.contains(&entry.as_slice()), "{name}");
    }
    let text = String::from_utf8_lossy(&printed);
    assert!(!text.contains("leak") && !text.contains("SLURM_ARRAY"), "{text}");
    assert!(entries.contains(&b"HOME=/home/ada".as_slice()), "{text}");
    if lab.has_accounting() {
        assert!(!lab.run(&["sacct", "-P", "-o", "SubmitLine"]).contains("V1="));
    }
}

#[test]
#[ignore = "needs Slurm"]
fn directives_of_any_scheduler_after_a_command_are_comments() {
    let code = "#PBS -t 0-3\n#BSUB -J other\n:\n#SBATCH --array=0-3\n#PBS -t 0-3\n\
        echo \"$SLURM_JOB_NAME${SLURM_ARRAY_TASK_ID-}\"";
    assert_eq!(output_of(&broker(Lab::shared()), shell("directives", code)), b"directives\n");
}

#[test]
#[ignore = "needs Slurm"]
fn paths_are_literal() {
    let broker = broker(Lab::shared());
    let folder = TempDir::new().unwrap();
    let names = ["100%j %% %3x%", r"back\slash %j \\", "new\nline 'x'"];
    let ids = names.map(|name| {
        let inner = folder.path().join(name);
        fs::create_dir(&inner).unwrap();
        let job = shell("paths", "printf %s \"$PWD\"; printf e >&2").chdir(&inner);
        submit(&broker, job.stdout(inner.join(name)).stderr(inner.join("err")))
    });
    for (name, id) in names.iter().zip(&ids) {
        assert!(ended(&broker, id).outcome().succeeded(), "{name}");
        let inner = folder.path().join(name);
        assert_eq!(fs::read_to_string(inner.join(name)).unwrap(), inner.to_str().unwrap());
        assert_eq!(fs::read_to_string(inner.join("err")).unwrap(), "e");
    }

    let per_job = OutputFile::per_job(folder.path().join("5%"), "%.out");
    let id = submit(&broker, shell("paths", "true").stdout(per_job));
    ended(&broker, &id);
    assert!(folder.path().join(format!("5%{id}%.out")).exists());
}

#[test]
#[ignore = "needs Slurm"]
fn appended_output_keeps_what_was_there() {
    let broker = broker(Lab::shared());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "first\n").unwrap();
    ended(
        &broker,
        &submit(&broker, shell("append", "echo second").stdout(&file).append_output(true)),
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), "first\nsecond\n");
}

#[test]
#[ignore = "needs Slurm"]
fn a_missing_folder_fails_the_job_before_its_first_line() {
    let broker = broker(Lab::shared());
    let folder = TempDir::new().unwrap();
    let ran = folder.path().join("ran");
    let job =
        shell("no-folder", &format!("touch {}", ran.display())).chdir(folder.path().join("gone"));
    assert_eq!(ended(&broker, &submit(&broker, job)).exit().unwrap().code(), 125);
    assert!(!ran.exists());
}

#[test]
#[ignore = "needs Slurm"]
fn a_time_over_the_partitions_limit_shows_as_a_reason_that_will_not_pass() {
    let broker = broker(Lab::shared());
    let job =
        shell("too-long", "true").partition("gpu").time_limit(Duration::from_secs(3650 * 86_400));
    let id = submit(&broker, job);
    let job = once(&broker, &id, |job| job.reason().is_some_and(|reason| reason.needs_change()));
    // Slurm gives either word, depending on when it is asked.
    assert!(matches!(job.reason().unwrap().as_str(), "PartitionTimeLimit" | "PartitionConfig"));
    cancel(&broker, &id);
}

#[test]
#[ignore = "needs Slurm"]
fn a_dependency_that_can_never_hold_ends_the_job() {
    let broker = broker(Lab::shared());
    let first = submit(&broker, held("first"));
    let after = |dependency| submit(&broker, shell("after", "true").dependency(dependency));
    let (ok, any) =
        (after(Dependency::AfterOk(first.clone())), after(Dependency::AfterAny(first.clone())));
    once(&broker, &any, |job| job.reason().is_some_and(|reason| reason.as_str() == "Dependency"));
    cancel(&broker, &first);
    assert_eq!(ended(&broker, &ok).state().name(), "CANCELLED");
    assert_eq!(ended(&broker, &any).state().name(), "COMPLETED");
}

#[test]
#[ignore = "needs Slurm"]
fn slurm_owns_cuda_visible_devices() {
    let mut env = Environment::new();
    env.set("CUDA_VISIBLE_DEVICES", "7").unwrap();
    let job = shell("cuda", "echo $CUDA_VISIBLE_DEVICES").partition("gpu").environment(env);
    let job = job.gpus(Gpus::new(GpuFlag::PerNode, count(2)));
    assert_eq!(output_of(&broker(Lab::shared()), job), b"0,1\n");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_reads_the_time_limit_that_it_has_now() {
    let code = r#""$@"; for limit in 1-00:08:00 UNLIMITED; do
        scontrol update JobId="$SLURM_JOB_ID" TimeLimit=$limit; "$@"; done"#;
    let command = ["sh", "-c", code, "sh"].into_iter().chain(time_limit_command());
    let job = JobSpec::builder(name("limit"), Script::command(command).unwrap());
    let printed = output_of(&broker(Lab::shared()), job.time_limit(Duration::from_secs(540)));
    assert_eq!(printed, b"540\n86880\nunlimited\n");
}

#[test]
#[ignore = "needs Slurm"]
fn tasks_that_share_a_node_are_in_block_order_and_each_has_all_its_cpus() {
    let report =
        ["sh", "-c", "echo $SLURM_PROCID:$SLURM_NODEID:$SLURM_CPUS_ON_NODE:${PMI_FD:+pmi}"];
    let launcher = Launcher::new(count(2)).sharing_each_node(count(3)).mpi("pmi2".parse().unwrap());
    let job = JobSpec::builder(name("shared"), Script::command(launcher.words(report)).unwrap());
    let job = job.nodes(count(2)).tasks_per_node(count(1)).cpus_per_task(count(2));
    let printed = String::from_utf8(output_of(&broker(Lab::shared()), job)).unwrap();
    let mut tasks: Vec<&str> = printed.lines().filter(|line| !line.starts_with("srun")).collect();
    tasks.sort_unstable();
    assert_eq!(tasks.join(" "), "0:0:2:pmi 1:0:2:pmi 2:0:2:pmi 3:1:2:pmi 4:1:2:pmi 5:1:2:pmi");
}
