//! Decides which worker is admitted for each rank. It does no I/O: the caller consumes the
//! credentials.

use std::collections::HashMap;

use bootstrap_cred::AllocationId;

use crate::hello::{Hello, ResumeKey};

/// The most ranks that one gate admits.
pub(crate) const MAX_SIZE: u32 = 65_536;

/// Numbers connections in their order of arrival.
pub(crate) type ConnectionId = usize;

pub(crate) struct AdmissionState {
    allocation: AllocationId,
    epoch: u64,
    size: u32,
    /// The admitted ranks, each with the key that lets its worker reconnect.
    admitted: HashMap<u32, Option<ResumeKey>>,
    /// The credentials that are being verified, by the rank that they claim.
    pending: HashMap<u32, Vec<PendingVerification>>,
}

struct PendingVerification {
    submitted_by: ConnectionId,
    key: Option<ResumeKey>,
    /// The same worker's latest connection.
    reply_to: ConnectionId,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Resume,
    /// Consume the credential, and then call [`AdmissionRules::on_verified`].
    Verify,
    /// This worker's credential is already being verified. The new connection replaces the given
    /// one, and gets the result.
    Replace(ConnectionId),
    Refuse(&'static str),
}

/// The decisions that the event loop makes by itself, before and after a verification.
pub(crate) trait AdmissionRules: Send {
    fn on_hello(&mut self, connection: ConnectionId, hello: &Hello) -> Decision;

    /// Records the verifier's result, and returns the connection to answer and its answer.
    fn on_verified(
        &mut self,
        submitted_by: ConnectionId,
        rank: u32,
        spent: Result<(), &'static str>,
    ) -> Option<(ConnectionId, Result<(), &'static str>)>;
}

impl AdmissionState {
    pub(crate) fn new(allocation: AllocationId, epoch: u64, size: u32) -> Self {
        Self { allocation, epoch, size, admitted: HashMap::new(), pending: HashMap::new() }
    }
}

impl AdmissionRules for AdmissionState {
    fn on_hello(&mut self, connection: ConnectionId, hello: &Hello) -> Decision {
        let claims = hello.credential.claims();
        if claims.allocation() != &self.allocation {
            return Decision::Refuse("wrong_allocation");
        } else if claims.epoch() != self.epoch {
            let stale = claims.epoch() < self.epoch;
            return Decision::Refuse(if stale { "stale_epoch" } else { "wrong_epoch" });
        }
        let rank = claims.rank();
        if rank >= self.size {
            return Decision::Refuse("rank_out_of_range");
        }
        let same_worker = |key: &Option<ResumeKey>| key.is_some() && *key == hello.key;
        match self.admitted.get(&rank) {
            Some(key) if same_worker(key) => return Decision::Resume,
            Some(_) => return Decision::Refuse("rank_taken"),
            None => {}
        }
        // Nothing is verified yet, so one claim to a rank must not block another.
        let pending = self.pending.entry(rank).or_default();
        if let Some(earlier) = pending.iter_mut().find(|earlier| same_worker(&earlier.key)) {
            return Decision::Replace(std::mem::replace(&mut earlier.reply_to, connection));
        }
        pending.push(PendingVerification {
            submitted_by: connection,
            key: hello.key,
            reply_to: connection,
        });
        Decision::Verify
    }

    fn on_verified(
        &mut self,
        submitted_by: ConnectionId,
        rank: u32,
        spent: Result<(), &'static str>,
    ) -> Option<(ConnectionId, Result<(), &'static str>)> {
        let pending = self.pending.get_mut(&rank)?;
        let index = pending.iter().position(|entry| entry.submitted_by == submitted_by)?;
        let PendingVerification { key, reply_to, .. } = pending.swap_remove(index);
        if pending.is_empty() {
            self.pending.remove(&rank);
        }
        if spent.is_ok() && self.admitted.contains_key(&rank) {
            return Some((reply_to, Err("rank_taken")));
        } else if spent.is_ok() {
            self.admitted.insert(rank, key);
        }
        Some((reply_to, spent))
    }
}

#[cfg(test)]
mod tests {
    use bootstrap_cred::{Authority, Claims};

    use super::*;

    fn hello(key: Option<ResumeKey>) -> Hello {
        let claims = Claims::new("run".parse().unwrap(), 0, 0);
        let ttl = std::time::Duration::from_secs(60);
        Hello { key, credential: Authority::in_memory().issue(&claims, ttl).unwrap() }
    }

    #[test]
    fn a_worker_that_redials_while_its_credential_is_being_spent_gets_the_result() {
        let mut state = AdmissionState::new("run".parse().unwrap(), 0, 1);
        let [worker, rival] = [(); 2].map(|()| hello(ResumeKey::random().ok()));
        assert_eq!(state.on_hello(1, &rival), Decision::Verify);
        assert_eq!(state.on_hello(2, &worker), Decision::Verify);
        assert_eq!(state.on_hello(3, &worker), Decision::Replace(2));
        assert_eq!(state.on_verified(2, 0, Ok(())), Some((3, Ok(()))));
        assert_eq!(state.on_verified(1, 0, Ok(())), Some((1, Err("rank_taken"))));
        assert_eq!(state.on_hello(4, &worker), Decision::Resume);
    }

    #[test]
    fn having_no_key_is_not_having_the_same_key() {
        let mut state = AdmissionState::new("run".parse().unwrap(), 0, 1);
        assert_eq!(
            [1, 2].map(|id| state.on_hello(id, &hello(None))),
            [Decision::Verify, Decision::Verify]
        );
        state.on_verified(1, 0, Ok(()));
        assert_eq!(state.on_hello(3, &hello(None)), Decision::Refuse("rank_taken"));
    }
}
