//! Doubt means refusal, and rotation recovers.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use bootstrap_cred::{Authority, Credential, Error, MemoryStorage};

use crate::sim::{SimDisk, Survives};
use crate::support::*;

/// The files of a fence with six entries, the last of them a spent rank.
struct Sample {
    secret: Vec<u8>,
    log: Vec<u8>,
    shut_out: Vec<Credential>,
}

const END: usize = HEAD_LEN + 6 * ENTRY_LEN;

impl Sample {
    fn new(survives: Survives) -> Self {
        let disk = SimDisk::default();
        let authority = TestClock::at(START).open(&disk).unwrap();
        let shut_out = ["stale", "revoked", "spent"].map(|name| issue(&authority, name, 0, 0));
        authority.fence(&id("stale"), 1).unwrap();
        authority.revoke(&id("revoked")).unwrap();
        authority.consume(&shut_out[2]).unwrap();
        let disk = disk.after_power_cut(survives);
        let (secret, log) = (read_file(&disk, SECRET), read_file(&disk, LOG));
        Self { secret, log, shut_out: shut_out.into() }
    }

    /// Whether the fence opens with these files. If it does, it must have lost nothing.
    fn opens_with(&self, secret: &[u8], log: &[u8]) -> bool {
        let storage = MemoryStorage::new();
        write_file(&storage, SECRET, secret);
        write_file(&storage, LOG, log);
        let Ok(authority) = TestClock::at(START).open(&storage).inspect_err(check_advice) else {
            return false;
        };
        let results: Vec<_> = authority.consume_all(&self.shut_out).into_iter().map(code).collect();
        assert_eq!(results, ["stale_epoch", "revoked", "replayed"]);
        true
    }

    fn opens_after(&self, damage: impl FnOnce(&mut Vec<u8>)) -> bool {
        let mut log = self.log.clone();
        damage(&mut log);
        self.opens_with(&self.secret, &log)
    }
}

fn check_advice(error: &Error) {
    let message = error.to_string();
    assert_eq!(error.code(), "fence_unusable");
    assert!(message.contains("rotate the secret"), "{message}");
    assert!(message.contains(LOG) || message.contains(SECRET), "{message}");
}

#[test]
fn no_flipped_byte_loses_a_burn_even_after_a_power_cut() {
    // After the power cut, no mark vouches for the last entry.
    for sample in [Survives::Everything, Survives::Nothing].map(Sample::new) {
        for at in 0..sample.log.len() {
            for mask in [0xff, 1 << (at % 8)].into_iter().take(if at < END { 2 } else { 1 }) {
                let opens = sample.opens_after(|log| log[at] ^= mask);
                assert!(opens || at < HEAD_LEN, "byte {at} has a second copy");
            }
        }
        for at in 0..sample.secret.len() {
            let mut secret = sample.secret.clone();
            secret[at] ^= 1;
            assert!(!sample.opens_with(&secret, &sample.log));
        }
    }
}

#[test]
fn no_cut_or_blanked_log_loses_a_burn() {
    let sample = Sample::new(Survives::Everything);
    for at in 0..END + 2 * ENTRY_LEN {
        assert_eq!(sample.opens_after(|log| log.truncate(at)), at >= END - ENTRY_LEN);
        let blanked = sample.opens_after(|log| log[at..].fill(0));
        assert!(blanked || at < END - ENTRY_LEN);
        for len in [8, 64, 512] {
            sample.opens_after(|log| log[at..at + len].fill(0xff));
            sample.opens_after(|log| drop(log.drain(at..at + len)));
            sample.opens_after(|log| log.copy_within(at + len..at + 2 * len, at));
        }
    }
}

#[test]
fn rubbish_after_the_last_entry_is_a_torn_write() {
    let sample = Sample::new(Survives::Everything);
    assert!(sample.opens_after(|log| log[END..].fill(0x5a)));
    assert!(sample.opens_after(|log| log.extend(b"torn")));
    assert!(sample.opens_after(|log| log.resize(1 << 20, 0)));
}

#[test]
fn damage_to_one_copy_is_mended_before_the_other_can_follow() {
    let sample = Sample::new(Survives::Everything);
    let storage = MemoryStorage::new();
    write_file(&storage, SECRET, &sample.secret);
    let mut log = sample.log.clone();
    for copy in [0, ENTRY_LEN / 2] {
        log[HEAD_LEN + copy] ^= 1;
        write_file(&storage, LOG, &log);
        TestClock::at(START).open(&storage).unwrap();
        log = read_file(&storage, LOG);
    }
    assert!(sample.opens_with(&sample.secret, &log));
}

