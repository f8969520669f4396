use std::time::Duration;

use slurm_argv::{
    Array, Dependency, ExtraOptions, GpuFlag, Gpus, Mebibytes, Memory, OutputFile, Recipients,
    Signal,
};

use crate::*;

fn extra(line: &str) -> ExtraOptions {
    ExtraOptions::parse(line.split(' ')).unwrap()
}

#[test]
fn a_bare_job_still_says_what_the_promises_rest_on() {
    let expected = "sbatch --parsable --job-name=job --nodes=1 --no-requeue --export-file=/env \
        --export=ALL --ignore-pbs";
    assert_eq!(sbatch(job()).to_string(), expected);
}

#[test]
fn every_field_has_its_option() {
    let call = sbatch(
        job()
            .cluster("beta".parse::<ClusterName>().unwrap())
            .constraint("a100|h100")
            .reservation("course")
            .account("lab")
            .gpus(Gpus::new(GpuFlag::PerNode, count(2)).model("a100"))
            .time_limit(Duration::from_millis(90_000_500))
            .warn(Signal::Usr1, Recipients::Script, Duration::from_secs(120))
            .array(Array::new(0..=15).unwrap().max_running(count(4)))
            .dependency(Dependency::AfterAny(id("7_1;beta")))
            .dependency(Dependency::AfterOk(id("8+1;beta")))
            .requeue(true),
    );
    let expected = "--clusters=beta --constraint=a100|h100 --reservation=course --account=lab \
        --gpus-per-node=a100:2 --time=25:00:01 --signal=B:USR1@120 --array=0-15%4 \
        --dependency=afterany:7_1,afterok:8 --kill-on-invalid-dep=yes --requeue";
    assert_has(&call, &expected.split(' ').collect::<Vec<_>>());
}

#[test]
fn what_slurm_would_misread_or_refuse_is_refused_first() {
    let minutes = |n: u64| Duration::from_secs(60 * n);
    for (n, bad) in [
        job().time_limit(Duration::ZERO),
        job().time_limit(Duration::MAX),
        job().cpus_per_task(count(65_537)),
        job().nodes(count(u32::MAX)),
        job().nodes(count(2)).tasks(count(1)),
        job().tasks(count(3)).tasks_per_node(count(2)),
        job().nodes(count(2)).gpus(Gpus::new(GpuFlag::PerJob, count(1))),
        job().gpus(Gpus::new(GpuFlag::PerTask, count(1))),
        job().gpus(Gpus::new(GpuFlag::Gres, count(1)).model("a:1,mps")),
        job().time_limit(minutes(1)).warn(Signal::Term, Recipients::Steps, minutes(1)),
        job().warn(Signal::Term, Recipients::Steps, minutes(2000)),
        job().dependency(Dependency::After(id("1;beta"))),
        job().partition(""),
        job().comment("a\nb"),
        job().chdir("relative"),
        job().stdout("none"),
        job().stderr(OutputFile::per_job(r"/a\b", "")),
    ]
    .into_iter()
    .enumerate()
    {
        assert!(bad.build().is_err(), "case {n}");
    }
}

#[test]
fn memory_is_rounded_up_to_mebibytes() {
    for (text, mib) in [("1", 1), ("1k", 1), ("1025K", 2), ("0.1GiB", 103), ("2TB", 2 << 20)] {
        assert_eq!(text.parse::<Mebibytes>().unwrap().get(), mib, "{text}");
    }
    for text in
        ["", "0", "0.0G", "G", ".", "-1", "+1", "1e3", "1.2.3", "1 G", "99999999999999999999999T"]
    {
        assert!(text.parse::<Mebibytes>().is_err(), "{text}");
    }
}

#[test]
fn an_array_is_indexes_and_nothing_else() {
    for text in ["0", "1,5-9:2%3", "0-4000000"] {
        assert_eq!(text.parse::<Array>().unwrap().to_string(), text);
    }
    for text in ["", "5-1", "1-", "-1", "1,", "1%0", "1-3:0", "1:2", "4000001", "1 --wait", "1%2%3"]
    {
        assert!(text.parse::<Array>().is_err(), "{text}");
    }
}

