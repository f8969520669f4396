//! Each line of the input is one connection to a gate: `T` for TLS or `P` for plain, and then its
//! hello. Only the one genuine credential is admitted, only once, and only its bearer resumes.
#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use bootstrap_cred::{Authority, MemoryStorage, Secret};
use serde_json::Value;
use worker_gate::fuzzing::OfflineGate;

const GENUINE: &str = include_str!("../corpus/gate_handshake/plain");
/// `openai4s-gate/1 `, the key and a space.
const PREFIX: usize = 16 + 64 + 1;

/// What the signature covers, as a second reader sees it.
fn signed_fields(json: &[u8]) -> (Vec<Value>, Option<f64>) {
    let value: Value = serde_json::from_slice(json).unwrap();
    let text = ["allocation_id", "nonce", "signature"].map(|name| value[name].clone());
    let numbers = ["epoch", "rank"].map(|name| value[name].as_f64().unwrap_or(0.0).into());
    ([&text[..], &numbers].concat(), value["expires_at"].as_f64())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let secret = Secret::new(&Vec::from_iter(0..32)).unwrap();
    let authority = Authority::builder(MemoryStorage::with_secret(secret).unwrap())
        .clock(|| UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .build()
        .unwrap();
    let mut gate = OfflineGate::new("alloc_0123456789ab".parse().unwrap(), 0, 4);
    let mut seated: Option<&[u8]> = None;
    for line in input.split(|&byte| byte == b'\n') {
        let Some((&kind, hello)) = line.split_first() else { continue };
        let encrypted = kind == b'T';
        let Some((rank, resumed)) = gate.on_hello(&authority, hello, encrypted) else {
            assert!(seated.is_some() || line != GENUINE.trim_end().as_bytes());
            continue;
        };
        let (greeting, json) = hello.split_at(if encrypted { PREFIX } else { 0 });
        assert_eq!((rank, resumed), (0, seated.is_some()));
        match seated {
            Some(first) => assert!(encrypted && greeting.eq_ignore_ascii_case(first)),
            None => assert_eq!(signed_fields(json), signed_fields(&GENUINE.as_bytes()[1..])),
        }
        seated.get_or_insert(greeting);
    }
});
