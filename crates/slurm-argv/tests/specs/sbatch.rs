//! The sbatch call that survives a wrapper, and the commands for use inside a job.

use std::fs;
use std::process::Command;

use slurm_argv::{Environment, Launcher, Sbatch, SrunOptions, time_limit_command};

use crate::*;

fn invocation(job: JobSpecBuilder, tools: &ToolEnv) -> Invocation {
    Sbatch::new(&job.build().unwrap()).invocation(tools)
}

/// Runs the call's script with these variables alone, and returns what it printed.
fn run(call: &Invocation, env: &[(&str, &str)]) -> String {
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, call.stdin()).unwrap();
    let mut shell = Command::new("/bin/sh");
    let output = shell.arg(script.path()).env_clear().envs(env.iter().copied()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn printing(variables: &str) -> JobSpecBuilder {
    let script = Script::command(["printenv"].into_iter().chain(variables.split(' ')));
    JobSpec::builder("job".parse().unwrap(), script.unwrap())
}

#[test]
fn no_argument_changes_in_a_remote_shell() {
    let job = job().comment("it's, b").constraint("a|b").chdir("/a b").stdout("/$x/*;\"\\");
    let call = invocation(job, &tools());
    let remote = format!("printf '%s\\n' {}", args(&call).join(" "));
    let printed = Command::new("sh").args(["-c", &remote]).output().unwrap().stdout;
    assert_eq!(String::from_utf8(printed).unwrap().lines().collect::<Vec<_>>(), args(&call));
}

#[test]
fn the_script_sets_the_variables_that_an_empty_environment_lacks() {
    let mut env = Environment::new();
    env.set("MODE", "it's, b").unwrap();
    let tools = tools().with("HOME", "/my home");
    let call = invocation(printing("MODE PATH SLURM_CONF HOME USER").environment(env), &tools);
    assert_eq!(
        run(&call, &[("PATH", "/remote"), ("SLURM_JOB_USER", "ada")]),
        "it's, b\n/usr/bin:/bin\n/etc/slurm.conf\n/my home\nada\n"
    );
}

#[test]
fn the_script_keeps_what_a_task_prolog_has_set() {
    let call = invocation(printing("PATH HOME"), &tools().with("HOME", "/home"));
    let site = [("PATH", "/site:/usr/bin:/bin"), ("HOME", "/scratch")];
    assert_eq!(run(&call, &site), "/site:/usr/bin:/bin\n/scratch\n");
}

#[test]
fn a_variable_of_the_tools_is_in_no_argument_and_no_script() {
    let tools = tools().with("SLURM_JWT", "hunter2").with("SITE_TICKET", "hunter2");
    let job = job().build().unwrap();
    for through_script in [false, true] {
        let call = Sbatch::new(&job).through_script(through_script).invocation(&tools);
        assert!(!format!("{call} {}", call.stdin().escape_ascii()).contains("hunter2"));
        assert_eq!(call.env().filter(|(_, value)| *value == "hunter2").count(), 2);
    }
}

#[test]
fn a_script_in_another_language_is_unchanged_and_gets_its_variables_from_sbatch() {
    let text = "#!/usr/bin/env node\nconsole.log(1)\n";
    let mut env = Environment::new();
    env.set("MODE", "a b").unwrap();
    let job = JobSpec::builder("job".parse().unwrap(), Script::new(text).unwrap());
    let call = invocation(job.comment("a b").environment(env), &tools());
    assert_eq!(call.stdin(), text.as_bytes());
    assert_has(&call, &["--comment=a b"]);
    assert!(call.env().any(|(name, value)| name == "MODE" && value == "a b"));
}

#[test]
fn extra_options_cannot_change_the_tasks_of_a_launcher() {
    for option in ["-N1", "--ntasks=9", "--mpi=pmi2", "--label", "--out=/x", "-m", "--exact"] {
        assert_eq!(SrunOptions::parse([option]).unwrap_err().code(), "reserved_option", "{option}");
    }
    for option in ["hostname", ":", "--", "--cpu-bind"] {
        assert_eq!(
            SrunOptions::parse([option]).unwrap_err().code(),
            "malformed_option",
            "{option}"
        );
    }
    // The last --cpu-bind counts, so the site's must follow ours.
    let extra = SrunOptions::parse(["--cpu-bind=cores"]).unwrap();
    let words = Launcher::new(count(1)).sharing_each_node(count(1)).extra(extra).words(["true"]);
    assert!(words.ends_with(&["--cpu-bind=cores", "--", "true"].map(Into::into)), "{words:?}");
}

#[test]
fn the_time_limit_is_printed_in_seconds_or_not_at_all() {
    for (shown, expected) in [
        ("0:00", Some("0")),
        ("8:00", Some("480")),
        ("1:08:09", Some("4089")),
        ("10-00:09:00", Some("864540")),
        ("UNLIMITED", Some("unlimited")),
        ("NOT_SET", None),
        ("5", None),
        ("", None),
        ("Welcome 1:00", None),
    ] {
        let [shell, option, code] = time_limit_command();
        let code = format!("squeue() {{ echo '{shown}   '; }}\n{code}");
        let output = Command::new(shell).args([option, &code]).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_eq!(output.status.success().then_some(printed.trim()), expected, "{shown}");
    }
}
