//! Ends runs on request.

use bounded_command::Cancel;

use super::{Engine, Patience};
use crate::record::Record;
use crate::{Error, JobState, RunId, Sighting, Status};

impl Engine {
    /// Asks for the runs to end, and waits until they have been seen to.
    pub(crate) fn cancel(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        // All are read first, so that a mistyped id cancels nothing.
        let records: Vec<Record> =
            runs.iter().map(|run| self.journal.load(run)).collect::<Result<_, _>>()?;
        let live: Vec<&Record> = records.iter().filter(|it| it.verdict().is_none()).collect();
        let requested = live.iter().try_for_each(|it| self.journal.request_cancel(&it.run));
        match (requested.and_then(|()| self.see_ended(runs, cancel)), live.first()) {
            (Err(error @ Error::Io { .. }), Some(first)) => {
                Err(self.cancel_unrecorded(&live, &first.run, &error))
            }
            (ended, _) => ended,
        }
    }

    /// A full or read-only disk must not keep an allocation.
    pub(crate) fn cancel_unrecorded(
        &self,
        records: &[&Record],
        run: &RunId,
        error: &Error,
    ) -> Error {
        let mut outcome = "its job was told to end".to_owned();
        for (record, look) in records.iter().zip(self.look(records, &Cancel::new())) {
            let told = match look.sighting {
                Sighting::Jobs(jobs) => {
                    let live =
                        jobs.into_iter().filter(|(_, state)| !matches!(state, JobState::Ended(_)));
                    let live: Vec<_> = live.map(|(job, _)| job).collect();
                    let backend = self.backend(&record.terms.placement);
                    if live.is_empty() {
                        Ok(())
                    } else {
                        backend.and_then(|it| it.cancel(&record.attempt(), &live))
                    }
                }
                Sighting::NotQueued(_) => Ok(()),
                Sighting::Unanswered(error) => Err(error),
            };
            outcome =
                told.err().map_or(outcome, |error| format!("its job may still run ({error})"));
        }
        Error::NotReleased {
            run: run.clone(),
            cause: format!("{outcome}, and that cannot be recorded ({error})"),
        }
    }

    fn see_ended(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        let mut patience: Vec<_> = runs.iter().map(|_| Patience::new(self.system.now())).collect();
        self.wait(runs, cancel, |statuses, fresh| {
            for (status, patience) in statuses.iter().zip(&mut patience).filter(|_| fresh) {
                if let Some(cause) = patience.runs_out(status, self.system.now()) {
                    return Err(Error::NotReleased { run: status.run.clone(), cause });
                }
            }
            Ok(())
        })
    }
}
