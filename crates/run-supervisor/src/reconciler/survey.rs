//! Brings many runs up to date once, for a caller who wants only their statuses.
//!
//! Most runs of a large journal have ended, or are waiting in the queue. An outline of the record
//! is enough to report those, and the outlines are read while the scheduler prepares its answer.
//! Every other run takes the same steps as in a tick, with the same lookup.

use std::collections::BTreeSet;
use std::sync::Arc;

use bounded_command::Cancel;

use super::engine::Engine;
use super::observe::{EarlyLookup, asks_scheduler, submitted_attempt};
use super::update::Effects;
use super::watch_list::WatchList;
use super::watched::{WatchedRun, view_of};
use crate::backend::Sighting;
use crate::error::Error;
use crate::id::RunId;
use crate::model::decide::Observation;
use crate::model::queued::{is_still_queued, queued_job};
use crate::model::record::{RunOutline, RunRecord};
use crate::model::time::Millis;
use crate::status::Status;
use crate::store::journal::LiveListing;

/// How long after an attempt began its submission is likely to be still in progress.
const NEW_ATTEMPT_AGE: Millis = 60_000;

/// A run's status, or `None` if it takes a further lookup to tell.
pub(crate) type SurveyResult = Option<Result<Status, Error>>;

/// As much of a run's entry as the survey needs.
enum Read {
    Ended(RunOutline),
    /// The run waits in the queue and has no claim, so a lookup that agrees leaves nothing to do.
    Queued(RunOutline),
    Other(Box<RunRecord>),
}

/// A survey that has begun, and has yet to be told its runs.
pub(crate) struct Survey<'a> {
    engine: &'a Arc<Engine>,
    cancel: &'a Cancel,
    lookup: Option<EarlyLookup<'a>>,
}

impl<'a> Survey<'a> {
    /// Begins a lookup on the cluster of the first live run, if one of the first few is live.
    pub(crate) fn begin(engine: &'a Arc<Engine>, runs: &[RunId], cancel: &'a Cancel) -> Self {
        let first_few = runs.iter().take(engine.batching.large);
        let mut records = first_few.filter_map(|run| engine.journal.load(run).ok());
        let live = records.find(|record| record.end().is_none() && asks_scheduler(record));
        let lookup = live.and_then(|record| engine.begin_lookup(&record.spec.placement, cancel));
        Self { engine, cancel, lookup }
    }

    /// Returns one result for each run, in order.
    pub(crate) fn finish(self, runs: &[RunId], listing: &LiveListing) -> Vec<SurveyResult> {
        let Self { engine, cancel, lookup } = self;
        let (mut list, now) = (WatchList::new(engine.clone()), engine.system.now());
        let mut results = Vec::from_iter(runs.iter().map(|_| None));
        let mut queued = Vec::with_capacity(listing.len().min(runs.len()));
        for (index, run) in runs.iter().enumerate() {
            match read(engine, run, listing) {
                Ok(Read::Ended(outline)) => results[index] = Some(Ok(outline.status())),
                Ok(Read::Queued(outline)) => queued.push((index, outline)),
                Ok(Read::Other(record)) => list.add_urgent(record, now),
                Err(error) => results[index] = Some(Err(error)),
            }
        }
        let read_in_full = BTreeSet::from_iter(list.runs.keys().cloned());
        let batch = list.load(Vec::from_iter(read_in_full.clone()), &read_in_full, false, now);

        let attempts = (queued.iter().map(|(_, outline)| submitted_attempt(outline)))
            .chain(list.records(&batch).into_iter().map(submitted_attempt));
        let mut observations = engine.observe_attempts(attempts, lookup, cancel).into_iter();

        let mut work = Vec::new();
        for ((index, outline), observation) in queued.iter().zip(&mut observations) {
            if list.runs.contains_key(&outline.run) {
                // Another run waits for it, or it was named twice. It must be advanced only once.
            } else if is_still_queued(outline, &observation) {
                let view = view_of(outline, &observation, &Effects::default(), true);
                results[*index] = Some(Ok(view.status));
            } else if let Ok(record) = engine.journal.load(&outline.run)
                && (record.attempt == outline.attempt && record.end().is_none())
            {
                list.add_urgent(Box::new(record), now);
                work.push((outline.run.clone(), observation));
            }
        }
        work.extend(batch.into_iter().zip(observations));
        work.retain(|(run, observation)| {
            let record = list.runs.get(run).and_then(WatchedRun::record);
            record.is_some_and(|record| !may_have_come_too_soon(observation, record))
        });
        list.advance_all(work, Some(listing));
        list.cancel_unwanted_jobs();

        for (run, result) in runs.iter().zip(&mut results).filter(|(_, result)| result.is_none()) {
            *result = match list.updates.get(run) {
                Some(Ok(view)) if !view.is_settling => Some(Ok(view.status.clone())),
                Some(Err(error)) => Some(Err(error.duplicate())),
                _ => None,
            };
        }
        results
    }
}

/// Returns `true` if the lookup found no job for a new attempt, which may be because it began before
/// the job was submitted. Acting on it would be safe, but the run's status could be marked stale.
fn may_have_come_too_soon(observation: &Observation, record: &RunRecord) -> bool {
    let found_none = match &observation.sighting {
        Sighting::Jobs(jobs) => jobs.is_empty(),
        Sighting::NotQueued(_) => true,
        Sighting::Unanswered(_) => false,
    };
    let is_new = observation.began < record.attempt.since.saturating_add(NEW_ATTEMPT_AGE);
    found_none && is_new && asks_scheduler(record)
}

fn read(engine: &Engine, run: &RunId, listing: &LiveListing) -> Result<Read, Error> {
    let entry = engine.journal.load_entry(run)?;
    let outline: RunOutline = engine.journal.decode(&entry)?;
    Ok(if outline.end().is_some() {
        Read::Ended(outline)
    } else if queued_job(&outline).is_some()
        && !listing.cancel_requested(run)
        && !outline.attempt_folder().is_claimed(&*engine.system)?
    {
        Read::Queued(outline)
    } else {
        Read::Other(Box::new(engine.journal.decode(&entry)?))
    })
}
