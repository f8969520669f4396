//! Builds an order, and checks it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::ops::RangeInclusive;
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bounded_command::Cancel;
use gang_run::{Input, Plan, Secrets};
use task_sweep::Sweep;

use super::checks::{check_limits, check_secrets, check_sweep};
use super::{Order, SnapshotSource};
use crate::backend::Placement;
use crate::error::{At, Error};
use crate::id::{Key, RunId, RunName};
use crate::model::spec::{DEFAULT_STOP_GRACE, GangSpec, StoredSpec, default_unschedulable_after};
use crate::store::resource_limits;
use crate::store::system::own_umask;

/// Builds an [`Order`].
#[must_use]
pub struct OrderBuilder {
    order: Order,
    caller: Vec<(OsString, OsString)>,
    default_env: Vec<(OsString, OsString)>,
    key_details: BTreeMap<String, String>,
    /// For a rerun of a run that had secrets, the names that were recorded.
    needed_secrets: Option<Vec<String>>,
}

impl Order {
    /// Creates a builder for an order of one node with no time limit. `profile` is only a label.
    pub fn builder(profile: impl Into<String>, placement: Placement, plan: Plan) -> OrderBuilder {
        let gang = GangSpec {
            plan,
            nodes: NonZeroU32::MIN,
            time_limit: None,
            warn_before: None,
            gang_timeout: Duration::from_secs(300),
            controller_grace: Duration::from_secs(120),
            ports: 0..=0,
            has_secrets: false,
            umask: own_umask(),
            stop_grace: Some(DEFAULT_STOP_GRACE),
            max_time_limit: None,
            resource_limits: resource_limits::current(),
            resumes: 0,
            restarts: 0,
            hang_timeout: None,
        };
        let (profile, identity) = (profile.into(), String::new());
        let spec = StoredSpec {
            profile,
            placement: placement.into(),
            gang,
            retries: 0,
            key: None,
            identity,
            after: None,
            also_after: Vec::new(),
            name: None,
            withheld_env: Vec::new(),
            unschedulable_after: default_unschedulable_after(),
            snapshot: None,
            secret_names: Vec::new(),
            worker_program: None,
            node_cpus: None,
            node_memory_mb: None,
            wrapper_words: 0,
        };
        OrderBuilder::from_spec(spec)
    }
}

impl OrderBuilder {
    pub(crate) fn from_spec(spec: StoredSpec) -> Self {
        let needed_secrets = spec.gang.has_secrets.then(|| spec.secret_names.clone());
        let order = Order {
            program: spec.worker_program.clone(),
            spec,
            secrets: Arc::default(),
            listen: None,
            advertise: None,
            kill: Cancel::new(),
            input: None,
            sweep: None,
            snapshot: SnapshotSource::default(),
        };
        let (caller, default_env, key_details) = Default::default();
        Self { order, caller, default_env, key_details, needed_secrets }
    }

    /// Sets the number of nodes, up to 4,096. Each gets one worker.
    pub fn nodes(mut self, count: NonZeroU32) -> Self {
        self.order.spec.gang.nodes = count;
        self
    }

