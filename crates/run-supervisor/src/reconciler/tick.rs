//! The reconciler: the watched runs, when each is due, and one lookup for all that are.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use bounded_command::Cancel;

use super::engine::Engine;
use super::observe::asks_scheduler;
use super::schedule::{RateLimit, ReleaseTimeout};
use super::update::{GangReport, Interest, RunView, Update};
use super::watch_list::WatchList;
use super::watched::WatchedRun;
use crate::id::RunId;
use crate::model::time::{Millis, millis};
use crate::store::journal::{LiveListing, LockedRun};

/// The time allowed for listing one attempt's folder, which caps those listings at 50 a second.
const FILE_CHECK_COST: Millis = 20;
/// The shortest and the longest time between two rounds of such listings.
const FILE_CHECK_PERIODS: (Millis, Millis) = (4, 250);
/// Runs that begin to be watched within this time share their first lookup.
const FIRST_LOOKUP_GAP: Millis = 1000;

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
    list: WatchList,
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
            list: WatchList::new(engine.clone()),
            engine,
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
        let watched = self
            .list
            .runs
            .entry(run.clone())
            .or_insert_with(|| WatchedRun::new(poll_interval, first));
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
        if let Some(watched) = self.list.runs.get_mut(run) {
            (watched.has_subscribers, watched.release, self.needs_sweep) = (false, None, true);
        }
    }

    /// Takes over an attached run of this process, with its lock.
    pub(crate) fn own(&mut self, locked: LockedRun, now: Millis) {
        let run = locked.record.run.clone();
        self.watch(&run, Interest::Changes, now);
        if let Some(watched) = self.list.runs.get_mut(&run) {
            watched.own(locked);
        }
    }

    pub(crate) fn disown(&mut self, run: &RunId) {
        self.list.runs.get_mut(run).into_iter().for_each(WatchedRun::disown);
    }

    /// Takes news from the controller of a run that was given to [`own`](Self::own).
    pub(crate) fn apply_gang_report(&mut self, run: &RunId, report: GangReport, now: Millis) {
        self.note_activity(now);
        if let Some(watched) = self.list.runs.get_mut(run) {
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
        for watched in self.list.runs.values_mut() {
            if watched.next_heartbeat().is_some_and(|due| now >= due) {
                watched.write_heartbeat(&self.engine, now);
            }
        }
        let due = self.due_runs(now);
        if !due.is_empty() {
            self.reconcile(due, cancel);
        }
        self.list.cancel_unwanted_jobs();
        self.finish_tick()
    }

    /// The clock was set back, so no time that was computed from it can be trusted.
    fn restart_timers(&mut self, now: Millis) {
        self.rate_limit = RateLimit::default();
        (self.last_lookup, self.next_file_check, self.next_listing) = (now, now, now);
        self.list.runs.values_mut().for_each(|watched| watched.schedule.restart(now));
    }

    /// Forgets the runs that have no subscriber, and that no such run waits for.
    fn sweep(&mut self) {
        let mut ancestors = BTreeSet::new();
        let subscribed = self.list.runs.values().filter(|watched| watched.has_subscribers);
        let mut parents: Vec<&RunId> = subscribed.flat_map(WatchedRun::parents).collect();
        while let Some(run) = parents.pop() {
            if ancestors.insert(run.clone()) {
                parents.extend(self.list.runs.get(run).into_iter().flat_map(WatchedRun::parents));
            }
        }
        self.list.runs.retain(|run, watched| watched.has_subscribers || ancestors.contains(run));
    }

    fn file_check_period(&self, now: Millis) -> Millis {
        let (shortest, longest) = FILE_CHECK_PERIODS;
        let for_all_runs = self.list.runs.len().saturating_sub(1) as Millis * FILE_CHECK_COST;
        (now.abs_diff(self.last_activity) / 20).max(for_all_runs).clamp(shortest, longest)
    }

    /// Looks for news in the files of a few runs, in turn. That is cheaper than a lookup, and shows
    /// sooner that a job has started or ended.
    fn check_files(&mut self, now: Millis) {
        let period = self.file_check_period(now);
        self.next_file_check = now + period;
        let count = period.div_ceil(FILE_CHECK_COST) as usize;
        let cursor = self.last_checked.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let in_turn = self.list.runs.range((cursor, Bound::Unbounded)).chain(&self.list.runs);
        let in_turn = in_turn.filter(|(_, watched)| watched.has_files_to_check()).take(count);
        let in_turn: Vec<&RunId> = in_turn.map(|(run, _)| run).collect();
        self.last_checked = in_turn.last().map(|run| (*run).clone());
        let awaited =
            self.list.runs.iter().filter(|(_, it)| it.release.is_some() && it.has_files_to_check());
        let chosen: BTreeSet<RunId> =
            in_turn.into_iter().chain(awaited.map(|(run, _)| run).take(count)).cloned().collect();
        for run in chosen {
            if let Some(watched) = self.list.runs.get_mut(&run) {
                watched.check_files(&self.engine, now);
            }
        }
        if now >= self.next_listing && self.list.runs.values().any(|watched| watched.last.is_some())
        {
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
        for (run, watched) in &mut self.list.runs {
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
        let due = || self.list.runs.values().filter(|watched| is_due(watched));
        if due().next().is_none() {
            return Vec::new();
        }
        let scheduler_is_asked = due().any(uses_scheduler);
        let joins = |watched: &WatchedRun| {
            self.lookup_time(watched).is_some()
                && watched.schedule.is_nearly_due(now)
                && (scheduler_is_asked || !uses_scheduler(watched))
        };
        let chosen = self.list.runs.iter().filter(|(_, watched)| is_due(watched) || joins(watched));
        chosen.map(|(run, _)| run.clone()).collect()
    }

    fn reconcile(&mut self, due: Vec<RunId>, cancel: &Cancel) {
        let engine = self.engine.clone();
        let now = engine.system.now();
        let listing =
            if due.len() >= engine.batching.large { self.list_journal(now) } else { None };
        if listing.is_none() {
            engine.journal.refresh();
        }
        let preloaded = if listing.is_some() { self.list.preload() } else { BTreeSet::new() };
        let batch = self.list.load(due, &preloaded, listing.is_some(), now);
        let records = self.list.records(&batch);
        let observations = engine.observe(&records, cancel);
        if records.iter().any(|record| asks_scheduler(record)) {
            self.last_lookup = engine.system.now();
            self.rate_limit.count(now);
        }
        self.list.advance_all(batch.into_iter().zip(observations).collect(), listing.as_ref());
    }

    fn finish_tick(&mut self) -> Tick {
        let now = self.engine.system.now();
        // A run that waits for one that has just ended can now go on.
        let has_ended = |result: &Result<RunView, _>| {
            result.as_ref().is_ok_and(|it| it.status.phase.is_terminal())
        };
        if self.list.updates.values().any(has_ended) {
            for watched in self.list.runs.values_mut() {
                if watched
                    .parents()
                    .filter_map(|parent| self.list.updates.get(parent))
                    .any(has_ended)
                {
                    watched.wake(now);
                }
            }
        }
        for run in std::mem::take(&mut self.replays) {
            if let Some(last) = self.list.runs.get(&run).and_then(|watched| watched.last.as_ref()) {
                self.list.updates.entry(run).or_insert_with(|| Ok(last.clone()));
            }
        }
        let lookups = self.list.runs.values().filter_map(|watched| self.lookup_time(watched)).min();
        let heartbeats = self.list.runs.values().filter_map(WatchedRun::next_heartbeat).min();
        let others = [heartbeats, self.list.cancel_time(), lookups.map(|_| self.next_file_check)];
        let updates = std::mem::take(&mut self.list.updates).into_iter();
        Tick {
            updates: updates.map(|(run, result)| Update { run, result }).collect(),
            next: others.into_iter().flatten().chain(lookups).min(),
        }
    }
}
