//! Moving from the Python module.

use std::fs;
use std::time::Duration;

use bootstrap_cred::{Authority, Credential, MemoryStorage};
use tempfile::TempDir;

use crate::sim::{SimDisk, Survives};
use crate::support::*;

const STATE: &str = r#"{"consumed": {"spent": 1800003600.0}, "epochs": {"a": 2}}"#;

fn python_folder(secret: &[u8], state: Option<&str>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_private(folder.path().join(SECRET), secret);
    state.inspect(|state| write_private(folder.path().join(PYTHON_STATE), state));
    folder
}

fn python_state(folder: &TempDir) -> String {
    fs::read_to_string(folder.path().join(PYTHON_STATE)).unwrap()
}

fn python_refuses(folder: &TempDir) -> bool {
    let state: serde_json::Map<_, _> = serde_json::from_str(&python_state(folder)).unwrap();
    !state.keys().eq(["consumed", "epochs"])
}

fn from_python(epoch: u64, rank: u32, nonce: &str) -> Credential {
    signed(&KEY, &claims("a", epoch, rank), "1800003600.0", nonce)
}

fn fresh() -> Authority {
    TestClock::at(START).open(&MemoryStorage::new()).unwrap()
}

#[test]
fn folders_that_python_wrote_get_pythons_verdicts() {
    for name in ["fence-simple", "fence-recovered"] {
        let read = |file| fs::read(fixture(name).join(file)).unwrap();
        let folder = python_folder(&read(SECRET), str::from_utf8(&read(PYTHON_STATE)).ok());
        let cases = json_lines(fixture(name).join("expected.jsonl"));
        let (storage, clock) =
            (MemoryStorage::new(), TestClock::at(cases[0]["now"].as_f64().unwrap()));
        clock.open(&storage).unwrap().import_python(&folder).unwrap();
        for case in cases {
            let expected = match case["verdict"].as_str().unwrap() {
                "credential has expired" => "expired",
                "credential has already been used" => "replayed",
                stale if stale.starts_with("STALE_EPOCH") => "stale_epoch",
                other => other,
            };
            let credential = case["credential"].as_str().unwrap().parse().unwrap();
            assert_eq!(code(clock.open(&storage).unwrap().consume(&credential)), expected);
        }
        assert!(python_refuses(&folder));
    }
}

#[test]
fn repeating_an_import_forgets_nothing() {
    let (folder, authority) = (python_folder(&KEY, Some(STATE)), fresh());
    let imported = authority.import_python(&folder).unwrap();
    assert_eq!((imported.spent, imported.allocations, imported.had_state), (1, 1, true));
    authority.consume(&from_python(2, 1, "here")).unwrap();
    authority.revoke(&id("b")).unwrap();
    assert_eq!(authority.import_python(&folder).unwrap(), imported);
    // A Python service that was still running writes its own state over ours.
    write_private(
        &imported.state_file,
        r#"{"consumed": {"late": 1800003600}, "epochs": {"a": 0}}"#,
    );
    authority.import_python(&folder).unwrap();
    for (rank, nonce) in (0..).zip(["spent", "here", "late"]) {
        assert_eq!(code(authority.consume(&from_python(2, rank, nonce))), "replayed");
    }
    assert_eq!(code(authority.consume(&from_python(1, 0, "old"))), "stale_epoch");
    assert_eq!(code(authority.issue(&claims("b", 0, 0), HOUR)), "revoked");
    assert!(python_refuses(&folder));
}

#[test]
fn a_fence_in_use_under_another_secret_is_kept() {
    let (folder, authority) = (python_folder(&KEY, Some(STATE)), fresh());
    let ours = issue(&authority, "ours", 0, 0);
    assert_eq!(code(authority.import_python(&folder)), "fence_in_use");
    assert_eq!(python_state(&folder), STATE);
    assert_eq!(code(authority.consume(&ours)), "ok");
}

#[test]
fn a_secret_goes_to_one_fence_only() {
    let (storage, clock) = (MemoryStorage::new(), TestClock::at(START));
    let folder = python_folder(&KEY, Some(STATE));
    clock.open(&storage).unwrap().import_python(&folder).unwrap();
    assert_eq!(code(fresh().import_python(&folder)), "already_imported");
    let rotated = Authority::builder(storage).clock(clock).rotate().unwrap();
    assert_eq!(code(rotated.import_python(&folder)), "already_imported");
}

#[test]
fn a_service_that_never_issued_is_imported_and_shut_all_the_same() {
    let (folder, authority) = (python_folder(&KEY, None), fresh());
    assert!(!authority.import_python(&folder).unwrap().had_state);
    assert!(python_refuses(&folder));
    assert_eq!(code(authority.import_python(python_folder(&[8; 32], None))), "fence_in_use");
    assert_eq!(code(authority.consume(&from_python(0, 0, "n"))), "ok");
}

