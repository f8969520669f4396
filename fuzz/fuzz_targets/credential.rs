//! A credential that parses says what a second JSON reader sees, survives a round trip, and
//! verifies only if Python signed it.
#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;

use bootstrap_cred::{Credential, Secret};
use serde_json::Value;

const VECTORS: &str =
    include_str!("../../crates/bootstrap-cred/tests/cred/fixtures/credentials.jsonl");

static SECRET: LazyLock<Secret> = LazyLock::new(|| Secret::new(&Vec::from_iter(0..32)).unwrap());

static GENUINE: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let vectors = VECTORS.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    (vectors.filter(|vector| vector["reference_verifies"] == true))
        .filter_map(|vector| vector["credential"].as_str()?.parse::<Credential>().ok())
        .map(|credential| credential.to_json())
        .collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let credential = match Credential::parse(data) {
        Ok(credential) => credential,
        Err(error) => return assert_eq!(error.code(), "malformed"),
    };
    let json = credential.to_json();
    assert_eq!(json.parse::<Credential>().unwrap().to_json(), json);

    let mut given: Value = serde_json::from_slice(data).unwrap();
    given["expires_at"] = given["expires_at"].as_f64().unwrap().into();
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), given);

    let name = credential.claims().file_name();
    assert!(name.len() <= 255 && !name.contains(['/', '\0']));
    assert!(!credential.is_signed_by(&SECRET) || GENUINE.contains(&json));
});
