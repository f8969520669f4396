//! A set of watched runs, and the steps that bring a batch of them up to date: reading them,
//! advancing each by a lookup's answer, and cancelling the jobs that have become unwanted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::engine::Engine;
use super::shared::CleanUp;
use super::update::RunView;
use super::watched::WatchedRun;
use crate::error::Error;
use crate::id::RunId;
use crate::model::decide::Observation;
use crate::model::record::RunRecord;
use crate::model::time::Millis;
use crate::parallel;
use crate::status::{Phase, Status};
use crate::store::journal::LiveListing;

/// How long cancellations wait for ranks that are stopping, so that one call covers all the jobs.
const CANCEL_GATHER_TIMEOUT: Millis = 2500;

pub(super) struct WatchList {
    engine: Arc<Engine>,
    pub(super) runs: BTreeMap<RunId, WatchedRun>,
    /// What subscribers have yet to be told.
    pub(super) updates: BTreeMap<RunId, Result<RunView, Arc<Error>>>,
}

impl WatchList {
    pub(super) fn new(engine: Arc<Engine>) -> Self {
        Self { engine, runs: BTreeMap::new(), updates: BTreeMap::new() }
    }

    /// Adds a run whose record has just been read, and for whose status a caller is waiting.
    pub(super) fn add_urgent(&mut self, record: Box<RunRecord>, now: Millis) {
        let run = record.run.clone();
        self.runs.insert(run, WatchedRun::urgent(record, self.engine.poll_interval, now));
    }

    /// Reads the entries that a caller is waiting for, and returns the runs that could be read.
    pub(super) fn preload(&mut self) -> BTreeSet<RunId> {
        let unread = self.runs.iter_mut().filter(|(_, it)| it.is_urgent && it.record().is_none());
        let mut unread: Vec<_> = unread.collect();
        // An entry that cannot be read is tried again, and reported, by `load`.
        parallel::for_each(&mut unread, self.engine.batching.readers, |(run, it)| {
            drop(it.reload(&self.engine, run))
        });
        let read = unread.into_iter().filter(|(_, watched)| watched.record().is_some());
        read.map(|(run, _)| run.clone()).collect()
    }

    /// Reads the entries of the due runs and of the runs that they wait for. It returns the runs to
    /// look up, oldest first, so that each moves before those that wait for it.
    pub(super) fn load(
        &mut self,
        mut due: Vec<RunId>,
        preloaded: &BTreeSet<RunId>,
        may_trust_idle: bool,
        now: Millis,
    ) -> Vec<RunId> {
        let engine = self.engine.clone();
        let (mut seen, mut batch) = (BTreeSet::new(), Vec::new());
        while let Some(run) = due.pop() {
            let new = || WatchedRun::new(engine.poll_interval, now);
            let watched = self.runs.entry(run.clone()).or_insert_with(new);
            if watched.has_ended() || !seen.insert(run.clone()) {
                continue;
            }
            let is_current = preloaded.contains(&run) || (may_trust_idle && watched.is_idle());
            if !is_current && let Err(error) = watched.reload(&engine, &run) {
                self.report(&run, Err(error));
                continue;
            }
            let sweep = watched.record().and_then(|it| Some(it.as_sweep_job()?.sweep.clone()));
            // A sweep is due often, to count its tasks. Its jobs are looked up when they are due.
            let takes_all = watched.is_urgent || !watched.is_sweep();
            let parents = Vec::from_iter(watched.parents().cloned());
            match watched.ended_elsewhere() {
                Some(view) => self.report(&run, Ok(view)),
                None => batch.extend(watched.record().map(|it| ((it.created, it.is_sweep()), run))),
            }
            let is_read = |run: &RunId| self.runs.get(run).is_some_and(|it| it.record().is_some());
            due.extend(parents.into_iter().filter(|parent| takes_all || !is_read(parent)));
            due.extend(sweep.filter(is_read));
        }
        batch.sort();
        batch.into_iter().map(|(_, run)| run).collect()
    }

    /// Returns the records of a batch that [`load`](Self::load) gave, in the same order.
    pub(super) fn records(&self, batch: &[RunId]) -> Vec<&RunRecord> {
        batch.iter().filter_map(|run| self.runs.get(run)?.record()).collect()
    }

    /// Advances each run by its observation, in order.
    pub(super) fn advance_all(
        &mut self,
        mut batch: Vec<(RunId, Observation)>,
        listing: Option<&LiveListing>,
    ) {
        for (run, observation) in &mut batch {
            observation.winner_had_exited =
                self.runs.get(run).is_some_and(|it| it.progress().exited);
        }
        let mut batch = Vec::from_iter(batch.iter().map(|(run, observation)| (run, observation)));
        if let Some(listing) = listing {
            self.advance_cancelled(&mut batch, listing);
        }
        for (run, observation) in batch {
            self.advance(run, observation, listing);
        }
    }

    /// If many runs of the batch are being cancelled, takes those out and advances them together.
    /// A cancelled run waits for no other, so their order does not matter.
    fn advance_cancelled(
        &mut self,
        batch: &mut Vec<(&RunId, &Observation)>,
        listing: &LiveListing,
    ) {
        let is_cancelled = |run: &RunId| {
            listing.cancel_requested(run)
                && self.runs.get(run).is_some_and(|it| it.release.is_some())
        };
        let cancelled = batch.iter().copied().filter(|(run, _)| is_cancelled(run));
        let cancelled: BTreeMap<_, _> = cancelled.collect();
        if cancelled.len() < self.engine.batching.large {
            return;
        }
        batch.retain(|(run, _)| !cancelled.contains_key(run));
        let mut work: Vec<_> = (self.runs.iter_mut())
            .filter_map(|(run, watched)| Some((*cancelled.get_key_value(run)?.0, watched, None)))
            .collect();
        parallel::for_each(&mut work, self.engine.batching.writers, |(run, watched, result)| {
            *result = advance_one(
                &self.engine,
                run,
                watched,
                cancelled[run],
                Ok(true),
                CleanUp::ByCaller,
            );
        });
        let results = work.into_iter().filter_map(|(run, _, result)| Some((run, result?)));
        let results = Vec::from_iter(results);
        let mut failures = self.clean_up(results.iter().map(|(run, _)| *run));
        for (run, result) in results {
            self.report(run, failures.remove(run).map_or(result, Err));
        }
    }

