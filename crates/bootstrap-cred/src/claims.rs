//! The identity of the worker that a credential admits.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::error::Error;
use crate::limits::MAX_ALLOCATION_LEN;

/// The longest file name on common file systems.
const MAX_FILE_NAME: usize = 255;

/// Identifies an allocation, which is one job of yours. It is any text of 1 to 1,024 bytes.
///
/// ```
/// let id: bootstrap_cred::AllocationId = "job-17".parse()?;
/// assert_eq!(id.as_str(), "job-17");
/// # Ok::<(), bootstrap_cred::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct AllocationId(Arc<str>);

impl AllocationId {
    /// Returns the id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for AllocationId {
    type Err = Error;
    fn from_str(id: &str) -> Result<Self, Error> {
        if !(1..=MAX_ALLOCATION_LEN).contains(&id.len()) {
            return Err(Error::InvalidAllocation);
        }
        Ok(Self(id.into()))
    }
}

impl TryFrom<String> for AllocationId {
    type Error = Error;
    fn try_from(id: String) -> Result<Self, Error> {
        id.parse()
    }
}

impl AsRef<str> for AllocationId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for AllocationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl serde::Serialize for AllocationId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

/// Identifies one worker by its allocation, its attempt (called the epoch) and its rank.
///
/// ```
/// let claims = bootstrap_cred::Claims::new("job-17".parse()?, 0, 3);
/// assert_eq!(claims.file_name(), "bootstrap-job-17-0-r3.json");
/// # Ok::<(), bootstrap_cred::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claims {
    allocation: AllocationId,
    epoch: u64,
    rank: u32,
}

impl Claims {
    /// Creates claims. Attempts and ranks are counted from 0.
    pub fn new(allocation: AllocationId, epoch: u64, rank: u32) -> Self {
        Self { allocation, epoch, rank }
    }

    /// Returns the allocation's id.
    pub fn allocation(&self) -> &AllocationId {
        &self.allocation
    }

    /// Returns the number of the attempt. Once a later attempt exists, workers of this one are
    /// refused.
    #[doc(alias = "attempt")]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Returns the worker's number within the attempt.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Returns the name of the credential's file: `bootstrap-{allocation}-{epoch}-r{rank}.json`.
    ///
    /// If the id contains a `/` or a control character, or is too long for a file name, the name is
    /// `bootstrap+{SHA-256 of the id}-{epoch}-r{rank}.json`. Different ids never share a name.
    pub fn file_name(&self) -> String {
        let Self { allocation, epoch, rank } = self;
        let plain = format!("bootstrap-{allocation}-{epoch}-r{rank}.json");
        if plain.len() <= MAX_FILE_NAME && !plain.contains(|c: char| c == '/' || c.is_control()) {
            return plain;
        }
        let digest = hex::encode(Sha256::digest(allocation.as_str()));
        format!("bootstrap+{digest}-{epoch}-r{rank}.json")
    }
}
