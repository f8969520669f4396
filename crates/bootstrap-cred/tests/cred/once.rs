//! One admission for each place, whatever the epoch and the clock do.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, SystemTime};

use bootstrap_cred::{Authority, MAX_LIFETIME, MemoryStorage, Secret, Storage};

use crate::sim::SimDisk;
use crate::support::*;

#[test]
fn issuing_twice_for_a_rank_admits_once() {
    let authority = Authority::in_memory();
    let (first, second) = (issue(&authority, "a", 0, 0), issue(&authority, "a", 0, 0));
    assert_eq!(code(authority.verify(&first)), "ok");
    assert_eq!(authority.consume(&second).unwrap(), claims("a", 0, 0));
    for again in [first, second, issue(&authority, "a", 0, 0)] {
        assert_eq!(code(authority.verify(&again)), "replayed");
        assert_eq!(code(authority.consume(&again)), "replayed");
    }
    for other in [("a", 0, 1), ("a", 0, 32), ("b", 0, 0), ("a", 1, 0)] {
        assert_eq!(code(authority.consume(&issue(&authority, other.0, other.1, other.2))), "ok");
    }
}

#[test]
fn racing_threads_admit_each_credential_once() {
    let authority = Authority::in_memory();
    let credentials: Vec<_> = (0..100).map(|rank| issue(&authority, "a", 0, rank)).collect();
    let start = Barrier::new(16);
    let race = || {
        start.wait();
        credentials.iter().filter_map(|each| Some(authority.consume(each).ok()?.rank())).collect()
    };
    let mut admitted: Vec<u32> = thread::scope(|scope| {
        let racers: Vec<_> = (0..16).map(|_| scope.spawn::<_, Vec<_>>(race)).collect();
        racers.into_iter().flat_map(|racer| racer.join().unwrap()).collect()
    });
    admitted.sort_unstable();
    assert_eq!(admitted, Vec::from_iter(0..100));
}

#[test]
fn epochs_only_rise() {
    let authority = Authority::in_memory();
    let (old, current) = (issue(&authority, "a", 1, 0), issue(&authority, "a", 2, 0));
    assert_eq!(code(authority.fence(&id("a"), 1)), "stale_epoch");
    assert_eq!(code(authority.issue(&claims("a", 1, 0), HOUR)), "stale_epoch");
    assert_eq!(code(authority.consume(&old)), "stale_epoch");
    assert_eq!(code(authority.consume(&current)), "ok");
    authority.fence(&id("a"), 2).unwrap();
    assert_eq!(code(authority.consume(&current)), "replayed");
    authority.fence(&id("a"), u64::MAX).unwrap();
    assert_eq!(code(authority.consume(&current)), "stale_epoch");
}

#[test]
fn revocation_holds_at_every_epoch_and_is_safe_to_repeat() {
    let authority = Authority::in_memory();
    let (revoked, other) = (issue(&authority, "a", 0, 0), issue(&authority, "b", 0, 0));
    for allocation in ["a", "a", "unknown"] {
        authority.revoke(&id(allocation)).unwrap();
        authority.fence(&id(allocation), 5).unwrap();
        assert_eq!(code(authority.issue(&claims(allocation, 9, 0), HOUR)), "revoked");
    }
    assert_eq!(code(authority.consume(&revoked)), "revoked");
    assert_eq!(code(authority.consume(&other)), "ok");
}

#[test]
fn lifetimes_are_capped() {
    let authority = Authority::in_memory();
    for ttl in [Duration::ZERO, MAX_LIFETIME + Duration::from_nanos(1), Duration::MAX] {
        assert_eq!(code(authority.issue(&claims("a", 9, 0), ttl)), "invalid_lifetime");
        assert_eq!(code(authority.issue_all([claims("a", 9, 0)], ttl)), "invalid_lifetime");
    }
    let longest = authority.issue(&claims("a", 0, 0), MAX_LIFETIME).unwrap();
    assert!(longest.expires_at().unwrap() > SystemTime::now() + MAX_LIFETIME - HOUR);
}

