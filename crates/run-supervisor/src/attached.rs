//! An attached run's controller. It hosts the gang of each attempt, and tells the reconciler what
//! the workers report. The reconciler holds the run's lock, and deals with the scheduler.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bounded_command::Cancel;
use gang_run::{Input, Outcome, Output};

use crate::backend::Submission;
use crate::error::Error;
use crate::model::record::RunRecord;
use crate::model::result::{AttemptResult, RunEnd};
use crate::node::gang_host::{FILE_INTERVAL, GangHost, HostedGang};
use crate::node::network::Endpoint;
use crate::reconciler::driver::Driver;
use crate::reconciler::inbox::{CANCEL_CHECK_INTERVAL, Inbox};
use crate::reconciler::update::{GangReport, RunView};
use crate::status::{Event, Phase, Reason, Status};
use crate::store::system::OS;

pub(crate) struct AttachedRun<'a> {
    pub(crate) driver: &'a Arc<Driver>,
    pub(crate) inbox: Inbox<'a>,
    /// The record as it was registered. Only the parts that never change are read.
    pub(crate) record: &'a RunRecord,
    pub(crate) endpoint: Endpoint,
    pub(crate) input: Option<Input>,
    pub(crate) output: Output,
    pub(crate) credential_lifetime: Duration,
    pub(crate) interrupt: &'a Cancel,
    pub(crate) kill: &'a Cancel,
    pub(crate) events: &'a mut dyn FnMut(Event),
    /// The run as our caller last heard of it.
    pub(crate) latest: RunView,
    pub(crate) is_cancelled: bool,
}

/// A disk that fails for a moment must not end a run of days.
fn tolerate<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!(%error, "the run goes on regardless")).ok()
}

impl<'a> AttachedRun<'a> {
    /// Runs attempts until the run has ended and its allocation has been given back.
    pub(crate) fn run(mut self) -> Result<Status, Error> {
        (self.events)(Event::Status(self.latest.status.clone()));
        while !self.latest.status.phase.is_terminal() {
            let epoch = self.latest.status.epoch;
            match self.run_attempt(epoch) {
                Ok(result) => self.wait_for_release(epoch, result.as_ref())?,
                Err(error @ Error::NotReleased { .. }) => return Err(error),
                Err(error) => {
                    self.give_up(epoch, &error)?;
                    return Err(error);
                }
            }
        }
        Ok(self.latest.status)
    }

    fn send_gang_report(&self, report: GangReport) {
        self.driver.send_gang_report(&self.record.run, report);
    }

    /// Waits up to `timeout` for the reconciler's next update, and returns `true` if one came.
    fn receive(&mut self, timeout: Duration) -> Result<bool, Error> {
        let Some(update) = self.inbox.next(timeout) else { return Ok(false) };
        let mut view = update.into_result()?;
        // The workers and our caller may have told us more than the reconciler knew by then.
        let (old, new) = (&self.latest.status, &mut view.status);
        let is_behind = match old.phase {
            Phase::Active => matches!(new.phase, Phase::Submitting | Phase::Pending),
            Phase::Releasing => new.phase != Phase::Releasing && !new.phase.is_terminal(),
            _ => false,
        };
        if is_behind && new.epoch == old.epoch {
            new.phase = old.phase;
            view.is_cut_short |= self.latest.is_cut_short;
        }
        if self.latest.status != view.status {
            (self.events)(Event::Status(view.status.clone()));
        }
        self.latest = view;
        Ok(true)
    }

    fn enter_phase(&mut self, phase: Phase) {
        (self.latest.status.phase, self.latest.status.message) = (phase, None);
        (self.events)(Event::Status(self.latest.status.clone()));
    }

    fn release_has_begun(&self) -> bool {
        self.latest.status.phase == Phase::Releasing || self.latest.status.phase.is_terminal()
    }

    /// Begins the release, once, if our caller or another process has asked for it.
    fn notice_cancel(&mut self, was_requested: bool) {
        let is_wanted = was_requested || self.interrupt.is_cancelled() || self.kill.is_cancelled();
        if is_wanted && !std::mem::replace(&mut self.is_cancelled, true) {
            self.send_gang_report(GangReport::Stop(RunEnd::because(Reason::UserCancelled)));
            if !self.release_has_begun() {
                self.latest.is_cut_short = true;
                self.enter_phase(Phase::Releasing);
            }
        }
    }

    /// Runs one attempt until its ranks are gone, and returns its result.
    fn run_attempt(&mut self, epoch: u64) -> Result<Option<AttemptResult>, Error> {
        let mut hosted = self.open_gang(epoch)?;
        self.notice_cancel(false);
        self.send_gang_report(GangReport::Opened);
        while !self.latest.gang_is_open && !self.latest.status.phase.is_terminal() {
            self.notice_cancel(false);
            self.receive(CANCEL_CHECK_INTERVAL)?;
        }
        match self.latest.submission.take() {
            Some(Submission::Rejected(error)) => return Err(error.into()),
            // Somebody is there to be told. A retry has nobody, and waits out the outage.
            Some(Submission::Unavailable(error)) if epoch == 0 => return Err(error.into()),
            _ => {}
        }
        let outcome = self.follow(&mut hosted);

        // Stopping the gang of a job that had already ended says nothing about why it ended.
        let is_telling = outcome != Outcome::Stopped || self.latest.is_cut_short;
        let result = is_telling.then_some(AttemptResult::Gang(outcome));
        // The job reads this for its exit code, and so does a run that waits for this one.
        tolerate(hosted.record_end(result.as_ref()));
        self.send_gang_report(GangReport::Ended(result.clone()));
        // The job is cancelled before its workers leave, so that it is recorded as cancelled.
        while self.latest.is_cut_short && self.latest.gang_is_open {
            self.receive(CANCEL_CHECK_INTERVAL)?;
        }
        hosted.dismiss();
        Ok(result)
    }

