//! Logins that fail, and installing the program.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};
use slurm_lab::eventually;

use super::laptop::Laptop;
use crate::pty::Pty;
use crate::site::{PROGRAM, Run, Site};

#[test]
#[ignore = "needs ssh and sshd"]
fn each_failure_to_connect_has_its_code_and_a_remedy() {
    let site = Site::here();
    let laptop = Laptop::without_program(&site);
    let fails = |variable: &str, value: &str, code: &str, remedy: &str| {
        let accepted = laptop.sshd.accepted();
        let message = laptop.command("--json status").env(variable, value).ran().fails(1, code);
        assert!(message.contains(remedy), "{message}");
        assert!(laptop.sshd.accepted() <= accepted + 1, "{code} was tried again");
    };
    let program = "OPENAI4S_REMOTE_PROGRAM";
    fails(program, "", "remote_program_missing", "init --remote HOST --install");
    fails(program, "/no/such; touch pwned", "remote_program_missing", "/no/such; touch pwned");
    let newer = r#"echo '{"type":"hello","protocol":2,"version":"9.0.0","more":1}'; cat"#;
    let newer = laptop.write_script("newer", newer);
    fails(program, newer.to_str().unwrap(), "version_mismatch", "release 9.0.0 with protocol 2");
    let older =
        laptop.write_script("older", "echo \"error: unrecognized subcommand '$1'\" >&2; exit 2");
    fails(program, older.to_str().unwrap(), "version_mismatch", "--install");
    fails("OPENAI4S_SSH", "no-such-ssh -v", "ssh_missing", "OPENAI4S_SSH");
    fails("OPENAI4S_SSH", "ssh -o PubkeyAuthentication=no", "login_failed", "`ssh login true`");
    fails("OPENAI4S_SSH", "ssh -o HostKeyAlias=other", "login_failed", "Host key");
    // This end of a connection holds a port on which nothing listens.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = format!("ssh -p {}", holder.local_addr().unwrap().port());
    fails("OPENAI4S_SSH", &closed, "host_unreachable", "Connection refused");

    let accepted = laptop.sshd.accepted();
    laptop.call("--json --remote=-oProxyCommand=x status").fails(2, "invalid_host");
    laptop.call("--json --remote login parse sacct").fails(2, "usage");
    assert_eq!(laptop.sshd.accepted(), accepted);
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_jump_host_a_prompt_and_a_shared_connection_work() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let status = |ssh: &str| {
        let mut command = laptop.command("status");
        command.env("OPENAI4S_SSH", ssh);
        command
    };
    status("ssh -J jump").ran().exits(0);
    assert_eq!(laptop.sshd.accepted(), 2);

    // ssh asks for a key's passphrase on the terminal.
    let mut keygen = Command::new("ssh-keygen");
    keygen
        .args(["-p", "-a", "1", "-N", "open sesame", "-f"])
        .arg(laptop.path("keys/user"))
        .ran()
        .exits(0);
    let shared = "ssh -o BatchMode=no -o ControlMaster=auto -o ControlPersist=60 -S socket";
    let mut terminal = Pty::start(&status(shared));
    terminal.expect("passphrase").send("open sesame\n").expect("there are no runs");
    assert_eq!(terminal.exit_code(), Some(0));
    status(shared).ran().exits(0);
    assert_eq!(laptop.sshd.accepted(), 3);
}

#[test]
#[ignore = "needs ssh, sshd and root"]
fn a_second_factor_is_asked_for_on_the_terminal_once_for_each_command() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    laptop
        .sshd
        .require_code(&laptop.write_script("check", "read -rd '' code; [[ $code == 4711 ]]"));
    let message = laptop.call("--json status").fails(1, "login_failed");
    assert!(message.contains("keyboard-interactive"), "{message}");

    let mut run = laptop.script("run", "echo ran");
    let mut terminal = Pty::start(run.env("OPENAI4S_SSH", "ssh -o BatchMode=no"));
    terminal.expect("Password").send("1234\n").expect("Password").send("4711\n").expect("ran");
    assert_eq!((terminal.exit_code(), laptop.sshd.accepted()), (Some(0), 2));
}

#[test]
#[ignore = "needs ssh and sshd"]
fn ctrl_c_during_a_login_leaves_no_ssh_behind() {
    let site = Site::here();
    let laptop = Laptop::without_program(&site);
    let pid_file = site.path("pid");
    let script =
        format!("echo $$ > {0}.new; /bin/mv {0}.new {0}; exec /bin/sleep 600", pid_file.display());
    laptop.write_script("bin/ssh", &script);
    let running = laptop.command("status").started(0);
    site.await_file("pid");
    kill_process_group(Pid::from_child(&running.child), Signal::INT).unwrap();
    assert_eq!(running.ended().code, None);
    let process = format!("/proc/{}", site.read("pid").trim());
    eventually("ssh has gone", || (!fs::exists(&process).unwrap()).then_some(()));
}

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn one_command_installs_the_program_and_writes_the_profiles() {
    let site = Site::on_slurm();
    fs::remove_file(site.path("data/cluster.toml")).unwrap();
    let laptop = Laptop::without_program(&site);
    let installed = site.path(".local/bin/openai4s-cluster");

    let mut header = fs::read("/bin/true").unwrap()[..64].to_vec();
    laptop.write("damaged", &header);
    laptop.call("--json init --install-from damaged").fails(1, "no_suitable_build");
    header[18] = 22;
    laptop.write("mainframe", &header);
    let message = laptop.call("--json init --install-from mainframe").fails(1, "no_suitable_build");
    assert!(message.contains("Linux s390x") && message.contains("cargo install"), "{message}");
    assert_eq!(fs::read_dir(installed.parent().unwrap()).unwrap().count(), 0);

    let accepted = laptop.sshd.accepted();
    laptop.call("init --install").exits(0);
    assert_eq!(laptop.sshd.accepted(), accepted + 1);
    assert_eq!(fs::metadata(&installed).unwrap().len(), fs::metadata(PROGRAM).unwrap().len());
    let profiles = site.read("data/cluster.toml");
    assert!(profiles.contains("partition"), "{profiles}");
    laptop.assert_same("profiles").exits(0);

    // An upgrade keeps the profiles, even ones that were edited.
    site.configure("", "");
    assert!(laptop.call("init --install").exits(0).stdout.contains("kept"));
    assert_eq!(laptop.script("run", "echo $SLURM_JOB_NUM_NODES").ran().exits(0).stdout, "1\n");
}
