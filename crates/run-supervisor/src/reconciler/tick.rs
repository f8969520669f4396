//! The reconciler: the watched runs, when each is due, and one lookup for all that are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use bounded_command::Cancel;

use super::engine::Engine;
use super::parallel;
use super::schedule::{RateLimit, ReleaseTimeout};
use super::update::{GangReport, Interest, RunView, Update};
use super::watched::WatchedRun;
use crate::error::Error;
use crate::id::RunId;
use crate::local;
use crate::model::decide::Observation;
use crate::model::record::RunRecord;
use crate::model::time::{Millis, millis};
use crate::status::{Phase, Status};
use crate::store::journal::{LiveListing, LockedRun};

/// The time allowed for listing one attempt's folder, which caps those listings at 50 a second.
const FILE_CHECK_COST: Millis = 20;
/// The shortest and the longest time between two rounds of such listings.
const FILE_CHECK_PERIODS: (Millis, Millis) = (4, 250);
/// Runs that begin to be watched within this time share their first lookup.
const FIRST_LOOKUP_GAP: Millis = 1000;
/// How long cancellations wait for ranks that are stopping, so that one call covers all the jobs.
const CANCEL_GATHER_TIMEOUT: Millis = 2500;
/// From this many runs on, listing the journal once is cheaper than opening each run's files.
const LARGE_BATCH: usize = 32;
/// How many threads read the entries of a large batch for the first time.
const READERS: usize = 2;
/// How many threads record a large batch of cancellations. They spend their time waiting for the
/// disk, which commits concurrent syncs together.
const WRITERS: usize = 16;

/// What one tick learnt, and when there is more to do.
#[derive(Debug)]
pub(crate) struct Tick {
    pub(crate) updates: Vec<Update>,
    /// `None` if every watched run has ended.
    pub(crate) next: Option<Millis>,
}

/// Keeps any number of runs up to date. It never sleeps: its owner calls `tick` when work is due.
pub(crate) struct Reconciler {
    engine: Arc<Engine>,
    runs: BTreeMap<RunId, WatchedRun>,
    updates: BTreeMap<RunId, Result<RunView, Arc<Error>>>,
    /// Runs with a new subscriber, who is told what the others already know.
    replays: BTreeSet<RunId>,
    needs_sweep: bool,
    rate_limit: RateLimit,
    last_lookup: Millis,
    last_tick: Millis,
    /// When a caller last did something, after which news is likely.
    last_activity: Millis,
    next_file_check: Millis,
    last_checked: Option<RunId>,
    next_listing: Millis,
}