#[test]
fn a_clock_that_steps_back_re_admits_nothing() {
    for leap in [3602.0, 2.0 * 86_400.0, 1e9] {
        let (storage, clock) = (MemoryStorage::new(), TestClock::at(START));
        let authority = clock.open(&storage).unwrap();
        let shut_out = ["spent", "stale", "revoked"].map(|name| issue(&authority, name, 0, 0));
        authority.consume(&shut_out[0]).unwrap();
        authority.fence(&id("stale"), 1).unwrap();
        authority.revoke(&id("revoked")).unwrap();
        clock.set(START + leap);
        authority.consume(&issue(&authority, "later", 0, 0)).unwrap();
        clock.set(START);
        for authority in [authority, clock.open(&storage).unwrap()] {
            assert!(authority.consume_all(&shut_out).iter().all(Result::is_err), "{leap}");
        }
    }
}

#[test]
fn a_clock_that_leapt_ahead_shuts_the_door_no_longer_than_a_credential_lived() {
    let (storage, clock) = (MemoryStorage::new(), TestClock::at(START));
    let authority = clock.open(&storage).unwrap();
    issue(&authority, "a", 0, 0);
    clock.set(START + 1e9);
    clock.open(&storage).unwrap();
    clock.set(START);
    assert_eq!(code(authority.issue(&claims("b", 0, 0), HOUR)), "clock_behind");
    assert_eq!(
        code(authority.consume(&authority.issue(&claims("b", 0, 0), 2 * HOUR).unwrap())),
        "ok"
    );
}

#[test]
fn an_allocation_is_forgotten_at_the_stated_time() {
    let clock = TestClock::at(START);
    let authority = clock.open(&MemoryStorage::new()).unwrap();
    issue(&authority, "issued", 1, 0);
    authority.fence(&id("fenced"), 1).unwrap();
    authority.revoke(&id("revoked")).unwrap();
    for (names, lifetime) in [(&["issued"][..], HOUR), (&["fenced", "revoked"], MAX_LIFETIME)] {
        let due = START + (lifetime + RETENTION).as_secs_f64();
        for (now, is_forgotten) in [(due - 1.0, false), (due, true)] {
            clock.set(now);
            for name in names {
                assert_eq!(authority.issue(&claims(name, 0, 0), HOUR).is_ok(), is_forgotten);
            }
        }
    }
}

#[test]
fn a_large_fence_rewrites_its_log_seldom_and_still_frees_an_id_on_time() {
    let due = START + (HOUR + RETENTION).as_secs_f64();
    let (clock, full) = (TestClock::at(START), MemoryStorage::new());
    let authority = clock.open(&full).unwrap();
    authority.consume(&issue(&authority, "old", 1, 0)).unwrap();
    let many = Vec::from_iter((0..10_000).map(|n| claims(&format!("a{n}"), 0, 0)));
    authority.issue_all(&many, HOUR).unwrap();
    let copy_at = |seconds| {
        let storage = MemoryStorage::new();
        for name in [SECRET, LOG] {
            write_file(&storage, name, &read_file(&full, name));
        }
        clock.set(seconds);
        (clock.open(&storage).unwrap(), storage)
    };
    let is_rewritten = |storage: &MemoryStorage| read_file(storage, LOG).len() < 100 * ENTRY_LEN;

    let (authority, storage) = copy_at(due);
    issue(&authority, "new", 0, 0);
    assert!(!is_rewritten(&storage));
    let reused = issue(&authority, "old", 0, 0);
    assert_eq!(code(clock.open(&storage).unwrap().consume(&reused)), "ok");
    assert_eq!(code(authority.consume(&reused)), "replayed");

    let (authority, storage) = copy_at(due + 7.0 * HOUR.as_secs_f64());
    issue(&authority, "new", 0, 0);
    assert!(is_rewritten(&storage));
}

