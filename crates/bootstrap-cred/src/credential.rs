//! A credential's bytes: parsing, signing and checking. Opens no file and reads no clock.

use std::fmt::{self, Write};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::claims::Claims;
use crate::error::Error;
use crate::python_json::{self, Float, Text};
use crate::secret::{self, Secret};

/// The most bytes in a nonce or a signature. Real ones have 32 and 64.
const MAX_TOKEN_LEN: usize = 256;

/// A signed token that a worker presents in order to be admitted. Its signature is zeroized on
/// drop, and left out of `Debug` output.
///
/// ```
/// use bootstrap_cred::{Authority, Claims, Credential};
/// use std::time::Duration;
///
/// let claims = Claims::new("job-17".parse()?, 0, 3);
/// let json = Authority::in_memory().issue(&claims, Duration::from_secs(60))?.to_json();
/// let received = Credential::parse(json.as_bytes())?;
/// assert_eq!(received.claims(), &claims);
/// # Ok::<(), bootstrap_cred::Error>(())
/// ```
pub struct Credential {
    payload: Payload,
    signature: Zeroizing<String>,
}

/// All that the signature covers.
#[derive(Clone)]
pub(crate) struct Payload {
    pub(crate) claims: Claims,
    pub(crate) expires_at: f64,
    pub(crate) nonce: String,
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    allocation_id: String,
    epoch: u64,
    rank: u32,
    expires_at: f64,
    nonce: String,
    #[serde(deserialize_with = "wiped")]
    signature: Zeroizing<String>,
}

fn wiped<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Zeroizing<String>, D::Error> {
    serde::Deserialize::deserialize(input).map(Zeroizing::new)
}

impl Credential {
    /// The size of the largest input that [`parse`](Self::parse) accepts: 16 KiB.
    pub const MAX_LEN: usize = 16 * 1024;

    /// Parses a credential's JSON. This does not check the signature, so a forged credential parses
    /// too.
    ///
    /// # Errors
    /// [`Error::Malformed`] for an extra, missing or repeated key, a wrong type, a negative or
    /// non-finite number, or more than [`MAX_LEN`](Self::MAX_LEN) bytes.
    pub fn parse(json: &[u8]) -> Result<Self, Error> {
        let malformed = |problem| Error::Malformed { problem };
        let require = |holds: bool, problem| holds.then_some(()).ok_or(malformed(problem));
        require(json.len() <= Self::MAX_LEN, "it is longer than 16 KiB")?;
        require(python_json::is_object(json), "it is not a JSON object")?;
        // Serde's own message may quote the signature.
        let Fields { allocation_id, epoch, rank, expires_at, nonce, signature } =
            serde_json::from_slice(json).map_err(|error| {
                malformed(if error.is_data() {
                    "it must have exactly the keys allocation_id, nonce and signature (strings), \
                     epoch and rank (whole numbers from 0) and expires_at (a number), once each"
                } else {
                    "it is cut short, or not valid JSON"
                })
            })?;
        require(expires_at.is_finite() && expires_at.is_sign_positive(), "its expiry is negative")?;
        require((1..=MAX_TOKEN_LEN).contains(&nonce.len()), "its nonce is empty or too long")?;
        require(signature.len() <= MAX_TOKEN_LEN, "its signature is too long")?;
        let allocation = (allocation_id.parse())
            .map_err(|_| malformed("its allocation id is empty or too long"))?;
        let claims = Claims::new(allocation, epoch, rank);
        Ok(Self { payload: Payload { claims, expires_at, nonce }, signature })
    }

    /// Returns the credential as one line of ASCII JSON, without a line break. Protect it like a
    /// password.
    pub fn to_json(&self) -> String {
        let Payload { claims, expires_at, nonce } = &self.payload;
        let mut json = format!(
            r#"{{"allocation_id": {}, "epoch": {}, "rank": {}, "expires_at": {}, "nonce": {}, "#,
            Text(claims.allocation().as_str()),
            claims.epoch(),
            claims.rank(),
            Float(*expires_at),
            Text(nonce),
        );
        // Growing later would leave a copy of the signature in freed memory.
        json.reserve(self.signature.len() + r#""signature": ""}"#.len());
        let _ = write!(json, r#""signature": {}}}"#, Text(&self.signature));
        json
    }

    /// Returns the claims, which have not been verified. Trust only the claims that
    /// [`Authority::consume`](crate::Authority::consume) returns.
    pub fn claims(&self) -> &Claims {
        &self.payload.claims
    }

    /// Returns the unverified expiry time, or `None` if a `SystemTime` cannot represent it.
    pub fn expires_at(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(self.payload.expires_at).ok()?)
    }

    /// Returns `true` if `secret` signed the credential. The comparison takes constant time. It
    /// does not check the expiry or the attempt, or whether the credential is spent.
    pub fn is_signed_by(&self, secret: &Secret) -> bool {
        self.payload.signature(secret).as_bytes().ct_eq(self.signature.as_bytes()).into()
    }

    pub(crate) fn payload(&self) -> &Payload {
        &self.payload
    }

    /// A copy for the thread that commits. Not `Clone`, so that users' copies are deliberate.
    pub(crate) fn duplicate(&self) -> Self {
        Self { payload: self.payload.clone(), signature: self.signature.clone() }
    }
}

impl Payload {
    pub(crate) fn fresh_nonce() -> Result<String, Error> {
        Ok(URL_SAFE_NO_PAD.encode(*secret::random::<24>()?))
    }

    pub(crate) fn sign(self, secret: &Secret) -> Credential {
        Credential { signature: self.signature(secret), payload: self }
    }

    fn signature(&self, secret: &Secret) -> Zeroizing<String> {
        let mut message = String::with_capacity(256);
        let _ = write!(
            message,
            r#"{{"allocation_id":{},"epoch":{},"expires_at":{},"nonce":{},"rank":{}}}"#,
            Text(self.claims.allocation().as_str()),
            self.claims.epoch(),
            Float(self.expires_at),
            Text(&self.nonce),
            self.claims.rank(),
        );
        let tag = secret.sign(message.as_bytes());
        let mut text = Zeroizing::new(String::with_capacity(2 * tag.len()));
        text.extend(tag.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(hex_digit));
        text
    }
}

/// Has no branch or table, so that its time says nothing about the right signature.
fn hex_digit(nibble: u8) -> char {
    let is_letter = 9u8.wrapping_sub(nibble) >> 7;
    char::from(b'0' + nibble + is_letter * (b'a' - b'0' - 10))
}

impl FromStr for Credential {
    type Err = Error;
    fn from_str(json: &str) -> Result<Self, Error> {
        Self::parse(json.as_bytes())
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("claims", &self.payload.claims)
            .field("expires_at", &self.payload.expires_at)
            .finish_non_exhaustive()
    }
}
