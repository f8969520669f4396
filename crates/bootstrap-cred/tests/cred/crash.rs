//! Crashes and failures at every write, sync and rename of a simulated disk.

use bootstrap_cred::{Authority, Credential};

use crate::sim::{SimDisk, Survives};
use crate::support::*;

fn power_cuts() -> impl Iterator<Item = Survives> {
    [Survives::Nothing, Survives::Everything].into_iter().chain((0..10).map(Survives::Pieces))
}

/// A fence, and what it has acknowledged.
struct World {
    disk: SimDisk,
    clock: TestClock,
    authority: Authority,
    shut_out: Vec<Credential>,
    /// Issued and never presented, so no crash may void it.
    waiting: Credential,
}

impl World {
    fn new() -> Self {
        let (disk, clock) = (SimDisk::default(), TestClock::at(START));
        let authority = clock.open(&disk).unwrap();
        let waiting = authority.issue(&claims("waiting", 0, 0), 100 * HOUR).unwrap();
        Self { disk, clock, authority, shut_out: Vec::new(), waiting }
    }

    fn issue(&self, allocation: &str, rank: u32) -> Credential {
        self.authority.issue(&claims(allocation, 0, rank), 100 * HOUR).unwrap()
    }

    /// Crashes at every point of `work`, and after it. Returns the number of points.
    fn survive(
        &mut self,
        shuts_out: Vec<Credential>,
        work: impl FnOnce(&Self, &[Credential]),
    ) -> usize {
        let ((), moments) = self.disk.during(|| work(self, &shuts_out));
        moments.iter().for_each(|disk| self.check(disk));
        self.shut_out.extend(shuts_out);
        self.check(&self.disk);
        moments.len()
    }

    fn check(&self, disk: &SimDisk) {
        // A killed process leaves its unsynced writes for the next to build on.
        for disk in power_cuts().map(|survives| disk.after_power_cut(survives)).chain([disk.copy()])
        {
            let (authority, recovery) = disk.during(|| self.clock.open(&disk).unwrap());
            for (seed, moment) in (0..).zip(recovery) {
                let twice_cut = moment.after_power_cut(Survives::Pieces(seed));
                self.check_refusals(&self.clock.open(&twice_cut).unwrap());
            }
            self.check_refusals(&authority);
            assert_eq!(code(authority.consume(&self.waiting)), "ok");
            let restarted = self.clock.open(&disk.after_power_cut(Survives::Nothing)).unwrap();
            self.check_refusals(&restarted);
            assert_eq!(code(restarted.consume(&self.waiting)), "replayed");
        }
    }

    fn check_refusals(&self, authority: &Authority) {
        for result in authority.consume_all(&self.shut_out) {
            assert!(["replayed", "stale_epoch", "revoked"].contains(&code(result)));
        }
    }

    fn generation(&self) -> Vec<u8> {
        read_file(&self.disk, LOG)[HEAD_LEN - 44..HEAD_LEN].to_vec()
    }
}

fn consume(world: &World, credentials: &[Credential]) {
    assert!(world.authority.consume_all(credentials).iter().all(Result::is_ok));
}

#[test]
fn no_crash_during_an_append_loses_what_was_acknowledged() {
    let mut world = World::new();
    assert_eq!(world.survive(vec![world.issue("a", 0)], consume), 3);
    world.survive((1..4).map(|rank| world.issue("a", rank)).collect(), consume);
    world.survive(vec![world.issue("b", 0)], |w, _| w.authority.fence(&id("b"), 1).unwrap());
    world.survive(vec![world.issue("c", 0)], |w, _| w.authority.revoke(&id("c")).unwrap());
    world.survive(vec![world.issue("d", 0)], |w, _| drop(issue(&w.authority, "d", 1, 0)));
    let growing = world.survive(vec![world.issue("e", 0)], |world, _| {
        let epochs: Vec<_> = (1..50).map(|epoch| claims("e", epoch, 0)).collect();
        world.authority.issue_all(&epochs, HOUR).unwrap();
    });
    assert_eq!(growing, 4);
}

#[test]
fn no_crash_during_compaction_loses_what_was_acknowledged() {
    let mut world = World::new();
    world.survive(vec![world.issue("a", 0), world.issue("b", 70)], consume);
    let credential = world.issue("a", 1);
    issue(&world.authority, "short-lived", 0, 0);
    let before = world.generation();
    world.clock.set(START + 30.0 * 3600.0);
    world.survive(vec![credential], consume);
    assert_ne!(world.generation(), before, "forgetting rewrites the log");
}

