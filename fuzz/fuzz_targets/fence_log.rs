//! Any bytes as the log of the version 1 fixture. The fence opens only if a second reader, written
//! from `docs/credentials.md`, finds every synced record. It then admits nobody whom one of them
//! shuts out, and forgets nothing in a restart.
#![no_main]

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use bootstrap_cred::{Authority, Claims, Credential, Error, MemoryStorage, Storage};
use sha2::{Digest, Sha256};

const SECRET: &[u8] =
    include_bytes!("../../crates/bootstrap-cred/tests/cred/fixtures/v1/worker-bootstrap-secret");
const CASES: &str =
    include_str!("../../crates/bootstrap-cred/tests/cred/fixtures/v1/expected.jsonl");
const NOW_IN_HOURS: u64 = 500_000;

static CREDENTIALS: LazyLock<Vec<Credential>> = LazyLock::new(|| {
    let cases = CASES.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    cases.map(|case| case["credential"].as_str().unwrap().parse().unwrap()).collect()
});

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn synced_records(log: &[u8]) -> Option<Vec<&[u8]>> {
    let (head, entries) = log.split_at_checked(168)?;
    let checks = |position: u64, bytes: &[u8], check: &[u8]| {
        let covered = [&head[124..140], &position.to_le_bytes(), bytes].concat();
        crc32fast::hash(&covered).to_le_bytes() == check
    };
    let marks =
        head[12..124].chunks(56).filter(|mark| checks(number(&mark[..8]), &[], &mark[8..12]));
    let mark = marks.max_by_key(|mark| number(&mark[..8]))?;
    let synced = number(&mark[..8]);
    let record = |index: u64| {
        let entry = entries.chunks_exact(88).nth(index as usize).unwrap_or_default();
        let mut copies = entry.chunks(44).chain((index + 1 == synced).then(|| &mark[12..]));
        copies.find(|copy| {
            matches!(number(&copy[36..40]), 1 | 2) && checks(index, &copy[..40], &copy[40..])
        })
    };
    (0..synced).map(record).collect()
}

fn shuts_out(record: &[u8], claims: &Claims) -> bool {
    let key = Sha256::digest(format!("a{}", claims.allocation()));
    let [epoch, horizon, group, bits, kind] =
        [16..24, 24..28, 28..32, 32..36, 36..40].map(|field| number(&record[field]));
    let rank = u64::from(claims.rank());
    let is_spent = epoch == claims.epoch() && group == rank / 32 && bits >> (rank % 32) & 1 == 1;
    record[..16] == key[..16]
        && horizon + 24 > NOW_IN_HOURS
        && (kind == 2 || epoch > claims.epoch() || is_spent)
}

fn open(storage: &MemoryStorage) -> Result<Authority, Error> {
    let clock = || UNIX_EPOCH + Duration::from_hours(NOW_IN_HOURS);
    Authority::builder(storage.clone()).clock(clock).build()
}

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let mut storage = MemoryStorage::new();
    for (name, bytes) in [("worker-bootstrap-secret", SECRET), ("fence.log", log)] {
        storage.create(name).and_then(|()| storage.write(name, 0, bytes)).unwrap();
    }
    let authority = match open(&storage) {
        Ok(authority) => authority,
        Err(error) => return assert!(matches!(error, Error::Damaged { .. })),
    };
    let records = synced_records(log).unwrap();
    for claims in authority.consume_all(&*CREDENTIALS).into_iter().flatten() {
        assert!(!records.iter().any(|record| shuts_out(record, &claims)));
    }
    assert!(open(&storage).unwrap().consume_all(&*CREDENTIALS).iter().all(Result::is_err));
});
