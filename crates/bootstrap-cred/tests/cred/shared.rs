//! A folder that several hosts share, and drafts of the secret.

use std::fs;
use std::time::Duration;

use bootstrap_cred::{Authority, Error, FolderStorage, Storage};

use crate::sim::SimDisk;
use crate::support::*;

const DRAFT: &str = "worker-bootstrap-secret.new";

#[test]
fn nothing_is_spent_while_another_host_holds_the_lock() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Authority::builder(FolderStorage::new(&folder).unwrap());
    let authority = builder.timeout(Duration::from_millis(20)).build().unwrap();
    let credential = issue(&authority, "a", 0, 0);

    let lock = folder.path().join("fence.owner");
    fs::write(folder.path().join("fence.shared"), "").unwrap();
    fs::create_dir(&lock).unwrap();
    fs::write(lock.join("another-login-host"), "").unwrap();
    let error = authority.consume(&credential).unwrap_err();
    assert_eq!(error.code(), "fence_busy");
    let Error::LockedByHost { host, path, .. } = error else { panic!("{error:?}") };
    assert_eq!((host.as_str(), &path), ("another-login-host", &lock));

    fs::remove_dir_all(&lock).unwrap();
    assert_eq!([(); 2].map(|()| code(authority.consume(&credential))), ["ok", "replayed"]);
    assert!(!lock.exists());
}

#[test]
fn a_failure_leaves_a_draft_of_the_secret_only_if_the_log_needs_it() {
    for changes in 0.. {
        let mut disk = SimDisk::default();
        disk.fail_after(Some(changes));
        if Authority::builder(disk.clone()).build().is_ok() {
            return assert!(changes > 5);
        }
        let [draft, log, secret] =
            [DRAFT, LOG, SECRET].map(|name| disk.size(name).unwrap().is_some());
        assert_eq!(draft, log && !secret);
        Authority::builder(disk.clone()).build().unwrap();
        assert_eq!(disk.size(DRAFT).unwrap(), None);
    }
}

#[test]
fn opening_removes_a_draft_of_the_secret_that_a_crash_left() {
    let disk = SimDisk::default();
    Authority::builder(disk.clone()).build().unwrap();
    let (_, moments) = disk.during(|| Authority::builder(disk.clone()).rotate().unwrap());
    for mut crashed in moments {
        Authority::builder(crashed.clone()).build().unwrap();
        assert_eq!(crashed.size(DRAFT).unwrap(), None);
    }
}
