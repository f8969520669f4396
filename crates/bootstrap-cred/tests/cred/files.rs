//! Credential files, and the modes of the state folder.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::thread;

use bootstrap_cred::{Authority, Credential};

use crate::support::*;

#[test]
fn new_folders_and_files_are_private() {
    let scratch = tempfile::tempdir().unwrap();
    let (state, out) = (scratch.path().join("data/state"), scratch.path().join("work/out"));
    let credential = issue(&Authority::open(&state).unwrap(), "café 1", 2, 3);
    let path = credential.write_to(&out).unwrap();
    assert_eq!(path, out.join("bootstrap-café 1-2-r3.json"));
    assert_eq!(Credential::read_from(&path).unwrap().to_json(), credential.to_json());
    for (folder, files) in [(state, 3), (out, 1)] {
        assert_eq!(mode(&folder), 0o700);
        let modes = fs::read_dir(folder).unwrap().map(|entry| mode(entry.unwrap().path()));
        assert_eq!(modes.collect::<Vec<_>>(), vec![0o600; files]);
    }
}

#[test]
fn a_shared_folder_keeps_its_mode() {
    let folder = tempfile::tempdir().unwrap();
    set_mode(&folder, 0o2775);
    let before = mode(&folder);
    issue(&Authority::in_memory(), "a", 0, 0).write_to(&folder).unwrap();
    assert_eq!(mode(&folder), before);
}

#[test]
fn writing_replaces_a_link_or_an_open_file_and_never_writes_through_it() {
    let credential = issue(&Authority::in_memory(), "a", 0, 0);
    for link in [symlink, fs::hard_link] {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("target");
        fs::write(&target, "kept").unwrap();
        set_mode(&target, 0o644);
        link(target.clone(), folder.path().join(credential.claims().file_name())).unwrap();
        assert_eq!(mode(credential.write_to(&folder).unwrap()), 0o600);
        assert_eq!((fs::read_to_string(&target).unwrap(), mode(&target)), ("kept".into(), 0o644));
    }
}

#[test]
fn reading_takes_only_a_small_regular_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = issue(&Authority::in_memory(), "a", 0, 0).write_to(&folder).unwrap();
    let [link, pipe, missing] = ["link", "pipe", "missing"].map(|name| folder.path().join(name));
    symlink(&path, &link).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    for path in [link, pipe, missing, folder.path().to_owned()] {
        assert_eq!(code(Credential::read_from(path)), "credential_file");
    }
    fs::File::options().write(true).open(&path).unwrap().set_len(1 << 32).unwrap();
    assert_eq!(code(Credential::read_from(path)), "malformed");
}

#[test]
fn an_allocation_id_cannot_steer_the_path() {
    let (authority, folder) = (Authority::in_memory(), tempfile::tempdir().unwrap());
    let long = "x".repeat(1024);
    let ids = ["../../x", "/etc/x", "..", "a/b", "a%2Fb", "a_b", "a\0b", "a\nb", &long, &long[1..]];
    let mut paths = HashSet::new();
    for name in ids {
        let path = issue(&authority, name, u64::MAX, u32::MAX).write_to(&folder).unwrap();
        assert_eq!(path.parent().unwrap(), folder.path());
        assert!(!path.to_str().unwrap().contains(char::is_control));
        assert_eq!(Credential::read_from(&path).unwrap().claims().allocation().as_str(), name);
        assert!(paths.insert(path));
    }
}

#[test]
fn a_reader_never_sees_half_a_file() {
    let (authority, folder) = (Authority::in_memory(), tempfile::tempdir().unwrap());
    let renew = || issue(&authority, "a", 0, 0).write_to(&folder).unwrap();
    let path = renew();
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..200).for_each(|_| drop(renew())));
        while !writer.is_finished() {
            Credential::read_from(&path).unwrap();
            thread::yield_now();
        }
    });
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}