#[test]
fn a_longer_lived_credential_from_another_signer_stays_spent() {
    let storage = MemoryStorage::with_secret(Secret::new(&KEY).unwrap()).unwrap();
    let clock = TestClock::at(START);
    let authority = clock.open(&storage).unwrap();
    let credentials = [("a", "4102444800.0"), ("b", "1e+300")]
        .map(|(name, expiry)| signed(&KEY, &claims(name, 0, 0), expiry, name));
    assert!(authority.consume_all(&credentials).iter().all(Result::is_ok));
    clock.set(4e9);
    for result in clock.open(&storage).unwrap().consume_all(&credentials) {
        assert_eq!(code(result), "replayed");
    }
}

#[test]
fn the_log_follows_the_live_credentials_and_not_the_history() {
    let (storage, clock) = (MemoryStorage::new(), TestClock::at(START));
    let authority = clock.open(&storage).unwrap();
    let empty = read_file(&storage, LOG).len();
    for epoch in 0..60 {
        let gang: Vec<_> = (0..100).map(|rank| claims("a", epoch, rank)).collect();
        let credentials = authority.issue_all(&gang, HOUR).unwrap();
        assert!(authority.consume_all(&credentials).iter().all(Result::is_ok));
        assert!(read_file(&storage, LOG).len() < 300_000);
    }
    clock.set(START + 2.0 * 86_400.0);
    clock.open(&storage).unwrap();
    assert_eq!(read_file(&storage, LOG).len(), empty);
}

#[test]
fn a_burn_writes_no_more_in_a_full_fence_and_a_gang_shares_one_sync() {
    let (disk, clock) = (SimDisk::default(), TestClock::at(START));
    let authority = clock.open(&disk).unwrap();
    let gang: Vec<_> = (0..1000).map(|rank| claims("a", 0, rank)).collect();
    let syncs = disk.syncs();
    let credentials: Vec<_> =
        gang.iter().map(|each| authority.issue(each, HOUR).unwrap()).collect();
    assert_eq!(disk.syncs(), syncs + 1);
    let bytes_to_burn = |rank: usize| {
        let before = disk.bytes_written();
        authority.consume(&credentials[rank]).unwrap();
        disk.bytes_written() - before
    };
    let when_empty = bytes_to_burn(0);
    let results = authority.consume_all(credentials[..999].iter().chain(&credentials[5..6]));
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 998);
    assert_eq!(disk.syncs(), syncs + 3);
    assert_eq!(bytes_to_burn(999), when_empty);
}

#[test]
fn a_held_lock_is_waited_for_no_longer_than_the_timeout() {
    let mut storage = MemoryStorage::new();
    let authority = Authority::builder(storage.clone()).timeout(Duration::ZERO).build().unwrap();
    let credential = issue(&authority, "a", 0, 0);
    assert!(storage.try_lock().unwrap());
    assert_eq!(code(authority.consume(&credential)), "fence_busy");
    storage.unlock();
    assert_eq!(code(authority.consume(&credential)), "ok");
}

#[test]
fn a_clock_that_panics_hangs_no_caller_and_frees_the_lock() {
    static BROKEN: AtomicBool = AtomicBool::new(false);
    let clock = || {
        assert!(!BROKEN.load(Ordering::SeqCst));
        SystemTime::now()
    };
    let storage = MemoryStorage::new();
    let authority = Authority::builder(storage.clone()).clock(clock).build().unwrap();
    let credential = issue(&authority, "a", 0, 0);
    BROKEN.store(true, Ordering::SeqCst);
    let results: Vec<_> = thread::scope(|scope| {
        let callers: Vec<_> =
            (0..8).map(|_| scope.spawn(|| code(authority.consume(&credential)))).collect();
        callers.into_iter().filter_map(|caller| caller.join().ok()).collect()
    });
    assert_eq!(results, ["fence_unusable"; 7]);
    assert_eq!(code(Authority::builder(storage).build().unwrap().consume(&credential)), "ok");
}

#[test]
fn every_public_type_can_be_shared_between_threads() {
    use bootstrap_cred::{AuthorityBuilder, Credential, Error, FolderStorage, Imported};
    fn shareable<T: Send + Sync + std::fmt::Debug>() {}
    shareable::<(Authority, AuthorityBuilder, Credential, Error, Imported, Secret)>();
    shareable::<(FolderStorage, MemoryStorage)>();
}
