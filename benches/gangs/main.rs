//! `cargo bench --bench gangs [-- WORKERS...]` starts and stops gangs of 1,024 and 4,096 workers on
//! this machine, and prints one line of figures for each.
//!
//! The workers are the real ones: separate processes that spend a credential from a fence on disk,
//! connect over TLS, vote, and start one rank each. A shell launches them all at once, as srun would,
//! so this process does only a controller's work.
//! Each gang gets a new controller process, for its own peak of memory.
//!
//! | Column | Meaning |
//! |---|---|
//! | `connect` | From the launch until every worker has been admitted |
//! | `start` | From the launch until a line from every rank has been read |
//! | `stop` | From `Gang::stop` until every worker has exited |
//! | `cpu_start`, `cpu_stop` | The controller's CPU time during `start` and `stop` |
//! | `cpu_idle` | Its share of a core while the ranks sleep |
//! | `memory`, `threads` | Its peak resident size, and its threads while the ranks run |
//! | `reconnects` | Connections that were lost. Any at all means that the machine was overloaded |
#![allow(clippy::expect_used, clippy::unwrap_used, reason = "a failure ends the run")]
#![allow(clippy::print_stdout, reason = "this is a program")]

use std::io::Read;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use gang_run::bootstrap_cred::{AllocationId, Authority, Claims};
use gang_run::worker_gate::Gate;
use gang_run::{Event, Gang, Outcome, Output, Plan, Stream};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

const CONTROLLER: &str = "--controller";
const TIMEOUT: Duration = Duration::from_secs(600);
const IDLE_TIME: Duration = Duration::from_secs(5);
/// The processes and threads of one worker and its rank.
const TASKS_PER_WORKER: u64 = 7;
const SPARE_TASKS: u64 = 2000;

fn main() -> ExitCode {
    if let Some(code) = gang_run::worker_entry() {
        return code;
    }
    let args: Vec<String> = env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [role, workers] = &args[..]
        && role == CONTROLLER
    {
        measure(workers.parse().expect("a number of workers"));
        return ExitCode::SUCCESS;
    }
    println!(
        "workers\tconnect\tstart\tstop\tcpu_start\tcpu_stop\tcpu_idle\tmemory\tthreads\treconnects"
    );
    for workers in if args.is_empty() { vec!["1024".into(), "4096".into()] } else { args } {
        let status =
            Command::new(env::current_exe().unwrap()).args([CONTROLLER, &workers]).status();
        assert!(status.unwrap().success());
    }
    ExitCode::SUCCESS
}

fn measure(workers: u32) {
    check_free_process_ids(workers);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (sender, lines) = mpsc::channel();
    let output = Output::from_fn(move |stream, bytes| {
        assert_eq!(stream, Stream::Stdout, "{}", String::from_utf8_lossy(bytes));
        sender.send(bytes.iter().filter(|&&byte| byte == b'\n').count()).map_err(io::Error::other)
    });
    let gang = open_gang(workers, folder.path(), output);

    let mut launcher = prepare_launch(workers, folder.path());
    let starting = Stopwatch::start();
    drop(launcher.stdin.take());
    let mut reconnects = 0;
    // A machine that is short of CPU can leave a worker silent for so long that it has to reconnect.
    let mut next_event = || loop {
        match gang.next_event(Instant::now() + TIMEOUT).expect("the gang is stuck") {
            Event::Reconnected { .. } => reconnects += 1,
            Event::Disconnected { .. } => {}
            event => break event,
        }
    };
    for _ in 0..workers {
        let event = next_event();
        assert!(matches!(event, Event::Admitted { .. }), "{event:?}");
    }
    let (connect, _) = starting.elapsed();
    let event = next_event();
    assert!(matches!(event, Event::Started { .. }), "{event:?}");
    let mut started = 0;
    while started < workers as usize {
        started += lines.recv_timeout(TIMEOUT).unwrap();
    }
    let (start, cpu_start) = starting.elapsed();

    let idling = Stopwatch::start();
    thread::sleep(IDLE_TIME);
    let (idle, cpu_idle) = idling.elapsed();
    let threads = own_status("Threads:");

    let stopping = Stopwatch::start();
    gang.stop();
    assert_eq!(next_event(), Event::Ended(Outcome::Stopped));
    gang.dismiss(Instant::now() + TIMEOUT);
    assert!(launcher.wait().unwrap().success());
    let (stop, cpu_stop) = stopping.elapsed();
    let ranks = gang.progress().ranks;
    assert_eq!(ranks.iter().filter(|rank| rank.exit_code == Some(143)).count(), workers as usize);

    println!(
        "{workers}\t{connect:.2?}\t{start:.2?}\t{stop:.2?}\t{cpu_start:.0?}\t{cpu_stop:.0?}\t{:.1}%\t{:.1} MiB\t{threads}\t{reconnects}",
        100.0 * cpu_idle.div_duration_f64(idle),
        own_status("VmHWM:") as f64 / 1024.0,
    );
}

/// Starts the controller, and writes the ticket and the credentials into `folder`.
fn open_gang(workers: u32, folder: &Path, output: Output) -> Gang {
    let authority = Arc::new(Authority::open(folder.join("state")).unwrap());
    let allocation: AllocationId = "bench".parse().unwrap();
    let claims = (0..workers).map(|rank| Claims::new(allocation.clone(), 0, rank));
    for credential in authority.issue_all(claims, TIMEOUT).unwrap() {
        credential.write_to(folder).unwrap();
    }
    let gate =
        Gate::builder(authority, allocation, 0, workers.try_into().unwrap()).build().unwrap();
    let plan = Plan::builder(["/bin/sh", "-c", "echo started; exec /bin/sleep 3600"]);
    let gang = Gang::builder(gate, plan.build().unwrap())
        .gang_timeout(TIMEOUT)
        .output(output)
        .start()
        .unwrap();
    gang.ticket(folder, "NODE").write_to(folder.join("ticket")).unwrap();
    gang
}

/// Returns a shell that has forked once for each worker. They all start when its stdin is closed.
fn prepare_launch(workers: u32, folder: &Path) -> Child {
    let script = r#"
        exec 3<&0
        for node in $(seq 0 "$0"); do (read -r line <&3; NODE=$node exec "$@" 3<&-) & done
        echo; wait"#;
    let mut shell = Command::new("/bin/sh")
        .args(["-c", script, &(workers - 1).to_string()])
        .arg(env::current_exe().unwrap())
        .args(gang_run::worker_args(folder.join("ticket")))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    shell
}

/// Refuses a gang that would leave the machine's other programs unable to start a thread.
fn check_free_process_ids(workers: u32) {
    let limit: u64 =
        fs::read_to_string("/proc/sys/kernel/pid_max").unwrap().trim().parse().unwrap();
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    let used: u64 = load.split(['/', ' ']).nth(4).unwrap().parse().unwrap();
    let needed = used + u64::from(workers) * TASKS_PER_WORKER + SPARE_TASKS;
    assert!(needed <= limit, "{workers} workers need a kernel.pid_max of {needed}");
}

fn own_status(name: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    value.split_whitespace().next().unwrap().parse().unwrap()
}

struct Stopwatch(Instant, Duration);

impl Stopwatch {
    fn start() -> Self {
        let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
        let micros = (usage.user_time() + usage.system_time()).num_microseconds();
        Self(Instant::now(), Duration::from_micros(micros.unsigned_abs()))
    }

    /// Returns the time that has passed, and the CPU time that this process has used.
    fn elapsed(&self) -> (Duration, Duration) {
        let now = Self::start();
        (now.0 - self.0, now.1 - self.1)
    }
}
