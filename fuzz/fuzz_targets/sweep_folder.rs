//! The files of a sweep. The first byte chooses the one that the rest replaces, in a real folder.
//! Whatever it holds, the readers give an error or every task, and print no more than is stored.
#![no_main]

use std::fs;

use libfuzzer_sys::fuzz_target;
use task_sweep::{Stream, SweepFolder};

macro_rules! stored {
    ($($name:literal),*) => {
        [$((
            $name,
            include_bytes!(concat!("../../crates/task-sweep/tests/sweep/fixtures/format-1/", $name)).as_slice(),
        )),*]
    };
}

const FILES: [(&str, &[u8]); 4] = stored!("tasks", "ledger/1", "logs/0.log", "logs/0.out");

/// Corrects the checksums, so that mutations reach the readers behind them.
fn with_checksums(name: &str, bytes: &[u8]) -> Vec<u8> {
    let mut lines = bytes.split_inclusive(|byte| *byte == b'\n');
    let (header, body) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let mut corrected = bytes.to_vec();
    if name == "logs/0.log" {
        for record in corrected.chunks_exact_mut(40).skip(4) {
            let checksum = crc32fast::hash(&record[..36]);
            record[36..].copy_from_slice(&checksum.to_le_bytes());
        }
    } else if let (Some(at), false) = (header.len().checked_sub(9), name == "logs/0.out") {
        corrected[at..at + 8].copy_from_slice(format!("{:08x}", crc32fast::hash(body)).as_bytes());
    }
    corrected
}

fuzz_target!(|data: &[u8]| {
    let Some((choice, bytes)) = data.split_first() else { return };
    let parent = tempfile::tempdir().unwrap();
    for (number, (name, stored)) in FILES.into_iter().enumerate() {
        let path = parent.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let is_chosen = number == usize::from(*choice) % FILES.len();
        fs::write(path, if is_chosen { with_checksums(name, bytes) } else { stored.to_vec() })
            .unwrap();
    }
    let folder = SweepFolder::new(parent.path());
    let counts = folder.counts();
    if let Ok(tasks) = folder.tasks() {
        assert!(counts.unwrap().total() >= tasks.count() as u64);
    }
    let mut output = Vec::new();
    let _ = folder.output(Some(2), Stream::Stdout).and_then(|mut it| it.copy_to(&mut output));
    assert!(output.len() <= data.len() + FILES[3].1.len());
    let _ = folder.tasks().and_then(|tasks| tasks.not_completed().into_sweep());
});
