//! An uploaded snapshot: whatever the archive holds, nothing beside its folder changes.
#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|data: &[u8]| {
    // With true checksums, so that mutations reach the reader behind them.
    let mut archive = data.to_vec();
    for block in archive.chunks_exact_mut(512).filter(|block| block[257..262] == *b"ustar") {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().map(|byte| u32::from(*byte)).sum();
        block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    let outer = tempfile::tempdir().unwrap();
    let (root, neighbour) = (outer.path().join("root"), outer.path().join("x"));
    fs::create_dir(&root).unwrap();
    fs::write(&neighbour, "kept").unwrap();

    cluster_remote::fuzzing::unpack(&archive, &root);
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 2);
    assert_eq!(fs::read(&neighbour).unwrap(), b"kept");
});