    /// Ends the run this long after its job started. If the site changes the job's limit, the run
    /// follows that limit instead.
    pub fn time_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.order.spec.gang.time_limit = limit.into();
        self
    }

    /// Sends the ranks `SIGUSR1` this long before the time limit.
    pub fn warn_before(mut self, lead: impl Into<Option<Duration>>) -> Self {
        self.order.spec.gang.warn_before = lead.into();
        self
    }

    /// Sets how long after the job's start all workers must have connected. The default is 300 s.
    pub fn gang_timeout(mut self, timeout: Duration) -> Self {
        self.order.spec.gang.gang_timeout = timeout;
        self
    }

    /// Sets how long a worker goes on without its controller. The default is 120 s.
    pub fn controller_grace(mut self, grace: Duration) -> Self {
        self.order.spec.gang.controller_grace = grace;
        self
    }

    /// Allows this many new attempts, up to 1,000, after a preemption or a node's failure.
    pub fn retries(mut self, retries: u32) -> Self {
        self.order.spec.retries = retries;
        self
    }

    /// Allows this many new attempts, up to 1,000, after the time limit, a failure that follows its
    /// warning, exit code 75, or a requeue that the command asked for.
    pub fn resumes(mut self, resumes: u32) -> Self {
        self.order.spec.gang.resumes = resumes;
        self
    }

    /// Starts all the ranks again in the same allocation, up to this many times, after a rank's
    /// failure or a hang. The limit is 1,000.
    pub fn restarts(mut self, restarts: u32) -> Self {
        self.order.spec.gang.restarts = restarts;
        self
    }

    /// Treats the ranks as hung once none has printed anything, or touched the file named in
    /// `OPENAI4S_HEARTBEAT`, for this long. It must be above zero, and at most 365 days.
    pub fn hang_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.order.spec.gang.hang_timeout = timeout.into();
        self
    }

    /// Gives rank 0 of an attached run a standard input, or a terminal. The run
    /// [closes](Input::close) the input when it returns, so an input serves one run.
    ///
    /// Input that has been read cannot be read again. So only a
    /// [read-only terminal](Input::read_only_terminal) goes together with retries, resumes or restarts.
    pub fn input(mut self, input: impl Into<Option<Input>>) -> Self {
        self.order.input = input.into();
        self
    }

    /// Gives the ranks the caller's ordinary variables, as [`Plan::inheriting`] does, without making
    /// them part of what a [`key`](Self::key) stands for.
    pub fn inherit(
        mut self,
        caller: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let caller = caller.into_iter();
        self.caller = caller.map(|it| (it.0.as_ref().into(), it.1.as_ref().into())).collect();
        self
    }

    /// Sets secret variables that only the command gets. They are kept in a file with mode 0600,
    /// which is deleted when the run ends.
    pub fn secrets(mut self, secrets: Secrets) -> Self {
        self.order.spec.gang.has_secrets = secrets.names().len() > 0;
        self.order.spec.secret_names =
            secrets.names().map(|name| name.to_string_lossy().into_owned()).collect();
        self.order.secrets = Arc::new(secrets);
        self
    }

    /// Returns the names of the [`secrets`](Self::secrets) that a
    /// [rerun](crate::Supervisor::rerun_order) must be given. Release 0.1.0 did not record them.
    #[must_use]
    pub fn secret_names(&self) -> &[String] {
        self.needed_secrets.as_deref().unwrap_or_default()
    }

    /// Copies `folder` into the work folder when the run is started, and runs the command in the
    /// copy. The plan's folder must be inside `folder`, and becomes the same place in the copy.
    ///
    /// The copy leaves out `.git`, what `.gitignore` files name, and the supervisor's own folders.
    /// It may hold up to 512 MiB, in 50,000 files and folders. Pins of copied files apply to their
    /// copies. A [`key`](Self::key) stands for the folder's path and not for its content.
    /// [`prune`](crate::Supervisor::prune) removes the copy, with all that the command wrote there.
    pub fn snapshot(mut self, folder: impl Into<Option<PathBuf>>) -> Self {
        self.order.snapshot.folder = folder.into();
        self
    }

    /// Marks the snapshot's folder as an upload of `origin`, a folder on another host. All of it is
    /// copied, and a key stands for the path of `origin`.
    #[doc(hidden)]
    pub fn snapshot_origin(mut self, origin: Option<PathBuf>) -> Self {
        self.order.snapshot.origin = origin;
        self
    }

    /// Leaves one more folder out of the [`snapshot`](Self::snapshot).
    pub fn snapshot_exclude(mut self, folder: impl Into<PathBuf>) -> Self {
        self.order.snapshot.excludes.push(folder.into());
        self
    }

    /// Records the CPUs and the MiB of memory that the placement asks for on each node. They are
    /// the basis for [efficiency](crate::ResourceUsage) where the scheduler does not state its own.
    pub fn node_size(mut self, cpus: NonZeroU32, memory_mb: NonZeroU64) -> Self {
        (self.order.spec.node_cpus, self.order.spec.node_memory_mb) = (Some(cpus), Some(memory_mb));
        self
    }

    /// Sets the host that an attached run's gate listens on. The default is the address that routes
    /// to the nodes. A detached run's gate is always on its first node.
    pub fn listen<'a>(mut self, host: impl Into<Option<&'a str>>) -> Self {
        self.order.listen = host.into().map(str::to_owned);
        self
    }

    /// Makes the gate listen on the first free port in this range. The default is any free port.
    pub fn ports(mut self, ports: impl Into<Option<RangeInclusive<u16>>>) -> Self {
        self.order.spec.gang.ports = ports.into().unwrap_or(0..=0);
        self
    }

    /// Sets the host that an attached run's nodes dial. The default is the gate's own address.
    pub fn advertise<'a>(mut self, host: impl Into<Option<&'a str>>) -> Self {
        self.order.advertise = host.into().map(str::to_owned);
        self
    }

    /// Sets an idempotency key, which makes a detached submission safe to repeat. A repeat is
    /// refused if its profile, command, folder, variables, pins, names of secrets, size, time
    /// limit, `retries`, `resumes`, `restarts`, `hang_timeout` or runs to wait for differ.
    pub fn key(mut self, key: impl Into<Option<Key>>) -> Self {
        self.order.spec.key = key.into();
        self
    }

    /// Starts a detached run only once `run` has completed. This replaces any runs named earlier.
    pub fn after(self, run: impl Into<Option<RunId>>) -> Self {
        self.after_all(run.into())
    }

    /// Starts a detached run only once all of `runs`, up to 1,000, have completed. This replaces
    /// any runs named earlier.
    pub fn after_all(mut self, runs: impl IntoIterator<Item = RunId>) -> Self {
        let mut seen = BTreeSet::new();
        let mut runs = runs.into_iter().filter(|run| seen.insert(run.clone()));
        self.order.spec.after = runs.next();
        self.order.spec.also_after = runs.collect();
        self
    }

    /// Makes a detached run a sweep, which runs the command once for each task. See
    /// [`Supervisor::tasks`](crate::Supervisor::tasks) for an example.
    ///
    /// The placement and the time limit then describe each of the sweep's jobs. A job that runs out
    /// of time or is lost is followed by another while tasks remain, up to 1,000 times for each of
    /// those causes. [`retries`](Self::retries) counts for each task, and applies only to a task
    /// that lost its job. A job has one node, and no resumes, restarts, warning or hang timeout.
    pub fn sweep(mut self, sweep: impl Into<Option<Sweep>>) -> Self {
        self.order.sweep = sweep.into();
        self
    }

    /// Gives the run a label for people. It is not part of what a [`key`](Self::key) stands for.
    pub fn name(mut self, name: impl Into<Option<RunName>>) -> Self {
        self.order.spec.name = name.into();
        self
    }

    /// Sets how long the ranks have between `SIGTERM` and `SIGKILL` when the run is cancelled, a
    /// rank fails or the time limit passes. The default is 30 s.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.order.spec.gang.stop_grace = Some(grace);
        self
    }

    /// Sets the longest time that the scheduler may be asked for. A job asks for more than its
    /// [`time_limit`](Self::time_limit) only to make room for a long [grace](Self::stop_grace).
    pub fn max_time_limit(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.order.spec.gang.max_time_limit = limit.into();
        self
    }

    /// Adds variables for the ranks, where the plan does not set them itself. The journal keeps
    /// their values, but they are not part of what a [`key`](Self::key) stands for. Of two with the
    /// same name, the later one wins.
    pub fn default_env(
        mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Self {
        let owned = variables.into_iter().map(|it| (it.0.as_ref().into(), it.1.as_ref().into()));
        self.default_env.extend(owned);
        self
    }

    /// Names variables that the caller has and the ranks do not get. If the command fails,
    /// [`Status::withheld_env`](crate::Status::withheld_env) lists them as a possible cause.
    pub fn withheld_env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.order.spec.withheld_env = names.into_iter().map(Into::into).collect();
        self
    }

    /// Names the worker program for this run alone, in place of the supervisor's. Use it for nodes
    /// that have another CPU architecture.
    pub fn worker_program(mut self, program: impl Into<Option<PathBuf>>) -> Self {
        self.order.program = program.into();
        // The journal is JSON, and a rerun may start in another folder.
        let absolute = self.order.program.as_ref().and_then(|path| path::absolute(path).ok());
        self.order.spec.worker_program = absolute.filter(|path| path.to_str().is_some());
        self
    }

    /// Sets how long a job may stay [blocked](crate::JobState::Blocked) before the run fails as
    /// unschedulable. The default is ten minutes, and `None` waits for ever.
    pub fn unschedulable_after(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.order.spec.unschedulable_after = timeout.into();
        self
    }

    /// Makes one more fact about the request, such as its number of CPUs, part of what a
    /// [`key`](Self::key) stands for.
    pub fn key_detail(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.key_details.insert(name.into(), value.to_string());
        self
    }

    /// Validates the order.
    ///
    /// # Errors
    /// Returns [`Error::InvalidRequest`] if a count or a timeout is past its limit or a rerun
    /// lacks a secret, and [`Error::Gang`] if an inherited variable cannot be passed on or the
    /// [`input`](Self::input) would have to be read twice.
    pub fn build(self) -> Result<Order, Error> {
        let Self { mut order, caller, default_env, key_details, needed_secrets } = self;
        check_limits(&order.spec)?;
        let repeats = order.spec.retries + order.spec.gang.resumes + order.spec.gang.restarts;
        if repeats > 0 && order.input.as_ref().is_some_and(|input| !input.is_read_only()) {
            return Err(gang_run::Error::InputNotRepeatable.into());
        }
        order.sweep.as_ref().map_or(Ok(()), |sweep| check_sweep(sweep, &order.spec.gang))?;
        needed_secrets.map_or(Ok(()), |needed| check_secrets(&needed, &order.secrets))?;
        if let Some(folder) = &mut order.snapshot.folder {
            *folder = path::absolute(&*folder).at(folder)?.components().collect();
        }
        if order.spec.key.is_some() {
            order.spec.identity = order.identity(&key_details);
        }
        order.spec.gang.plan = order
            .spec
            .gang
            .plan
            .with_default_envs(BTreeMap::from_iter(default_env))?
            .inheriting(caller)?;
        Ok(order)
    }
}

