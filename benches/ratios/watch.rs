//! `watch.*`: what 10,000 watched runs cost, beside one blocking `wait`.
//!
//! Each side watches for 35 s with the default poll interval. Ours calls `watch` for each run in
//! turn, and has a waiting future for each. `watch.threads` is the most threads at any time,
//! `watch.startup` the lookups in the first 15 s, while runs are being added, and `watch.lookups`
//! those in the last 20 s. The lines hold counts and not times, and their ratio is the other side's
//! count over ours.
//!
//! Queueing so many real jobs would take minutes, so a fake scheduler submits the runs, and a
//! backend that finds every job pending stands in for Slurm.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use openai4s_cluster::run_supervisor::{
    Attempt, BackendError, JobRequest, JobState, Placement, Sighting, Step, Submission,
};
use openai4s_cluster::testing::FakeScheduler;
use openai4s_cluster::{Backend, Cancel, Cluster, Config, JobId, Phase, Request, RunId, Stream};

use crate::harness::{Bench, folder_on_disk, scaled};

const NAMES: [&str; 3] = ["watch.threads", "watch.startup", "watch.lookups"];
const RUNS: usize = 10_000;
const STARTUP: Duration = Duration::from_secs(15);
const WINDOW: Duration = Duration::from_secs(35);

pub fn run(bench: &Bench) {
    if !NAMES.iter().any(|name| bench.wants(name)) {
        return;
    }
    let folder = folder_on_disk();
    let config = Config::parse("[profiles.cpu]", "cluster.toml").unwrap();
    let builder = || Cluster::builder(&folder).config(config.clone());
    let submitter = builder().fake_scheduler(&FakeScheduler::new()).build().unwrap();
    let submit = |_| submitter.submit(&Request::new(["true"]), &Cancel::new()).unwrap().run;
    let runs: Vec<RunId> = (0..scaled(RUNS)).map(submit).collect();

    let cluster = || builder().backend(Arc::new(AllPending)).build().unwrap();
    let other = measure(&cluster(), |cluster, deadline| {
        let waited = cluster.runs().wait(&runs[0], deadline, &Cancel::new());
        assert_eq!(waited.unwrap_err().code(), "timed_out");
    });
    let ours = measure(&cluster(), |cluster, deadline| {
        let handles: Vec<_> = runs.iter().map(|run| cluster.watch(run).unwrap()).collect();
        let mut futures: Vec<_> = handles.iter().map(|handle| Box::pin(handle.ended())).collect();
        let mut context = Context::from_waker(Waker::noop());
        assert!(futures.iter_mut().all(|it| Pin::new(it).poll(&mut context).is_pending()));
        thread::sleep(deadline.saturating_duration_since(Instant::now()));
        // The reason is not in the journal, so it shows that the run has been looked up.
        assert!(handles.iter().all(|it| it.status().message.as_deref() == Some("Priority")));
        assert_eq!(cluster.metrics().runs[&Phase::Pending], runs.len() as u64);
    });
    for ((name, ours), other) in NAMES.into_iter().zip(ours).zip(other) {
        println!("{name}\t{ours}\t{other}\t{:.2}", other as f64 / ours as f64);
    }
}

/// Returns the most threads that `watch` added at any time, and its lookups during and after
/// the start-up.
fn measure(cluster: &Cluster, watch: impl FnOnce(&Cluster, Instant) + Send) -> [u64; 3] {
    let threads = || fs::read_dir("/proc/self/task").unwrap().count() as u64;
    let with_caller = threads() + 1;
    let (began, mut most, mut early_lookups) = (Instant::now(), with_caller, None);
    thread::scope(|scope| {
        let caller = scope.spawn(|| watch(cluster, began + WINDOW));
        while !caller.is_finished() {
            most = most.max(threads());
            if early_lookups.is_none() && began.elapsed() >= STARTUP {
                early_lookups = Some(cluster.metrics().lookups.calls);
            }
            thread::sleep(Duration::from_millis(10));
        }
    });
    // The next side must not count a thread that is still ending.
    thread::sleep(Duration::from_millis(200));
    let early_lookups = early_lookups.unwrap();
    [most - with_caller, early_lookups, cluster.metrics().lookups.calls - early_lookups]
}

#[derive(Debug)]
struct AllPending;

fn unsupported() -> BackendError {
    BackendError::new("unsupported", "this backend only looks jobs up")
}

impl Backend for AllPending {
    fn name(&self) -> &'static str {
        "slurm"
    }

    fn rank_variable(&self) -> &'static str {
        "SLURM_PROCID"
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        let pending = |job: &JobId| (job.clone(), JobState::Pending(Some("Priority".into())));
        attempts.iter().map(|it| Sighting::Jobs(it.jobs.iter().map(pending).collect())).collect()
    }

    fn describe(&self, _: &JobRequest<'_>) -> Result<String, BackendError> {
        Err(unsupported())
    }

    fn submit(&self, _: &JobRequest<'_>) -> Submission {
        Submission::Rejected(unsupported())
    }

    fn cancel(&self, _: &Attempt<'_>, _: &[JobId]) -> Result<(), BackendError> {
        Err(unsupported())
    }

    fn exec(
        &self,
        _: &Attempt<'_>,
        _: &Step<'_>,
        _: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        _: &Cancel,
    ) -> Result<u8, BackendError> {
        Err(unsupported())
    }

    fn landmark(&self, _: &Placement) -> Result<String, BackendError> {
        Err(unsupported())
    }

    fn nodes_are_this_host(&self, _: &Placement) -> Result<bool, BackendError> {
        Err(unsupported())
    }
}