    fn open_gang(&self, epoch: u64) -> Result<HostedGang<'a>, Error> {
        let (engine, record) = (&self.driver.engine, self.record);
        let host = GangHost {
            authority: engine.authority()?,
            run: &record.run,
            epoch,
            folder: &record.folder,
            spec: &record.spec.gang,
            credential_lifetime: self.credential_lifetime,
        };
        let rank_variable = engine.backend(&record.spec.placement)?.rank_variable();
        host.open(&self.endpoint, rank_variable, self.input.clone(), self.output.clone())
    }

    /// Follows a gang to its outcome. Starts and ordinary ends are learnt from the workers, and the
    /// scheduler only says why the job waits, or that it ended without them.
    fn follow(&mut self, hosted: &mut HostedGang<'_>) -> Outcome {
        let (mut files_read, mut issued) = (Instant::now(), Instant::now());
        let (mut is_claimed, mut is_stopped, mut is_killed) = (false, false, false);
        loop {
            while tolerate(self.receive(Duration::ZERO)) == Some(true) {
                self.latest.is_suspended.inspect(|is| hosted.gang.set_suspended(*is));
                if self.latest.status.phase == Phase::Active {
                    hosted.gang.job_started();
                }
            }
            let mut cancel_requested = false;
            if files_read.elapsed() >= FILE_INTERVAL {
                files_read = Instant::now();
                is_claimed |= Self::read_files(hosted);
                let journal = &self.driver.engine.journal;
                journal.refresh();
                cancel_requested =
                    tolerate(journal.cancel_requested(&self.record.run)) == Some(true);
            }
            self.notice_cancel(cancel_requested);
            if self.release_has_begun() && !std::mem::replace(&mut is_stopped, true) {
                if !self.latest.is_cut_short {
                    hosted.gang.workers_gone();
                }
                hosted.gang.stop();
            }
            if self.kill.is_cancelled() && !std::mem::replace(&mut is_killed, true) {
                hosted.gang.kill();
            }
            // A job may count as running while its nodes still boot, so only its claim ends this.
            if !is_stopped && !is_claimed && issued.elapsed() >= self.credential_lifetime / 2 {
                issued = Instant::now();
                tolerate(hosted.host.issue_credentials());
            }
            match hosted.next_event(CANCEL_CHECK_INTERVAL) {
                Some(gang_run::Event::Ended(outcome)) => return outcome,
                Some(event) => self.handle_event(&event, hosted),
                None => {}
            }
        }
    }

    /// Returns `true` if a job has claimed the attempt.
    fn read_files(hosted: &mut HostedGang<'_>) -> bool {
        let files = tolerate(hosted.read_files()).unwrap_or_default();
        if files.winner.is_some() {
            hosted.gang.job_started();
        }
        if files.exited {
            hosted.gang.workers_gone();
        }
        files.winner.is_some()
    }

    fn handle_event(&mut self, event: &gang_run::Event, hosted: &HostedGang<'_>) {
        use gang_run::Event::{Admitted, Disconnected, Reconnected, Restarted, Started};
        if !matches!(event, Disconnected { .. }) {
            hosted.gang.set_suspended(false);
        }
        let is_waiting = matches!(self.latest.status.phase, Phase::Submitting | Phase::Pending);
        match *event {
            Admitted { .. } if is_waiting => {
                self.send_gang_report(GangReport::WorkerArrived);
                self.enter_phase(Phase::Active);
            }
            gang_run::Event::Warned => {
                tolerate(hosted.host.folder.attempt(hosted.host.epoch).mark_warned(OS));
            }
            Started { world_size, .. } => (self.events)(Event::Started { world_size }),
            Restarted { count, ref cause, .. } => {
                (self.events)(Event::Restarted { count, cause: cause.clone() });
            }
            Disconnected { node, .. } => {
                self.send_gang_report(GangReport::WorkerDisconnected);
                (self.events)(Event::Disconnected { node });
            }
            Reconnected { node, .. } => (self.events)(Event::Reconnected { node }),
            _ => {}
        }
    }

    /// Waits until the attempt's jobs have been seen to end. The run has then ended, or has a new
    /// attempt.
    fn wait_for_release(
        &mut self,
        epoch: u64,
        result: Option<&AttemptResult>,
    ) -> Result<(), Error> {
        while self.latest.status.epoch == epoch && !self.latest.status.phase.is_terminal() {
            if let Some(mut cause) = self.latest.release_overdue.take() {
                if let Some(AttemptResult::Gang(outcome)) = result {
                    cause += &format!(", after this end of the command: {outcome}");
                }
                return Err(Error::NotReleased { run: self.record.run.clone(), cause });
            }
            self.notice_cancel(false);
            self.receive(CANCEL_CHECK_INTERVAL)?;
        }
        Ok(())
    }

    /// Gives the allocation back after a failure of our own.
    fn give_up(&mut self, epoch: u64, error: &Error) -> Result<(), Error> {
        let reason = if matches!(error, Error::Backend(_)) {
            Reason::Rejected
        } else {
            Reason::BootstrapFailed
        };
        self.send_gang_report(GangReport::Stop(RunEnd::with_message(reason, error)));
        self.send_gang_report(GangReport::Ended(Some(AttemptResult::Broken(error.to_string()))));
        self.wait_for_release(epoch, None)
    }
}
