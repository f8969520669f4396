//! Runs the real dispatcher against a simulated folder, and kills jobs at random steps.
//!
//! `SCHEDULES` sets the number of schedules, and `SEED` repeats one that failed.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use fastrand::Rng;

use crate::model::dispatcher::{
    Dispatcher, JobRules, LedgerStore, NextStep, Node, recover, update,
};
use crate::model::ledger::Ledger;
use crate::model::record::{LogSummary, Record, TaskEvent};
use crate::model::table::TaskRow;
use crate::task::TaskState;

const TICK: Duration = Duration::from_millis(40);

/// A safeguard that is taken out, to show that the simulation notices.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    RevisionsAreNotExclusive,
    StartsAreRecordedLate,
}

#[derive(Clone, Default)]
struct Truth {
    starts: u16,
    /// How often the task's start was recorded and its end was not.
    losses: u16,
    is_alive: bool,
    recorded_end: Option<u8>,
}

struct World {
    random: Rng,
    fault: Fault,
    rules: JobRules,
    revisions: Vec<Ledger>,
    logs: BTreeMap<u32, Vec<Record>>,
    tasks: Vec<Truth>,
    /// One step in this many is a job's last.
    kill_rate: u32,
    kills_left: u32,
}

#[derive(Default)]
struct Job {
    epoch: u64,
    dispatcher: Option<Dispatcher>,
    local: LocalState,
    age: Duration,
    starts_in: u32,
    time_limit: Option<Duration>,
    is_terminated: bool,
    has_ended: bool,
}

#[derive(Default)]
struct LocalState {
    log: u32,
    /// The tasks whose start is recorded and whose end is not.
    unended: Vec<u32>,
    /// The tasks that have a slot, and how many more ticks each takes.
    running: Vec<(u32, u32)>,
    held_back: Option<Record>,
}

struct Killed;

struct SimulatedNode<'a> {
    world: &'a mut World,
    local: &'a mut LocalState,
}

impl World {
    fn may_die(&mut self) -> Result<(), Killed> {
        if self.kills_left > 0 && self.random.u32(..self.kill_rate) == 0 {
            self.kills_left -= 1;
            return Err(Killed);
        }
        Ok(())
    }

    fn newest(&self) -> Ledger {
        self.revisions.last().unwrap().clone()
    }
}

impl LedgerStore for SimulatedNode<'_> {
    type Error = Killed;

    fn newer_than(&mut self, known: u64) -> Result<Option<Ledger>, Killed> {
        self.world.may_die()?;
        let World { random, revisions, .. } = &mut *self.world;
        // Another job commits between our read and our commit. A job that starts or ends lists the
        // folder, and so sees at least what had been committed before.
        let lag = if known > 0 && random.u8(..4) == 0 { random.usize(..3) } else { 0 };
        Ok(revisions.iter().rev().nth(lag).filter(|it| it.revision > known).cloned())
    }

    fn commit(&mut self, ledger: &Ledger) -> Result<bool, Killed> {
        self.world.may_die()?;
        let revisions = &mut self.world.revisions;
        if self.world.fault == Fault::RevisionsAreNotExclusive {
            revisions.truncate(ledger.revision as usize);
        }
        let is_first = ledger.revision as usize == revisions.len();
        revisions.extend(is_first.then(|| ledger.clone()));
        self.world.may_die().map(|()| is_first)
    }

    fn summarize(&mut self, log: u32) -> Result<LogSummary, Killed> {
        self.world.may_die()?;
        let mut summary = LogSummary::default();
        let records = self.world.logs.get(&log).into_iter().flatten();
        records.for_each(|record| summary.apply(record.position, record.event));
        Ok(summary)
    }
}

impl SimulatedNode<'_> {
    fn write(&mut self, record: &Record) {
        self.world.logs.get_mut(&self.local.log).unwrap().push(*record);
        if let TaskEvent::Ended { exit_code, .. } = record.event {
            self.local.unended.retain(|position| *position != record.position);
            self.world.tasks[record.position as usize].recorded_end = Some(exit_code);
        } else {
            self.local.unended.push(record.position);
        }
    }
}

