//! One process's view of the world. It may die before any step, and then takes no further one.

use std::path::Path;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;
use std::{fmt, io};

use bounded_command::{Cancel, Stream};

use super::calls;
use super::world::{State, World};
use crate::backend::{
    Attempt, Backend, BackendError, JobRequest, PendingLookup, Placement, Sighting, Step,
    Submission,
};
use crate::id::JobId;
use crate::model::time::Millis;
use crate::reconciler::engine::{Batching, Engine};
use crate::store::system::{LockGuard, System};

pub(super) struct Process {
    world: Arc<World>,
    host: u8,
    boot: u32,
    steps_left: AtomicU32,
    /// When it last began to save a revision of a run.
    saved_at: AtomicU64,
    /// Raised at its death, which ends any wait that it is in.
    pub(super) death: Cancel,
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Process")
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn dead() -> BackendError {
    BackendError::new("dead", "the process is dead")
}

impl Process {
    pub(super) fn new(world: &Arc<World>, host: u8, steps: u32) -> Arc<Self> {
        let boot = world.state().boot;
        Arc::new(Self {
            world: world.clone(),
            host,
            boot,
            steps_left: steps.into(),
            saved_at: 0.into(),
            death: Cancel::new(),
        })
    }

    pub(super) fn engine(self: &Arc<Self>) -> Arc<Engine> {
        let mut engine = Engine::new(self.clone(), "/state".as_ref(), "/work".as_ref());
        engine.backends.push(self.clone());
        engine.authority = Some(self.world.authority.clone()).into();
        // A schedule has few runs, and must not depend on the order in which threads run.
        let large = if self.world.state().one_in(3) { 1 } else { usize::MAX };
        engine.batching = Batching { large, readers: 1, writers: 1 };
        Arc::new(engine)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.death.is_cancelled() || self.world.state().boot != self.boot
    }

    fn step(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.world.state();
        let spent = self
            .steps_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        if spent.is_err() || state.boot != self.boot {
            self.death.cancel();
            return Err(io::Error::other("the process is dead"));
        }
        Ok(state)
    }

    /// Takes a step that changes these names. A process on a login host may stand still first.
    fn change(&self, paths: &[&Path]) -> io::Result<MutexGuard<'_, State>> {
        let racing_claim = self.world.state().racing_claim.take();
        if let Some((folder, job)) = racing_claim {
            assert!(folder.claim(self, &job).unwrap());
        }
        if self.host < 2 && !self.is_dead() {
            self.stall(80);
        }
        paths.iter().filter_map(|path| path.parent()).for_each(|folder| self.refresh(folder));
        self.step()
    }

    /// A call takes some seconds to reach the scheduler. This process may then stall for any time,
    /// while others take their turns.
    fn around<T>(&self, call: impl FnOnce(&mut State) -> T) -> Option<T> {
        let travel = || {
            let mut state = self.world.state();
            let time = if state.fault(8, "slow call") { state.rng.u64(..10_000) } else { 10 };
            drop(state);
            (self.world.pass)(&self.world, time);
        };
        travel();
        let answer = call(&mut *self.step().ok()?);
        travel();
        let pause = self.world.state().pause_after_call;
        (self.world.pass)(&self.world, pause);
        self.stall(8);
        Some(answer)
    }

    fn stall(&self, one_in: u32) {
        let mut state = self.world.state();
        if state.depth < 3 && state.fault(one_in, "interleaving") {
            drop(state);
            (self.world.interleave)(&self.world);
        }
    }
}

impl System for Process {
    fn now(&self) -> Millis {
        self.world.state().now
    }

    fn host_name(&self) -> String {
        format!("host{}", self.host)
    }

    fn sleep(&self, duration: Duration, _: &Cancel) {
        if self.step().is_ok() {
            // Waits are coarse here, to keep a schedule short.
            (self.world.pass)(&self.world, (duration.as_millis() as Millis).max(3000));
        }
    }

    fn random(&self) -> io::Result<u128> {
        Ok(self.world.state().rng.u128(..))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (state, path) = (&mut *self.step()?, text(path));
        let fresh = state.disk.read(path).ok();
        let seen = state.cache.read(self.host, path, fresh.clone(), state.now);
        if seen != fresh {
            state.note("stale read");
        }
        seen.ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.refresh(folder);
        self.step()?.disk.list(text(folder))
    }

    fn refresh(&self, folder: &Path) {
        self.world.state().cache.forget(self.host, text(folder));
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.change(&[path])?.disk.create(text(path), bytes)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.step()?.disk.create_folder(text(path))
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.step()?.disk.sync(text(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(&[from, to])?.disk.rename(text(from), text(to))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.change(&[to])?;
        let linked = state.disk.link(text(from), text(to));
        if text(to).contains(".history/") {
            self.saved_at.store(state.now, Ordering::Relaxed);
            if linked.is_err() {
                state.note("stale writer");
            }
        }
        linked
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(&[path])?.disk.remove(text(path))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<LockGuard>> {
        Ok(self
            .step()?
            .disk
            .try_lock(self.host, text(path))?
            .map(|lock| Box::new(lock) as LockGuard))
    }
}

impl Backend for Process {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn rank_variable(&self) -> &'static str {
        "RANK"
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        self.stall(8);
        self.around(|state| calls::submit(state, request, self.saved_at.load(Ordering::Relaxed)))
            .unwrap_or_else(|| Submission::Unknown(dead()))
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        self.stall(8);
        let seen = self.around(|state| {
            attempts.iter().map(|attempt| calls::observe(state, attempt.token)).collect()
        });
        seen.unwrap_or_else(|| vec![Sighting::Unanswered(dead()); attempts.len()])
    }

    /// The answer is taken at once, so others can change the journal before it is read.
    fn begin_lookup(&self, _: &Placement, _: &Cancel) -> Option<PendingLookup<'_>> {
        let sighting_of = self.around(calls::list_queue)?;
        self.stall(3);
        Some(Box::new(move |attempts| attempts.iter().map(|it| sighting_of(it.token)).collect()))
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        self.around(|state| calls::cancel(state, attempt, jobs)).unwrap_or_else(|| Err(dead()))
    }

    /// One call for all the jobs, as with scancel.
    fn cancel_all(&self, targets: &[(Attempt<'_>, Vec<JobId>)]) -> Vec<Result<(), BackendError>> {
        let answers = self.around(|state| {
            targets.iter().map(|(attempt, jobs)| calls::cancel(state, attempt, jobs)).collect()
        });
        answers.unwrap_or_else(|| vec![Err(dead()); targets.len()])
    }

    fn describe(&self, _: &JobRequest<'_>) -> Result<String, BackendError> {
        unreachable!("the engine describes nothing")
    }

    fn exec(
        &self,
        _: &Attempt<'_>,
        _: &Step<'_>,
        _: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        _: &Cancel,
    ) -> Result<u8, BackendError> {
        unreachable!("the engine runs no step")
    }

    fn landmark(&self, _: &Placement) -> Result<String, BackendError> {
        unreachable!("a run on one node needs no route")
    }

    fn nodes_are_this_host(&self, _: &Placement) -> Result<bool, BackendError> {
        unreachable!("the engine opens no gate")
    }
}
