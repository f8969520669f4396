//! The rules for issuing and admitting. They do no I/O: they are given the time, and collect the
//! records that must be made durable.

use std::sync::Arc;
use std::time::Duration;

use super::state::{AllocationStatus, FenceState, Hour, Key, LogRecord, RankBitmap};
use crate::claims::{AllocationId, Claims};
use crate::credential::{Credential, Payload};
use crate::error::Error;
use crate::limits::MAX_LIFETIME;
use crate::secret::Secret;

/// A credential, hashed by its own caller so that the leader of a commit need not.
pub(crate) struct PreparedCredential {
    credential: Credential,
    allocation: Key,
    nonce: Key,
    /// A secret that is known to have signed it, though perhaps no longer the present one.
    signer: Option<Arc<Secret>>,
}

impl PreparedCredential {
    pub(crate) fn new(credential: &Credential, likely_signer: Option<Arc<Secret>>) -> Self {
        Self {
            credential: credential.duplicate(),
            allocation: Key::allocation(credential.claims().allocation().as_str()),
            nonce: Key::nonce(&credential.payload().nonce),
            signer: likely_signer.filter(|secret| credential.is_signed_by(secret)),
        }
    }

    fn is_signed_by(&self, secret: &Arc<Secret>) -> bool {
        self.signer.as_ref().is_some_and(|signer| Arc::ptr_eq(signer, secret))
            || self.credential.is_signed_by(secret)
    }
}

/// Permission to sign one credential. The caller signs outside the commit.
pub(crate) struct Grant {
    secret: Arc<Secret>,
    expires_at: f64,
}

impl Grant {
    pub(crate) fn sign(self, claims: &Claims) -> Result<Credential, Error> {
        let (claims, nonce) = (claims.clone(), Payload::fresh_nonce()?);
        Ok(Payload { claims, expires_at: self.expires_at, nonce }.sign(&self.secret))
    }
}

/// The decisions that share one sync. None may be acknowledged before `records` are durable.
pub(crate) struct Batch<'a> {
    pub(super) secret: &'a Arc<Secret>,
    state: &'a mut FenceState,
    now: f64,
    pub(super) records: Vec<LogRecord>,
    /// Allocations were dropped, so the log must be rewritten and not appended to.
    pub(super) has_forgotten: bool,
}

impl<'a> Batch<'a> {
    pub(super) fn new(secret: &'a Arc<Secret>, state: &'a mut FenceState, now: f64) -> Self {
        Self { secret, state, now, records: Vec::new(), has_forgotten: false }
    }

    pub(crate) fn grant(&mut self, claims: &Claims, ttl: Duration) -> Result<Grant, Error> {
        let expires_at = self.now + ttl.as_secs_f64();
        if expires_at <= self.state.floor() {
            let seconds = (self.state.floor() - self.now).ceil() as u64;
            return Err(Error::ClockBehind { seconds });
        }
        let key = Key::allocation(claims.allocation().as_str());
        self.check_epoch(key, claims.epoch())?;
        self.record(key, open_until(claims.epoch(), expires_at), RankBitmap::default());
        Ok(Grant { secret: self.secret.clone(), expires_at })
    }

    pub(crate) fn verify(&mut self, prepared: &PreparedCredential) -> Result<(), Error> {
        if !prepared.is_signed_by(self.secret) {
            return Err(Error::Forged);
        }
        let Payload { claims, expires_at, .. } = prepared.credential.payload();
        if *expires_at <= self.now.max(self.state.floor()) {
            return Err(Error::Expired);
        }
        let is_current = self.check_epoch(prepared.allocation, claims.epoch())?;
        let rank_is_spent = is_current && self.state.is_spent(prepared.allocation, claims.rank());
        if rank_is_spent || self.state.is_imported(prepared.nonce) {
            return Err(Error::Replayed);
        }
        Ok(())
    }

    pub(crate) fn consume(&mut self, prepared: &PreparedCredential) -> Result<Claims, Error> {
        self.verify(prepared)?;
        let Payload { claims, expires_at, .. } = prepared.credential.payload();
        let status = open_until(claims.epoch(), *expires_at);
        self.record(prepared.allocation, status, RankBitmap::only(claims.rank()));
        Ok(claims.clone())
    }

    pub(crate) fn fence(&mut self, allocation: &AllocationId, epoch: u64) -> Result<(), Error> {
        let key = Key::allocation(allocation.as_str());
        match self.check_epoch(key, epoch) {
            Ok(_) => self.record(key, open_until(epoch, self.last_expiry()), RankBitmap::default()),
            Err(Error::Revoked) => {}
            Err(stale) => return Err(stale),
        }
        Ok(())
    }

    pub(crate) fn revoke(&mut self, allocation: &AllocationId) {
        let key = Key::allocation(allocation.as_str());
        self.forget_if_outdated(key);
        if !self.state.status(key).is_some_and(|status| status.revoked) {
            let status = AllocationStatus { revoked: true, ..open_until(0, self.last_expiry()) };
            self.record(key, status, RankBitmap::default());
        }
    }

    /// Refuses a revoked allocation or a stale epoch, and says whether the epoch is the known one.
    fn check_epoch(&mut self, key: Key, given: u64) -> Result<bool, Error> {
        self.forget_if_outdated(key);
        match self.state.status(key) {
            Some(AllocationStatus { revoked: true, .. }) => Err(Error::Revoked),
            Some(AllocationStatus { epoch: current, .. }) if given < current => {
                Err(Error::StaleEpoch { given, current })
            }
            status => Ok(status.is_some_and(|status| status.epoch == given)),
        }
    }

    /// A large state keeps outdated allocations for a while, and no decision may depend on them.
    fn forget_if_outdated(&mut self, key: Key) {
        if self.state.is_outdated(key, self.now) {
            self.has_forgotten |= self.state.forget(self.now);
        }
    }

    /// The time by which every credential signed so far expires, even one that this fence never
    /// saw.
    fn last_expiry(&self) -> f64 {
        self.now.max(self.state.floor()) + MAX_LIFETIME.as_secs_f64()
    }

    fn record(&mut self, key: Key, status: AllocationStatus, spent: RankBitmap) {
        let record = LogRecord { key, status, spent };
        if self.state.apply(record) {
            self.records.push(record);
        }
    }
}

fn open_until(epoch: u64, expiry: f64) -> AllocationStatus {
    AllocationStatus { epoch, horizon: Hour::at_or_after(expiry), revoked: false }
}