impl Node for SimulatedNode<'_> {
    fn begin_log(&mut self, log: u32) -> Result<(), Killed> {
        self.world.may_die()?;
        self.local.log = log;
        assert!(self.world.logs.insert(log, Vec::new()).is_none(), "a log has two writers");
        Ok(())
    }

    fn append(&mut self, record: &Record) -> Result<(), Killed> {
        self.world.may_die()?;
        let is_start = matches!(record.event, TaskEvent::Started { .. });
        if is_start && self.world.fault == Fault::StartsAreRecordedLate {
            self.local.held_back = Some(*record);
        } else {
            self.write(record);
        }
        self.world.may_die()
    }

    fn sync(&mut self) -> Result<(), Killed> {
        self.world.may_die()
    }

    fn start_event(&self) -> TaskEvent {
        TaskEvent::Started { unix_ms: 0, output_start: 0 }
    }

    fn spawn(&mut self, position: u32) -> Result<(), Killed> {
        let World { tasks, random, rules, .. } = &mut *self.world;
        let task = &mut tasks[position as usize];
        assert!(task.recorded_end.is_none(), "a finished task runs again");
        assert!(!task.is_alive, "two attempts of a task overlap");
        assert!(task.starts <= rules.retries, "a task starts more often than it may");
        (task.starts, task.is_alive) = (task.starts + 1, true);
        let ticks = if random.u8(..30) == 0 { random.u32(..400) } else { random.u32(..4) };
        self.local.running.push((position, ticks));
        assert!(self.local.running.len() <= rules.slots as usize, "too many tasks run at once");
        self.world.may_die()?;
        self.local.held_back.take().inspect(|record| self.write(record));
        Ok(())
    }
}

impl Job {
    /// Lets one tick pass, and returns whether tasks remain if the attempt has exited.
    fn tick(&mut self, world: &mut World, job: u32) -> Result<Option<bool>, Killed> {
        let rules = world.rules;
        let mut node = SimulatedNode { world, local: &mut self.local };
        if self.dispatcher.is_none() {
            self.dispatcher = Dispatcher::join(&mut node, rules, job, self.epoch)?;
        }
        let Some(dispatcher) = &mut self.dispatcher else { return Ok(Some(false)) };
        self.age += TICK;
        let time_left = self.time_limit.map(|limit| limit.saturating_sub(self.age));
        self.is_terminated |= time_left == Some(Duration::ZERO);
        if self.is_terminated {
            dispatcher.leave();
        }
        node.local.running.iter_mut().for_each(|(_, ticks)| *ticks = ticks.saturating_sub(1));
        while let Some(at) =
            node.local.running.iter().position(|it| it.1 == 0 || self.is_terminated)
        {
            let (position, _) = node.local.running.swap_remove(at);
            node.world.tasks[position as usize].is_alive = false;
            let exit_code = u8::from(position % 7 == 3);
            let end = TaskEvent::Ended { exit_code, elapsed_ms: 100, output_end: 0 };
            dispatcher.finish(&mut node, position, Some(end).filter(|_| !self.is_terminated))?;
        }
        Ok(match dispatcher.step(&mut node, self.age, time_left)? {
            NextStep::Wait(_) => None,
            NextStep::Exit { tasks_remain } => Some(tasks_remain),
        })
    }

    /// Ends the attempt's processes, and prepares the next attempt.
    fn end_attempt(&mut self, world: &mut World) {
        let LocalState { running, unended, .. } = std::mem::take(&mut self.local);
        running.iter().for_each(|(position, _)| world.tasks[*position as usize].is_alive = false);
        unended.iter().for_each(|position| world.tasks[*position as usize].losses += 1);
        let starts_in = if world.random.u8(..10) == 0 { 400 } else { world.random.u32(..5) };
        *self = Self {
            epoch: self.epoch + 1,
            starts_in,
            time_limit: self.time_limit,
            ..Self::default()
        };
    }
}