impl Reconciler {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            runs: BTreeMap::new(),
            updates: BTreeMap::new(),
            replays: BTreeSet::new(),
            needs_sweep: false,
            rate_limit: RateLimit::default(),
            last_lookup: 0,
            last_tick: 0,
            last_activity: 0,
            next_file_check: 0,
            last_checked: None,
            next_listing: 0,
        }
    }

    /// Starts to watch a run, or adds an interest in one that is watched.
    pub(crate) fn watch(&mut self, run: &RunId, interest: Interest, now: Millis) {
        self.note_activity(now);
        let poll_interval = self.engine.poll_interval;
        let first = now.max(self.last_lookup + FIRST_LOOKUP_GAP.min(millis(poll_interval)));
        let watched =
            self.runs.entry(run.clone()).or_insert_with(|| WatchedRun::new(poll_interval, first));
        if !watched.has_subscribers {
            *watched = WatchedRun::new(poll_interval, first);
            watched.has_subscribers = true;
        }
        watched.is_urgent |= interest != Interest::Changes;
        if interest == Interest::Release && watched.release.is_none() {
            watched.release = Some(ReleaseTimeout::new(now));
        }
        self.replays.insert(run.clone());
    }

    /// Stops watching a run, unless a watched run waits for it.
    pub(crate) fn unwatch(&mut self, run: &RunId) {
        if let Some(watched) = self.runs.get_mut(run) {
            (watched.has_subscribers, watched.release, self.needs_sweep) = (false, None, true);
        }
    }

    /// Takes over an attached run of this process, with its lock.
    pub(crate) fn own(&mut self, locked: LockedRun, now: Millis) {
        let run = locked.record.run.clone();
        self.watch(&run, Interest::Changes, now);
        if let Some(watched) = self.runs.get_mut(&run) {
            watched.own(locked);
        }
    }

    pub(crate) fn disown(&mut self, run: &RunId) {
        self.runs.get_mut(run).into_iter().for_each(WatchedRun::disown);
    }

    /// Takes news from the controller of a run that was given to [`own`](Self::own).
    pub(crate) fn apply_gang_report(&mut self, run: &RunId, report: GangReport, now: Millis) {
        self.note_activity(now);
        if let Some(watched) = self.runs.get_mut(run) {
            watched.apply_gang_report(&self.engine, report, now);
        }
    }

    fn note_activity(&mut self, now: Millis) {
        self.last_activity = now;
        self.next_file_check = self.next_file_check.min(now + self.file_check_period(now));
    }

    /// Does all the work that is due at `now`. `cancel` cuts a lookup short, but no other call.
    pub(crate) fn tick(&mut self, now: Millis, cancel: &Cancel) -> Tick {
        if now < std::mem::replace(&mut self.last_tick, now) {
            self.restart_timers(now);
        }
        if std::mem::take(&mut self.needs_sweep) {
            self.sweep();
        }
        if now >= self.next_file_check {
            self.check_files(now);
        }
        for watched in self.runs.values_mut() {
            if watched.next_heartbeat().is_some_and(|due| now >= due) {
                watched.write_heartbeat(&self.engine, now);
            }
        }
        let due = self.due_runs(now);
        if !due.is_empty() {
            self.reconcile(due, cancel);
        }
        self.cancel_unwanted_jobs();
        self.finish_tick()
    }

    /// The clock was set back, so no time that was computed from it can be trusted.
    fn restart_timers(&mut self, now: Millis) {
        self.rate_limit = RateLimit::default();
        (self.last_lookup, self.next_file_check, self.next_listing) = (now, now, now);
        self.runs.values_mut().for_each(|watched| watched.schedule.restart(now));
    }

    /// Forgets the runs that have no subscriber, and that no such run waits for.
    fn sweep(&mut self) {
        let mut ancestors = BTreeSet::new();
        let subscribed = self.runs.values().filter(|watched| watched.has_subscribers);
        let mut parents: Vec<&RunId> = subscribed.flat_map(WatchedRun::parents).collect();
        while let Some(run) = parents.pop() {
            if ancestors.insert(run.clone()) {
                parents.extend(self.runs.get(run).into_iter().flat_map(WatchedRun::parents));
            }
        }
        self.runs.retain(|run, watched| watched.has_subscribers || ancestors.contains(run));
    }

    fn file_check_period(&self, now: Millis) -> Millis {
        let (shortest, longest) = FILE_CHECK_PERIODS;
        let for_all_runs = self.runs.len().saturating_sub(1) as Millis * FILE_CHECK_COST;
        (now.abs_diff(self.last_activity) / 20).max(for_all_runs).clamp(shortest, longest)
    }

    /// Looks for news in the files of a few runs, in turn. That is cheaper than a lookup, and shows
    /// sooner that a job has started or ended.
    fn check_files(&mut self, now: Millis) {
        let period = self.file_check_period(now);
        self.next_file_check = now + period;
        let count = period.div_ceil(FILE_CHECK_COST) as usize;
        let cursor = self.last_checked.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = self.runs.range((cursor, Bound::Unbounded)).chain(&self.runs);
        let in_turn = in_turn.filter(|(_, watched)| watched.has_files_to_check()).take(count);
        let in_turn: Vec<&RunId> = in_turn.map(|(run, _)| run).collect();
        self.last_checked = in_turn.last().map(|run| (*run).clone());
        let awaited =
            self.runs.iter().filter(|(_, it)| it.release.is_some() && it.has_files_to_check());
        let chosen: BTreeSet<RunId> =
            in_turn.into_iter().chain(awaited.map(|(run, _)| run).take(count)).cloned().collect();
        for run in chosen {
            if let Some(watched) = self.runs.get_mut(&run) {
                watched.check_files(&self.engine, now);
            }
        }
        if now >= self.next_listing && self.runs.values().any(|watched| watched.last.is_some()) {
            self.list_journal(now);
        }
    }

    /// Lists the live runs, and wakes those that another process has ended or asked to end.
    fn list_journal(&mut self, now: Millis) -> Option<LiveListing> {
        let listing = self.engine.journal.list_live().ok();
        let cost = listing.as_ref().map_or(0, |listing| listing.len() as Millis * 5);
        self.next_listing =
            now + cost.min(millis(self.engine.poll_interval)).max(FILE_CHECK_PERIODS.1);
        let listing = listing?;
        for (run, watched) in &mut self.runs {
            watched.note_listing(listing.is_live(run), listing.cancel_requested(run), now);
        }
        Some(listing)
    }

    /// Returns when the run's next lookup may be made.
    fn lookup_time(&self, watched: &WatchedRun) -> Option<Millis> {
        match watched.record() {
            _ if watched.has_ended() => None,
            _ if watched.is_urgent => Some(0),
            None if !watched.has_subscribers => None,
            Some(record) if asks_scheduler(record) => {
                Some(watched.schedule.next().max(self.rate_limit.next_allowed()))
            }
            _ => Some(watched.schedule.next()),
        }
    }

    fn due_runs(&self, now: Millis) -> Vec<RunId> {
        let is_due = |watched| self.lookup_time(watched).is_some_and(|time| now >= time);
        let uses_scheduler = |watched: &WatchedRun| watched.record().is_none_or(asks_scheduler);
        let due = || self.runs.values().filter(|watched| is_due(watched));
        if due().next().is_none() {
            return Vec::new();
        }
        let scheduler_is_asked = due().any(uses_scheduler);
        let joins = |watched: &WatchedRun| {
            self.lookup_time(watched).is_some()
                && watched.schedule.is_nearly_due(now)
                && (scheduler_is_asked || !uses_scheduler(watched))
        };
        let chosen = self.runs.iter().filter(|(_, watched)| is_due(watched) || joins(watched));
        chosen.map(|(run, _)| run.clone()).collect()
    }

    fn reconcile(&mut self, due: Vec<RunId>, cancel: &Cancel) {
        let engine = self.engine.clone();
        let now = engine.system.now();
        let listing = if due.len() >= LARGE_BATCH { self.list_journal(now) } else { None };
        if listing.is_none() {
            engine.journal.refresh();
        }
        let preloaded = if listing.is_some() { self.preload() } else { BTreeSet::new() };
        let batch = self.load(due, &preloaded, listing.is_some(), now);
        let watched = || batch.iter().filter_map(|run| self.runs.get(run));
        let records: Vec<&RunRecord> = watched().filter_map(WatchedRun::record).collect();
        let asks = records.iter().any(|record| asks_scheduler(record));
        let mut observations = engine.observe(&records, cancel);
        for (observation, watched) in observations.iter_mut().zip(watched()) {
            observation.winner_had_exited = watched.progress().exited;
        }
        if asks {
            self.last_lookup = engine.system.now();
            self.rate_limit.count(now);
        }
        let mut batch: Vec<_> = batch.iter().zip(&observations).collect();
        if let Some(listing) = &listing {
            self.advance_cancelled(&mut batch, listing);
        }
        for (run, observation) in batch {
            self.advance(run, observation, listing.as_ref());
        }
    }

    /// Reads the entries that a caller is waiting for, and returns the runs that could be read.
    fn preload(&mut self) -> BTreeSet<RunId> {
        let unread = self.runs.iter_mut().filter(|(_, it)| it.is_urgent && it.record().is_none());
        let mut unread: Vec<_> = unread.collect();
        // An entry that cannot be read is tried again, and reported, by `load`.
        parallel::for_each(&mut unread, READERS, |(run, it)| drop(it.reload(&self.engine, run)));
        let read = unread.into_iter().filter(|(_, watched)| watched.record().is_some());
        read.map(|(run, _)| run.clone()).collect()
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
        if cancelled.len() < LARGE_BATCH {
            return;
        }
        batch.retain(|(run, _)| !cancelled.contains_key(run));
        let mut work: Vec<_> = (self.runs.iter_mut())
            .filter_map(|(run, watched)| Some((*cancelled.get_key_value(run)?.0, watched, None)))
            .collect();
        parallel::for_each(&mut work, WRITERS, |(run, watched, result)| {
            *result = advance_one(&self.engine, run, watched, cancelled[run], Ok(true));
        });
        let results = work.into_iter().filter_map(|(run, _, result)| Some((run, result?)));
        for (run, result) in results.collect::<Vec<_>>() {
            self.report(run, result);
        }
    }

    /// Reads the entries of the due runs and of the runs that they wait for. It returns the runs to
    /// look up, oldest first, so that each moves before those that wait for it.
    fn load(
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
        let result = advance_one(engine, run, watched, observation, cancel_requested);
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
    fn cancel_time(&self) -> Option<Millis> {
        let oldest =
            self.runs.values().filter_map(|it| it.unwanted.as_ref()).map(|it| it.observed).min()?;
        let stopping = self.runs.values().filter_map(|watched| watched.stopping_since).min();
        Some(stopping.map_or(oldest, |since| since + CANCEL_GATHER_TIMEOUT))
    }

    fn cancel_unwanted_jobs(&mut self) {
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

    fn finish_tick(&mut self) -> Tick {
        let now = self.engine.system.now();
        // A run that waits for one that has just ended can now go on.
        let has_ended = |result: &Result<RunView, _>| {
            result.as_ref().is_ok_and(|it| it.status.phase.is_terminal())
        };
        if self.updates.values().any(has_ended) {
            for watched in self.runs.values_mut() {
                if watched.parents().filter_map(|parent| self.updates.get(parent)).any(has_ended) {
                    watched.wake(now);
                }
            }
        }
        for run in std::mem::take(&mut self.replays) {
            if let Some(last) = self.runs.get(&run).and_then(|watched| watched.last.as_ref()) {
                self.updates.entry(run).or_insert_with(|| Ok(last.clone()));
            }
        }
        let lookups = self.runs.values().filter_map(|watched| self.lookup_time(watched)).min();
        let heartbeats = self.runs.values().filter_map(WatchedRun::next_heartbeat).min();
        let others = [heartbeats, self.cancel_time(), lookups.map(|_| self.next_file_check)];
        let updates = std::mem::take(&mut self.updates).into_iter();
        Tick {
            updates: updates.map(|(run, result)| Update { run, result }).collect(),
            next: others.into_iter().flatten().chain(lookups).min(),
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
) -> Option<Result<RunView, Error>> {
    let advanced = cancel_requested.and_then(|requested| {
        let _span = tracing::info_span!("reconcile", %run).entered();
        watched.advance(engine, observation, requested)
    });
    let result = advanced.map_err(|error| match (watched.release.is_some(), watched.record()) {
        (true, Some(record)) => engine.cancel_unrecorded(std::slice::from_ref(record), error),
        _ => error,
    });
    result.transpose()
}

/// Returns `true` if looking the run up costs a call to a scheduler.
fn asks_scheduler(record: &RunRecord) -> bool {
    record.attempt.submissions > 0 && record.spec.placement.backend != local::NAME
}
