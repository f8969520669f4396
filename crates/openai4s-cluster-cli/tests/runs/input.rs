//! Standard input and terminals, for `run` and `exec`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use slurm_lab::eventually;

use crate::pty::Pty;
use crate::site::{Run, Site};

on_both![
    binary_input_arrives_whole_with_its_end,
    run_and_exec_are_real_shells,
    the_terminal_is_restored_and_the_shell_ended_however_we_end,
];

const SHELL: &str = "-- env PS1=ready> bash --norc";

/// Calls `test` with the words that start a command in a new run, and then in an active one.
fn with_run_and_exec(site: &Site<'_>, test: impl Fn(&str)) {
    test("run");
    let run = site.submit("", "touch started; exec sleep 600");
    site.await_file("started");
    test(&format!("exec {run}"));
    site.call(&format!("cancel {run}")).exits(0);
    eventually("nothing is left", || site.processes().is_empty().then_some(()));
}

fn binary_input_arrives_whole_with_its_end(site: &Site<'_>) {
    let mut data = Vec::new();
    File::open("/dev/urandom").unwrap().take(20_000_000).read_to_end(&mut data).unwrap();
    site.write("blob", &data);
    let blob = || File::open(site.path("blob")).unwrap();
    with_run_and_exec(site, |start| {
        let script = "test ! -t 1 && cat; exit 7";
        let output = site.script(&format!("{start} -i"), script).stdin(blob()).output().unwrap();
        assert_eq!(output.status.code(), Some(7), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.stdout == data, "{start}: {} bytes came back", output.stdout.len());
        assert_eq!(site.script(start, "wc -c").stdin(blob()).ran().exits(0).stdout, "0\n");

        // An answer comes at once although it ends no line, and the input need not ever end.
        let mut command = site.script(&format!("{start} --stdin"), "head -c 4; head -c 1");
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, mut answer) = (child.stdin.take().unwrap(), [0; 4]);
        stdin.write_all(b"ping").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut answer).unwrap();
        while stdin.write_all(&[0; 1 << 16]).is_ok() {}
        assert_eq!((&answer, child.wait().unwrap().code()), (b"ping", Some(0)));
    });
}

/// What a user does in a shell. No expected text stands in what is typed, which is echoed.
pub(crate) fn use_shell(command: &Command) {
    let mut pty = Pty::start(command);
    pty.expect("ready>").send("echo $TERM $(stty size </dev/tty)\r").expect("vt220 31 97\r\n");
    let await_resize = "until [ \"$(stty size)\" != '31 97' ]; do sleep .1; done; stty size";
    pty.send(&format!("echo $((6*7)); {await_resize}\r")).expect("42\r\n");
    pty.resize(50, 132).expect("50 132\r\n");
    let sleep = "sh -c 'echo $((7*8)); exec sleep 600'\r";
    pty.send(sleep).expect("56\r\n").send("\x03").expect("ready>");
    pty.send("echo code $?\r").expect("code 130");
    pty.send(sleep).expect("56\r\n").send("\x1a").expect("Stopped").expect("ready>");
    pty.send("kill -9 %1; wait; sleep .1\r").expect("ready>").send("exit 9\r");
    assert_eq!(pty.exit_code(), Some(9));
    assert!(pty.is_restored());
}

fn run_and_exec_are_real_shells(site: &Site<'_>) {
    with_run_and_exec(site, |start| use_shell(&site.command(&format!("{start} -it {SHELL}"))));
}

#[test]
#[ignore = "needs Slurm"]
fn srun_with_a_terminal_behaves_the_same() {
    use_shell(&Site::on_slurm().tool("srun", &format!("--mem=100 --pty {SHELL}")));
}

fn the_terminal_is_restored_and_the_shell_ended_however_we_end(site: &Site<'_>) {
    // The shell ignores SIGTERM, and no test could wait for this grace.
    site.configure("controller_grace_s = 4", "grace_s = 600");
    with_run_and_exec(site, |start| {
        for (signal, code) in [(Signal::TERM, Some(143)), (Signal::KILL, None)] {
            let mut pty = Pty::start(&site.command(&format!("{start} -it {SHELL}")));
            assert!(!pty.expect("ready>").is_restored());
            assert_eq!(pty.signal(signal).exit_code(), code);
            eventually("the terminal is restored", || pty.is_restored().then_some(()));
            let has_shell = || site.processes().iter().any(|line| line.starts_with("bash --norc"));
            eventually("the shell has ended", || (!has_shell()).then_some(()));
        }
    });
}

