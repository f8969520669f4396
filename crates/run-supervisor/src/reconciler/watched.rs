//! What the reconciler remembers about one run between ticks.

use std::time::Duration;

use super::cancel::UnwantedJobs;
use super::engine::Engine;
use super::schedule::{PollSchedule, ReleaseTimeout};
use super::shared::{CleanUp, HEARTBEAT_INTERVAL};
use super::update::{Effects, GangReport, RunView, SweepEffects};
use crate::backend::{BackendError, JobState, Sighting, Submission};
use crate::error::Error;
use crate::id::{JobId, RunId};
use crate::model::decide::{Attachment, JOB_EXIT_TIMEOUT, Observation};
use crate::model::record::{Lifecycle, RunRecord};
use crate::model::time::{Millis, millis};
use crate::status::{Phase, Reason, Status};
use crate::store::journal::{LockedRun, SaveError};
use crate::store::work_folder::AttemptProgress;

/// How long the process that holds a run has to act on a request to cancel it.
const HOLDER_TIMEOUT: Millis = 5000;
/// How long the first lookup after a gang's end waits for the job to exit.
const JOB_EXIT_DELAY: Millis = 2000;
/// How long the scheduler has to act on a cancellation before it is repeated.
const CANCEL_REPEAT_INTERVAL: Millis = 15_000;
/// How often an active sweep's tasks are counted, which asks no scheduler, and how much longer that
/// interval is at least for each of its jobs.
const SWEEP_POLL_INTERVAL: Millis = 500;
const SWEEP_POLL_COST: Millis = 50;

enum WatchedRecord {
    Unread,
    /// A copy of the journal's record, which any process may change.
    Shared(Box<RunRecord>),
    /// An attached run of this process.
    Owned {
        locked: Box<LockedRun>,
        gang_is_open: bool,
        last_heartbeat: Millis,
    },
}

pub(super) struct WatchedRun {
    entry: WatchedRecord,
    /// A run without subscribers is watched because another run waits for it.
    pub(super) has_subscribers: bool,
    /// A caller waits for the next lookup, so the rate limit does not apply to it.
    pub(super) is_urgent: bool,
    pub(super) schedule: PollSchedule,
    /// Set while somebody waits for the run's release.
    pub(super) release: Option<ReleaseTimeout>,
    pub(super) last: Option<RunView>,
    /// Jobs that the next call to cancel will include.
    pub(super) unwanted: Option<UnwantedJobs>,
    /// Since when the ranks have had their grace.
    pub(super) stopping_since: Option<Millis>,
    /// While the scheduler keeps giving this answer, there is nothing to read or decide.
    idle_jobs: Option<Vec<(JobId, JobState)>>,
    /// The attempt's number, and what its folder last showed.
    progress: (u64, AttemptProgress),
    cancelled: Option<(Millis, Vec<JobId>)>,
    /// Why the last attempt to cancel the run's jobs failed.
    cancel_error: Option<BackendError>,
    /// The caller of an attached run has cancelled it, and that could not be written down yet.
    has_unwritten_cancel: bool,
    /// Whether the journal's last listing showed the run as live, and a request to cancel it.
    listed: (bool, bool),
    is_backing_off: bool,
    /// For a sweep, the status of the job that says most about it.
    pub(super) leading_job: Option<Status>,
    /// For a sweep, the jobs that have something new to do.
    pub(super) woken_jobs: Vec<RunId>,
}

impl WatchedRun {
    pub(super) fn new(poll_interval: Duration, first_lookup: Millis) -> Self {
        Self {
            entry: WatchedRecord::Unread,
            has_subscribers: false,
            is_urgent: false,
            schedule: PollSchedule::new(poll_interval, first_lookup),
            release: None,
            last: None,
            unwanted: None,
            stopping_since: None,
            idle_jobs: None,
            progress: Default::default(),
            cancelled: None,
            cancel_error: None,
            has_unwritten_cancel: false,
            listed: (true, false),
            is_backing_off: false,
            leading_job: None,
            woken_jobs: Vec::new(),
        }
    }

    pub(super) fn urgent(record: Box<RunRecord>, poll_interval: Duration, now: Millis) -> Self {
        let entry = WatchedRecord::Shared(record);
        Self { entry, has_subscribers: true, is_urgent: true, ..Self::new(poll_interval, now) }
    }

