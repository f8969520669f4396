//! The shared file system shows each fault that it is meant to imitate.
#![cfg(test)]

use std::fs;
use std::time::Duration;

use slurm_lab::Host::{Compute, Login1, Login2};
use slurm_lab::{Host, Hosts, Lab, SharedFs, eventually};

/// A cache that never expires during a test, however slow the machine is.
const LONG_CACHE: SharedFs = SharedFs { cache: Duration::from_secs(3600), hard_links: true };

/// Runs a script in the shared folder, and returns its output and errors. In the script,
/// `on2 COMMAND` runs a command on the second login host.
fn sh(hosts: &Hosts, host: Host, script: &str) -> String {
    let script = format!("exec 2>&1; on2() {{ ../on/login2 \"$@\"; }}\n{script}");
    let mut command = hosts.command(host, "sh");
    command.args(["-c", &script]).current_dir(hosts.shared_folder()).env("LC_ALL", "C");
    String::from_utf8(command.output().unwrap().stdout).unwrap().trim().to_owned()
}

#[test]
#[ignore = "needs root and FUSE"]
fn each_host_has_its_own_name_and_boot_id() {
    let hosts = Hosts::start(LONG_CACHE);
    assert_eq!(sh(&hosts, Login1, "uname -n; on2 uname -n"), "login1\nlogin2");
    assert!(sh(&hosts, Compute, "getent hosts login2").starts_with("127.0.0.1"));
    let boot_id = |host| sh(&hosts, host, "cat /proc/sys/kernel/random/boot_id");
    assert_ne!(boot_id(Login1), boot_id(Login2));
}

#[test]
#[ignore = "needs root and FUSE"]
fn a_lock_excludes_only_processes_of_the_same_host() {
    let hosts = Hosts::start(LONG_CACHE);
    let flock =
        "exec 3>lock; flock 3; flock -n lock true; echo $?; on2 flock -n lock true; echo $?";
    assert_eq!(sh(&hosts, Login1, flock), "1\n0");

    let fcntl = "
import fcntl, subprocess, sys
lock = 'import fcntl; fcntl.lockf(file := open(\"lock\", \"w\"), fcntl.LOCK_EX | fcntl.LOCK_NB)'
exec(lock)
for host in 'login1', 'login2':
    print(subprocess.call(['../on/' + host, sys.executable, '-c', lock], stderr=subprocess.DEVNULL))";
    assert_eq!(sh(&hosts, Login1, &format!("python3 - <<'END'{fcntl}\nEND")), "1\n0");
}

#[test]
#[ignore = "needs root and FUSE"]
fn a_missing_name_stays_missing_until_its_directory_is_listed() {
    let hosts = Hosts::start(LONG_CACHE);
    let script = "probe() { test -e new && echo found || echo missing; }
        probe; on2 touch new; probe; cat new; ls; probe";
    let expected = "missing\nmissing\ncat: new: No such file or directory\nnew\nfound";
    assert_eq!(sh(&hosts, Login1, script), expected);
}

#[test]
#[ignore = "needs root and FUSE"]
fn the_server_refuses_to_make_a_name_twice_whatever_a_host_has_cached() {
    let hosts = Hosts::start(LONG_CACHE);
    let script = "echo first >one; echo second >two; test -e claim; on2 ln one claim
        link two claim 2>/dev/null; echo $?; cat claim";
    assert_eq!(sh(&hosts, Login1, script), "1\nfirst");
}

#[test]
#[ignore = "needs root and FUSE"]
fn a_size_stays_cached_until_the_file_is_opened_again() {
    let hosts = Hosts::start(LONG_CACHE);
    let script = "echo one >log; exec 3<log; on2 sh -c 'echo two >>log'
        stat -c %s log; cat <&3; echo reopened; : <log; stat -c %s log; cat <&3";
    assert_eq!(sh(&hosts, Login1, script), "4\none\nreopened\n8\ntwo");
}

#[test]
#[ignore = "needs root and FUSE"]
fn cached_names_and_sizes_expire() {
    let hosts = Hosts::start(SharedFs { cache: Duration::from_millis(500), ..LONG_CACHE });
    sh(&hosts, Login1, ": >log; stat log new; on2 sh -c 'echo 1 >log; echo 22 >new'");
    eventually("login1 sees both changes", || {
        (sh(&hosts, Login1, "stat -c %s log new") == "2\n3").then_some(())
    });
}

#[test]
#[ignore = "needs root and FUSE"]
fn an_open_file_is_stale_only_if_another_host_replaced_it() {
    let hosts = Hosts::start(LONG_CACHE);
    let replace = |prefix: &str| {
        let script = format!("echo old >a; echo new >b; exec 3<a; {prefix} mv b a; cat - a <&3");
        sh(&hosts, Login1, &script)
    };
    assert_eq!(replace(""), "old\nnew");
    assert_eq!(replace("on2"), "cat: -: Stale file handle\nnew");
}

#[test]
#[ignore = "needs root and FUSE"]
fn hard_links_can_be_taken_away() {
    let hosts = Hosts::start(SharedFs { hard_links: false, ..LONG_CACHE });
    assert!(sh(&hosts, Login1, "touch a; ln a b").ends_with("Operation not permitted"));
    assert_eq!(sh(&hosts, Login1, "mv a b; ls"), "b");
}

#[test]
#[ignore = "needs root and FUSE"]
fn ordinary_file_operations_work() {
    let hosts = Hosts::start(LONG_CACHE);
    let script = "umask 077; mkdir -p a/b; cd a; seq 500 | xargs touch; ls | wc -l; stat -c %a 1 b
        cp /bin/echo echo; ln -s echo link; ./link runs; cd ..; on2 a/link runs
        rm -r a; ls";
    assert_eq!(sh(&hosts, Login1, script), "501\n600\n700\nruns\nruns");
}

#[test]
#[ignore = "needs Slurm, root and FUSE"]
fn jobs_see_the_shared_folder_through_the_mount_of_the_compute_host() {
    let lab = Lab::with_hosts("", LONG_CACHE);
    let hosts = lab.hosts();
    sh(hosts, Compute, "test -e input");
    let script = "echo hello >input
        sbatch --quiet --output=/dev/null --wrap='test -e input; found=$?; ls; { echo $found; cat input; } >output'";
    assert_eq!(sh(hosts, Login1, script), "");
    let output = eventually("the job has printed two lines", || {
        let output = fs::read_to_string(hosts.shared_folder().join("output")).ok()?;
        (output.lines().count() == 2).then_some(output)
    });
    assert_eq!(output, "1\nhello\n");
}
