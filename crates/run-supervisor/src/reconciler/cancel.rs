//! Ends runs on request.

use bounded_command::Cancel;

use super::{engine::Engine, schedule::ReleaseTimeout};
use crate::model::decide::{OBSERVATION_LIFETIME, Observation};
use crate::model::record::RunRecord;
use crate::store::system::Millis;
use crate::{BackendError, Error, JobState, Phase, RunId, Sighting, Status};

/// How long the process that holds a run has to act on a request to cancel it.
const HOLDERS_TURN: Millis = 5000;

impl Engine {
    /// Asks for the runs to end, and waits until they have been seen to.
    pub(crate) fn cancel(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        // All are read first, so that a mistyped id cancels nothing.
        let records: Vec<RunRecord> =
            runs.iter().map(|run| self.journal.load(run)).collect::<Result<_, _>>()?;
        let live: Vec<&RunRecord> = records.iter().filter(|it| it.verdict().is_none()).collect();
        let requested = live.iter().try_for_each(|it| self.journal.request_cancel(&it.run));
        match (requested.and_then(|()| self.see_ended(runs, cancel)), live.first()) {
            (Err(error @ Error::Io { .. }), Some(first)) => {
                Err(self.cancel_unrecorded(&live, &first.run, &error))
            }
            // With no daemon, a request that only lay in the journal could keep the nodes for days.
            (Err(Error::Interrupted), Some(first)) => {
                let cause =
                    format!("the wait for its end was cut short, and {}", self.tell_to_end(&live));
                Err(Error::NotReleased { run: first.run.clone(), cause })
            }
            (ended, _) => ended,
        }
    }

    /// A full or read-only disk must not keep an allocation.
    pub(crate) fn cancel_unrecorded(
        &self,
        records: &[&RunRecord],
        run: &RunId,
        error: &Error,
    ) -> Error {
        let cause = format!("{}, and that cannot be recorded ({error})", self.tell_to_end(records));
        Error::NotReleased { run: run.clone(), cause }
    }

    /// Cancels the runs' jobs without their locks, and says how that went.
    fn tell_to_end(&self, records: &[&RunRecord]) -> String {
        let tell = |(record, look): (&&RunRecord, Observation)| {
            let jobs = match look.sighting {
                Sighting::Jobs(jobs) => jobs,
                Sighting::NotQueued(_) => Vec::new(),
                Sighting::Unanswered(error) => return Err(error),
            };
            let live = jobs.into_iter().filter(|(_, state)| !matches!(state, JobState::Ended(_)));
            match &live.map(|(job, _)| job).collect::<Vec<_>>()[..] {
                [] => Ok(()),
                _ if self.system.now().abs_diff(look.began) > OBSERVATION_LIFETIME => {
                    Err(BackendError::new("stale", "its id was looked up too long ago to be used"))
                }
                live => self.backend(&record.terms.placement)?.cancel(&record.attempt(), live),
            }
        };
        let told = records.iter().zip(self.look(records, &Cancel::new())).map(tell);
        match told.filter_map(Result::err).last() {
            Some(error) => format!("its job may still run ({error})"),
            None => "its job was told to end".to_owned(),
        }
    }

    fn see_ended(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        let mut patience: Vec<_> =
            runs.iter().map(|_| ReleaseTimeout::new(self.system.now())).collect();
        let (began, mut overruled) = (self.system.now(), false);
        self.wait(runs, cancel, |statuses, fresh| {
            // A holder that is stopped must not keep the nodes for as long as we wait for it.
            if !overruled && self.system.now().abs_diff(began) >= HOLDERS_TURN {
                overruled = true;
                let unmoved = statuses
                    .iter()
                    .filter(|it| !it.stale && matches!(it.phase, Phase::Pending | Phase::Active));
                let records = unmoved.filter_map(|it| self.journal.load(&it.run).ok());
                let records: Vec<_> = records.filter(|it| !it.is_over()).collect();
                self.tell_to_end(&records.iter().collect::<Vec<_>>());
            }
            for (status, patience) in statuses.iter().zip(&mut patience).filter(|_| fresh) {
                if let Some(mut cause) = patience.runs_out(status, self.system.now()) {
                    if !status.stale && status.phase != Phase::Releasing {
                        let record = self.journal.load(&status.run)?;
                        cause = format!("{cause}; {}", self.tell_to_end(&[&record]));
                    }
                    return Err(Error::NotReleased { run: status.run.clone(), cause });
                }
            }
            Ok(())
        })
    }
}
