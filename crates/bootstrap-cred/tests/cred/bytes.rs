//! A credential's bytes: Python's vectors, strict parsing, and the order of refusals.

use std::time::Duration;

use bootstrap_cred::{AllocationId, Authority, Credential, MemoryStorage, Secret};
use proptest::prelude::*;

use crate::support::*;

const GOOD: &str = r#"{"allocation_id": "a", "epoch": 1, "rank": 2, "expires_at": 3.5, "nonce": "n", "signature": "s"}"#;

fn keyed(clock: &TestClock) -> Authority {
    clock.open(&MemoryStorage::with_secret(Secret::new(&KEY).unwrap()).unwrap()).unwrap()
}

#[test]
fn every_vector_holds() {
    let vectors = json_lines(fixture("credentials.jsonl"));
    assert_eq!(vectors.len(), 62);
    for vector in vectors {
        let text = |key: &str| vector[key].as_str().unwrap();
        let secret = Secret::new(&hex::decode(text("secret_hex")).unwrap());
        let accepted = (Credential::parse(text("credential").as_bytes()).ok())
            .filter(|credential| secret.is_ok_and(|secret| credential.is_signed_by(&secret)));
        // Where either result is allowed, ours is Python's.
        let expected = text("signature_check") != "refuse" && vector["reference_verifies"] == true;
        assert_eq!(accepted.is_some(), expected, "{}", text("name"));
        if let Some(credential) = accepted.filter(|_| vector["as_written"] == true) {
            assert_eq!(credential.to_json(), text("credential"));
        }
    }
}