/// Runs one sweep to its end, checks it, and returns the number of kills.
fn simulate(seed: u64, fault: Fault) -> u32 {
    let mut random = Rng::with_seed(seed);
    let rules = JobRules {
        tasks: random.u32(1..120),
        jobs: random.u32(1..5),
        slots: random.u32(1..5),
        retries: random.u16(..3),
        task_time: random.bool().then_some(TICK),
    };
    let new_job = |_| Job {
        starts_in: random.u32(..20),
        time_limit: (random.u8(..3) == 0).then(|| TICK * random.u32(30..100)),
        ..Job::default()
    };
    let mut jobs = Vec::from_iter((0..rules.jobs).map(new_job));
    let stop_at = (random.u8(..10) == 0).then(|| random.u32(..100));
    let (kill_rate, kills) = (random.u32(5..200), random.u32(..12));
    let tasks = vec![Truth::default(); rules.tasks as usize];
    let (revisions, logs) = (vec![Ledger::new(rules.tasks)], BTreeMap::new());
    let mut world =
        World { random, fault, rules, revisions, logs, tasks, kill_rate, kills_left: kills };

    for tick in 0.. {
        assert!(tick < 100_000, "the sweep does not end");
        if stop_at == Some(tick) {
            let newest = world.newest();
            world.revisions.push(Ledger { stopped: true, revision: newest.revision + 1, ..newest });
            jobs.iter_mut().for_each(|job| job.is_terminated = true);
        }
        for (number, job) in (0..).zip(&mut jobs).filter(|(_, job)| !job.has_ended) {
            if job.starts_in > 0 {
                job.starts_in -= 1;
            } else if let Some(follows) = job.tick(&mut world, number).unwrap_or(Some(true)) {
                job.end_attempt(&mut world);
                job.has_ended = !follows;
            }
        }
        // A supervisor may hand back the tasks of a dead job before its next attempt does.
        let number = world.random.u32(..rules.jobs * 20);
        if jobs.get(number as usize).is_some_and(|job| job.dispatcher.is_none()) {
            let mut ledger = world.newest();
            let mut node = SimulatedNode { world: &mut world, local: &mut LocalState::default() };
            let _ =
                update(&mut node, &mut ledger, |it, node| recover(it, node, number, rules.retries));
        }
        if jobs.iter().all(|job| job.has_ended) {
            break;
        }
    }
    check_end(&world);
    kills - world.kills_left
}

fn check_end(world: &World) {
    let ledger = world.newest();
    assert_eq!(ledger.members, [], "a log is left open");
    let mut rows = vec![TaskRow::default(); world.tasks.len()];
    for (log, records) in world.logs.iter().rev() {
        records.iter().for_each(|record| rows[record.position as usize].apply(*log, record));
    }
    let states =
        Vec::from_iter((0..).zip(&rows).map(|(position, row)| row.state(position, &ledger)));
    for ((state, row), truth) in states.iter().zip(&rows).zip(&world.tasks) {
        assert_eq!(row.exit_code, truth.recorded_end);
        assert_eq!(row.attempts, truth.losses + u16::from(truth.recorded_end.is_some()));
        match state {
            TaskState::Lost => assert_eq!(truth.losses, world.rules.retries + 1),
            TaskState::Cancelled => assert!(ledger.stopped),
            _ => assert!(truth.recorded_end.is_some(), "a task never ran"),
        }
    }
    let count = |state| states.iter().filter(|other| **other == state).count() as u64;
    let counts = ledger.counts(world.rules.tasks, &[]);
    assert_eq!(
        [counts.completed, counts.failed, counts.lost, counts.cancelled],
        [TaskState::Completed, TaskState::Failed, TaskState::Lost, TaskState::Cancelled].map(count)
    );
}

#[test]
fn no_schedule_runs_a_task_twice_or_loses_one_that_had_not_started() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds =
        number("SEED").map_or(0..number("SCHEDULES").unwrap_or(1000), |seed| seed..seed + 1);
    let mut kills = 0;
    for seed in seeds.clone() {
        let simulated = std::panic::catch_unwind(|| simulate(seed, Fault::None));
        kills += u64::from(simulated.unwrap_or_else(|_| panic!("SEED={seed}")));
    }
    println!("{} schedules, {kills} kills", seeds.end - seeds.start);
    assert!(seeds.end - seeds.start < 1000 || kills >= 1000);
}

#[test]
fn the_simulation_notices_a_missing_safeguard() {
    for fault in [Fault::RevisionsAreNotExclusive, Fault::StartsAreRecordedLate] {
        assert!((0..200).any(|seed| std::panic::catch_unwind(|| simulate(seed, fault)).is_err()));
    }
}
