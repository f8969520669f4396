//! The crate's front door.

mod builder;
mod describe;
mod prune;
mod streams;

use std::path::PathBuf;
use std::slice;
use std::time::{Duration, Instant};

use bounded_command::Cancel;
use gang_run::Output;

pub use self::builder::SupervisorBuilder;
use crate::attached::Controller;
use crate::node::network::Endpoint;
use crate::reconciler::engine::Engine;
use crate::{Backend, Error, Event, Order, RunId, Status, Submitted, node::job, store::program};

/// What a wait gives the scheduler even if its deadline has passed.
const FIRST_LOOKUP: Duration = Duration::from_secs(1);

/// The runs of one state folder. Any number of threads and processes may use the folder at once.
#[derive(Debug)]
pub struct Supervisor {
    engine: Engine,
    /// `None` is the running program.
    program: Option<PathBuf>,
    credential_lifetime: Duration,
}

impl Supervisor {
    /// Refuses whatever can be refused before anything is written.
    fn backend_for(&self, order: &Order) -> Result<&dyn Backend, Error> {
        self.describe(order)?;
        let backend = self.engine.backend(&order.terms.placement)?;
        backend.check_installed()?;
        if self.program.is_none() && order.program.is_none() && !job::has_entry() {
            return Err(Error::NoWorkerEntry);
        }
        Ok(backend)
    }

    fn stage_program(&self, order: &Order) -> Result<PathBuf, Error> {
        // This names the running program even after an upgrade has replaced its file.
        let program = order
            .program
            .as_deref()
            .or(self.program.as_deref())
            .unwrap_or("/proc/self/exe".as_ref());
        program::stage(program, &self.engine.work_folder)
    }

    /// Checks all that [`run`](Self::run) checks before it submits, and gives the host that workers
    /// would dial. It makes the two folders, if they are not there.
    ///
    /// # Errors
    /// If the order is refused, a folder cannot be written, or the nodes could not reach the gate.
    pub fn check(&self, order: &Order) -> Result<String, Error> {
        let (endpoint, _) = self.prepare_attached(order)?;
        Ok(endpoint.dial)
    }

    /// Gives the gate's address and the staged program.
    fn prepare_attached(&self, order: &Order) -> Result<(Endpoint, PathBuf), Error> {
        if order.terms.key.is_some() || order.terms.after.is_some() {
            return Err(Error::invalid(
                "only a detached run can have a key or wait for another; submit it",
            ));
        }
        let endpoint = Endpoint::of_controller(order, self.backend_for(order)?)?;
        self.engine.authority()?;
        Ok((endpoint, self.stage_program(order)?))
    }

