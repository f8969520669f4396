//! Decides which connections are those of a session's worker.

use std::cmp::Ordering;

use bootstrap_cred::Claims;
use subtle::ConstantTimeEq;
use worker_gate::policy_gate::{AdmissionPolicy, Applicant, TRY_LATER, TlsParts};

use super::registry::Registry;
use super::slot::{Slot, StoredState};
use crate::error::Error;
use crate::store::position::Position;
use crate::store::state_folder::{KeyDigest, SessionRecord};
use crate::sync::lock;

impl AdmissionPolicy for Registry {
    fn decide(&self, applicants: &[Applicant<'_>]) -> Vec<Result<(), &'static str>> {
        let decide = |applicant| {
            let is_stopped = lock(&self.is_stopped);
            if *is_stopped { Err(TRY_LATER) } else { self.decide_one(applicant) }
        };
        applicants.iter().map(decide).collect()
    }

    fn on_admission(&self, claims: &Claims, connection: TlsParts) {
        let slot = claims.allocation().as_str().parse().ok().and_then(|run| self.find(&run));
        // The attempt may have been replaced since the decision.
        if let Some((_, channel)) = slot.map(|it| it.channel()).filter(|it| it.0 == claims.epoch())
        {
            channel.attach(connection);
        }
    }
}

impl Registry {
    fn decide_one(&self, applicant: &Applicant<'_>) -> Result<(), &'static str> {
        let claims = applicant.credential.claims();
        let run = claims.allocation().as_str().parse().map_err(|_| "unknown_session")?;
        let Some(slot) = self.find(&run) else {
            // A record that this process could not take up may be readable by the next one.
            let has_no_record = matches!(self.state_folder.read_record(&run), Ok(None));
            return Err(if has_no_record { "unknown_session" } else { TRY_LATER });
        };
        let mut stored = lock(&slot.stored);
        match claims.epoch().cmp(&stored.record.attempt) {
            _ if stored.removed_at.is_some() => return Err("unknown_session"),
            _ if claims.rank() != 0 => return Err("rank_out_of_range"),
            Ordering::Less => return Err("stale_epoch"),
            Ordering::Greater => return Err("wrong_epoch"),
            Ordering::Equal => {}
        }
        match stored.record.worker {
            Some(KeyDigest(known)) if !bool::from(known.ct_eq(&applicant.key_digest)) => {
                Err("rank_taken")
            }
            // Its job is being cancelled. A refusal would make the run fail first.
            _ if slot.has_ended() => Err(TRY_LATER),
            Some(_) => Ok(()),
            None => self.admit_first(&slot, &mut stored, applicant).map_err(cause),
        }
    }

    /// The key is recorded before the credential is spent. In the other order, a crash in between
    /// would leave the worker with a spent credential and a key that nobody knows.
    fn admit_first(
        &self,
        slot: &Slot,
        stored: &mut StoredState,
        applicant: &Applicant<'_>,
    ) -> Result<(), Error> {
        self.authority.verify(applicant.credential)?;
        let (run, worker) = (slot.run.id(), Some(KeyDigest(applicant.key_digest)));
        let record = SessionRecord { worker, ..stored.record };
        self.state_folder.position_file(run, record.attempt).write(Position::Unused);
        self.state_folder.write_record(run, &record)?;
        (stored.record, stored.is_saved) = (record, true);
        self.shared_folder.remove_credential(applicant.credential.claims());
        self.authority.consume(applicant.credential)?;
        Ok(())
    }
}

/// A fault of the credential is final. A fault of the service's disk must not end a worker.
fn cause(error: Error) -> &'static str {
    match error.code() {
        code @ ("forged" | "expired" | "revoked" | "stale_epoch" | "replayed") => code,
        _ => {
            tracing::error!(%error, "cannot admit a session's worker");
            TRY_LATER
        }
    }
}
