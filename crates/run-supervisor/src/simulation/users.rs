//! What users do, on either of two login hosts.

use std::collections::BTreeMap;
use std::path::Path;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use gang_run::Plan;

use super::process::Process;
use super::promises::{RESUMES, RETRIES, check};
use super::scheduler;
use super::world::{SimulatedAttachedRun, World};
use crate::backend::Placement;
use crate::error::Error;
use crate::id::RunId;
use crate::order::Order;
use crate::reconciler::engine::Engine;
use crate::reconciler::survey::{Survey, SurveyResult};
use crate::reconciler::tick::Reconciler;
use crate::reconciler::update::{GangReport, Interest, RunView};
use crate::status::{Phase, Status, SubmitOutcome};
use crate::store::system::System;

const PROGRAM: &str = "/worker";
/// Even a process that is not killed gives up in the end, because `cancel` may wait on its caller.
const MOST_STEPS: u32 = 1500;

pub(super) fn order(key: Option<u8>, after: Vec<RunId>) -> Order {
    let plan = Plan::builder(["true"]).chdir("/").build().unwrap();
    let order = Order::builder("p", Placement::new("simulated", ().into()), plan);
    let key = key.map(|key| key.to_string().parse().unwrap());
    order.retries(RETRIES).resumes(RESUMES).after_all(after).key(key).build().unwrap()
}

fn all_runs(engine: &Engine) -> Result<Vec<RunId>, Error> {
    let mut runs = [engine.journal.live_runs()?, engine.journal.ended_runs()?].concat();
    runs.sort();
    runs.dedup();
    Ok(runs)
}

/// Ticks a new reconciler until the latest snapshots of all the runs are `enough`.
fn watch(
    process: &Arc<Process>,
    runs: &[RunId],
    interest: Interest,
    enough: impl Fn(&RunView, u64) -> bool,
) -> Result<Vec<Status>, Error> {
    let (mut reconciler, began) = (Reconciler::new(process.engine()), process.now());
    runs.iter().for_each(|run| reconciler.watch(run, interest, began));
    let mut latest = BTreeMap::new();
    loop {
        let tick = reconciler.tick(process.now(), &process.death);
        for update in tick.updates.into_iter().filter(|update| runs.contains(&update.run)) {
            latest.insert(update.run.clone(), update.into_result()?);
        }
        let elapsed = process.now() - began;
        if process.is_dead() {
            return Err(Error::Interrupted);
        } else if latest.len() == runs.len() && latest.values().all(|it| enough(it, elapsed)) {
            return latest.into_values().map(RunView::unless_overdue).collect();
        }
        let pause = tick.next.expect("a live run is always due").saturating_sub(process.now());
        process.sleep(Duration::from_millis(pause), &process.death);
    }
}

fn statuses(process: &Arc<Process>, runs: &[RunId]) -> Result<Vec<Status>, Error> {
    let settle = |runs: &[RunId]| {
        watch(process, runs, Interest::FreshStatus, |it, elapsed| {
            !it.is_settling || elapsed > 10_000
        })
    };
    let engine = process.engine();
    if runs.len() < engine.batching.large {
        return settle(runs);
    }
    let survey = Survey::begin(&engine, runs, &process.death);
    let results = survey.finish(runs, &engine.journal.list_live()?);
    if process.is_dead() {
        return Err(Error::Interrupted);
    }
    let complete = |(run, result): (&RunId, SurveyResult)| {
        result.unwrap_or_else(|| Ok(settle(slice::from_ref(run))?.remove(0)))
    };
    runs.iter().zip(results).map(complete).collect()
}

/// Stages one user's command, or one misfortune.
pub(super) fn act(world: &Arc<World>) {
    let (choice, host, steps) = {
        let mut state = world.state();
        state.depth += 1;
        state.commands += 1;
        let steps = if state.fault(3, "crash") { state.rng.u32(..140) } else { MOST_STEPS };
        (state.rng.u32(..21), state.rng.u8(..2), steps)
    };
    let process = Process::new(world, host, steps);
    let done = match choice {
        0..6 => submit(world, &process),
        6..12 => status(world, &process),
        12 => cancel(world, &process),
        13 => attach(world, &process),
        14..17 => tick_attached(world),
        17 => wait(world, &process),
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
        // Key 2 waits for key 0, and key 3 for keys 0 and 1.
        let known =
            Vec::from_iter([0, 1].iter().map_while(|key| state.ledger.keys.get(key).cloned()));
        let key = state.rng.u8(..[1, 3, 4][known.len()]);
        (key, known[..usize::from(key.saturating_sub(1))].to_vec())
    };
    let reconcile = |run: &RunId| drop(statuses(process, std::slice::from_ref(run)));
    let order = order(Some(key), after);
    let submitted =
        process.engine().submit(&order, Path::new(PROGRAM), &process.death, &reconcile)?;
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
    let after = statuses(process, &runs)?;
    let mut state = world.state();
    let blind = state.commands == commands && state.now < state.scheduler.down_until;
    for (before, after) in before.iter().zip(&after) {
        check(&mut state, after);
        let may_move = state.ledger.of(&after.run).cancel_asked
            || before.attached
            || before.spec.after.is_some()
            || before.release_has_begun()
            || state.is_entry_behind(before);
        if blind && !may_move && before.attempt.submissions > 0 {
            let is_unchanged = after.stale && after.phase == before.status().phase;
            state.require(is_unchanged, "an outage changes no phase");
        }
    }
    Ok(())
}

