//! Rust ranks among real PyTorch ranks, each test in a network namespace with only loopback.
#![cfg(test)]

mod namespace;
mod sandbox;

use std::io::Read;
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{fs, thread};

use gloo_group::Group;
use gloo_group::gloo_frame::AllGather;

use sandbox::{PORT, Sandbox};

const RANK_PY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/torch/rank.py");
const STORE_PY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/torch/store.py");

fn assert_ok(output: &Output, ranks: impl IntoIterator<Item = usize>) {
    let stdout = String::from_utf8_lossy(&output.stdout);
    let all_ok = ranks.into_iter().all(|rank| stdout.contains(&format!("rank {rank}: ok")));
    assert!(
        output.status.success() && all_ok,
        "{stdout}{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Runs the hundred rounds. In `layout`, `r` is the Rust example and `p` is PyTorch.
fn hundred_rounds(sandbox: &Sandbox, layout: &str, variables: &[(&str, &str)]) {
    let start = |kind, command: &dyn Fn() -> Command| -> Vec<_> {
        let start_rank = |(rank, _)| {
            let mut command = command();
            sandbox::as_rank(&mut command, rank, layout.len()).envs(variables.iter().copied());
            (rank, command.stdout(Stdio::piped()).spawn().unwrap())
        };
        layout.match_indices(kind).map(start_rank).collect()
    };
    eprintln!("layout {layout}");
    let mut ranks = start('p', &|| sandbox.python(&[RANK_PY]));
    // On a busy machine, importing PyTorch takes longer than the example waits.
    for (_, process) in &mut ranks {
        process.stdout.as_mut().unwrap().read_exact(&mut [0; "joining\n".len()]).unwrap();
    }
    ranks.extend(start('r', &|| Command::new(&sandbox.example)));
    for (rank, process) in ranks.into_iter().rev() {
        assert_ok(&process.wait_with_output().unwrap(), [rank]);
    }
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn one_rust_rank_can_be_first_in_the_middle_or_last() {
    sandbox::enter(|sandbox| {
        for layout in ["rp", "pr", "rpp", "prp", "ppr", "pppprppp"] {
            hundred_rounds(sandbox, layout, &[]);
        }
    });
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn several_rust_ranks_can_be_in_a_group_of_any_size() {
    sandbox::enter(|sandbox| {
        for layout in ["rpr", "prrp", "rprpr", "rrpprr", "prrrrpr", "rrprrprr", "rrrrrrrr"] {
            hundred_rounds(sandbox, layout, &[]);
        }
    });
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn the_master_may_be_a_name_or_a_wildcard() {
    sandbox::enter(|sandbox| {
        for (layout, master) in [("rp", "localhost"), ("pr", "localhost"), ("rp", "0.0.0.0")] {
            hundred_rounds(sandbox, layout, &[("MASTER_ADDR", master)]);
        }
        hundred_rounds(sandbox, "rrr", &[("MASTER_ADDR", "::1")]);
    });
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn a_pytorch_rank_0_is_not_blamed_for_waiting_for_a_missing_rank() {
    sandbox::enter(|sandbox| {
        let mut command = sandbox.python(&[RANK_PY]);
        let mut master = sandbox::as_rank(&mut command, 0, 3).spawn().unwrap();
        while TcpStream::connect(("127.0.0.1", PORT)).is_err() {
            assert_eq!(master.try_wait().unwrap(), None);
            thread::sleep(Duration::from_millis(50));
        }
        let builder = Group::builder(1, 3, "127.0.0.1", PORT).timeout(Duration::from_secs(3));
        let error = builder.join().unwrap_err();
        assert_eq!((error.code(), error.ranks().as_slice()), ("join_timeout", &[2][..]));
        master.kill().unwrap();
        master.wait().unwrap();
    });
}

/// Runs a shell script on three ranks under torchrun. In it, `rust` and `torch` become a rank.
fn torchrun(sandbox: &Sandbox, options: &[&str], script: &str) {
    let prelude = r#"rust() { exec "$RUST"; }; torch() { exec "$PYTHON" "$SCRIPT"; }; "#;
    let mut command = sandbox.python(&["-m", "torch.distributed.run", "--nproc-per-node=3"]);
    command.args(options).args(["--no-python", "sh", "-c", &format!("{prelude}{script}")]);
    command.env("RUST", &sandbox.example).env("PYTHON", &sandbox.python).env("SCRIPT", RANK_PY);
    assert_ok(&command.output().unwrap(), 0..3);
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn rust_ranks_work_under_torchrun() {
    sandbox::enter(|sandbox| {
        torchrun(sandbox, &[], r#"case $RANK in 1) torch;; *) rust;; esac"#);
        let standalone = ["--standalone", "--local-addr=127.0.0.1"];
        torchrun(sandbox, &standalone, r#"case $RANK in 0) torch;; *) rust;; esac"#);
    });
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn rust_ranks_ignore_the_cards_of_an_attempt_that_torchrun_restarted() {
    sandbox::enter(|sandbox| {
        // The first attempt fails after its rounds. In the second, rank 2 is late.
        let script = r#"case $TORCHELASTIC_RESTART_COUNT$RANK in
            0?) "$RUST" >/dev/null; exit 1;; 12) sleep 1; rust;; *) rust;; esac"#;
        torchrun(sandbox, &["--max-restarts=1"], script);
    });
}

/// Runs a PyTorch rank 1, and gives `test` the Rust rank 0 of their group.
fn with_torch_rank(sandbox: &Sandbox, arguments: &[&str], test: impl FnOnce(&mut Group)) -> Output {
    let mut command = sandbox.python(arguments);
    sandbox::as_rank(&mut command, 1, 2);
    let process = thread::spawn(move || command.output().unwrap());
    let builder = Group::builder(0, 2, "127.0.0.1", PORT);
    let mut group = builder.join().unwrap();
    test(&mut group);
    process.join().unwrap()
}

fn program(body: &str) -> String {
    let imports = "import os, torch, torch.distributed as dist";
    format!(
        "{imports}\ndist.init_process_group('gloo')\n{body}\nprint('rank 1: ok', flush=True)\nos._exit(0)"
    )
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn our_store_answers_pytorchs_client_as_its_own_does() {
    sandbox::enter(|sandbox| assert_ok(&with_torch_rank(sandbox, &[STORE_PY], |_| {}), [1]));
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn pytorch_may_have_several_all_gathers_of_any_length_under_way() {
    let lengths = [1, 0, 3, 9_000_001].repeat(5);
    let body = format!(
        "jobs = []
for n in {lengths:?}:
    out = [torch.zeros(n, dtype=torch.uint8) for _ in range(2)]
    own = torch.full((n,), 7, dtype=torch.uint8)
    jobs.append((out, dist.all_gather(out, own, async_op=True)))
for out, job in jobs:
    job.wait()
    assert (out[0] == 5).all() and (out[1] == 7).all()"
    );
    sandbox::enter(|sandbox| {
        let output = with_torch_rank(sandbox, &["-c", &program(&body)], |group| {
            for &len in &lengths {
                let mut gathered = vec![0; 2 * len];
                group.all_gather(&vec![5; len], &mut gathered).unwrap();
                assert!(gathered == [vec![5; len], vec![7; len]].concat());
            }
        });
        assert_ok(&output, [1]);
    });
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn a_pytorch_rank_that_dies_or_does_something_else_is_named() {
    let short = "dist.all_gather([torch.zeros(1), torch.zeros(1)], torch.zeros(1))";
    sandbox::enter(|sandbox| {
        for (body, code) in [
            ("import time; time.sleep(1); os._exit(1)", "peer_lost"),
            ("dist.barrier()", "collective_mismatch"),
            (short, "length_mismatch"),
        ] {
            let output = with_torch_rank(sandbox, &["-c", &program(body)], |group| {
                let error = group.all_gather(&[0; 16], &mut [0; 32]).unwrap_err();
                assert_eq!((error.code(), error.ranks().as_slice()), (code, &[1][..]));
            });
            // PyTorch gets an exception. Had it been sent too much, it would have aborted.
            assert_eq!(output.status.code(), Some(1), "{output:?}");
        }
    });
}

#[test]
#[ignore = "needs PyTorch (.ci/install-torch) and network namespaces"]
fn every_rank_names_a_pytorch_rank_that_freezes_in_the_middle_of_a_round() {
    const LEN: usize = 8 << 20;
    let body = format!(
        "import signal, time
out = [torch.zeros({LEN}, dtype=torch.uint8) for _ in range(5)]
dist.all_gather([torch.zeros(1) for _ in out], torch.zeros(1))
job = dist.all_gather(out, torch.zeros_like(out[0]), async_op=True)
time.sleep(0.05)
os.kill(os.getpid(), signal.SIGSTOP)"
    );
    sandbox::enter(|sandbox| {
        let mut command = sandbox.python(&["-c", &program(&body)]);
        let mut frozen = sandbox::as_rank(&mut command, 1, 5).spawn().unwrap();
        let state = format!("/proc/{}/status", frozen.id());
        let rust_rank = |rank| {
            let mut group = Group::builder(rank, 5, "127.0.0.1", PORT).join().unwrap();
            group.all_gather(&[0; 4], &mut [0; 20]).unwrap();
            // The last rank is late, so that the round cannot end before the freeze.
            while rank == 4 && !fs::read_to_string(&state).unwrap().contains("(stopped)") {
                thread::sleep(Duration::from_millis(10));
            }
            group.set_timeout(Duration::from_secs(10));
            // A rank whose blocks had all passed the frozen one finishes this round, but no other.
            let mut round = || group.all_gather(&vec![0; LEN], &mut vec![0; 5 * LEN]);
            let error = round().and_then(|()| round()).unwrap_err();
            assert!(error.to_string().contains("rank 1"), "rank {rank}: {error}");
        };
        thread::scope(|scope| _ = [0, 2, 3, 4].map(|rank| scope.spawn(move || rust_rank(rank))));
        frozen.kill().unwrap();
        frozen.wait().unwrap();
    });
}