/// The expiry as the credential spells it.
fn written_expiry(credential: &Credential) -> String {
    let json = credential.to_json();
    json.split_once(r#""expires_at": "#).unwrap().1.split_once(',').unwrap().0.to_owned()
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_expiry_is_checked_as_it_is_written(bits in 0..f64::INFINITY.to_bits()) {
        let expiry = f64::from_bits(bits);
        let parsed: Credential = GOOD.replace("3.5", &format!("{expiry:e}")).parse().unwrap();
        let written = written_expiry(&parsed);
        prop_assert_eq!(written.parse::<f64>().unwrap().to_bits(), bits);
        let credential = signed(&KEY, &claims("a", 1, 2), &written, "n");
        prop_assert!(credential.is_signed_by(&Secret::new(&KEY).unwrap()));
    }

    #[test]
    fn any_issued_expiry_signs_as_it_is_written(
        now in 0.0..1e10,
        nanos in 1..2_592_000_000_000_000u64,
    ) {
        let ttl = Duration::from_nanos(nanos);
        let issued = keyed(&TestClock::at(now)).issue(&claims("a", 1, 2), ttl).unwrap();
        let fields: serde_json::Value = serde_json::from_str(&issued.to_json()).unwrap();
        let nonce = fields["nonce"].as_str().unwrap();
        prop_assert_eq!(nonce.len(), 32);
        let expected = signed(&KEY, issued.claims(), &written_expiry(&issued), nonce);
        prop_assert_eq!(issued.to_json(), expected.to_json());
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_claims_survive_their_json(name in "(?s).{1,200}", epoch: u64, rank: u32) {
        let (authority, claims) = (Authority::in_memory(), claims(&name, epoch, rank));
        let json = authority.issue(&claims, HOUR).unwrap().to_json();
        prop_assert!(json.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        prop_assert_eq!(authority.consume(&json.parse().unwrap()).unwrap(), claims);
    }
}

#[test]
fn anything_but_the_six_fields_is_malformed() {
    let parse = |json: &str| code(Credential::parse(json.as_bytes()));
    assert_eq!(parse(&format!(" {GOOD}\r\n")), "ok");
    let deep = "[".repeat(8000);
    let long = format!(r#""{}""#, "x".repeat(1025));
    let changes: [(&str, &[&str]); 8] = [
        ("1,", &["-1,", "-0,", "1.9,", "1.0,", "1e0,", "true,", r#""1","#, "null,", "01,"]),
        ("2,", &["-2,", "4294967296,", "[2],"]),
        ("3.5", &["Infinity", "NaN", "1e400", "-3.5", "-0.0", r#""3.5""#, "null", &deep]),
        (r#""a""#, &[r#""""#, "7", r#""\ud800""#, &long]),
        (r#""n""#, &[r#""""#, "7", "{}", &long]),
        (r#""s""#, &["7", "null", &long]),
        (r#""epoch": 1,"#, &["", r#""epoch": 1, "epoch": 1,"#, r#""epoch": 1, "\u0065poch": 1,"#]),
        ("}", &[r#", "extra": 1}"#, ",}", "", "}{}", "}\0"]),
    ];
    for (old, news) in changes {
        for new in news {
            assert_eq!(parse(&GOOD.replacen(old, new, 1)), "malformed", "{old} as {new}");
        }
    }
    for json in ["", "null", r#"["a", 1, 2, 3.5, "n", "s"]"#, &deep] {
        assert_eq!(parse(json), "malformed");
    }
    assert_eq!(code(Credential::parse(b"{\"allocation_id\": \"\xff\"}")), "malformed");
    let padded = |len: usize| GOOD.to_owned() + &" ".repeat(len - GOOD.len());
    assert_eq!(parse(&padded(Credential::MAX_LEN)), "ok");
    assert_eq!(parse(&padded(Credential::MAX_LEN + 1)), "malformed");
}

#[test]
fn the_longest_id_fits_a_credential() {
    let authority = Authority::in_memory();
    let json = issue(&authority, &"\0".repeat(1024), u64::MAX, u32::MAX).to_json();
    assert_eq!(code(authority.consume(&json.parse().unwrap())), "ok");
    assert_eq!(code("x".repeat(1025).parse::<AllocationId>()), "invalid_allocation");
    assert!(serde_json::from_str::<AllocationId>(r#""""#).is_err());
    assert_eq!(serde_json::to_string(&id("a")).unwrap(), r#""a""#);
}

#[test]
fn the_signature_is_judged_before_expiry_epoch_and_replay() {
    let authority = keyed(&TestClock::at(START));
    let live = "1800000100.0";
    authority.consume(&signed(&KEY, &claims("spent", 0, 0), live, "n")).unwrap();
    authority.fence(&id("stale"), 1).unwrap();
    authority.revoke(&id("revoked")).unwrap();
    for (allocation, expiry, result) in [
        ("spent", live, "replayed"),
        ("stale", live, "stale_epoch"),
        ("revoked", live, "revoked"),
        ("spent", "1800000000.0", "expired"),
    ] {
        let claims = claims(allocation, 0, 0);
        assert_eq!(code(authority.consume(&signed(&KEY, &claims, expiry, "n"))), result);
        assert_eq!(code(authority.consume(&signed(&[8; 32], &claims, expiry, "n"))), "forged");
    }
}

#[test]
fn a_forgery_spends_and_fences_nothing() {
    let authority = Authority::in_memory();
    let genuine = issue(&authority, "a", 0, 0);
    let json = genuine.to_json();
    let signature = &json[json.len() - 66..json.len() - 2];
    for (old, new) in [
        (r#""epoch": 0"#, r#""epoch": 9"#),
        (r#""rank": 0"#, r#""rank": 1"#),
        (r#""a""#, r#""b""#),
        (r#""nonce": ""#, r#""nonce": "x"#),
        (r#""expires_at": "#, r#""expires_at": 1"#),
        (signature, &signature[..63]),
        (signature, ""),
        (signature, "é"),
    ] {
        assert_eq!(code(authority.consume(&json.replace(old, new).parse().unwrap())), "forged");
    }
    assert_eq!(code(authority.consume(&genuine)), "ok");
}

#[test]
fn nothing_prints_a_secret_or_a_signature() {
    let storage = MemoryStorage::with_secret(Secret::new(&KEY).unwrap()).unwrap();
    let authority = Authority::builder(storage.clone()).build().unwrap();
    let credential = issue(&authority, "a", 0, 0);
    let fields: serde_json::Value = serde_json::from_str(&credential.to_json()).unwrap();
    let signature = fields["signature"].as_str().unwrap();
    let misplaced = GOOD.replace("1,", &format!(r#""{signature}","#));
    let error = Credential::parse(misplaced.as_bytes()).unwrap_err();
    let secret = Secret::new(&KEY).unwrap();
    let shown = format!("{secret:?} {storage:?} {authority:?} {credential:?} {error:?} {error}");
    assert!(!shown.contains(signature) && !shown.contains("7, 7") && !shown.contains("0707"));
}
