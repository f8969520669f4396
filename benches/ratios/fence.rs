//! The replay fence, with its shipped defaults, in a folder on disk.
//!
//! Each credential has an allocation of its own. That is the fence's worst case: every issue needs
//! a sync, and no two nonces share an entry.
//!
//! - `fence.single`: one thread parses and consumes credentials. The other side writes 88 bytes,
//!   as we do, into space that is already allocated, and calls `fdatasync`.
//! - `fence.burst`: 64 threads do so, one credential a call. The other side is the same.
//! - `fence.munge`: 64 threads each issue, serialise, parse and consume. The other side is
//!   `remunge -d -T 64`, timed by itself, against a private `munged` with Debian's defaults.
//! - `fence.scale`: as `fence.burst`, where the sync hides least, on a fence that always holds
//!   1,000,000 spent credentials. The fence remembers each for 25 hours, so in each hour of the
//!   benchmark's clock 40,000 are consumed and 40,000 expire. A turn lasts from one rewrite of the log
//!   through the next. The other side consumes one hour's credentials on a new fence.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use bootstrap_cred::{Authority, Claims, Credential, FolderStorage};
use tempfile::TempDir;

use crate::harness::{Bench, folder_on_disk, per_operation, scaled};

const ROUNDS: usize = 21;
const THREADS: usize = 64;
const SINGLE: usize = 1_000;
const BURST: usize = 200 * THREADS;
const LIVE: usize = 1_000_000;
/// The fence remembers a credential for a day after the hour in which it expires.
const HOURS_REMEMBERED: usize = 25;
const HOUR: u64 = 3600;
const TTL: Duration = Duration::from_secs(HOUR);

pub fn run(bench: &Bench) {
    if bench.wants("fence.single") {
        bench.compare("fence.single", ROUNDS, || Fence::new().consume(SINGLE, 1), bare_sync);
    }
    if bench.wants("fence.burst") {
        bench.compare("fence.burst", ROUNDS, || Fence::new().consume(BURST, THREADS), bare_sync);
    }
    if bench.wants("fence.munge") {
        match Munge::start() {
            Some(munge) => {
                let ours = || Fence::new().issue_and_consume();
                bench.compare("fence.munge", ROUNDS, ours, || munge.encode_and_decode());
            }
            None => bench.skip("fence.munge"),
        }
    }
    if bench.wants("fence.scale") {
        let (full, hourly) = (FullFence::new(), scaled(LIVE) / HOURS_REMEMBERED);
        for _ in 0..HOURS_REMEMBERED {
            let credentials = full.start_next_hour(hourly);
            assert!(full.fence.authority.consume_all(&credentials).iter().all(Result::is_ok));
        }
        let empty = || Fence::new().consume(hourly, THREADS);
        bench.compare("fence.scale", 7, || full.consume_through_a_rewrite(hourly), empty);
    }
}

/// A fence whose clock the benchmark moves.
struct FullFence {
    fence: Fence,
    seconds: Arc<AtomicU64>,
}

impl FullFence {
    fn new() -> Self {
        let (folder, seconds) = (folder_on_disk(), Arc::new(AtomicU64::new(500_000 * HOUR)));
        let shared = seconds.clone();
        let clock = move || UNIX_EPOCH + Duration::from_secs(shared.load(Ordering::Relaxed));
        let storage = FolderStorage::new(folder.path()).unwrap();
        let authority = Authority::builder(storage).clock(clock).build().unwrap();
        Self { fence: Fence { authority, allocations: AtomicU64::new(0), folder }, seconds }
    }

    /// Issues credentials in the last second of an hour, so that the expiry is left to their consumer.
    fn start_next_hour(&self, count: usize) -> Vec<Credential> {
        self.seconds.fetch_add(HOUR - 1, Ordering::Relaxed);
        let credentials = self.fence.issue(count);
        self.seconds.fetch_add(1, Ordering::Relaxed);
        credentials
    }

    fn consume_through_a_rewrite(&self, hourly: usize) -> f64 {
        let log = || fs::metadata(self.fence.folder.path().join("fence.log")).unwrap().ino();
        let (before, mut hours) = (log(), Vec::new());
        while log() == before {
            let credentials = self.start_next_hour(hourly);
            assert_eq!(log(), before, "the rewrite came outside the timing");
            hours.push(self.fence.time_consuming(&credentials, THREADS));
        }
        hours.iter().sum::<f64>() / hours.len() as f64
    }
}

