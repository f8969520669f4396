//! One process's view of the world. It may die before any step, and then takes no further one.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, MutexGuard};
use std::time::Duration;
use std::{fmt, io};

use super::{State, World, scheduler, users};
use crate::reconciler::engine::Engine;
use crate::store::system::{Lock, Millis, System};
use crate::{
    Attempt, Backend, BackendError, Cancel, JobId, JobRequest, Placement, Sighting, Step, Stream,
    Submission,
};

pub(super) struct Process {
    world: Arc<World>,
    boot: u32,
    steps_left: AtomicU32,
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
    pub(super) fn new(world: &Arc<World>, steps: u32) -> Arc<Self> {
        let boot = world.state().boot;
        Arc::new(Self {
            world: world.clone(),
            boot,
            steps_left: steps.into(),
            death: Cancel::new(),
        })
    }

    pub(super) fn engine(self: &Arc<Self>) -> Engine {
        let mut engine = Engine::new(self.clone(), "/state".as_ref(), "/work".as_ref());
        engine.backends.push(self.clone());
        engine.authority = Some(self.world.authority.clone()).into();
        engine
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

    /// A call takes some seconds to reach the scheduler. This process may then stall for any time,
    /// while others take their turns.
    fn around<T>(&self, call: impl FnOnce(&mut State) -> T) -> Option<T> {
        let travel = || {
            let mut state = self.world.state();
            let time = if state.fault(8, "slow call") { state.rng.u64(..10_000) } else { 10 };
            drop(state);
            scheduler::pass(&self.world, time);
        };
        travel();
        let answer = call(&mut *self.step().ok()?);
        travel();
        self.stall();
        Some(answer)
    }

    fn stall(&self) {
        let mut state = self.world.state();
        if state.depth < 3 && state.fault(8, "interleaving") {
            drop(state);
            users::act(&self.world);
        }
    }
}

impl System for Process {
    fn now(&self) -> Millis {
        self.world.state().now
    }

    fn sleep(&self, duration: Duration, _: &Cancel) {
        if self.step().is_ok() {
            // Waits are coarse here, to keep a schedule short.
            scheduler::pass(&self.world, (duration.as_millis() as Millis).max(3000));
        }
    }

    fn random(&self) -> io::Result<u128> {
        Ok(self.world.state().rng.u128(..))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.step()?.disk.read(text(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        self.step()?.disk.list(text(folder))
    }

    fn create(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.step()?.disk.create(text(path), bytes)
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.step()?.disk.create_folder(text(path))
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        self.step()?.disk.sync(text(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step()?.disk.rename(text(from), text(to))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step()?.disk.link(text(from), text(to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step()?.disk.remove(text(path))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        Ok(self.step()?.disk.try_lock(text(path))?.map(|lock| Box::new(lock) as Lock))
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
        self.stall();
        self.around(|state| scheduler::submit(state, request))
            .unwrap_or_else(|| Submission::Unknown(dead()))
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        self.stall();
        let seen = self.around(|state| {
            attempts.iter().map(|attempt| scheduler::observe(state, attempt)).collect()
        });
        seen.unwrap_or_else(|| vec![Sighting::Unanswered(dead()); attempts.len()])
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        self.around(|state| scheduler::cancel(state, attempt, jobs)).unwrap_or_else(|| Err(dead()))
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
