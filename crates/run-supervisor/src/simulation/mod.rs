//! Drives the real engine against a simulated scheduler, disk and clock, and checks the promises.
//!
//! A schedule is a seed. It decides what users ask, which replies are lost or late, when there are
//! outages, preemptions and power cuts, and at which step each process dies. `SCHEDULES` sets how
//! many are tried, and `SEED` the first.

mod disk;
mod process;
mod scheduler;
mod users;

use std::collections::BTreeMap;
use std::env;
use std::sync::{Arc, Mutex, MutexGuard};

use bootstrap_cred::Authority;

use self::disk::Disk;
use self::scheduler::Scheduler;
use self::users::{Controller, Ledger};
use crate::store::system::Millis;

/// A safeguard to take out, to show that the simulation notices.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    Claim,
    JournalSync,
}

#[derive(Debug)]
struct State {
    rng: fastrand::Rng,
    now: Millis,
    /// Rises at each power cut, which no process survives.
    boot: u32,
    /// Whether new faults are staged.
    hostile: bool,
    /// How many commands are in progress, one inside another's call to the scheduler.
    depth: u32,
    commands: u32,
    disk: Disk,
    scheduler: Scheduler,
    ledger: Ledger,
    broken: Vec<String>,
    /// How often each situation arose.
    seen: BTreeMap<&'static str, u64>,
}

impl State {
    fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    fn fault(&mut self, one_in: u32, name: &'static str) -> bool {
        let staged = self.hostile && self.one_in(one_in);
        if staged {
            self.note(name);
        }
        staged
    }

    fn note(&mut self, name: &'static str) {
        *self.seen.entry(name).or_default() += 1;
    }

    fn require(&mut self, holds: bool, promise: &str) {
        if !holds {
            // The test harness shows this if the test fails.
            println!("at {}, not so: {promise}\n{:?}\n{:?}", self.now, self.scheduler, self.ledger);
            for run in self.disk.list("/state/runs/done").unwrap_or_default() {
                let entry = self.disk.read(&format!("/state/runs/done/{run}")).unwrap();
                println!("{}", String::from_utf8_lossy(&entry));
            }
            self.broken.push(promise.to_owned());
        }
    }
}

struct World {
    state: Mutex<State>,
    controllers: Mutex<Vec<Controller>>,
    authority: Arc<Authority>,
}

impl World {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// Gives the promises that were broken, and what arose.
fn schedule(seed: u64, sabotage: Option<Sabotage>) -> (Vec<String>, BTreeMap<&'static str, u64>) {
    let state = State {
        rng: fastrand::Rng::with_seed(seed),
        now: 1_800_000_000_000,
        boot: 0,
        hostile: true,
        depth: 0,
        commands: 0,
        disk: Disk::new(sabotage),
        scheduler: Scheduler::default(),
        ledger: Ledger::default(),
        broken: Vec::new(),
        seen: BTreeMap::new(),
    };
    let authority = Arc::new(Authority::in_memory());
    let world =
        Arc::new(World { state: Mutex::new(state), controllers: Mutex::default(), authority });
    let steps = world.state().rng.u32(4..24);
    for _ in 0..steps {
        users::act(&world);
        let longest = [500, 5000, 40_000, 200_000][world.state().rng.usize(..4)];
        let pause = world.state().rng.u64(..longest);
        scheduler::pass(&world, pause);
    }
    world.state().hostile = false;
    users::settle(&world);
    let mut state = world.state();
    (std::mem::take(&mut state.broken), std::mem::take(&mut state.seen))
}

pub(crate) fn rank_failed(exit_code: u8, signal: Option<u8>) -> gang_run::Outcome {
    let fields = serde_json::json!({
        "outcome": "rank_failed", "rank": 0, "exit_code": exit_code, "signal": signal
    });
    serde_json::from_value(fields).unwrap()
}

#[test]
fn a_cancellation_that_stalls_after_its_lookup_spares_the_next_job_with_that_id() {
    let (broken, seen) = schedule(183_799, None);
    assert!(broken.is_empty() && seen.contains_key("reused id"), "{broken:?} {seen:?}");
}

#[test]
fn no_schedule_breaks_a_promise() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (number("SEED", 0), number("SCHEDULES", 400));
    let mut total = BTreeMap::new();
    for seed in first..first + count {
        let (broken, seen) = schedule(seed, None);
        assert!(broken.is_empty(), "SEED={seed}: {broken:?}");
        seen.into_iter().for_each(|(name, times)| *total.entry(name).or_insert(0) += times);
    }
    println!("{count} schedules: {total:#?}");
    let wanted = [
        "crash",
        "power cut",
        "lost reply",
        "late landing",
        "lagging lookup",
        "outage",
        "accounting outage",
        "reused id",
        "requeue",
        "preemption",
        "loser",
        "retry",
        "too early",
        "forgotten",
        "dead controller",
    ];
    for name in wanted.iter().filter(|_| count >= 400) {
        assert!(total.contains_key(name), "no schedule had a {name}");
    }
}

fn finds(sabotage: Sabotage, promise: &str) {
    let breaks =
        |seed: &u64| schedule(*seed, Some(sabotage)).0.iter().any(|broken| broken == promise);
    let seed = (0..5000).find(breaks).expect("the simulation is blind");
    assert_eq!(schedule(seed, None).0, [""; 0], "the safeguard is what makes the difference");
}

#[test]
fn without_the_claim_a_command_runs_twice() {
    finds(Sabotage::Claim, "an attempt runs its command once");
}

#[test]
fn without_the_journals_sync_a_job_is_leaked() {
    finds(Sabotage::JournalSync, "the journal knows every job");
}