    pub(super) fn own(&mut self, locked: LockedRun) {
        let last_heartbeat = locked.record.created;
        self.entry =
            WatchedRecord::Owned { locked: Box::new(locked), gang_is_open: false, last_heartbeat };
    }

    /// Gives up the lock of an attached run, whose controller has returned.
    pub(super) fn disown(&mut self) {
        if let WatchedRecord::Owned { locked, .. } = &self.entry {
            self.entry = WatchedRecord::Shared(Box::new(locked.record.clone()));
        }
    }

    /// Forgets a shared record, so that the journal's is used again.
    pub(super) fn forget_record(&mut self) {
        if matches!(self.entry, WatchedRecord::Shared(_)) {
            self.entry = WatchedRecord::Unread;
        }
    }

    pub(super) fn record(&self) -> Option<&RunRecord> {
        match &self.entry {
            WatchedRecord::Unread => None,
            WatchedRecord::Shared(record) => Some(record),
            WatchedRecord::Owned { locked, .. } => Some(&locked.record),
        }
    }

    /// A run has ended for us only once its end has been stored and reported.
    pub(super) fn has_ended(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.status.phase.is_terminal())
    }

    /// Returns the runs that this one may still wait for. A sweep waits for its jobs, and they wait
    /// for the runs that it comes after.
    pub(super) fn parents(&self) -> impl Iterator<Item = &RunId> {
        let live = self.record().filter(|record| record.end().is_none());
        let before = live.filter(|it| !it.is_sweep()).into_iter().flat_map(|it| it.spec.parents());
        before.chain(live.into_iter().flat_map(RunRecord::sweep_jobs))
    }

    pub(super) fn is_sweep(&self) -> bool {
        self.record().is_some_and(RunRecord::is_sweep)
    }

    /// Makes the next lookup come soon, and read the run's files again.
    pub(super) fn wake(&mut self, now: Millis) {
        self.idle_jobs = None;
        self.is_backing_off = true;
        self.schedule.poll_soon(now, 10);
    }

    /// Takes what a listing of the journal shows, and wakes the run if that is news.
    pub(super) fn note_listing(&mut self, is_live: bool, cancel_requested: bool, now: Millis) {
        let listed = (is_live, cancel_requested);
        let is_news = std::mem::replace(&mut self.listed, listed) != listed;
        if is_news && self.last.is_some() && !self.has_ended() {
            self.wake(now);
        }
    }

    /// Returns the run's last view if the journal says that it has ended.
    pub(super) fn ended_elsewhere(&self) -> Option<RunView> {
        let WatchedRecord::Shared(record) = &self.entry else { return None };
        record.end().map(|_| record.status().into())
    }

    /// Remembers what subscribers were told, which was an error if there is no view.
    pub(super) fn note_reported(&mut self, view: Option<&RunView>, now: Millis) {
        self.is_urgent = false;
        let Some(view) = view else {
            (self.idle_jobs, self.unwanted, self.stopping_since) = (None, None, None);
            self.is_backing_off = true;
            return self.schedule.after_error(now);
        };
        if view.status.phase.is_terminal() {
            (self.unwanted, self.stopping_since, self.release) = (None, None, None);
        }
        // A later subscriber must not take these for news.
        self.last = Some(RunView { submission: None, release_overdue: None, ..view.clone() });
    }

    pub(super) fn is_idle(&self) -> bool {
        self.idle_jobs.is_some() && !self.is_urgent
    }

    pub(super) fn is_unchanged(&self, observation: &Observation) -> bool {
        matches!(&observation.sighting, Sighting::Jobs(jobs) if Some(jobs) == self.idle_jobs.as_ref())
    }

    pub(super) fn reload(&mut self, engine: &Engine, run: &RunId) -> Result<(), Error> {
        if matches!(self.entry, WatchedRecord::Owned { .. }) {
            return Ok(());
        }
        let loaded = engine.journal.load(run)?;
        // Our copy may be ahead of an entry that we cannot write, or that a cache still shows.
        let is_newer = |ours: &RunRecord| {
            loaded.revision > ours.revision
                || loaded.created != ours.created
                || loaded.end().is_some()
        };
        if self.record().is_none_or(is_newer) {
            self.entry = WatchedRecord::Shared(Box::new(loaded));
        }
        Ok(())
    }

    pub(super) fn progress(&self) -> AttemptProgress {
        let is_current = self.record().is_some_and(|it| it.attempt.number == self.progress.0);
        if is_current { self.progress.1 } else { AttemptProgress::default() }
    }

    /// Returns `true` if the attempt's folder can have news. While an attached run's gang is open,
    /// its controller reads that folder itself.
    pub(super) fn has_files_to_check(&self) -> bool {
        let is_followed = matches!(self.entry, WatchedRecord::Owned { gang_is_open: true, .. });
        !is_followed
            && !self.has_ended()
            && !self.progress().exited
            && self.record().is_some_and(|record| record.attempt.submissions > 0)
    }

    /// Lists the attempt's folder, and wakes the run if that has changed.
    pub(super) fn check_files(&mut self, engine: &Engine, now: Millis) {
        let Some(record) = self.record() else { return };
        // A folder that cannot be read is reported when the run is advanced.
        let Ok(progress) = record.attempt_folder().progress(&*engine.system) else { return };
        // The scheduler has no news until the job has exited, unless the job awaits our cancel.
        let is_just_a_result =
            progress.has_result && !progress.exited && !progress.has_next && !record.is_cut_short();
        let before = self.progress();
        self.progress = (record.attempt.number, progress);
        if progress != before {
            self.wake(now);
            if is_just_a_result {
                self.schedule.poll_soon(now, JOB_EXIT_DELAY);
            }
        }
    }

    pub(super) fn next_heartbeat(&self) -> Option<Millis> {
        let WatchedRecord::Owned { last_heartbeat, .. } = self.entry else { return None };
        Some(last_heartbeat + HEARTBEAT_INTERVAL).filter(|_| !self.has_ended())
    }

    pub(super) fn write_heartbeat(&mut self, engine: &Engine, now: Millis) {
        let WatchedRecord::Owned { locked, last_heartbeat, .. } = &mut self.entry else { return };
        *last_heartbeat = now;
        if let Err(error) = engine.journal.write_heartbeat(&locked.record.run, now) {
            tracing::warn!(run = %locked.record.run, %error, "cannot write the heartbeat");
        }
    }

    /// Applies what an attached run's controller reports.
    pub(super) fn apply_gang_report(&mut self, engine: &Engine, report: GangReport, now: Millis) {
        let WatchedRecord::Owned { locked, gang_is_open, .. } = &mut self.entry else { return };
        let record = &mut locked.record;
        match report {
            _ if record.end().is_some() => return,
            GangReport::Opened => (*gang_is_open, self.is_urgent) = (true, true),
            GangReport::WorkerArrived if record.release_has_begun() => {}
            GangReport::WorkerArrived => {
                record.lifecycle = Lifecycle::Active;
                self.schedule.poll_after_interval(now);
            }
            GangReport::WorkerDisconnected => self.schedule.poll_soon(now, 250),
            GangReport::Stop(end) => {
                // The request also keeps an attempt that has already ended from being retried.
                if end.reason == Some(Reason::UserCancelled) {
                    self.has_unwritten_cancel =
                        engine.journal.request_cancel([&record.run]).is_err();
                }
                record.begin_release(Some(end), now);
            }
            GangReport::Ended(result) => {
                record.attempt.result = record.attempt.result.take().or(result);
                record.begin_release(None, now);
                let job_has_ended = record.attempt.main_job().is_none_or(|job| job.end.is_some());
                self.is_urgent |= record.is_cut_short() || job_has_ended;
                self.schedule.poll_soon(now, JOB_EXIT_DELAY);
                self.release = Some(ReleaseTimeout::new(now));
                (*gang_is_open, self.is_backing_off) = (false, true);
            }
        }
        // The next lookup saves the record again, and reports the error if it lasts.
        if let Err(SaveError::Failed(error)) = engine.journal.save(locked) {
            tracing::warn!(run = %locked.record.run, %error, "cannot record the run's progress");
        }
    }

    /// Advances the run by one lookup, and returns what its subscribers are to be told.
    pub(super) fn advance(
        &mut self,
        engine: &Engine,
        observation: &Observation,
        cancel_requested: bool,
        clean_up: CleanUp,
    ) -> Result<Option<RunView>, Error> {
        let token_before = self.record().map(|record| record.attempt.token.clone());
        let mut effects = match &mut self.entry {
            WatchedRecord::Unread => return Ok(None),
            WatchedRecord::Shared(record) => {
                engine.advance_shared(record, observation, cancel_requested, clean_up)?
            }
            WatchedRecord::Owned { locked, gang_is_open, .. } => {
                if self.has_unwritten_cancel {
                    engine.journal.request_cancel([&locked.record.run])?;
                    self.has_unwritten_cancel = false;
                }
                let attachment =
                    if *gang_is_open { Attachment::GangOpen } else { Attachment::GangClosed };
                engine.advance(locked, observation, attachment)?
            }
        };
        let Some(record) = self.record() else { return Ok(None) };
        let (now, attempt) = (engine.system.now(), record.attempt.number);
        let is_same_job = token_before.as_ref() == Some(&record.attempt.token);
        let live_jobs = observation.live_jobs().filter(|_| is_same_job);

        // A holder that is stopped or dead must not keep the nodes while we wait for it.
        let holder_is_late =
            self.release.as_ref().is_some_and(|it| now.abs_diff(it.began) >= HOLDER_TIMEOUT);
        if effects.is_held_elsewhere
            && holder_is_late
            && cancel_requested
            && !is_within_grace(record, now)
        {
            effects.jobs_to_cancel = live_jobs.iter().flatten().map(|it| it.0.clone()).collect();
        }
        // A job that the scheduler has forgotten is settled by an exit that came before a lookup.
        let exit_came_late = effects.progress.is_some_and(|it| it.exited)
            && !observation.winner_had_exited
            && live_jobs.as_ref().is_some_and(Vec::is_empty);
        let mut view = view_of(record, observation, &effects, is_same_job);
        view.is_settling = !view.status.phase.is_terminal()
            && (!effects.jobs_to_cancel.is_empty() || effects.is_stopping || exit_came_late);
        if let Some(error) =
            self.cancel_error.as_ref().filter(|_| !effects.jobs_to_cancel.is_empty())
        {
            (view.status.stale, view.status.message) = (true, Some(error.to_string()));
        }
        view.gang_is_open = matches!(self.entry, WatchedRecord::Owned { gang_is_open: true, .. });
        let sweep_poll = record.is_sweep().then(|| {
            add_sweep_news(&mut view, record, effects.sweep.as_ref(), self.leading_job.as_ref());
            SWEEP_POLL_INTERVAL.max(record.sweep_jobs().len() as Millis * SWEEP_POLL_COST)
        });
        let is_idle = !record.attached
            && !record.is_sweep()
            && !record.attempt.has_timer()
            && !effects.was_outdated;
        let grace = record.spec.gang.stop_grace.unwrap_or_default();

        self.woken_jobs = effects.sweep.map(|sweep| sweep.woken_jobs).unwrap_or_default();
        self.progress = (attempt, effects.progress.unwrap_or(self.progress()));
        self.stopping_since = effects.is_stopping.then(|| self.stopping_since.unwrap_or(now));
        self.note_unwanted(effects.jobs_to_cancel, observation.began, now);
        if !is_same_job && matches!(self.entry, WatchedRecord::Owned { .. }) {
            self.release = None;
        }
        view.release_overdue =
            self.release.as_mut().and_then(|it| it.check(&view.status, grace, now));
        if view.release_overdue.is_some() {
            self.release = None;
        }
        let is_steady = self.reschedule(&view, effects.was_outdated, now);
        if let Some(interval) =
            sweep_poll.filter(|_| is_steady && view.status.phase == Phase::Active)
        {
            self.schedule.poll_soon(now, interval);
        }
        self.idle_jobs = match &observation.sighting {
            Sighting::Jobs(jobs) if is_steady && is_idle && is_same_job => Some(jobs.clone()),
            _ => None,
        };
        Ok(Some(view))
    }

    fn note_unwanted(&mut self, jobs: Vec<JobId>, observed: Millis, now: Millis) {
        let was_just_cancelled = self.cancelled.as_ref().is_some_and(|(at, cancelled)| {
            now.abs_diff(*at) < CANCEL_REPEAT_INTERVAL
                && jobs.iter().all(|it| cancelled.contains(it))
        });
        self.unwanted =
            (!jobs.is_empty() && !was_just_cancelled).then_some(UnwantedJobs { jobs, observed });
    }

    /// Takes the scheduler's answer to the cancellation of the unwanted jobs.
    pub(super) fn note_cancelled(&mut self, answer: &Result<(), BackendError>, now: Millis) {
        self.cancel_error = answer.clone().err();
        if let (Some(unwanted), Ok(())) = (self.unwanted.take(), answer) {
            let earlier = self.cancelled.replace((now, unwanted.jobs.clone()));
            // A job that did not end at the first request is not expected to at the second.
            if earlier.is_none_or(|(_, jobs)| jobs != unwanted.jobs) {
                self.wake(now);
            }
        }
    }

    /// Sets the time of the next lookup, and returns `true` if no change is expected before it.
    fn reschedule(&mut self, view: &RunView, was_outdated: bool, now: Millis) -> bool {
        let (phase, progress) = (view.status.phase, self.progress());
        let is_ending = phase == Phase::Releasing
            || view.is_settling
            || self.release.is_some()
            || ((progress.has_result || progress.exited)
                && phase != Phase::Pending
                && !view.status.stale);
        // Somebody is watching an attached run, and wants to know why its job waits.
        let is_starting = phase == Phase::Submitting
            || was_outdated
            || (phase == Phase::Pending && view.gang_is_open);
        let was_backing_off = std::mem::replace(&mut self.is_backing_off, is_ending || is_starting);
        match (is_ending, is_starting) {
            (false, false) => self.schedule.poll_after_interval(now),
            _ if was_backing_off && view.submission.is_none() => self.schedule.back_off(now),
            (true, _) => self.schedule.poll_soon(now, 10),
            _ if was_backing_off && matches!(view.submission, Some(Submission::Unavailable(_))) => {
                self.schedule.back_off_far(now);
            }
            _ => self.schedule.restart(now),
        }
        !self.is_backing_off
    }
}

