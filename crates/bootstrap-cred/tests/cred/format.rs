//! What a release stored opens in every later one. Never regenerate a fixture: add another.

use std::fs;

use bootstrap_cred::{Authority, FolderStorage, MemoryStorage};

use crate::support::*;

#[test]
fn a_version_1_fence_gives_its_recorded_verdicts() {
    let folder = tempfile::tempdir().unwrap();
    for name in [SECRET, LOG] {
        write_private(folder.path().join(name), fs::read(fixture("v1").join(name)).unwrap());
    }
    let storage = FolderStorage::new(&folder).unwrap();
    let authority = Authority::builder(storage).clock(TestClock::at(START - 60.0)).build().unwrap();
    let cases = json_lines(fixture("v1").join("expected.jsonl"));
    assert_eq!(cases.len(), 9);
    for case in cases {
        let credential = case["credential"].as_str().unwrap().parse().unwrap();
        assert_eq!(code(authority.consume(&credential)), case["verdict"]);
    }
}

#[test]
fn a_later_format_is_refused_and_left_as_it_is() {
    let storage = MemoryStorage::new();
    let mut log = fs::read(fixture("v1").join(LOG)).unwrap();
    log[8] = 2;
    write_file(&storage, SECRET, &KEY);
    write_file(&storage, LOG, &log);
    let error = TestClock::at(START).open(&storage).unwrap_err();
    assert!(error.to_string().contains("later release"));
    assert_eq!(read_file(&storage, LOG), log);
}