struct Fence {
    authority: Authority,
    allocations: AtomicU64,
    folder: TempDir,
}

impl Fence {
    fn new() -> Self {
        let folder = folder_on_disk();
        let authority = Authority::open(folder.path()).unwrap();
        Self { authority, allocations: AtomicU64::new(0), folder }
    }

    fn fresh_claims(&self) -> Claims {
        let number = self.allocations.fetch_add(1, Ordering::Relaxed);
        Claims::new(format!("alloc_{number:012x}").parse().unwrap(), 0, 0)
    }

    fn issue(&self, count: usize) -> Vec<Credential> {
        let claims: Vec<_> = (0..count).map(|_| self.fresh_claims()).collect();
        self.authority.issue_all(&claims, TTL).unwrap()
    }

    fn admit(&self, json: &str) {
        let credential = Credential::parse(json.as_bytes()).unwrap();
        assert_eq!(&self.authority.consume(&credential).unwrap(), credential.claims());
    }

    fn consume(&self, count: usize, threads: usize) -> f64 {
        self.time_consuming(&self.issue(count), threads)
    }

    fn time_consuming(&self, credentials: &[Credential], threads: usize) -> f64 {
        let lines: Vec<_> = credentials.iter().map(Credential::to_json).collect();
        let seconds = in_threads(lines.len(), threads, |index| self.admit(&lines[index]));
        for again in self.authority.consume_all(credentials) {
            assert_eq!(again.unwrap_err().code(), "replayed");
        }
        seconds
    }

    fn issue_and_consume(&self) -> f64 {
        in_threads(BURST, THREADS, |_| {
            self.admit(&self.authority.issue(&self.fresh_claims(), TTL).unwrap().to_json());
        })
    }
}

fn in_threads(count: usize, threads: usize, operation: impl Fn(usize) + Sync) -> f64 {
    per_operation(count, || {
        thread::scope(|scope| {
            for first in 0..threads {
                let operation = &operation;
                scope.spawn(move || (first..count).step_by(threads).for_each(operation));
            }
        });
    })
}

fn bare_sync() -> f64 {
    let folder = folder_on_disk();
    let mut file = File::create(folder.path().join("log")).unwrap();
    file.write_all(&vec![0; 88 * SINGLE]).unwrap();
    file.sync_all().unwrap();
    let seconds = per_operation(SINGLE, || {
        for index in 0..SINGLE as u64 {
            file.write_all_at(&[1; 88], 88 * index).unwrap();
            file.sync_data().unwrap();
        }
    });
    assert_eq!(fs::read(folder.path().join("log")).unwrap(), vec![1; 88 * SINGLE]);
    seconds
}

/// A `munged` of our own, with its own key and socket.
struct Munge {
    daemon: Child,
    socket: PathBuf,
    _folder: TempDir,
}

impl Munge {
    fn start() -> Option<Self> {
        Command::new("remunge").arg("--version").output().ok()?;
        // Not under `target`: a socket's path must be short.
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("key"), [7; 128]).unwrap();
        fs::set_permissions(path("key"), Permissions::from_mode(0o600)).unwrap();
        let files =
            [("socket", "socket"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed")];
        let options = files.map(|(option, name)| format!("--{option}={}", path(name).display()));
        // A user's PATH may lack /usr/sbin.
        let daemon = ["munged", "/usr/sbin/munged"].into_iter().find_map(|program| {
            let mut command = Command::new(program);
            command.args(["--foreground", "--force"]).args(&options).stderr(Stdio::null());
            command.spawn().ok()
        })?;
        let (socket, pid) = (path("socket"), path("pid"));
        let munge = Self { daemon, socket, _folder: folder };
        let deadline = Instant::now() + Duration::from_secs(30);
        while !(munge.socket.exists() && pid.exists()) {
            assert!(Instant::now() < deadline, "munged did not start");
            thread::sleep(Duration::from_millis(10));
        }
        Some(munge)
    }

    fn encode_and_decode(&self) -> f64 {
        let output = Command::new("remunge")
            .args(["--quiet", "-d", "-T", &THREADS.to_string(), "-N", &BURST.to_string(), "-S"])
            .arg(&self.socket)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        1.0 / String::from_utf8(output.stdout).unwrap().trim().parse::<f64>().unwrap()
    }
}

impl Drop for Munge {
    fn drop(&mut self) {
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}
