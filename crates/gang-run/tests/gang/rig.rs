//! A gate, its credentials and a launcher, in a folder of their own.

use std::cell::{Cell, RefCell};
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use bootstrap_cred::{AllocationId, Authority, Claims};
use gang_run::{Event, Gang, GangBuilder, Outcome, Output, Plan, PlanBuilder, Procs};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{from_value, json};
use tempfile::TempDir;
use worker_gate::{Fingerprint, Gate};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);
pub(crate) const EPOCH: u64 = 7;

pub(crate) fn deadline() -> Instant {
    Instant::now() + TIMEOUT
}

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = deadline();
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain");
        thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub(crate) fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub(crate) fn children(pid: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = tasks.flat_map(|t| fs::read_to_string(t.path().join("children"))).collect();
    lists.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

/// Sends `SIGTERM` to a tree of processes, children first, as a scheduler may.
pub(crate) fn terminate_tree(root: u32) {
    let mut tree = vec![root];
    for index in 0.. {
        let Some(&parent) = tree.get(index) else { break };
        tree.extend(children(parent));
    }
    let pids: Vec<String> = tree.iter().rev().map(u32::to_string).collect();
    Command::new("sh").args(["-c", "kill $@", "sh"]).args(pids).output().unwrap();
}

pub(crate) fn procs(count: u32) -> Procs {
    Procs::Count(count.try_into().unwrap())
}

pub(crate) fn failed(rank: u32, exit_code: u8, signal: Option<u8>) -> Outcome {
    let fields =
        json!({ "outcome": "rank_failed", "rank": rank, "exit_code": exit_code, "signal": signal });
    from_value(fields).unwrap()
}

pub(crate) fn lost(nodes: &[u32]) -> Outcome {
    from_value(json!({ "outcome": "worker_lost", "nodes": nodes })).unwrap()
}

pub(crate) fn terminated(nodes: &[u32]) -> Outcome {
    from_value(json!({ "outcome": "terminated", "nodes": nodes })).unwrap()
}

pub(crate) fn missing(nodes: &[u32]) -> Outcome {
    from_value(json!({ "outcome": "gang_timeout", "missing": nodes })).unwrap()
}

/// A sink that tests can read.
#[derive(Clone, Default)]
pub(crate) struct Capture(pub(crate) Arc<Mutex<Vec<u8>>>);

impl Capture {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    pub(crate) fn sorted_lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.text().lines().map(String::from).collect();
        lines.sort();
        lines
    }
}

impl Write for Capture {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Rig {
    folder: TempDir,
    pub(crate) nodes: u32,
    pub(crate) grace: Duration,
    pub(crate) address: SocketAddr,
    /// The port that workers are told to dial.
    pub(crate) port: Cell<u16>,
    pub(crate) authority: Arc<Authority>,
    pub(crate) stdout: Capture,
    pub(crate) stderr: Capture,
    pub(crate) fingerprint: Fingerprint,
    gate: RefCell<Option<Gate>>,
    workers: RefCell<Vec<Child>>,
}

impl Rig {
    pub(crate) fn new(nodes: u32) -> Self {
        Self::on(Ipv4Addr::LOCALHOST.into(), nodes, TIMEOUT)
    }

    pub(crate) fn with_grace(nodes: u32, grace: Duration) -> Self {
        Self::on(Ipv4Addr::LOCALHOST.into(), nodes, grace)
    }

    pub(crate) fn on(host: IpAddr, nodes: u32, grace: Duration) -> Self {
        let authority = Arc::new(Authority::in_memory());
        let gate =
            Gate::builder(authority.clone(), Self::allocation(), EPOCH, nodes.try_into().unwrap());
        let gate = gate.listen_on(host).build().unwrap();
        let rig = Self {
            folder: tempfile::tempdir().unwrap(),
            nodes,
            grace,
            address: gate.local_addr(),
            port: gate.local_addr().port().into(),
            authority,
            stdout: Capture::default(),
            stderr: Capture::default(),
            fingerprint: gate.fingerprint(),
            gate: RefCell::new(Some(gate)),
            workers: RefCell::default(),
        };
        (0..nodes).for_each(|node| drop(rig.write_credential(node)));
        rig
    }

    pub(crate) fn allocation() -> AllocationId {
        "run".parse().unwrap()
    }

