//! What users do, and the ledger of what really happened, against which their answers are checked.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use gang_run::Plan;

use super::process::Process;
use super::{State, World, scheduler};
use crate::reconciler::engine::Engine;
use crate::store::journal::LockedRun;
use crate::{Error, Order, Phase, Placement, Reason, RunId, Status, SubmitOutcome};

const RETRIES: u32 = 2;
const PROGRAM: &str = "/worker";

/// An attached run's process, between two of its lookups.
pub(super) struct Controller {
    process: Arc<Process>,
    engine: Engine,
    locked: LockedRun,
    _alive: Arc<()>,
}

#[derive(Debug, Default)]
struct Truth {
    /// The epochs in which the command started.
    started: Vec<u64>,
    running: bool,
    own_exit: Option<u8>,
    /// We cancelled its command as it ran.
    killed: bool,
    cancel_asked: bool,
    controller: Weak<()>,
    attached: bool,
    /// The final answer that a user was given.
    told: Option<Status>,
}

#[derive(Debug, Default)]
pub(super) struct Ledger {
    runs: BTreeMap<RunId, Truth>,
    /// The run that each key was answered with.
    keys: BTreeMap<u8, RunId>,
    /// The run that key 2's run waits for.
    parent: Option<RunId>,
}

impl Ledger {
    fn of(&mut self, run: &RunId) -> &mut Truth {
        self.runs.entry(run.clone()).or_default()
    }

    pub(super) fn has_controller(&mut self, run: &RunId) -> bool {
        self.of(run).controller.strong_count() > 0
    }

    pub(super) fn command_ends(&mut self, run: &RunId, own_exit: Option<u8>, killed: bool) {
        let truth = self.of(run);
        (truth.running, truth.own_exit, truth.killed) = (false, own_exit, killed);
    }
}

pub(super) fn command_starts(state: &mut State, run: &RunId, epoch: u64) {
    let entry = state.disk.read(&format!("/state/runs/live/{run}")).ok();
    let after = entry.and_then(|bytes| crate::store::journal::decode(&bytes).ok()?.terms.after);
    let parent_completed = after.is_none_or(|parent| state.ledger.of(&parent).own_exit == Some(0));
    let truth = state.ledger.of(run);
    let promises = [
        (!truth.started.contains(&epoch), "an attempt runs its command once"),
        (!truth.running, "two attempts never run at once"),
        (truth.own_exit.is_none(), "a command's own end is never retried"),
        (truth.started.len() <= RETRIES as usize, "retries are counted"),
        (truth.told.is_none(), "nothing starts after the end"),
        (parent_completed, "a run starts only after the one that it waits for has completed"),
    ];
    let again = !truth.started.is_empty();
    truth.started.push(epoch);
    truth.running = true;
    promises.into_iter().for_each(|(holds, promise)| state.require(holds, promise));
    if again {
        state.note("retry");
    }
}

/// Checks a status that a user was given.
fn check(state: &mut State, status: &Status) {
    if !status.phase.is_terminal() {
        return;
    }
    let released = !state.scheduler.jobs.iter().any(|job| job.run == status.run && job.is_held());
    let truth = state.ledger.of(&status.run);
    let verdict = |status: &Status| (status.phase, status.reason, status.exit_code);
    let stopped =
        truth.cancel_asked || truth.attached || status.reason == Some(Reason::Unschedulable);
    let promises = [
        (released, "a run ends only once its allocation is given back"),
        (
            (status.phase == Phase::Completed) == (truth.own_exit == Some(0)),
            "completed means that the command succeeded",
        ),
        (
            truth.own_exit.is_none() || status.exit_code == truth.own_exit || stopped,
            "the exit code is the command's",
        ),
        (!truth.killed || stopped, "only a cancellation ends a running command"),
        (
            verdict(truth.told.get_or_insert_with(|| status.clone())) == verdict(status),
            "an end is final",
        ),
    ];
    promises.into_iter().for_each(|(holds, promise)| state.require(holds, promise));
}

fn order(key: Option<u8>, after: Option<RunId>) -> Order {
    let plan = Plan::builder(["true"]).chdir("/").build().unwrap();
    let order = Order::builder("p", Placement::new("simulated", ().into()), plan);
    let key = key.map(|key| key.to_string().parse().unwrap());
    order.retries(RETRIES).after(after).key(key).build().unwrap()
}

fn all_runs(engine: &Engine) -> Result<Vec<RunId>, Error> {
    Ok([engine.journal.live_runs()?, engine.journal.ended_runs()?].concat())
}

/// One user's command, or one misfortune.
pub(super) fn act(world: &Arc<World>) {
    let (choice, steps) = {
        let mut state = world.state();
        state.depth += 1;
        state.commands += 1;
        // Even a process that is not killed gives up in the end: `cancel` may wait on its caller.
        (state.rng.u32(..20), if state.fault(3, "crash") { state.rng.u32(..70) } else { 400 })
    };
    let process = Process::new(world, steps);
    let done = match choice {
        0..6 => submit(world, &process),
        6..12 => status(world, &process),
        12 => cancel(world, &process),
        13 => attach(world, &process),
        14..17 => attend(world),
        _ => misfortune(world),
    };
    let explained = process.is_dead() || matches!(done, Ok(()) | Err(Error::NotReleased { .. }));
    let mut state = world.state();
    state.require(explained, &format!("no command fails without a cause: {done:?}"));
    state.depth -= 1;
}