#[test]
fn the_log_of_another_secret_is_refused() {
    let [ours, other] = [Survives::Everything; 2].map(Sample::new);
    assert!(!ours.opens_with(&ours.secret, &other.log));
}

type Damage = fn(&Path);

fn replace(path: &Path, make: impl FnOnce() -> std::io::Result<()>) {
    fs::remove_file(path).unwrap();
    make().unwrap();
}

const DAMAGES: [Damage; 7] = [
    |path| fs::remove_file(path).unwrap(),
    |path| fs::write(path, "").unwrap(),
    |path| fs::write(path, "x").unwrap(),
    |path| fs::write(path, [b'x'; 5000]).unwrap(),
    |path| replace(path, || symlink(path.with_file_name("nowhere"), path)),
    |path| replace(path, || fs::create_dir(path)),
    |path| replace(path, || std::process::Command::new("mkfifo").arg(path).status().map(drop)),
];

#[test]
fn a_lost_or_replaced_file_refuses_until_rotation() {
    for (name, damage) in [LOG, SECRET].into_iter().flat_map(|name| DAMAGES.map(|d| (name, d))) {
        let folder = tempfile::tempdir().unwrap();
        let running = Authority::open(&folder).unwrap();
        let spent = issue(&running, "a", 0, 0);
        running.consume(&spent).unwrap();
        fs::create_dir(folder.path().join("runs")).unwrap();
        damage(&folder.path().join(name));
        assert!(running.consume(&spent).is_err());
        for _ in 0..2 {
            let error = Authority::open(&folder).unwrap_err();
            check_advice(&error);
            assert!(error.to_string().contains(folder.path().join(name).to_str().unwrap()));
        }
        let fresh = issue(&Authority::rotate(&folder).unwrap(), "a", 0, 0);
        assert_eq!(code(running.consume(&spent)), "forged");
        assert_eq!(code(running.consume(&fresh)), "ok");
        assert_eq!(code(Authority::open(&folder).unwrap().consume(&fresh)), "replayed");
        assert!(folder.path().join("runs").is_dir() && !folder.path().join("nowhere").exists());
    }
}

#[test]
fn a_lost_or_replaced_lock_file_does_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::open(&folder).unwrap();
    let spent = issue(&authority, "a", 0, 0);
    authority.consume(&spent).unwrap();
    for damage in DAMAGES {
        damage(&folder.path().join("fence.lock"));
        assert_eq!(code(authority.consume(&spent)), "replayed");
        assert!(!folder.path().join("nowhere").exists());
    }
}

#[test]
fn a_secret_that_others_can_reach_is_refused() {
    for open_mode in [0o644, 0o640, 0o604, 0o620] {
        let folder = tempfile::tempdir().unwrap();
        Authority::open(&folder).unwrap();
        set_mode(folder.path().join(SECRET), open_mode);
        check_advice(&Authority::open(&folder).unwrap_err());
        Authority::rotate(&folder).unwrap();
        assert_eq!(mode(folder.path().join(SECRET)), 0o600);
    }
}

#[test]
fn an_unreadable_secret_is_reported_with_its_cause() {
    // Root reads any mode, but does not trust another's secret.
    let folder = tempfile::tempdir().unwrap();
    Authority::open(&folder).unwrap();
    let secret = folder.path().join(SECRET);
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&secret, Some(1), None).unwrap();
    }
    set_mode(&secret, 0);
    let Err(Error::Storage { path, cause, .. }) = Authority::open(&folder) else { panic!() };
    assert_eq!((path, cause.kind()), (secret, std::io::ErrorKind::PermissionDenied));
}

#[test]
fn an_open_authority_does_not_follow_its_log_back_to_an_older_copy() {
    let storage = MemoryStorage::new();
    let authority = Authority::builder(storage.clone()).build().unwrap();
    let credential = issue(&authority, "a", 0, 0);
    let older = read_file(&storage, LOG);
    authority.consume(&credential).unwrap();
    write_file(&storage, LOG, &older);
    assert_eq!(code(authority.consume(&credential)), "replayed");
    assert_eq!(code(Authority::builder(storage).build().unwrap().consume(&credential)), "replayed");
}
