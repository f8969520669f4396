//! A cluster on a fake scheduler, and ways to drive futures.

use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use openai4s_cluster::testing::FakeScheduler;
use openai4s_cluster::{Cluster, ClusterBuilder, Config, Request, RunHandle, RunId};
use tempfile::TempDir;

pub(crate) struct Fixture {
    pub(crate) cluster: Cluster,
    pub(crate) fake: FakeScheduler,
    pub(crate) folder: TempDir,
}

impl Fixture {
    pub(crate) fn new() -> Self {
        let (fake, folder) = (FakeScheduler::new(), tempfile::tempdir().unwrap());
        Self { cluster: builder(&folder).fake_scheduler(&fake).build().unwrap(), fake, folder }
    }

    /// Returns what another process would build on the same folder.
    pub(crate) fn another_cluster(&self) -> Cluster {
        builder(&self.folder).fake_scheduler(&self.fake).build().unwrap()
    }

    pub(crate) fn submit(&self, request: &Request) -> RunId {
        block_on(self.cluster.submit_async(request)).unwrap().run
    }

    pub(crate) fn watch(&self, request: &Request) -> (RunId, RunHandle) {
        let run = self.submit(request);
        (run.clone(), self.cluster.watch(&run).unwrap())
    }

    pub(crate) fn entry(&self, run: &RunId) -> PathBuf {
        let state = Cluster::state_folder(&self.folder);
        let mut folders = vec![state];
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.ends_with(run.as_str()) {
                    return path;
                }
            }
        }
        panic!("{run} has no entry")
    }
}

/// The profile is for Slurm, whose tools are not on the `PATH`.
pub(crate) fn builder(folder: &TempDir) -> ClusterBuilder {
    let profiles = "[profiles.gpu]\ngpus = 1\nmax_gpus = 4\nmax_nodes = 4";
    let config = Config::parse(profiles, "cluster.toml").unwrap();
    Cluster::builder(folder).config(config).variables([("PATH", "/nonexistent")])
}

pub(crate) fn request() -> Request {
    Request::new(["train"]).chdir("/")
}

pub(crate) fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Runs a future on tokio's current-thread runtime, and fails the test if it hangs.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(seconds(60), future).await }).unwrap()
}

pub(crate) fn poll_once<T>(future: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}