// The caller's variables may hold secrets.
impl fmt::Debug for OrderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OrderBuilder").field("order", &self.order).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use gang_run::Pin;

    use super::*;

    fn identity(plan: gang_run::PlanBuilder, path: &str) -> String {
        let order = Order::builder("small", Placement::local(), plan.chdir("/").build().unwrap())
            .time_limit(Duration::from_secs(3600))
            .secrets(Secrets::new([("TOKEN", path)]).unwrap())
            .inherit([("PATH", path)])
            .key("nightly".parse::<Key>().unwrap());
        order.build().unwrap().spec.identity
    }

    #[test]
    fn a_key_stands_for_the_same_digest_in_every_release() {
        let plan = || Plan::builder(["sh", "-c", "exit 200"]).envs([("A", "b")]);
        let stored = "98d2a34145d8a8a80d3ca3a4d2fa519dd9513715c4979abc21c03ffd8f8abde9";
        assert_eq!(identity(plan(), "/bin"), stored);
        assert_eq!(identity(plan().setup(["module load cuda"]), "/usr/bin"), stored);
        assert_ne!(identity(plan().envs([("A", "c")]), "/bin"), stored);
    }

    fn keyed() -> OrderBuilder {
        let plan = Plan::builder(["true"]).chdir("/").build().unwrap();
        Order::builder("small", Placement::local(), plan).key("nightly".parse::<Key>().unwrap())
    }

    fn after(runs: &[&str]) -> OrderBuilder {
        keyed().after_all(runs.iter().map(|run| run.parse().unwrap()))
    }

    #[test]
    fn a_key_stands_for_the_counts_and_for_the_set_of_runs_to_wait_for() {
        let digest = |order: OrderBuilder| order.build().unwrap().spec.identity;
        assert_eq!(digest(after(&["a", "b", "a"])), digest(after(&["b", "a"])));
        let replaced = after(&["b", "c"]).after("a".parse::<RunId>().unwrap());
        assert_eq!(digest(replaced), digest(after(&["a", "a"])));
        let orders = [
            keyed(),
            keyed().resumes(1),
            keyed().restarts(1),
            keyed().hang_timeout(Duration::from_secs(1)),
            after(&["a"]),
            after(&["a", "b"]),
            after(&["a", "c"]),
        ];
        assert_eq!(BTreeSet::from(orders.map(digest)).len(), 7);
    }

    #[test]
    fn counts_past_their_limits_are_refused() {
        let waiting_for =
            |count| keyed().after_all((0..count).map(|n| RunId::from_random(n << 80)));
        assert!(waiting_for(1000).resumes(1000).restarts(1000).build().is_ok());
        let never = keyed().hang_timeout(Duration::ZERO);
        for order in [waiting_for(1001), keyed().resumes(1001), keyed().restarts(1001), never] {
            assert_eq!(order.build().unwrap_err().code(), "invalid_request");
        }
    }

    #[test]
    fn the_order_of_pins_makes_no_other_request() {
        let pinning = |files: [&str; 2]| {
            identity(Plan::builder(["true"]).pins(files.map(|it| Pin::take(it).unwrap())), "/bin")
        };
        assert_eq!(pinning(["Cargo.toml", "README.md"]), pinning(["README.md", "Cargo.toml"]));
        assert_ne!(pinning(["Cargo.toml", "README.md"]), pinning(["README.md", "README.md"]));
    }
}