fn submit(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let (key, after) = {
        let mut state = world.state();
        let first = state.ledger.keys.get(&0).cloned();
        let key = if first.is_some() { state.rng.u8(..3) } else { 0 };
        state.ledger.parent = first;
        (key, state.ledger.parent.clone().filter(|_| key == 2))
    };
    let submitted =
        process.engine().submit(&order(Some(key), after), Path::new(PROGRAM), &process.death)?;
    if !process.is_dead() {
        let mut state = world.state();
        let same = *state.ledger.keys.entry(key).or_insert(submitted.run.clone()) == submitted.run;
        state.require(same, "a key has one run");
        state.note(if submitted.outcome == SubmitOutcome::Existing {
            "repeat"
        } else {
            "submission"
        });
    }
    Ok(())
}

fn status(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let engine = process.engine();
    let runs = all_runs(&engine)?;
    let before: Vec<_> =
        runs.iter().map(|run| engine.journal.load(run)).collect::<Result<_, _>>()?;
    let commands = world.state().commands;
    let after: Vec<_> =
        engine.reconcile(&runs, &process.death).into_iter().collect::<Result<_, _>>()?;
    if process.is_dead() {
        return Ok(());
    }
    let mut state = world.state();
    let blind = state.commands == commands && state.now < state.scheduler.down_until;
    for (before, after) in before.iter().zip(&after) {
        check(&mut state, after);
        let asked_to_end = state.ledger.of(&after.run).cancel_asked
            || before.attached
            || before.terms.after.is_some();
        if blind && !asked_to_end && before.epoch.asked > 0 && before.verdict().is_none() {
            state.require(
                after.stale && after.phase == before.status().phase,
                "an outage changes no phase",
            );
        }
    }
    Ok(())
}

fn cancel(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let engine = process.engine();
    let runs = all_runs(&engine)?;
    let Some(run) = world.state().rng.choice(runs) else { return Ok(()) };
    world.state().ledger.of(&run).cancel_asked = true;
    for status in engine.cancel(&[run], &process.death)?.iter().filter(|_| !process.is_dead()) {
        world
            .state()
            .require(status.phase.is_terminal(), "a cancellation is done when the run has ended");
        check(&mut world.state(), status);
    }
    Ok(())
}

fn attach(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let (engine, alive) = (process.engine(), Arc::new(()));
    let locked = engine.register_attached(&order(None, None), Path::new(PROGRAM))?;
    let mut state = world.state();
    let truth = state.ledger.of(&locked.record.run);
    (truth.attached, truth.controller) = (true, Arc::downgrade(&alive));
    drop(state);
    world.controllers.lock().unwrap().push(Controller {
        process: process.clone(),
        engine,
        locked,
        _alive: alive,
    });
    attend(world)
}

/// Each controller that still lives looks once.
fn attend(world: &Arc<World>) -> Result<(), Error> {
    let controllers = std::mem::take(&mut *world.controllers.lock().unwrap());
    for mut controller in controllers {
        let progress =
            controller.engine.advance_now(&mut controller.locked, &controller.process.death);
        if controller.process.is_dead() {
            world.state().note("dead controller");
            continue;
        }
        let status = progress?.status;
        check(&mut world.state(), &status);
        if !status.phase.is_terminal() {
            world.controllers.lock().unwrap().push(controller);
        }
    }
    Ok(())
}

#[expect(clippy::unnecessary_wraps, reason = "it stands beside the commands")]
fn misfortune(world: &Arc<World>) -> Result<(), Error> {
    let state = &mut *world.state();
    let until = state.now + state.rng.u64(..120_000);
    if state.fault(3, "power cut") {
        state.boot += 1;
        state.disk.cut_power(&mut state.rng);
        state.ledger.runs.values_mut().for_each(|truth| truth.controller = Weak::new());
    } else if state.fault(2, "outage") {
        state.scheduler.down_until = until;
    } else if state.fault(2, "accounting outage") {
        state.scheduler.accounting_down_until = until;
    } else {
        state.scheduler.forgets = true;
    }
    Ok(())
}

/// With the faults over, nothing but `status` must bring every run to its end.
pub(super) fn settle(world: &Arc<World>) {
    let user = Process::new(world, u32::MAX);
    let engine = user.engine();
    let mut is_over = false;
    for _ in 0..60 {
        scheduler::pass(world, 60_000);
        let live = engine.journal.live_runs().unwrap();
        let done = attend(world).and_then(|()| {
            engine.reconcile(&live, &user.death).into_iter().collect::<Result<Vec<_>, _>>()
        });
        let mut state = world.state();
        state.require(done.is_ok(), &format!("every entry opens: {:?}", done.as_ref().err()));
        done.iter().flatten().for_each(|status| check(&mut state, status));
        is_over = done.iter().flatten().all(|status| status.phase.is_terminal())
            && state.scheduler.is_idle();
        if is_over {
            break;
        }
    }
    world.controllers.lock().unwrap().clear();
    let statuses: Vec<Status> = all_runs(&engine)
        .unwrap()
        .iter()
        .filter_map(|run| Some(engine.journal.load(run).ok()?.status()))
        .collect();
    let mut state = world.state();
    statuses.iter().for_each(|status| check(&mut state, status));
    let is_recorded = |run: &RunId| statuses.iter().any(|status| status.run == *run);
    let all_known = state
        .scheduler
        .jobs
        .iter()
        .map(|job| &job.run)
        .chain(state.ledger.keys.values())
        .all(is_recorded);
    state.require(all_known, "the journal knows every job");
    state.require(is_over, "every run and every job ends");
}