    /// Cleans up after those of the runs that have ended, and returns the errors.
    fn clean_up<'a>(&mut self, runs: impl Iterator<Item = &'a RunId>) -> BTreeMap<RunId, Error> {
        let records = runs.filter_map(|run| self.runs.get(run)?.record());
        let ended = Vec::from_iter(records.filter(|record| record.end().is_some()));
        if ended.is_empty() || self.engine.clean_up(&ended).is_ok() {
            return BTreeMap::new();
        }
        // One run's files must not keep the others from ending.
        let failure = |it: &&RunRecord| Some((it.run.clone(), self.engine.clean_up(&[it]).err()?));
        let failures = BTreeMap::from_iter(ended.iter().filter_map(failure));
        for run in failures.keys() {
            self.runs.get_mut(run).into_iter().for_each(WatchedRun::forget_record);
        }
        failures
    }

    fn advance(&mut self, run: &RunId, observation: &Observation, listing: Option<&LiveListing>) {
        let has_news = |parent| self.updates.contains_key(parent);
        let parent_has_news = self.runs.get(run).is_some_and(|it| it.parents().any(has_news));
        let leading_job = self.leading_job(run);
        let (engine, Some(watched)) = (&self.engine, self.runs.get_mut(run)) else { return };
        watched.leading_job = leading_job;
        if listing.is_some()
            && watched.is_idle()
            && watched.is_unchanged(observation)
            && !parent_has_news
        {
            return watched.schedule.poll_after_interval(engine.system.now());
        }
        let cancel_requested = match listing {
            Some(listing) => Ok(listing.cancel_requested(run)),
            None => engine.journal.cancel_requested(run),
        };
        let result = advance_one(engine, run, watched, observation, cancel_requested, CleanUp::Now);
        for job in std::mem::take(&mut watched.woken_jobs) {
            self.runs.get_mut(&job).into_iter().for_each(|job| job.wake(engine.system.now()));
        }
        if let Some(result) = result {
            self.report(run, result);
        }
    }

    /// For a sweep, returns the status of a job that is stale, or else active, or else waiting.
    fn leading_job(&self, run: &RunId) -> Option<Status> {
        let jobs = self.runs.get(run)?.record()?.sweep_jobs().iter();
        let known = jobs.filter_map(|job| Some(&self.runs.get(job)?.last.as_ref()?.status));
        let live = known.filter(|status| !status.phase.is_terminal());
        live.min_by_key(|status| (!status.stale, status.phase != Phase::Active)).cloned()
    }

    fn report(&mut self, run: &RunId, result: Result<RunView, Error>) {
        if let Some(watched) = self.runs.get_mut(run) {
            watched.note_reported(result.as_ref().ok(), self.engine.system.now());
        }
        self.updates.insert(run.clone(), result.map_err(Arc::new));
    }

    /// Returns when the unwanted jobs are to be cancelled, if there are any.
    pub(super) fn cancel_time(&self) -> Option<Millis> {
        let oldest =
            self.runs.values().filter_map(|it| it.unwanted.as_ref()).map(|it| it.observed).min()?;
        let stopping = self.runs.values().filter_map(|watched| watched.stopping_since).min();
        Some(stopping.map_or(oldest, |since| since + CANCEL_GATHER_TIMEOUT))
    }

    pub(super) fn cancel_unwanted_jobs(&mut self) {
        if self.cancel_time().is_none_or(|time| self.engine.system.now() < time) {
            return;
        }
        let targets = self.runs.values().filter_map(|it| it.record().zip(it.unwanted.as_ref()));
        let targets: Vec<_> = targets.collect();
        let runs: Vec<RunId> = targets.iter().map(|(record, _)| record.run.clone()).collect();
        let answers = self.engine.cancel_jobs(&targets);
        let now = self.engine.system.now();
        for (run, answer) in runs.iter().zip(answers) {
            let Some(watched) = self.runs.get_mut(run) else { continue };
            watched.note_cancelled(&answer, now);
            if let (Err(error), Some(Ok(view))) = (answer, self.updates.get_mut(run)) {
                (view.status.stale, view.status.message) = (true, Some(error.to_string()));
                view.is_settling = false;
            }
        }
    }
}

/// Advances a run by one lookup, and returns what its subscribers are to be told, if anything.
fn advance_one(
    engine: &Engine,
    run: &RunId,
    watched: &mut WatchedRun,
    observation: &Observation,
    cancel_requested: Result<bool, Error>,
    clean_up: CleanUp,
) -> Option<Result<RunView, Error>> {
    let advanced = cancel_requested.and_then(|requested| {
        let _span = tracing::info_span!("reconcile", %run).entered();
        watched.advance(engine, observation, requested, clean_up)
    });
    let result = advanced.map_err(|error| match (watched.release.is_some(), watched.record()) {
        (true, Some(record)) => engine.cancel_unrecorded(std::slice::from_ref(record), error),
        _ => error,
    });
    result.transpose()
}