#[test]
fn a_nonce_that_python_dropped_as_expired_stays_out_when_the_clock_steps_back() {
    let clock = TestClock::at(START + 3601.0);
    let authority = clock.open(&MemoryStorage::new()).unwrap();
    authority.import_python(python_folder(&KEY, Some(r#"{"consumed":{},"epochs":{}}"#))).unwrap();
    clock.set(START + 3599.0);
    assert_eq!(code(authority.consume(&from_python(2, 0, "spent"))), "expired");
}

#[test]
fn a_doubtful_state_file_imports_nothing() {
    let changes = [
        (STATE, ""),
        (STATE, "{}"),
        (STATE, "[{}, {}]"),
        ("}}", "}"),
        ("}}", r#"}, "extra": 1}"#),
        ("}}", r#"}, "consumed": {}}"#),
        ("}}", r#"}, "moved_to_openai4s_cluster": null}"#),
        ("2}", r#"2, "a": 0}"#),
        ("2}", "-1}"),
        ("2}", "true}"),
        ("2}", "2.0}"),
        (r#""a""#, r#""""#),
        ("1800003600.0", "Infinity"),
        ("1800003600.0", "NaN"),
        ("1800003600.0", "null"),
    ];
    let authority = fresh();
    for state in changes.map(|(old, new)| STATE.replace(old, new)) {
        let folder = python_folder(&KEY, Some(&state));
        let error = authority.import_python(&folder).unwrap_err();
        assert_eq!(error.code(), "fence_unusable", "{state}");
        assert!(error.to_string().contains(PYTHON_STATE));
        assert_eq!(python_state(&folder), state);
    }
    let folder = python_folder(&KEY, None);
    std::os::unix::fs::symlink("nowhere", folder.path().join(PYTHON_STATE)).unwrap();
    assert_eq!(code(authority.import_python(&folder)), "fence_unusable");
    assert_eq!(code(authority.consume(&from_python(2, 0, "n"))), "forged");
}

#[test]
fn a_missing_short_or_readable_secret_imports_nothing() {
    let folders = [&[][..], &[7], &[7; 31], &[7; 1025], &KEY, &KEY]
        .map(|secret| python_folder(secret, Some(STATE)));
    set_mode(folders[4].path().join(SECRET), 0o644);
    fs::remove_file(folders[5].path().join(SECRET)).unwrap();
    for folder in folders {
        assert!(fresh().import_python(&folder).unwrap_err().to_string().contains(SECRET));
        assert_eq!(python_state(&folder), STATE);
    }
}

#[test]
fn an_import_that_a_crash_cut_short_is_finished_by_repeating_it() {
    let (disk, clock) = (SimDisk::default(), TestClock::at(START));
    let (folder, authority) = (python_folder(&KEY, Some(STATE)), clock.open(&disk).unwrap());
    for moment in disk.during(|| authority.import_python(&folder).unwrap()).1 {
        for survives in [Survives::Nothing, Survives::Everything, Survives::Pieces(1)] {
            let authority = clock.open(&moment.after_power_cut(survives)).unwrap();
            assert!(authority.consume(&from_python(2, 0, "spent")).is_err());
            authority.import_python(&folder).unwrap();
            assert_eq!(code(authority.consume(&from_python(2, 0, "spent"))), "replayed");
            assert_eq!(code(authority.consume(&from_python(2, 1, "waiting"))), "ok");
        }
    }
}

#[test]
fn of_imports_that_race_only_one_takes_the_secret() {
    for _ in 0..20 {
        let (folder, start) = (python_folder(&KEY, Some(STATE)), std::sync::Barrier::new(4));
        let import = || {
            let authority = fresh();
            start.wait();
            authority.import_python(&folder).is_ok()
        };
        let won = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(import)).map(|it| it.join().unwrap())
        });
        assert_eq!(won.iter().filter(|won| **won).count(), 1);
    }
}

#[test]
fn a_nonce_that_outlives_our_cap_stays_spent_to_its_end() {
    let (clock, day) = (TestClock::at(START), 86_400.0);
    let expiry = format!("{:.1}", START + 90.0 * day);
    let state = format!(r#"{{"consumed": {{"spent": {expiry}}}, "epochs": {{}}}}"#);
    let authority = clock.open(&MemoryStorage::new()).unwrap();
    authority.import_python(python_folder(&KEY, Some(&state))).unwrap();
    clock.set(START + 89.0 * day);
    let spent = signed(&KEY, &claims("a", 0, 0), &expiry, "spent");
    assert_eq!(code(authority.consume(&spent)), "replayed");
}

#[test]
fn an_import_waits_for_a_stuck_one_no_longer_than_the_timeout() {
    let folder = python_folder(&KEY, Some(STATE));
    let builder = Authority::builder(MemoryStorage::new()).timeout(Duration::from_millis(20));
    let authority = builder.build().unwrap();
    let stuck = fs::File::open(folder.path().join(SECRET)).unwrap();
    stuck.lock().unwrap();
    assert_eq!(code(authority.import_python(&folder)), "fence_busy");
    assert_eq!(python_state(&folder), STATE);
    stuck.unlock().unwrap();
    assert_eq!(code(authority.import_python(&folder)), "ok");
}
