//! Both directions against Python's own `json` and `hmac`.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bootstrap_cred::{Authority, Credential, Secret};
use fastrand::Rng;

use crate::support::*;

fn ask_python(secret: &Path, questions: &[String]) -> Vec<String> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(questions.join("\n").as_bytes()).unwrap();
    input.rewind().unwrap();
    let signer = fixture("../signer.py");
    let output = Command::new("python3").arg(signer).arg(secret).stdin(input).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let answers: Vec<_> = str::from_utf8(&output.stdout).unwrap().lines().map(Into::into).collect();
    assert_eq!(answers.len(), questions.len());
    answers
}

fn any_id(rng: &mut Rng) -> String {
    let top = ['\u{7f}', '\u{ffff}', char::MAX][rng.usize(..3)];
    (0..rng.usize(4..12)).map(|_| rng.char('\0'..=top)).collect()
}

#[test]
#[ignore = "needs python3"]
fn pythons_credentials_verify_here_byte_for_byte() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    write_private(folder.path().join(SECRET), KEY);
    // Multiples of 1/512 s hold the ties between two shortest spellings.
    let ties = (0..512).map(|n| 1_798_193_679.0 + f64::from(n) / 512.0);
    let powers = (-323..=308).map(|power| format!("1e{power}").parse().unwrap());
    let mut expiries: Vec<f64> = ties.chain(powers).collect();
    expiries.extend((0..10_000).map(|_| START + rng.f64() * 1e8));
    expiries.extend((0..10_000).map(|_| f64::from_bits(rng.u64(..f64::INFINITY.to_bits()))));
    let order = |expiry: &f64| {
        let bits = format!("{:016x}", expiry.to_bits());
        format!("sign {}", serde_json::json!([any_id(&mut rng), rng.u64(..), rng.u32(..), bits]))
    };
    let orders: Vec<_> = expiries.iter().map(order).collect();
    let secret = Secret::new(&KEY).unwrap();
    for json in ask_python(&folder.path().join(SECRET), &orders) {
        let credential: Credential = json.parse().unwrap();
        assert!(credential.is_signed_by(&secret), "{json}");
        assert_eq!(credential.to_json(), json);
    }
}

#[test]
#[ignore = "needs python3"]
fn our_credentials_verify_in_python_with_the_same_file_names() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
    let authority = Authority::open(&folder).unwrap();
    let places: Vec<_> =
        (0..5000).map(|_| claims(&any_id(&mut rng), rng.u64(..), rng.u32(..))).collect();
    let mut questions = Vec::new();
    for places in places.chunks(10) {
        let credentials = authority.issue_all(places, Duration::from_secs(60)).unwrap();
        questions.extend(credentials.iter().map(|each| format!("check {}", each.to_json())));
    }
    for (place, answer) in places.iter().zip(ask_python(&folder.path().join(SECRET), &questions)) {
        let name: String = serde_json::from_str(&answer).unwrap();
        assert!(name == place.file_name() || name.contains(|c: char| c == '/' || c.is_control()));
    }
}
