//! The supervisor's calls that ask for statuses once.

use std::collections::{HashMap, HashSet};
use std::slice;
use std::time::{Duration, Instant};

use bounded_command::Cancel;

use super::runs::{BUSY_TIMEOUT, Supervisor, only};
use crate::error::Error;
use crate::id::RunId;
use crate::reconciler::engine::Engine;
use crate::reconciler::inbox::{CANCEL_CHECK_INTERVAL, Inbox};
use crate::reconciler::survey::{Survey, SurveyResult};
use crate::reconciler::update::{Interest, Update};
use crate::status::Status;

/// How long a request for a status stays to see the jobs that it cancelled end.
const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

impl Supervisor {
    /// Asks the scheduler about a run, and returns its status.
    ///
    /// This also moves the run on: it may submit it, retry it, or give its nodes back. If it cancels a job, it
    /// waits up to 10 s to see the job end. If the scheduler cannot be asked, or `cancel` is
    /// cancelled first, the status is the last one known and is marked [`stale`](Status::stale).
    ///
    /// # Errors
    /// Fails if the run is unknown, or if its files cannot be used.
    pub fn status(&self, run: &RunId, cancel: &Cancel) -> Result<Status, Error> {
        only(run, self.status_all(slice::from_ref(run), cancel))?
    }

    /// Returns the [`status`](Self::status) of each run, in order, from one lookup for them all.
    /// A run that cannot be read does not affect the others.
    #[must_use]
    pub fn status_all(&self, runs: &[RunId], cancel: &Cancel) -> Vec<Result<Status, Error>> {
        let journal = &self.engine().journal;
        let finish = |survey: Survey<'_>| Some(survey.finish(runs, &journal.list_live().ok()?));
        match self.driver.try_survey(runs, cancel, finish) {
            Some(results) => self.complete(runs, results, cancel),
            None => self.watch_until_settled(runs, cancel),
        }
    }

    /// Returns the [`status`](Self::status) of each run that [`list`](Self::list) gives, in that
    /// order. With many runs, it is quicker than calling that and [`status_all`](Self::status_all).
    ///
    /// # Errors
    /// Fails if the journal's folders cannot be listed.
    pub fn list_statuses(&self, cancel: &Cancel) -> Result<Vec<Result<Status, Error>>, Error> {
        let Engine { journal, batching, .. } = self.engine();
        let finish = |survey: Survey<'_>| {
            let listing = journal.list_live().ok()?;
            let runs = self.with_ended_runs(listing.runs().cloned().collect()).ok()?;
            Some((survey.finish(&runs, &listing), runs))
        };
        let some_runs = journal.some_live_runs(batching.large);
        let mut statuses = match self.driver.try_survey(&some_runs, cancel, finish) {
            Some((results, runs)) => self.complete(&runs, results, cancel),
            None => self.status_all(&self.list()?, cancel),
        };
        // Such a run was pruned after it was listed.
        statuses.retain(|status| !matches!(status, Err(Error::UnknownRun { .. })));
        Ok(statuses)
    }

    /// Fills in the statuses that a survey has left open.
    fn complete(
        &self,
        runs: &[RunId],
        results: Vec<SurveyResult>,
        cancel: &Cancel,
    ) -> Vec<Result<Status, Error>> {
        let open = runs.iter().zip(&results).filter(|(_, result)| result.is_none());
        let open = Vec::from_iter(open.map(|(run, _)| run.clone()));
        let mut settled = self.watch_until_settled(&open, cancel).into_iter();
        results.into_iter().filter_map(|result| result.or_else(|| settled.next())).collect()
    }

    /// Watches runs until each has a status that is not about to change.
    fn watch_until_settled(&self, runs: &[RunId], cancel: &Cancel) -> Vec<Result<Status, Error>> {
        if runs.is_empty() {
            return Vec::new();
        }
        let inbox = match Inbox::watch(&self.driver, runs, Interest::FreshStatus) {
            Ok(inbox) => inbox,
            Err(error) => return runs.iter().map(|_| Err(error.duplicate())).collect(),
        };
        let deadline = Instant::now() + STATUS_TIMEOUT;
        let mut busy_at = Some(Instant::now() + BUSY_TIMEOUT);
        let mut unsettled: HashSet<&RunId> = runs.iter().collect();
        let (count, mut latest) = (unsettled.len(), HashMap::<RunId, Update>::new());
        while !unsettled.is_empty() && (latest.len() < count || Instant::now() < deadline) {
            match inbox.next(CANCEL_CHECK_INTERVAL) {
                Some(update) => {
                    if !update.result.as_ref().is_ok_and(|view| view.is_settling) {
                        unsettled.remove(&update.run);
                    }
                    latest.insert(update.run.clone(), update);
                }
                None if cancel.is_cancelled() => break,
                None if busy_at.take_if(|at| Instant::now() >= *at).is_some() => {
                    for status in self.already_ended(runs) {
                        unsettled.remove(&status.run);
                        latest.insert(
                            status.run.clone(),
                            Update { run: status.run.clone(), result: Ok(status.into()) },
                        );
                    }
                }
                None => {}
            }
        }
        let status = |run| match latest.get(run).map(|update| &update.result) {
            Some(Ok(view)) => Ok(view.status.clone()),
            Some(Err(error)) => Err(error.duplicate()),
            None => self.last_known_status(run),
        };
        runs.iter().map(status).collect()
    }

    fn last_known_status(&self, run: &RunId) -> Result<Status, Error> {
        let mut status = self.engine().journal.load(run)?.status();
        if !status.phase.is_terminal() {
            (status.stale, status.message) = (true, Some("the lookup was cancelled".to_owned()));
        }
        Ok(status)
    }
}
