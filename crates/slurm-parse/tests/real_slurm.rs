//! Our readings beside those of real Slurm.
#![cfg(test)]

#[allow(dead_code, reason = "the other tests use the rest")]
#[path = "parse/support.rs"]
mod support;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use slurm_lab::{Lab, eventually};
use slurm_parse::{HostList, Reader, Row, Submitted, Tool};

use crate::support::{each, seeded, shown};

#[test]
#[ignore = "needs Slurm"]
fn host_lists_expand_as_scontrol_expands_them() {
    let range = "([0-9]|0[0-4]-0[5-7]|[7-9]-1[01]|09[89]-10[01]|007)";
    let pattern =
        format!("(login|n0?[0-9]|([a-c]{{1,2}}[0-9]?-?\\[{range}(,{range}){{0,2}}\\]){{1,3}})");
    let lists = format!("{pattern}(,{pattern}){{0,2}}");
    let agree = |text: String| {
        let ours: Vec<_> = text.parse::<HostList>().unwrap().iter().collect();
        prop_assert_eq!(
            ours.join("\n"),
            Lab::shared().run(&["scontrol", "show", "hostnames", &text])
        );
        Ok(())
    };
    TestRunner::new(seeded()).run(&lists.as_str(), agree).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn host_lists_compress_as_scontrol_compresses_them() {
    let names = prop::collection::vec("login|(n|n|r1c)(8|9|10|11|08|09|099|100)", 1..12);
    let agree = |hosts: Vec<String>| {
        let theirs = Lab::shared().run(&["scontrol", "show", "hostlist", &hosts.join(",")]);
        prop_assert_eq!(HostList::compress(&hosts).unwrap().to_string(), theirs);
        Ok(())
    };
    TestRunner::new(seeded()).run(&names, agree).unwrap();
}

#[test]
#[ignore = "needs Slurm"]
fn every_layout_tells_the_same_of_a_job_with_an_awkward_name() {
    let (lab, name) = (Lab::shared(), "é a|b\nc=d");
    let reply =
        lab.run(&["sbatch", "--time=1-02:03", "--output=/dev/null", "-J", name, "--wrap=true"]);
    let id = reply.parse::<Submitted>().unwrap().number().to_string();

    let mut commands = vec![
        (Tool::Scontrol, "scontrol show job"),
        (Tool::Scontrol, "scontrol --oneliner --details show job"),
        (Tool::Squeue, "squeue -t all -o %i|%j|%T|%l -j"),
        (Tool::Squeue, "squeue -t all -O JobID,Name,State,TimeLimit -j"),
        (Tool::Squeue, "squeue -t all -O JobID:.12,Name:.10,StateCompact:.4,TimeLimit:.12 -j"),
    ];
    if lab.has_accounting() {
        commands.push((Tool::Sacct, "sacct -X -o JobID,JobName,State,Timelimit -j"));
        commands.push((
            Tool::Sacct,
            "sacct -Xp --delimiter=<7f> -o JobName,State,TimelimitRaw,JobID -j",
        ));
    }
    let show = |row: Row<'_>| {
        let state = row.state().unwrap().unwrap();
        format!(
            "{} {:?} {} {}",
            shown(row.job_id()),
            row.name().unwrap(),
            state.name(),
            shown(row.time_limit())
        )
    };
    for (tool, command) in commands {
        let argv: Vec<_> = command.split(' ').chain([id.as_str()]).collect();
        let rows = eventually("the job to complete", || {
            let output = lab.command(argv[0]).args(&argv[1..]).output().unwrap().stdout;
            let rows = each(Reader::builder(tool), &output[..], show);
            // The database calls a job `allocation` if it hears of its end before its start.
            let is_final = |row: &String| row.contains("COMPLETED") && !row.contains("allocation");
            rows.iter().any(is_final).then_some(rows)
        });
        assert_eq!(rows, [format!("{id} {name:?} COMPLETED 1-02:03:00")], "{command}");
    }
}