#[test]
fn no_crash_while_a_long_log_is_shortened_loses_a_burn() {
    let world = World::new();
    let spent = world.issue("a", 0);
    world.authority.consume(&spent).unwrap();
    let epochs: Vec<_> = (0..2100).map(|epoch| claims("b", epoch, 0)).collect();
    world.authority.issue_all(&epochs, HOUR).unwrap();
    let before = world.generation();
    let (_, moments) = world.disk.during(|| world.authority.verify(&spent));
    assert_ne!(world.generation(), before);
    for moment in moments.iter().chain([&world.disk]) {
        for survives in power_cuts().take(4) {
            let authority = world.clock.open(&moment.after_power_cut(survives)).unwrap();
            assert_eq!(code(authority.consume(&spent)), "replayed");
            assert_eq!(code(authority.fence(&id("b"), 2098)), "stale_epoch");
        }
    }
}

#[test]
fn a_revocation_that_a_killed_process_began_is_durable_once_repeated() {
    let world = World::new();
    let (_, moments) = world.disk.during(|| world.authority.revoke(&id("waiting")));
    for disk in moments {
        world.clock.open(&disk).unwrap().revoke(&id("waiting")).unwrap();
        let restarted = world.clock.open(&disk.after_power_cut(Survives::Nothing)).unwrap();
        assert_eq!(code(restarted.consume(&world.waiting)), "revoked");
    }
}

#[test]
fn a_crash_while_the_secret_is_minted_needs_no_operator() {
    let (disk, clock) = (SimDisk::default(), TestClock::at(START));
    let (_, moments) = disk.during(|| clock.open(&disk).unwrap());
    for moment in moments {
        for disk in power_cuts().map(|cut| moment.after_power_cut(cut)).chain([moment.copy()]) {
            let credential = issue(&clock.open(&disk).unwrap(), "a", 0, 0);
            let restarted = clock.open(&disk.after_power_cut(Survives::Nothing)).unwrap();
            assert_eq!(code(restarted.consume(&credential)), "ok");
        }
    }
}

#[test]
fn a_crash_during_rotation_leaves_the_old_fence_or_the_new() {
    let world = World::new();
    let spent = world.issue("a", 0);
    world.authority.consume(&spent).unwrap();
    let rotate =
        |disk: &SimDisk| disk.during(|| Authority::builder(disk.clone()).rotate().unwrap());
    for first in rotate(&world.disk).1 {
        // The rotation is killed, and run again until the power fails.
        for moment in [first.copy()].into_iter().chain(rotate(&first).1) {
            for survives in power_cuts().take(6) {
                let authority = world.clock.open(&moment.after_power_cut(survives)).unwrap();
                let results = [&spent, &world.waiting].map(|each| code(authority.consume(each)));
                assert!([["replayed", "ok"], ["forged", "forged"]].contains(&results));
            }
        }
    }
    let rotated = world.clock.open(&world.disk.after_power_cut(Survives::Nothing)).unwrap();
    assert_eq!(code(rotated.consume(&world.waiting)), "forged");
}

#[test]
fn a_failed_sync_refuses_until_reopened_and_a_failed_write_loses_nothing() {
    let (mut failed_syncs, mut failed_writes) = (0, 0);
    for changes in 0..12 {
        let mut world = World::new();
        let (spent, victim) = (world.issue("a", 0), world.issue("a", 1));
        world.authority.consume(&spent).unwrap();
        world.shut_out.push(spent);
        // The next call compacts, and then appends.
        issue(&world.authority, "short-lived", 0, 0);
        world.clock.set(START + 30.0 * 3600.0);
        world.disk.fail_after(Some(changes));
        let result = code(world.authority.consume(&victim));
        world.disk.fail_after(None);
        if world.disk.sync_failed() {
            failed_syncs += 1;
            assert_eq!(result, "fence_unusable");
            assert_eq!(code(world.authority.consume(&world.waiting)), "fence_unusable");
            assert_eq!(code(world.authority.issue(&claims("a", 0, 2), HOUR)), "fence_unusable");
        } else {
            if result != "ok" {
                failed_writes += 1;
                assert_eq!(code(world.authority.consume(&victim)), "ok");
            }
            world.shut_out.push(victim);
        }
        world.check(&world.disk);
    }
    assert_eq!((failed_syncs, failed_writes), (3, 5));
}

#[test]
fn a_full_disk_refuses_and_loses_nothing() {
    let mut world = World::new();
    let mut credentials =
        (0..60).map(|rank| world.issue("a", rank)).collect::<Vec<_>>().into_iter();
    world.disk.set_full(true);
    let refused = loop {
        let credential = credentials.next().unwrap();
        match code(world.authority.consume(&credential)) {
            "ok" => world.shut_out.push(credential),
            refusal => break (credential, refusal),
        }
    };
    assert_eq!(refused.1, "fence_unusable");
    assert_eq!(code(Authority::builder(world.disk.clone()).rotate()), "fence_unusable");
    world.check_refusals(&world.authority);
    world.check(&world.disk);
    world.disk.set_full(false);
    assert_eq!(code(world.authority.consume(&refused.0)), "ok");
}