/// Returns `true` if the run's holder has begun the release, and its ranks may still be saving.
fn is_within_grace(record: &RunRecord, now: Millis) -> bool {
    let Lifecycle::Releasing { since, .. } = record.lifecycle else { return false };
    let grace = millis(record.spec.gang.stop_grace.unwrap_or_default());
    now.abs_diff(since) < grace.saturating_add(JOB_EXIT_TIMEOUT)
}

/// Adds to the status of a live sweep its present counts, and what is known of its jobs.
fn add_sweep_news(
    view: &mut RunView,
    record: &RunRecord,
    effects: Option<&SweepEffects>,
    leading_job: Option<&Status>,
) {
    let status = &mut view.status;
    if status.phase.is_terminal() {
        return;
    }
    let counts = effects.and_then(|it| it.tasks).or_else(|| record.folder.sweep().counts().ok());
    status.tasks = counts.or(status.tasks);
    if let Some(job) = leading_job.filter(|_| !status.stale) {
        (status.stale, status.backend_id) = (job.stale, job.backend_id.clone());
        status.message.clone_from(&job.message);
    }
    let has_work = effects.is_some_and(|it| it.is_ending_jobs || !it.woken_jobs.is_empty());
    view.is_settling = has_work && !status.stale;
}

/// Adds to a run's status what the journal does not keep: why it waits, or that it is stale.
pub(super) fn view_of<G>(
    record: &RunRecord<G>,
    observation: &Observation,
    effects: &Effects,
    is_same_job: bool,
) -> RunView {
    let mut view = RunView::from(record.status());
    view.submission.clone_from(&effects.submission);
    view.is_cut_short = record.is_cut_short();
    let status = &mut view.status;
    if status.phase.is_terminal() {
        return view;
    }
    match &observation.sighting {
        Sighting::Unanswered(error) => {
            (status.stale, status.message) = (true, Some(error.to_string()))
        }
        Sighting::Jobs(jobs) if is_same_job => {
            let mut states = jobs.iter().map(|(_, state)| state);
            view.is_suspended = Some(states.clone().any(|it| *it == JobState::Suspended));
            if status.phase == Phase::Pending && !jobs.is_empty() {
                status.message = states.find_map(|state| match state {
                    JobState::Pending(reason) => reason.clone(),
                    JobState::Blocked(reason) => Some(reason.clone()),
                    _ => None,
                });
            }
        }
        _ => {}
    }
    if let Some(stale_reason) = &effects.stale_reason {
        (status.stale, status.message) = (true, Some(stale_reason.clone()));
    }
    view
}
