//! Each command gives what it gives on the login node.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::laptop::Laptop;
use crate::site::{Run, Site};

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn commands_print_the_same_and_exit_the_same_over_one_connection_each() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    site.write(".bashrc", "echo 'Welcome!'; echo 'quota: 91%' >&2; printf '\\033[0m{\\377'");
    let script = "echo out $RANK; echo last $RANK; echo err >&2";
    let good = laptop.submit("--nodes 2 --key good --name first", script);
    let bad = laptop.submit("--after good", "exit 3");
    laptop.assert_same(&format!("wait --json good {bad}")).exits(3);
    assert_eq!(laptop.assert_same("logs --rank 1 good").stdout, "out 1\nlast 1\n");
    for words in [
        "status --verbose".to_owned(),
        "status --json --verbose --phase failed".to_owned(),
        format!("status {good} run_0 --json"),
        format!("show {}", &good[4..10]),
        format!("show --json {bad}"),
        "logs --follow --stderr good".to_owned(),
        "logs --rank 0 --tail 1 good".to_owned(),
        "logs --rank 2 good".to_owned(),
        "show no/such".to_owned(),
        "cancel good".to_owned(),
        "exec good -- true".to_owned(),
        "submit --key good -- other".to_owned(),
        "submit --json --nodes 5 -- true".to_owned(),
        "run --chdir / --env UNSET -- true".to_owned(),
        "run --chdir / -- printenv RANK NONE".to_owned(),
        "profiles".to_owned(),
        "profiles --json".to_owned(),
        "init".to_owned(),
        "prune".to_owned(),
    ] {
        laptop.assert_same(&words);
    }
    let findings = laptop.call("doctor --dial --json").exits(0).json();
    assert_eq!(findings.last().unwrap()["check"], "dial");
    assert_eq!(laptop.call("prune --older-than 0s --json").exits(0).json().len(), 5);
    laptop.assert_nothing_left();
}

#[test]
#[ignore = "needs ssh and sshd"]
fn arguments_and_variables_stay_data_and_secrets_stay_off_command_lines() {
    let site = Site::here();
    site.configure("", "");
    let laptop = Laptop::of(&site);
    site.write(".bashrc", "export APP_THERE=1 ONLY_THERE=1");
    let words =
        [&b"$(touch pwned); `id` 'a\"b\\ *"[..], b"two\nlines", b"\xff\xfe", b"", b"--json"];
    let script = r#"printf '%s|' "$@" "$APP_A" "$APP_THERE" "$ONE" "$MY_TOKEN" > seen
        echo ready; until [ -e go ]; do sleep 0.1; done"#;
    let mut run = laptop.script("run --env APP_* --env ONE --secret MY_TOKEN", script);
    run.arg("sh").args(words.map(OsStr::from_bytes));
    run.envs([
        ("APP_A", "a b"),
        ("APP_SECRET", "x"),
        ("ONE", "$HOME"),
        ("MY_TOKEN", "hunter-9f2c"),
    ]);
    let running = run.started(1);
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let line = std::fs::read(process.path().join("cmdline")).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&line).contains("hunter-9f2c"));
    }
    site.write("go", "");
    let ran = running.ended().exits(0);
    assert!(ran.stderr.contains("withheld: APP_SECRET; --secret NAME"), "{}", ran.stderr);
    let expected = [&words.join(&b'|')[..], b"|a b||$HOME|hunter-9f2c|"].concat();
    assert_eq!(std::fs::read(site.path("seen")).unwrap(), expected);
    laptop.script("submit --json --env ONLY_THERE", "true").ran().fails(1, "env_unset");

    // A rerun reads the secret here again.
    let first = site.statuses()[0]["run"].as_str().unwrap().to_owned();
    laptop.call(&format!("rerun --json {first}")).fails(1, "env_unset");
    let again = laptop.command(&format!("rerun {first}")).env("MY_TOKEN", "new").ran().exits(0);
    laptop.call(&format!("wait {}", again.stdout)).exits(0);
    assert!(std::fs::read(site.path("seen")).unwrap().ends_with(b"|new|"));
    assert_eq!(Site::files_with(&site.path(""), "hunter-9f2c"), [""; 0]);
}

#[test]
#[ignore = "needs ssh and sshd"]
fn paths_name_the_other_host_and_a_broken_config_still_allows_a_cancel() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let other = format!("--data-dir {}", site.path("other").display());
    let run = laptop.submit(&other, "sleep 600");
    laptop.call(&format!("status --json {run}")).fails(1, "unknown_run");
    site.write("other/cluster.toml", "[profiles.p\n");
    laptop.assert_same(&format!("{other} submit --json -- true")).fails(1, "config_syntax");
    let cancelled = laptop.call(&format!("{other} cancel {run}")).exits(0);
    assert!(cancelled.stderr.starts_with("warning: "), "{}", cancelled.stderr);
    laptop.assert_same(&format!("{other} status"));
    laptop.assert_nothing_left();
}
