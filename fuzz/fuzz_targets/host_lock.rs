//! The fence's lock between hosts. Each line of the input is the name of a file in `fence.owner`,
//! and an empty line stands for this host's own. The lock is taken only if no other host has it,
//! another host's file is never removed, and the host that is blamed is one of them.
#![no_main]

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bootstrap_cred::{FolderStorage, Storage};

fn names_in(folder: &Path) -> BTreeSet<OsString> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().file_name()).collect()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let owner = folder.path().join("fence.owner");
    fs::write(folder.path().join("fence.shared"), "").unwrap();
    let mut storage = FolderStorage::new(&folder).unwrap();
    assert!(storage.try_lock().unwrap());
    let own = names_in(&owner).pop_first().unwrap();
    storage.unlock();

    fs::create_dir(&owner).unwrap();
    for name in data.split(|byte| *byte == b'\n').filter(|name| !name.contains(&b'/')).take(4) {
        // Some names, such as `..`, cannot be a file's.
        let _ =
            fs::write(owner.join(if name.is_empty() { &own } else { OsStr::from_bytes(name) }), "");
    }
    let mut others = names_in(&owner);
    others.remove(&own);

    assert_eq!(storage.try_lock().unwrap(), others.is_empty());
    assert!(names_in(&owner).is_superset(&others));
    match storage.locking_host() {
        Some((host, _)) => assert!(others.iter().any(|name| name.to_string_lossy() == host)),
        None => assert!(others.is_empty()),
    }
});
