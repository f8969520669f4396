//! Consensus between two `gloo-group` processes over loopback TCP, in the compatible mode.
//!
//! - `gloo.vote`: a vote, against `dist.all_gather` of 16 bytes between two PyTorch processes.
//! - `gloo.limit`: the same vote, against a 16-byte message and its echo between two processes, on
//!   blocking sockets with `TCP_NODELAY`.
//! - `gloo.records`: a gather of records that fill their 65,540-byte frames, from serialising to
//!   decoding, against `dist.all_gather` of as many bytes.
//!
//! Each turn times a run of operations, back to back, on rank 0. Our side checks every result.
//! PyTorch's checks the last of each turn, outside the timing, and has `OMP_NUM_THREADS=1` as under
//! torchrun. `.ci/install-torch` installs it.

use std::env;
use std::io::{BufRead, BufReader, Read, Write, stdin};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use gloo_group::Group;
use gloo_group::gloo_frame::{AllGather, Capacity, Consensus};

use crate::harness::{Bench, per_operation, torch_python};

/// Makes this program rank 1. It holds the store's port and the port to echo to.
const PEER: &str = "GLOO_BENCH_PEER";
const TURNS: usize = 11;

pub fn run(bench: &Bench) {
    if let Ok(ports) = env::var(PEER) {
        return follow(&ports);
    }
    if !["gloo.vote", "gloo.limit", "gloo.records"].iter().any(|name| bench.wants(name)) {
        return;
    }
    let ours = std::cell::RefCell::new(Pair::start());
    let time = |work, count| ours.borrow_mut().time(work, count);
    let mut torch = None;
    let mut against_torch = |name, work, count, bytes| match torch_python() {
        _ if !bench.wants(name) => {}
        None => bench.skip(name),
        Some(python) => {
            let torch = torch.get_or_insert_with(|| Torch::start(&python));
            bench.compare(name, TURNS, || time(work, count), || torch.time(bytes, 500));
        }
    };
    against_torch("gloo.vote", "vote", 5000, 16);
    if bench.wants("gloo.limit") {
        bench.compare("gloo.limit", TURNS, || time("vote", 5000), || time("echo", 5000));
    }
    against_torch("gloo.records", "records", 500, Capacity::MAX.frame_len());
}

/// One of our two processes.
struct Rank {
    consensus: Consensus<Group>,
    echo: TcpStream,
}

impl Rank {
    fn new(group: Group, echo: TcpStream) -> Self {
        echo.set_nodelay(true).unwrap();
        Self { consensus: Consensus::compatible(group).unwrap(), echo }
    }

    fn time(&mut self, work: &str, count: usize) -> f64 {
        let rank = self.consensus.group().rank();
        let texts = ["a", "b"].map(|letter| letter.repeat(Capacity::MAX.get() - 2));
        let records = texts.each_ref().map(|text| format!("\"{text}\"").into_bytes());
        // Both ranks start together.
        assert!(self.consensus.vote(0, true).unwrap().is_unanimous());
        per_operation(count, || {
            for turn in 0..count {
                match work {
                    "vote" => {
                        let tally = self.consensus.vote(turn as u64, rank == 0 || turn % 2 == 0);
                        assert_eq!(tally.unwrap().is_unanimous(), turn % 2 == 0);
                    }
                    "records" => {
                        let gathered = self.consensus.gather_records(&texts[rank], Capacity::MAX);
                        assert!(gathered.unwrap() == records);
                    }
                    _ => self.round_trip(rank, (turn as u128).to_ne_bytes()),
                }
            }
        })
    }

    fn round_trip(&mut self, rank: usize, message: [u8; 16]) {
        let mut received = [0; 16];
        if rank == 0 {
            self.echo.write_all(&message).unwrap();
        }
        self.echo.read_exact(&mut received).unwrap();
        if rank == 1 {
            self.echo.write_all(&received).unwrap();
        }
        assert_eq!(received, message);
    }
}

fn follow(ports: &str) {
    let (store, echo) = ports.split_once(' ').unwrap();
    let group = Group::builder(1, 2, "127.0.0.1", store.parse().unwrap()).join().unwrap();
    let mut rank = Rank::new(group, TcpStream::connect(format!("127.0.0.1:{echo}")).unwrap());
    for order in stdin().lines().map(Result::unwrap) {
        let (work, count) = order.split_once(' ').unwrap();
        rank.time(work, count.parse().unwrap());
    }
}

/// A process that takes orders on its standard input, and ends when that closes.
struct Follower(Child);

impl Follower {
    fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    }

    fn order(&mut self, work: impl std::fmt::Display, count: usize) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{work} {count}").unwrap();
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

struct Pair {
    rank: Rank,
    peer: Follower,
}

impl Pair {
    fn start() -> Self {
        let port = |listener: &TcpListener| listener.local_addr().unwrap().port();
        let echo = TcpListener::bind("127.0.0.1:0").unwrap();
        let store = port(&TcpListener::bind("127.0.0.1:0").unwrap());
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg("gloo.peer").env(PEER, format!("{store} {}", port(&echo)));
        let peer = Follower::start(&mut command);
        let group = Group::builder(0, 2, "127.0.0.1", store).join().unwrap();
        Self { rank: Rank::new(group, echo.accept().unwrap().0), peer }
    }

    fn time(&mut self, work: &str, count: usize) -> f64 {
        self.peer.order(work, count);
        self.rank.time(work, count)
    }
}

struct Torch {
    ranks: [Follower; 2],
    _folder: tempfile::TempDir,
}

impl Torch {
    fn start(python: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ranks = ["0", "1"].map(|rank| {
            let mut command = Command::new(python);
            command.args(["-c", include_str!("gloo.py"), rank]).arg(folder.path().join("store"));
            Follower::start(command.env("GLOO_SOCKET_IFNAME", "lo").env("OMP_NUM_THREADS", "1"))
        });
        Self { ranks, _folder: folder }
    }

    fn time(&mut self, bytes: usize, count: usize) -> f64 {
        self.ranks.iter_mut().for_each(|rank| rank.order(bytes, count));
        let [seconds, _] = self.ranks.each_mut().map(|rank| {
            let mut line = String::new();
            BufReader::new(rank.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
            line.trim().parse().expect("a PyTorch rank failed")
        });
        seconds
    }
}