    pub(crate) fn write_credential(&self, node: u32) -> PathBuf {
        let claims = Claims::new(Self::allocation(), EPOCH, node);
        let credential = self.authority.issue(&claims, Duration::from_secs(3600)).unwrap();
        credential.write_to(self.folder()).unwrap()
    }

    pub(crate) fn write_ticket(&self, gang: &Gang) {
        let ticket = gang.ticket(self.folder(), "OPENAI4S_WORKER_NODE");
        ticket.port(self.port.get()).write_to(self.path("ticket")).unwrap();
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub(crate) fn plan(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> PlanBuilder {
        Plan::builder(words).chdir(self.folder())
    }

    pub(crate) fn sh(&self, script: &str) -> PlanBuilder {
        self.plan(["sh", "-c", script])
    }

    pub(crate) fn gang(&self, plan: PlanBuilder) -> GangBuilder {
        let output = Output::new(self.stdout.clone(), self.stderr.clone());
        let gate = self.gate.take().unwrap();
        Gang::builder(gate, plan.build().unwrap()).grace(self.grace).output(output)
    }

    /// A worker that is started through the `wrapper` command, if there is one.
    pub(crate) fn worker_in(&self, wrapper: &[&str], node: u32) -> Command {
        let mut words: Vec<OsString> = wrapper.iter().map(Into::into).collect();
        words.push(std::env::current_exe().unwrap().into());
        words.extend(gang_run::worker_args(self.path("ticket")));
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin")
            .env("OPENAI4S_WORKER_NODE", node.to_string())
            .stdin(Stdio::null())
            .stderr(fs::File::options().create(true).append(true).open(self.path("log")).unwrap());
        command
    }

    pub(crate) fn worker(&self, node: u32) -> Command {
        self.worker_in(&[], node)
    }

    pub(crate) fn spawn(&self, worker: &mut Command) {
        self.workers.borrow_mut().push(worker.spawn().unwrap());
    }

    pub(crate) fn start(&self, gang: GangBuilder) -> Gang {
        let gang = gang.start().unwrap();
        self.write_ticket(&gang);
        gang
    }

    pub(crate) fn launch(&self, gang: GangBuilder) -> Gang {
        let gang = self.start(gang);
        (0..self.nodes).for_each(|node| self.spawn(&mut self.worker(node)));
        gang
    }

    /// The outer process of the worker that was started in this place.
    pub(crate) fn guard(&self, index: usize) -> u32 {
        self.workers.borrow()[index].id()
    }

    pub(crate) fn exit_code(&self, index: usize) -> Option<i32> {
        let worker = &mut self.workers.borrow_mut()[index];
        wait_until(|| worker.try_wait().unwrap().is_some());
        worker.wait().unwrap().code()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub(crate) fn wait_for_lines(&self, count: usize) {
        wait_until(|| self.stdout.text().matches('\n').count() >= count);
    }

    /// Waits for the outcome, and sees every worker exit 0 once it is dismissed.
    pub(crate) fn finish(&self, gang: &Gang) -> Outcome {
        let outcome = outcome_of(gang);
        gang.dismiss(deadline());
        let count = self.workers.borrow().len();
        (0..count).for_each(|index| assert_eq!(self.exit_code(index), Some(0), "{}", self.log()));
        outcome
    }

    pub(crate) fn run(&self, plan: PlanBuilder) -> Outcome {
        self.finish(&self.launch(self.gang(plan)))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for worker in self.workers.get_mut() {
            let _ = worker.kill();
            let _ = worker.wait();
        }
    }
}

/// The events up to and including the first that `last` accepts.
pub(crate) fn events_until(gang: &Gang, last: impl Fn(&Event) -> bool) -> Vec<Event> {
    let (deadline, mut events) = (deadline(), Vec::new());
    while !events.last().is_some_and(&last) {
        assert!(!matches!(events.last(), Some(Event::Ended(_))), "ended early: {events:?}");
        events.push(gang.next_event(deadline).unwrap_or_else(|| panic!("stuck after {events:?}")));
    }
    events
}

pub(crate) fn outcome_of(gang: &Gang) -> Outcome {
    match events_until(gang, |event| matches!(event, Event::Ended(_))).pop() {
        Some(Event::Ended(outcome)) => outcome,
        other => panic!("{other:?}"),
    }
}
