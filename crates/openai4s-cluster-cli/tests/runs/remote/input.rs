//! `--stdin` and `--tty` from another host.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use super::laptop::Laptop;
use crate::input::use_shell;
use crate::site::{Run, Site};

#[test]
#[ignore = "needs Slurm and sshd, from .ci/install-debian"]
fn run_and_exec_get_the_clients_input_and_terminal() {
    let site = Site::on_slurm();
    let laptop = Laptop::of(&site);
    let run = laptop.submit("--nodes 2", "sleep 600");
    site.await_phase("active");
    let data = Vec::from_iter((0..5_000_000_u32).map(|n| (n % 251) as u8));
    laptop.write("data", &data);
    laptop.write("code/file", "");
    for command in ["run --snapshot code".to_owned(), format!("exec {run} --node 1")] {
        let mut cat = laptop.command(&format!("{command} -i -- cat"));
        let output = cat.stdin(File::open(laptop.path("data")).unwrap()).output().unwrap();
        assert!(output.status.success() && output.stdout == data, "{command}");
        use_shell(&laptop.command(&format!("{command} -it -- env PS1=ready> bash --norc")));
    }
    laptop.assert_same(&format!("exec {run} --node 1 -- printenv SLURMD_NODENAME")).exits(0);
    laptop.assert_same("run -i --restarts 1 --json -- cat").fails(125, "input_not_repeatable");
    laptop.call(&format!("cancel {run}")).exits(0);
    laptop.assert_nothing_left();
}

#[test]
#[ignore = "needs ssh and sshd"]
fn a_cut_does_not_look_like_the_end_of_the_input() {
    let site = Site::here();
    let laptop = Laptop::of(&site);
    let mut run = laptop.script("run -i", "echo up; cat > received && touch complete");
    let mut running = run.stdin(Stdio::piped()).started(1);
    let mut stdin = running.child.stdin.take().unwrap();
    stdin.write_all(b"half").unwrap();
    slurm_lab::eventually("it arrives", || (site.read("received") == "half").then_some(()));
    laptop.sshd.cut_now();
    running.ended().exits(125);
    assert!(!site.path("complete").exists());
}