    /// Runs the order attached, and returns once its jobs have been seen to end. Raising `cancel`
    /// ends the run. The run stands still while `events` is called, so that is also the way to end
    /// it from there.
    ///
    /// # Errors
    /// If it could not be submitted; or [`Error::NotReleased`] if the scheduler gave no answer for
    /// 30 s, or showed a job still ending after ten minutes. A run that fails is not an error.
    pub fn run(
        &self,
        order: &Order,
        output: Output,
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Status, Error> {
        let (endpoint, program) = self.prepare_attached(order)?;
        let locked = self.engine.register_attached(order, &program)?;
        Controller {
            engine: &self.engine,
            locked,
            endpoint,
            output,
            credential_lifetime: self.credential_lifetime,
            interrupt: cancel,
            events: &mut events,
            told: None,
        }
        .run()
    }

    /// Starts the order detached. It needs no process of ours to go on.
    ///
    /// # Errors
    /// If it was refused, by us or by the scheduler. No answer from the scheduler is not an error.
    pub fn submit(&self, order: &Order, cancel: &Cancel) -> Result<Submitted, Error> {
        self.backend_for(order)?;
        let owner = order.terms.key.as_ref().map(|key| self.engine.journal.key_owner(key));
        // A repeat needs nothing of the other run, which may have been pruned since.
        if let (Some(after), None) = (&order.terms.after, owner.transpose()?.flatten()) {
            self.engine.journal.load(after)?;
        }
        self.engine.submit(order, &self.stage_program(order)?, cancel)
    }

    /// The id of every run in the journal, in alphabetical order. [`Status::created`] gives its age.
    ///
    /// # Errors
    /// If the journal's folders cannot be listed.
    pub fn list(&self) -> Result<Vec<RunId>, Error> {
        let mut runs = self.engine.journal.live_runs()?;
        runs.extend(self.engine.journal.ended_runs()?);
        runs.sort();
        runs.dedup();
        Ok(runs)
    }

    /// Brings a run up to date, which may release it, retry it, or submit it. If that cancels a job,
    /// it looks again for up to 10 s. If the scheduler cannot be asked, the status is `stale`.
    ///
    /// # Errors
    /// If the run is unknown, or its files cannot be read or written.
    pub fn status(&self, run: &RunId, cancel: &Cancel) -> Result<Status, Error> {
        only(run, self.status_all(slice::from_ref(run), cancel))?
    }

    /// As [`status`](Self::status) for each run, in order, with one lookup for them all.
    #[must_use]
    pub fn status_all(&self, runs: &[RunId], cancel: &Cancel) -> Vec<Result<Status, Error>> {
        self.engine.reconcile(runs, cancel)
    }

    /// Waits until a run has ended, through any outage, retrying it if it allows that.
    ///
    /// A lookup is given up at the deadline, or after a second if that is later. Short waits may
    /// therefore never hear from a slow scheduler: poll with [`status`](Self::status). A submission
    /// or a cancellation that has begun is not cut short.
    ///
    /// # Errors
    /// [`Error::TimedOut`] at the deadline, [`Error::Interrupted`] once `cancel` is raised, or as
    /// [`status`](Self::status). The run goes on.
    pub fn wait(
        &self,
        run: &RunId,
        deadline: impl Into<Option<Instant>>,
        cancel: &Cancel,
    ) -> Result<Status, Error> {
        only(run, self.wait_all(slice::from_ref(run), deadline, cancel, drop)?)
    }

    /// As [`wait`](Self::wait), until every run has ended. `events` hears of each change.
    ///
    /// # Errors
    /// As [`wait`](Self::wait), for any of the runs.
    pub fn wait_all(
        &self,
        runs: &[RunId],
        deadline: impl Into<Option<Instant>>,
        cancel: &Cancel,
        mut events: impl FnMut(Event),
    ) -> Result<Vec<Status>, Error> {
        let (deadline, mut told) = (deadline.into(), Vec::<Status>::new());
        let latest = deadline.map(|deadline| deadline.max(Instant::now() + FIRST_LOOKUP));
        let bounded = latest.map_or_else(|| cancel.clone(), |latest| cancel.until(latest));
        let waited = self.engine.wait(runs, &bounded, |statuses, fresh| {
            if fresh {
                let news = statuses
                    .iter()
                    .enumerate()
                    .filter(|(index, now)| told.get(*index) != Some(now));
                news.for_each(|(_, status)| events(Event::Status(status.clone())));
                told = statuses.to_vec();
            }
            let waiting = statuses.iter().any(|status| !status.phase.is_terminal());
            if waiting && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                Err(Error::TimedOut)
            } else {
                Ok(())
            }
        });
        match waited {
            Err(Error::Interrupted) if !cancel.is_cancelled() => Err(Error::TimedOut),
            waited => waited,
        }
    }

    /// Ends a run, and returns once its jobs have been seen to end. One that has ended is left as
    /// it is. Raising `cancel` ends only the wait for that: the scheduler is still told.
    ///
    /// # Errors
    /// If the run is unknown. [`Error::NotReleased`] if `cancel` was raised, or as for
    /// [`run`](Self::run): the request is kept, and a later reconciliation finishes it.
    pub fn cancel(&self, run: &RunId, cancel: &Cancel) -> Result<Status, Error> {
        only(run, self.cancel_all(slice::from_ref(run), cancel)?)
    }

    /// As [`cancel`](Self::cancel), for all the runs at once.
    ///
    /// # Errors
    /// As [`cancel`](Self::cancel). If one run is unknown, none is cancelled.
    pub fn cancel_all(&self, runs: &[RunId], cancel: &Cancel) -> Result<Vec<Status>, Error> {
        self.engine.cancel(runs, cancel)
    }

    /// Forgets the runs that ended at least `age` ago, with their logs and keys, and returns their
    /// ids. It keeps a run that a live one waits for, and an entry that it cannot read.
    ///
    /// # Errors
    /// If a file cannot be removed.
    pub fn prune(&self, age: Duration) -> Result<Vec<RunId>, Error> {
        prune::prune(&self.engine, age)
    }
}

/// The engine gives one answer for each run that it is asked about.
fn only<T>(run: &RunId, mut answers: Vec<T>) -> Result<T, Error> {
    answers.pop().ok_or_else(|| Error::UnknownRun { run: run.clone() })
}