/// Waits for all runs for up to three minutes.
fn wait(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let runs = all_runs(&process.engine())?;
    let enough = |it: &RunView, elapsed| it.status.phase.is_terminal() || elapsed > 180_000;
    let statuses = watch(process, &runs, Interest::Changes, enough)?;
    statuses.iter().for_each(|status| check(&mut world.state(), status));
    Ok(())
}

fn cancel(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let engine = process.engine();
    let runs = all_runs(&engine)?;
    let Some(run) = world.state().rng.choice(runs) else { return Ok(()) };
    world.state().ledger.of(&run).cancel_asked = true;
    let runs = [run];
    engine.request_cancel(&runs)?;
    let enough = |it: &RunView, _| it.status.phase.is_terminal() || it.release_overdue.is_some();
    let statuses = watch(process, &runs, Interest::Release, enough)?;
    statuses.iter().for_each(|status| check(&mut world.state(), status));
    Ok(())
}

fn attach(world: &Arc<World>, process: &Arc<Process>) -> Result<(), Error> {
    let (engine, alive) = (process.engine(), Arc::new(()));
    let locked = engine.register_attached(&order(None, Vec::new()), Path::new(PROGRAM))?;
    let (run, now) = (locked.record.run.clone(), process.now());
    world.state().ledger.attach(&run, &alive);
    let mut reconciler = Reconciler::new(engine.clone());
    reconciler.own(locked, now);
    reconciler.apply_gang_report(&run, GangReport::Opened, now);
    let death = process.death.clone();
    let boot = world.state().boot;
    world.attached().push(SimulatedAttachedRun {
        run,
        epoch: 0,
        engine,
        reconciler,
        death,
        boot,
        _alive: alive,
    });
    tick_attached(world)
}

/// Lets each attached run's process that still lives tick once, and act as its controller would.
fn tick_attached(world: &Arc<World>) -> Result<(), Error> {
    let all = std::mem::take(&mut *world.attached());
    for mut attached in all {
        let now = attached.engine.system.now();
        let mut updates = attached.reconciler.tick(now, &attached.death).updates;
        if attached.death.is_cancelled() || attached.boot != world.state().boot {
            world.state().note("dead controller");
            continue;
        }
        if let Some(update) = updates.pop() {
            let RunView { status, gang_is_open, .. } = update.into_result()?;
            check(&mut world.state(), &status);
            let is_running = world.state().ledger.of(&attached.run).running;
            let (run, now) = (&attached.run, attached.engine.system.now());
            if status.phase.is_terminal() {
                continue;
            } else if status.epoch != std::mem::replace(&mut attached.epoch, status.epoch) {
                attached.reconciler.apply_gang_report(run, GangReport::Opened, now);
            } else if status.phase == Phase::Releasing && gang_is_open && !is_running {
                attached.reconciler.apply_gang_report(run, GangReport::Ended(None), now);
            }
        }
        world.attached().push(attached);
    }
    Ok(())
}

#[expect(clippy::unnecessary_wraps, reason = "it stands beside the commands")]
fn misfortune(world: &Arc<World>) -> Result<(), Error> {
    let state = &mut *world.state();
    let until = state.now + state.rng.u64(..120_000);
    if state.fault(3, "power cut") {
        state.cut_power();
    } else if state.fault(2, "outage") {
        state.scheduler.down_until = until;
    } else if state.fault(2, "accounting outage") {
        state.scheduler.accounting_down_until = until;
    } else {
        state.scheduler.forgets = true;
    }
    Ok(())
}

/// With the faults over, asking for statuses on the two hosts must bring every run to its end.
pub(super) fn settle(world: &Arc<World>) {
    let users = [0, 1].map(|host| Process::new(world, host, u32::MAX));
    let mut release_has_begun = false;
    for user in users.iter().cycle().take(120) {
        scheduler::pass(world, 60_000);
        let live = user.engine().journal.live_runs().unwrap();
        let done = tick_attached(world).and_then(|()| statuses(user, &live));
        let mut state = world.state();
        state.require(done.is_ok(), &format!("every entry opens: {:?}", done.as_ref().err()));
        done.iter().flatten().for_each(|status| check(&mut state, status));
        release_has_begun = done.iter().flatten().all(|status| status.phase.is_terminal())
            && state.scheduler.is_idle();
        if release_has_begun {
            break;
        }
    }
    world.attached().clear();
    for engine in users.map(|user| user.engine()) {
        let runs = all_runs(&engine).unwrap();
        let statuses = runs.iter().filter_map(|run| Some(engine.journal.load(run).ok()?.status()));
        let statuses: Vec<Status> = statuses.collect();
        let mut state = world.state();
        statuses.iter().for_each(|status| check(&mut state, status));
        let is_recorded = |run: &RunId| statuses.iter().any(|status| status.run == *run);
        let with_jobs = state.scheduler.jobs.iter().map(|job| &job.run);
        let all_known = with_jobs.chain(state.ledger.keys.values()).all(is_recorded);
        state.require(all_known, "the journal knows every job");
    }
    world.state().require(release_has_begun, "every run and every job ends");
}
