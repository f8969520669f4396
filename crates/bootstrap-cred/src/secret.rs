//! The signing key.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::error::Error;

/// Tells secrets apart without revealing them.
pub(crate) type SecretId = [u8; 16];

/// The key that signs credentials. It is zeroized on drop, and left out of `Debug` output.
///
/// An [`Authority`](crate::Authority) generates and stores its own secret. You need this type only
/// for [`Credential::is_signed_by`](crate::Credential::is_signed_by) and
/// [`MemoryStorage::with_secret`](crate::MemoryStorage::with_secret).
///
/// ```
/// use bootstrap_cred::{Authority, Claims, MemoryStorage, Secret};
/// use std::time::Duration;
///
/// let key = [7; 32]; // Use random bytes outside tests.
/// let storage = MemoryStorage::with_secret(Secret::new(&key)?)?;
/// let authority = Authority::builder(storage).build()?;
/// let claims = Claims::new("job-17".parse()?, 0, 0);
/// let credential = authority.issue(&claims, Duration::from_secs(60))?;
/// assert!(credential.is_signed_by(&Secret::new(&key)?));
/// # Ok::<(), bootstrap_cred::Error>(())
/// ```
pub struct Secret {
    bytes: Zeroizing<Vec<u8>>,
    keyed: Hmac<Sha256>,
}

impl Secret {
    pub(crate) const LEN: RangeInclusive<usize> = 32..=1024;

    /// Creates a secret from a copy of `bytes`.
    ///
    /// # Errors
    /// [`Error::InvalidSecret`] unless it has 32 to 1,024 bytes.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        if !Self::LEN.contains(&bytes.len()) {
            return Err(Error::InvalidSecret);
        }
        let keyed = Hmac::new_from_slice(bytes).map_err(|_| Error::InvalidSecret)?;
        Ok(Self { bytes: Zeroizing::new(bytes.to_vec()), keyed })
    }

    pub(crate) fn generate() -> Result<Self, Error> {
        Self::new(&*random::<32>()?)
    }

    pub(crate) fn expose(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(self.keyed.clone().chain_update(message).finalize().into_bytes().into())
    }

    pub(crate) fn fingerprint(&self) -> SecretId {
        // A credential's message starts with `{`, so this is the signature of none.
        let tag = self.sign(b"bootstrap-cred fingerprint");
        std::array::from_fn(|i| tag[i])
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

pub(crate) fn random<const N: usize>() -> Result<Zeroizing<[u8; N]>, Error> {
    let mut bytes = Zeroizing::new([0; N]);
    getrandom::fill(&mut *bytes)
        .map_err(|error| Error::Random { cause: Arc::new(error.into()) })?;
    Ok(bytes)
}
