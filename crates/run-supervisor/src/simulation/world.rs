//! All the state of one schedule.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bootstrap_cred::Authority;
use bounded_command::Cancel;

use super::cache::ReadCache;
use super::disk::{Disk, Sabotage};
use super::jobs::Scheduler;
use super::truth::Ledger;
use crate::id::{JobId, RunId};
use crate::model::paths::AttemptFolder;
use crate::model::record::RunRecord;
use crate::model::time::Millis;
use crate::reconciler::engine::Engine;
use crate::reconciler::tick::Reconciler;

#[derive(Debug)]
pub(super) struct State {
    pub(super) rng: fastrand::Rng,
    pub(super) now: Millis,
    /// Rises at each power cut, which no process survives.
    pub(super) boot: u32,
    /// Whether new faults are staged.
    pub(super) hostile: bool,
    /// How many commands are in progress, one inside another.
    pub(super) depth: u32,
    pub(super) commands: u32,
    /// How long a process stands still after each call to the scheduler.
    pub(super) pause_after_call: Millis,
    /// A job that takes the claim of this attempt just before any process next changes a file.
    pub(super) racing_claim: Option<(AttemptFolder, JobId)>,
    pub(super) disk: Disk,
    pub(super) cache: ReadCache,
    pub(super) scheduler: Scheduler,
    pub(super) ledger: Ledger,
    pub(super) broken: Vec<String>,
    /// How often each situation arose.
    pub(super) seen: BTreeMap<&'static str, u64>,
}

impl State {
    pub(super) fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    pub(super) fn fault(&mut self, one_in: u32, name: &'static str) -> bool {
        let staged = self.hostile && self.one_in(one_in);
        if staged {
            self.note(name);
        }
        staged
    }

    pub(super) fn note(&mut self, name: &'static str) {
        *self.seen.entry(name).or_default() += 1;
    }

    pub(super) fn require(&mut self, holds: bool, promise: &str) {
        if !holds {
            // The test harness shows this if the test fails.
            println!("at {}, not so: {promise}", self.now);
            for job in &self.scheduler.jobs {
                println!(
                    "{} {:?} {:?} due {} late {}",
                    job.id, job.folder, job.life, job.due, job.late
                );
            }
            self.ledger.runs.iter().for_each(|truth| println!("{truth:?}"));
            for folder in ["/state/runs/live", "/state/runs/done"] {
                for name in self.disk.list(folder).unwrap_or_default() {
                    let entry = self.disk.read(&format!("{folder}/{name}")).unwrap_or_default();
                    println!("{folder}/{name}: {}", String::from_utf8_lossy(&entry));
                }
            }
            self.broken.push(promise.to_owned());
        }
    }

    /// Returns `true` if a later revision of the record has been saved, but not yet shown.
    pub(super) fn is_entry_behind(&self, record: &RunRecord) -> bool {
        let history = self.disk.list(&format!("/state/runs/live/{}.history", record.run));
        history
            .unwrap_or_default()
            .iter()
            .any(|it| it.ends_with(&format!("-{}", record.revision + 1)))
    }

    pub(super) fn cut_power(&mut self) {
        self.boot += 1;
        self.disk.cut_power(&mut self.rng);
        self.cache = ReadCache::default();
        self.ledger.runs.values_mut().for_each(|truth| truth.controller = Weak::new());
    }
}

/// An attached run's process, between two of its ticks.
pub(super) struct SimulatedAttachedRun {
    pub(super) run: RunId,
    pub(super) epoch: u64,
    pub(super) engine: Arc<Engine>,
    pub(super) reconciler: Reconciler,
    pub(super) death: Cancel,
    pub(super) boot: u32,
    pub(super) _alive: Arc<()>,
}

pub(super) struct World {
    state: Mutex<State>,
    attached: Mutex<Vec<SimulatedAttachedRun>>,
    pub(super) authority: Arc<Authority>,
    /// Stages another user's command while a process stands still.
    pub(super) interleave: fn(&Arc<World>),
    /// Lets time pass, and the jobs live through it.
    pub(super) pass: fn(&Arc<World>, Millis),
}

impl World {
    pub(super) fn new(
        seed: u64,
        sabotage: Option<Sabotage>,
        interleave: fn(&Arc<Self>),
        pass: fn(&Arc<Self>, Millis),
    ) -> Arc<Self> {
        let state = State {
            rng: fastrand::Rng::with_seed(seed),
            now: 1_800_000_000_000,
            boot: 0,
            hostile: true,
            depth: 0,
            commands: 0,
            pause_after_call: 0,
            racing_claim: None,
            disk: Disk::new(sabotage),
            cache: ReadCache::default(),
            scheduler: Scheduler::default(),
            ledger: Ledger::default(),
            broken: Vec::new(),
            seen: BTreeMap::new(),
        };
        let (state, authority) = (Mutex::new(state), Arc::new(Authority::in_memory()));
        Arc::new(Self { state, attached: Mutex::default(), authority, interleave, pass })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn attached(&self) -> MutexGuard<'_, Vec<SimulatedAttachedRun>> {
        self.attached.lock().unwrap()
    }
}
