//! An attached run's controller: it holds the run's lock, hosts its gang, and always releases.

mod follow;

use std::time::{Duration, Instant};

use bounded_command::Cancel;
use gang_run::Output;

use crate::model::record::Lifecycle;
use crate::model::verdict::RunEnd;
use crate::node::gang_host::GangHost;
use crate::node::network::Endpoint;
use crate::reconciler::{
    advance::Progress,
    engine::Engine,
    schedule::{PollSchedule, ReleaseTimeout},
};
use crate::store::journal::LockedRun;
use crate::store::system::Millis;
use crate::store::work_folder::{AttemptFiles, AttemptResult};
use crate::{Error, Event, Reason, Status, Submission};

/// How often the attempt's files, and a request to cancel, are looked for.
const FILE_INTERVAL: Millis = 250;
/// How long dismissed workers get to take their leave.
pub(crate) const DISMISS_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the first lookup of a release is put off in the hope that the job signs off.
const SIGN_OFF: Millis = 2000;

pub(crate) struct Controller<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) locked: LockedRun,
    pub(crate) endpoint: Endpoint,
    pub(crate) output: Output,
    pub(crate) credential_lifetime: Duration,
    pub(crate) interrupt: &'a Cancel,
    pub(crate) events: &'a mut dyn FnMut(Event),
    pub(crate) told: Option<Status>,
}

/// A disk that fails for a moment must not end a run of days.
fn tolerate<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!(%error, "the run goes on regardless")).ok()
}

impl Controller<'_> {
    pub(crate) fn run(mut self) -> Result<Status, Error> {
        loop {
            if let Err(error) = self.attend() {
                self.give_up(&error)?;
                return Err(error);
            }
            let status = self.release()?;
            if status.phase.is_terminal() {
                return Ok(status);
            }
        }
    }

    fn now(&self) -> Millis {
        self.engine.system.now()
    }

    fn host(&self) -> Result<GangHost<'_>, Error> {
        let record = &self.locked.record;
        let (authority, epoch) = (self.engine.authority()?, record.epoch.number);
        Ok(GangHost {
            authority,
            run: &record.run,
            epoch,
            folder: &record.folder,
            spec: &record.terms.gang,
            lifetime: self.credential_lifetime,
        })
    }

    fn tell(&mut self, status: Status) {
        if self.told.as_ref() != Some(&status) {
            (self.events)(Event::Status(self.told.insert(status).clone()));
        }
    }

    fn advance(&mut self, cancel: &Cancel) -> Result<Progress, Error> {
        let progress = self.engine.advance_now(&mut self.locked, cancel)?;
        self.tell(progress.status.clone());
        Ok(progress)
    }

    /// Runs one attempt until it is over, and its ranks are gone.
    fn attend(&mut self) -> Result<(), Error> {
        let backend = self.engine.backend(&self.locked.record.terms.placement)?;
        let gang =
            self.host()?.open(&self.endpoint, backend.rank_variable(), self.output.clone())?;
        let epoch = self.locked.record.epoch.number;
        self.tell(self.locked.record.status());
        self.notice_cancel()?;
        match self.advance(self.interrupt)?.submission {
            Some(Submission::Rejected(error)) => return Err(error.into()),
            // Someone is there to be told. A retry has nobody, and waits out the outage.
            Some(Submission::Unavailable(error)) if epoch == 0 => return Err(error.into()),
            _ => {}
        }
        let outcome = self.follow(&gang, epoch)?;

        let record = &mut self.locked.record;
        if record.epoch.number == epoch && record.verdict().is_none() {
            let cut_short = matches!(record.stage, Lifecycle::Releasing { cut_short: Some(_), .. });
            let report = record.epoch.report.insert(AttemptResult::Gang(outcome)).clone();
            // The job reads it for its exit code, and so does a run that waits for this one.
            tolerate(record.attempt_folder().write_result(&*self.engine.system, &report));
            record.begin_release(None, self.engine.system.now());
            if cut_short {
                // Before the workers leave, so that the scheduler records a cancellation.
                self.advance(&Cancel::new())?;
            }
        }
        gang.dismiss(Instant::now() + DISMISS_TIMEOUT);
        Ok(())
    }

    /// Begins the release if our caller or another process has asked for it.
    fn notice_cancel(&mut self) -> Result<(), Error> {
        let (journal, run) = (&self.engine.journal, &self.locked.record.run);
        let requested = journal.cancel_requested(run)?;
        if self.locked.record.verdict().is_some() || !(requested || self.interrupt.is_cancelled()) {
            return Ok(());
        }
        if !requested {
            journal.request_cancel(run)?;
        }
        let now = self.now();
        self.locked.record.begin_release(Some(RunEnd::because(Reason::UserCancelled)), now);
        self.engine.journal.save(&mut self.locked)?;
        if !requested {
            self.tell(self.locked.record.status());
        }
        Ok(())
    }

    /// Waits until the attempt's jobs have been seen to end. The run has then ended or begun anew.
    fn release(&mut self) -> Result<Status, Error> {
        self.see_ended().map_err(|error| match (&error, &self.locked.record) {
            (Error::Io { .. }, record) => {
                self.engine.cancel_unrecorded(&[record], &record.run, &error)
            }
            _ => error,
        })
    }

    fn see_ended(&mut self) -> Result<Status, Error> {
        let (system, never) = (&*self.engine.system, Cancel::new());
        let began = self.now();
        let (mut pace, mut patience) =
            (PollSchedule::new(self.engine.poll_interval, began), ReleaseTimeout::new(began));
        pace.hurry(began);
        if self.locked.record.is_over() {
            self.engine.journal.save(&mut self.locked)?;
        }
        while matches!(self.locked.record.stage, Lifecycle::Releasing { .. }) {
            self.notice_cancel()?;
            let AttemptFiles { winner, left, .. } =
                self.locked.record.attempt_folder().files(system)?;
            let waited = self.now().abs_diff(began);
            if winner.is_some() && !left && waited < SIGN_OFF {
                pace.hurry(self.now());
            } else if pace.is_due(self.now()) {
                let Progress { status, .. } = self.advance(&never)?;
                pace.looked(self.now());
                if let Some(mut cause) = patience.runs_out(&status, self.now()) {
                    if let Some(AttemptResult::Gang(outcome)) = &self.locked.record.epoch.report {
                        cause += &format!(", after this end of the command: {outcome}");
                    }
                    return Err(Error::NotReleased { run: status.run, cause });
                }
                continue;
            }
            system.sleep(Duration::from_millis((waited / 20).clamp(2, FILE_INTERVAL)), &never);
        }
        Ok(self.locked.record.status())
    }

    /// Gives the allocation back after a failure of our own.
    fn give_up(&mut self, error: &Error) -> Result<(), Error> {
        let reason = if matches!(error, Error::Backend(_)) {
            Reason::Rejected
        } else {
            Reason::BootstrapFailed
        };
        let now = self.now();
        self.locked.record.begin_release(Some(RunEnd::saying(reason, error)), now);
        self.release().map(drop)
    }
}