#[test]
fn only_rank_0_gets_the_input_and_the_terminal() {
    let site = Site::here();
    site.write("lines", "a\nb\n");
    let mut count = site.script("run -i --nodes 2 --procs-per-node 2", "wc -l");
    let counted = count.stdin(File::open(site.path("lines")).unwrap()).ran().exits(0);
    assert_eq!(counted.sorted_lines(), ["[0] 2", "[1] 0", "[2] 0", "[3] 0"]);

    let script = "if [ -t 0 ]; then printf 'name? '; read a; echo hello $a; \
                  else until [ -e shown ]; do sleep .1; done; echo out; \
                  until [ -e seen ]; do sleep .1; done; echo err >&2; fi";
    let mut pty = Pty::start(&site.script("run -it --nodes 2", script));
    pty.expect("name? ");
    site.write("shown", "");
    pty.expect("\r\n[1] out\r\n");
    site.write("seen", "");
    pty.expect("[1] err\r\n").send("you\r").expect("\nhello you\r\n");
    assert_eq!(pty.exit_code(), Some(0));
}

#[test]
fn a_terminal_works_in_a_pipeline_and_loses_no_output() {
    let site = Site::here();
    site.write("typed", "echo $((6*7))\n");
    with_run_and_exec(&site, |start| {
        let script = "test -t 0 && test -t 2 && cat && cat && stty size && seq 20000 >&2";
        let lines: String = (1..=20000).map(|number| format!("{number}\r\n")).collect();
        let printed = site.script(&format!("{start} -t"), script).ran().exits(0).stdout;
        assert!(printed == format!("24 80\r\n{lines}"), "{start}: {} bytes", printed.len());

        let mut shell = site.command(&format!("{start} -it {SHELL}"));
        let typed = File::open(site.path("typed")).unwrap();
        assert!(shell.stdin(typed).ran().exits(0).stdout.contains("42\r\n"));
        assert!(site.call(&format!("{start} -t missing")).exits(127).stdout.contains("cannot run"));
    });
}

#[test]
fn without_stdin_ctrl_c_stops_the_run_and_a_terminal_outlasts_a_restart() {
    let site = Site::here();
    let script = "echo start $TORCHELASTIC_RESTART_COUNT $TERM $(stty size); \
                  [ $TORCHELASTIC_RESTART_COUNT = 1 ] && sleep 600";
    let mut pty = Pty::start(&site.script("run -t --restarts 1 --env TERM=ansi", script));
    assert!(pty.expect("start 0 ansi 31 97").expect("start 1 ansi 31 97").is_restored());
    assert_eq!(pty.send("\x03").exit_code(), Some(130));
}

#[test]
fn input_that_cannot_be_read_or_repeated_is_an_error() {
    let site = Site::here();
    for option in ["--retries", "--resumes", "--restarts"] {
        site.call(&format!("run --json -i {option} 1 -- cat")).fails(125, "input_not_repeatable");
    }
    with_run_and_exec(&site, |start| {
        let mut command = site.script(&format!("{start} --json -i"), "cat && touch complete");
        command.stdin(File::open("/").unwrap()).ran().fails(125, "input_unreadable");
        assert!(!site.path("complete").exists());
    });
}

#[test]
#[ignore = "needs Slurm"]
fn exec_runs_on_the_chosen_node() {
    let site = Site::on_slurm();
    let run = site
        .submit("--nodes 3", "echo $SLURMD_NODENAME >tmp$RANK; mv tmp$RANK node$RANK; sleep 600");
    for (option, node) in [("", 0), ("--node 1", 1), ("--node 2 -i", 2)] {
        site.await_file(&format!("node{node}"));
        let name = site.call(&format!("exec {run} {option} -- printenv SLURMD_NODENAME")).exits(0);
        assert_eq!(name.stdout, site.read(&format!("node{node}")));
    }
    site.call(&format!("exec --json {run} --node 3 -- true")).fails(125, "invalid_request");
    site.call(&format!("cancel {run}")).exits(0);
}
