//! The handshake's two lines. No I/O.
//!
//! Over TLS a worker sends `openai4s-gate/1 KEY CREDENTIAL`. Without TLS it sends only
//! `CREDENTIAL`. The gate answers with one line of JSON.

use std::io;

use bootstrap_cred::Credential;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const PROTOCOL_PREFIX: &str = "openai4s-gate/1 ";
pub(crate) const ADMITTED: &str = "{\"ok\": true}\n";
/// The one answer to every refusal, as the Python worker expects it.
pub(crate) const REFUSED: &str = "{\"ok\": false, \"error\": \"refused\"}\n";

/// Proves that a connection comes from the worker that was admitted earlier.
///
/// The worker chooses it and sends it with the credential. Were it in the reply, a lost reply
/// would leave the worker with a spent credential and no key.
#[derive(Clone, Copy)]
pub(crate) struct ResumeKey([u8; 32]);

impl ResumeKey {
    pub(crate) fn random() -> io::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key)?;
        Ok(Self(key))
    }

    /// Returns a value that recognises the key, and is safe to store.
    pub(crate) fn digest(&self) -> [u8; 32] {
        Sha256::digest(self.0).into()
    }
}

impl PartialEq for ResumeKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

pub(crate) struct Hello {
    /// `None` in the plain handshake, which cannot resume.
    pub(crate) key: Option<ResumeKey>,
    pub(crate) credential: Credential,
}

impl Hello {
    /// Reads a line without its newline. The error is the cause to log.
    pub(crate) fn parse(line: &[u8], encrypted: bool) -> Result<Self, &'static str> {
        let (key, json) = if encrypted {
            let rest = line.strip_prefix(PROTOCOL_PREFIX.as_bytes()).ok_or("unknown_protocol")?;
            let (digits, rest) = rest.split_at_checked(64).ok_or("malformed")?;
            let key = hex::FromHex::from_hex(digits).map_err(|_| "malformed")?;
            (Some(ResumeKey(key)), rest.strip_prefix(b" ").ok_or("malformed")?)
        } else {
            (None, line)
        };
        Ok(Self { key, credential: Credential::parse(json).map_err(|_| "malformed")? })
    }
}

pub(crate) fn line(key: &ResumeKey, credential: &Credential) -> String {
    format!("{PROTOCOL_PREFIX}{} {}\n", hex::encode(key.0), credential.to_json())
}

/// Names a plain admission as the Python worker expects: `kernel:` and a version 4 UUID.
pub(crate) fn generation() -> io::Result<String> {
    let mut id = [0_u8; 16];
    getrandom::fill(&mut id)?;
    id[6] = 0x40 | (id[6] & 0x0f);
    id[8] = 0x80 | (id[8] & 0x3f);
    let groups = [&id[..4], &id[4..6], &id[6..8], &id[8..10], &id[10..]].map(hex::encode);
    Ok(format!("kernel:{}", groups.join("-")))
}

pub(crate) fn admitted_as(generation: &str) -> String {
    format!("{{\"ok\": true, \"generation\": \"{generation}\"}}\n")
}
