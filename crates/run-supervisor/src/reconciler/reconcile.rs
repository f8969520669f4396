//! Brings runs up to date from any process, and waits for them.

use std::collections::BTreeMap;
use std::time::Duration;

use bounded_command::Cancel;

use super::advance::with_news;
use super::{advance::Progress, engine::Engine, schedule::PollSchedule};
use crate::model::decide::Observation;
use crate::model::record::RunRecord;
use crate::store::journal::LockedRun;
use crate::store::system::Millis;
use crate::store::work_folder::AttemptFiles;
use crate::{Error, Phase, RunId, Status};

/// How long one reconciliation stays to see the jobs that it cancelled end.
const STATUS_TIMEOUT: Millis = 10_000;
/// The files of the runs that we wait for are read this often, at first and at last.
const TICKS: (Millis, Millis) = (10, 250);

/// What can be seen of a live run without asking the scheduler.
#[derive(PartialEq)]
struct Sign {
    has_started: bool,
    is_ending: bool,
}

type Statuses = Vec<Result<Status, Error>>;

impl Engine {
    /// One status for each run, in order. A run that cannot be read costs no other.
    pub(crate) fn reconcile(&self, runs: &[RunId], cancel: &Cancel) -> Statuses {
        let began = self.system.now();
        let mut found = self.round(runs, cancel);
        let mut nap = Duration::from_millis(50);
        loop {
            let ending =
                |found: &Result<Progress, Error>| found.as_ref().is_ok_and(|it| it.cancelled);
            let again: Vec<usize> = (0..runs.len()).filter(|&i| ending(&found[i])).collect();
            if again.is_empty()
                || self.system.now().abs_diff(began) >= STATUS_TIMEOUT
                || cancel.is_cancelled()
            {
                return found.into_iter().map(|found| found.map(|it| it.status)).collect();
            }
            self.system.sleep(nap, cancel);
            nap *= 2;
            let ids: Vec<RunId> = again.iter().map(|&i| runs[i].clone()).collect();
            for (index, progress) in again.into_iter().zip(self.round(&ids, cancel)) {
                found[index] = progress;
            }
        }
    }

    /// Advances the runs, and those that they wait for, by one lookup.
    fn round(&self, runs: &[RunId], cancel: &Cancel) -> Vec<Result<Progress, Error>> {
        let mut live = BTreeMap::new();
        let loaded: Vec<_> =
            runs.iter().map(|run| self.load_with_ancestors(run, &mut live)).collect();
        // A run is younger than the one that it waits for, which therefore moves first.
        let mut records: Vec<&RunRecord> = live.values().collect();
        records.sort_by_key(|record| record.created);
        let looks = self.look(&records, cancel);
        let mut advanced: BTreeMap<&RunId, _> = records
            .iter()
            .zip(looks)
            .map(|(record, look)| (&record.run, self.try_advance(record, look)))
            .collect();
        (runs.iter().zip(loaded))
            .map(|(run, loaded)| match (advanced.remove(run), loaded?) {
                (Some(progress), _) => progress,
                (None, status) if status.phase.is_terminal() => Ok(status.into()),
                // It was named twice.
                (None, _) => Ok(self.journal.load(run)?.status().into()),
            })
            .collect()
    }

    fn load_with_ancestors(
        &self,
        run: &RunId,
        live: &mut BTreeMap<RunId, RunRecord>,
    ) -> Result<Status, Error> {
        let record = self.journal.load(run)?;
        let status = record.status();
        let mut next = Some(record);
        while let Some(record) =
            next.filter(|it| it.verdict().is_none() && !live.contains_key(&it.run))
        {
            next = record.terms.after.as_ref().and_then(|after| self.journal.load(after).ok());
            live.insert(record.run.clone(), record);
        }
        Ok(status)
    }

    /// The lookup came first and without locks, so that one call serves any number of runs.
    fn try_advance(&self, seen: &RunRecord, look: Observation) -> Result<Progress, Error> {
        let lock = self.journal.try_lock(&seen.run)?;
        let record = self.journal.load(&seen.run)?;
        match lock {
            Some(lock) if record == *seen => {
                // An attached run's controller holds the lock for as long as it lives.
                let orphaned = record.attached;
                return self.advance(&mut LockedRun::loaded(record, lock), look, orphaned);
            }
            Some(_lock) if record.verdict().is_some() => self.journal.archive(&record.run)?,
            // Another process is moving the run, or has moved it past what we saw.
            _ => {}
        }
        Ok(with_news(record.status(), &look).into())
    }

    /// Reconciles until every run has ended. `tick` sees the statuses every few milliseconds, with
    /// whether they are fresh, and can end the wait with an error.
    pub(crate) fn wait(
        &self,
        runs: &[RunId],
        cancel: &Cancel,
        mut tick: impl FnMut(&[Status], bool) -> Result<(), Error>,
    ) -> Result<Vec<Status>, Error> {
        let began = self.system.now();
        let mut pace = PollSchedule::new(self.poll_interval, began);
        let mut signs = self.signs(runs)?;
        loop {
            let statuses: Vec<Status> =
                self.reconcile(runs, cancel).into_iter().collect::<Result<_, _>>()?;
            if statuses.iter().all(|status| status.phase.is_terminal()) {
                return tick(&statuses, true).map(|()| statuses);
            }
            let is_steady =
                |status: &Status| !matches!(status.phase, Phase::Submitting | Phase::Releasing);
            if statuses.iter().all(is_steady) && !signs.iter().flatten().any(|sign| sign.is_ending)
            {
                pace.relax(self.system.now());
            } else {
                pace.looked(self.system.now());
            }
            let mut fresh = true;
            while fresh || !pace.is_due(self.system.now()) {
                if cancel.is_cancelled() {
                    return Err(Error::Interrupted);
                }
                tick(&statuses, std::mem::take(&mut fresh))?;
                let nap = (self.system.now().abs_diff(began) / 20).clamp(TICKS.0, TICKS.1);
                self.system.sleep(Duration::from_millis(nap), cancel);
                let before = std::mem::replace(&mut signs, self.signs(runs)?);
                if signs != before {
                    pace.hurry(self.system.now());
                }
            }
        }
    }

    /// A run that has ended gives no sign.
    fn signs(&self, runs: &[RunId]) -> Result<Vec<Option<Sign>>, Error> {
        let sign = |run| {
            let record = self.journal.load(run)?;
            if record.verdict().is_some() {
                return Ok(None);
            }
            let AttemptFiles { winner, left, .. } = record.attempt_folder().files(&*self.system)?;
            let is_ending = left || self.journal.cancel_requested(run)?;
            Ok(Some(Sign { has_started: winner.is_some(), is_ending }))
        };
        runs.iter().map(sign).collect()
    }
}
