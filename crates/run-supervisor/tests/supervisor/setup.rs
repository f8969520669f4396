//! A supervisor in a temporary folder.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use run_supervisor::gang_run::{Plan, PlanBuilder};
use run_supervisor::{Cancel, Order, OrderBuilder, Placement, RunId, Status, Stream, Supervisor};
use tempfile::TempDir;

use crate::scheduler::Scheduler;

pub(crate) struct Setup {
    folder: TempDir,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) runs: Supervisor,
}

impl Setup {
    pub(crate) fn new() -> Self {
        let (folder, scheduler) = (tempfile::tempdir().unwrap(), Arc::<Scheduler>::default());
        let runs = Supervisor::builder(folder.path().join("state"), folder.path().join("work"))
            .backend(scheduler.clone())
            .poll_interval(Duration::from_millis(500));
        Self { runs: runs.build().unwrap(), folder, scheduler }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn plan(&self, script: &str) -> PlanBuilder {
        Plan::builder(["sh", "-c", script]).chdir(&self.folder).envs([("PATH", "/usr/bin:/bin")])
    }

    pub(crate) fn local(&self, script: &str) -> OrderBuilder {
        Order::builder("p", Placement::local(), self.plan(script).build().unwrap())
    }

    pub(crate) fn scheduled(plan: PlanBuilder) -> OrderBuilder {
        Order::builder("p", Placement::new("test", ().into()), plan.build().unwrap())
    }

    pub(crate) fn submit(&self, order: OrderBuilder) -> RunId {
        self.runs.submit(&order.build().unwrap(), &Cancel::new()).unwrap().run
    }

    /// Submits runs whose jobs stay in the queue.
    pub(crate) fn held(&self, count: usize) -> Vec<RunId> {
        self.scheduler.queue().holds_jobs = true;
        (0..count).map(|_| self.submit(Self::scheduled(self.plan("true")))).collect()
    }

    pub(crate) fn wait(&self, run: &RunId) -> Status {
        self.runs.wait(run, Instant::now() + Duration::from_secs(120), &Cancel::new()).unwrap()
    }

    pub(crate) fn stdout(&self, run: &RunId) -> String {
        let mut bytes = Vec::new();
        self.runs.follow_logs(run, Stream::Stdout, &Cancel::new(), &mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::sleep(Duration::from_millis(20));
    }
}