#[test]
fn a_script_that_sbatch_would_refuse_or_obey_is_refused() {
    let too_long = format!("#!/bin/sh\n{}", "x".repeat(4 << 20));
    for text in [
        "",
        "true",
        "#!\n",
        "\n#!/bin/sh",
        "\u{feff}#!/bin/sh",
        "#!/bin/sh\r\n",
        "#!/bin/sh\n\0",
        &too_long,
    ] {
        assert_eq!(Script::new(text).unwrap_err().code(), "invalid_value");
    }
    for header in ["#SBATCH --wait", "#SLURM -a 1-3", "\n  # note\n\x0b\n#SBATCH hetjob"] {
        assert_eq!(
            Script::new(format!("#!/bin/sh\n{header}\ntrue")).unwrap_err().code(),
            "script_directive"
        );
    }
    Script::new("#!/bin/sh\n##SBATCH --wait\n#PBS -t 1-3\ncat <<END\n#SBATCH --wait\nEND\n")
        .unwrap();
    for words in [&[][..], &[""], &["-a", "x"], &["echo", "\0"], &["echo", &"x".repeat(1 << 17)]] {
        assert!(Script::command(words).is_err());
    }
}

#[test]
fn only_a_shell_script_is_made_to_enter_its_folder() {
    let sent = |text: &str| {
        let job = JobSpec::builder("job".parse().unwrap(), Script::new(text).unwrap());
        String::from_utf8(sbatch(job.chdir("/a b")).stdin().to_vec()).unwrap()
    };
    assert_eq!(
        sent("#!/usr/bin/env -S bash -l\npwd"),
        "#!/usr/bin/env -S bash -l\ncd -P '/a b' || exit 125\npwd"
    );
    assert_eq!(sent("#!/usr/bin/python3\nprint()"), "#!/usr/bin/python3\nprint()");
}

#[test]
fn extra_options_are_read_as_sbatch_reads_them() {
    let read = extra("-HO -wn1 -x n2 --mail-u=a=b --nice --licenses x:1 -koff --container-image=i");
    let expected = "--hold --overcommit --nodelist=n1 --exclude=n2 --mail-user=a=b --nice \
        --licenses=x:1 --no-kill=off --container-image=i";
    assert_eq!(read.as_slice().join(" "), expected);
    assert_eq!(ExtraOptions::parse(read.as_slice()).unwrap(), read);
}

#[test]
fn no_spelling_of_an_extra_option_overrides_a_promise() {
    let refusal = |words: &str| ExtraOptions::parse(words.split('|')).unwrap_err().code();
    let reserved = "-Jx -J|x -HJx -vW -a0-3 --job=x --job-name|x --exp=ALL --export-f=x --req --no-req \
        --wrap=x --cluster=x -Mx --out=x -D/ --uid=0 --test -Q -N2 --tasks-per=2 --get-user-env";
    for words in reserved.split(' ') {
        assert_eq!(refusal(words), "reserved_option", "{words}");
    }
    for words in [
        ":",
        "--",
        "-",
        "",
        "script.sh",
        "--hold|:",
        "--nice|5",
        "--exclude",
        "--exclude|--wait",
        "-Z",
        "--mail",
        "--mem 1G",
        "---wait",
        "--=x",
    ] {
        assert_eq!(refusal(words), "malformed_option", "{words}");
    }
    assert_eq!(refusal("--exclude=a\n#SBATCH --wait"), "invalid_value");
}

#[test]
fn an_extra_option_may_fill_a_field_but_not_replace_it() {
    let gpus = Gpus::new(GpuFlag::Gres, count(1));
    let full = job().partition("a").qos("q").memory(Memory::WholeNode).gpus(gpus).exclusive(true);
    for line in
        ["-pb", "--part=b", "--qos=x", "--mem-per-c=1", "-G2", "--gres=gpu:4", "--gres=none", "-s"]
    {
        job().extra(extra(line)).build().unwrap();
        assert_eq!(
            full.clone().extra(extra(line)).build().unwrap_err().code(),
            "reserved_option",
            "{line}"
        );
    }
    let call = sbatch(full.extra(extra("--gres=scratch:10 --gres=nvme:1")));
    let gres: Vec<_> = args(&call).into_iter().filter(|arg| arg.starts_with("--gres")).collect();
    assert_eq!(gres, ["--gres=gpu:1,scratch:10,nvme:1"]);
}
