//! Runs the schedules.

use std::collections::BTreeMap;
use std::env;

use super::disk::Sabotage;
use super::jobs::JobStage;
use super::process::Process;
use super::world::World;
use super::{scheduler, users};
use crate::backend::JobEnd;
use crate::reconciler::tick::Reconciler;
use crate::reconciler::update::GangReport;
use crate::status::Phase;
use crate::store::system::System;

/// Returns the promises that were broken, and how often each situation arose.
fn schedule(seed: u64, sabotage: Option<Sabotage>) -> (Vec<String>, BTreeMap<&'static str, u64>) {
    let world = World::new(seed, sabotage, users::act, scheduler::pass);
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

#[test]
fn a_cancellation_that_stalls_after_its_lookup_does_not_use_the_ids_that_it_found() {
    let told_after = |pause| {
        let world = World::new(0, None, users::act, scheduler::pass);
        world.state().hostile = false;
        let process = Process::new(&world, 0, u32::MAX);
        let (engine, order) = (process.engine(), users::order(None, Vec::new()));
        let run = engine.submit(&order, "/worker".as_ref(), &process.death, &|_| ()).unwrap().run;
        world.state().scheduler.jobs[0].hopeless = true;
        scheduler::pass(&world, 20_000);
        world.state().pause_after_call = pause;
        engine.cancel_directly(&[engine.journal.load(&run).unwrap()]);
        world.state().scheduler.jobs[0].killed
    };
    assert_eq!([told_after(100_000), told_after(130_000)], [true, false]);
}

#[test]
fn the_revisions_that_show_an_entry_to_be_behind_survive_a_power_cut() {
    for seed in 0..10 {
        let world = World::new(seed, None, users::act, scheduler::pass);
        world.state().hostile = false;
        let process = Process::new(&world, 0, u32::MAX);
        let (engine, order) = (process.engine(), users::order(None, Vec::new()));
        let run = engine.submit(&order, "/worker".as_ref(), &process.death, &|_| ()).unwrap().run;
        let mut put_back = engine.journal.load(&run).unwrap();
        put_back.revision -= 1;
        world.state().cut_power();
        assert!(world.state().is_entry_behind(&put_back), "SEED={seed}");
    }
}

#[test]
fn an_attached_run_follows_a_late_job_that_takes_the_claim_as_its_release_begins() {
    let world = World::new(0, None, users::act, scheduler::pass);
    world.state().hostile = false;
    let process = Process::new(&world, 0, u32::MAX);
    let (engine, order) = (process.engine(), users::order(None, Vec::new()));
    let locked = engine.register_attached(&order, "/worker".as_ref()).unwrap();
    let (run, folder) = (locked.record.run.clone(), locked.record.attempt_folder());
    let mut reconciler = Reconciler::new(engine.clone());
    reconciler.own(locked, process.now());
    reconciler.apply_gang_report(&run, GangReport::Opened, process.now());
    reconciler.tick(process.now(), &process.death);

    world.state().scheduler.jobs[0].life = JobStage::Ended(JobEnd::LaunchFailed);
    scheduler::pass(&world, 15_000);
    world.state().racing_claim = Some((folder, "late".parse().unwrap()));
    reconciler.tick(process.now(), &process.death);
    let status = engine.journal.load(&run).unwrap().status();
    assert_eq!((status.phase, status.backend_id), (Phase::Active, "late".parse().ok()));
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
    let wanted = "crash, power cut, lost reply, late landing, lagging lookup, outage, \
        accounting outage, reused id, requeue, preemption, loser, retry, too early, forgotten, \
        dead controller, failed launch, graceful stop, stale read, stale writer, resume, \
        two parents, same job, lost requeue, early lookup";
    for name in wanted.split(", ").filter(|_| count >= 400) {
        assert!(total.contains_key(name), "no schedule had a {name}");
    }
}

/// Requires that the sabotage makes some schedule break a promise of interest.
fn found_with(sabotage: Sabotage, is_of_interest: impl Fn(&String) -> bool) {
    let breaks = |seed: &u64| schedule(*seed, Some(sabotage)).0.iter().any(&is_of_interest);
    let seed = (0..5000).find(breaks).expect("the simulation is blind");
    assert_eq!(schedule(seed, None).0, [""; 0], "the safeguard is what makes the difference");
}

#[test]
fn without_the_claim_a_command_runs_twice() {
    found_with(Sabotage::Claim, |broken| broken == "an attempt runs its command once");
}

#[test]
fn without_the_journals_sync_a_job_is_leaked() {
    found_with(Sabotage::JournalSync, |broken| broken == "the journal knows every job");
}

#[test]
fn without_exclusive_revisions_two_hosts_break_a_promise() {
    found_with(Sabotage::Revisions, |_| true);
}
