//! Moves one run, whose lock we hold, as far as one lookup allows.

use bounded_command::Cancel;

use super::{Engine, allocation};
use crate::decide::{Action, Dependency, Facts, Look, decide};
use crate::folder::Brief;
use crate::journal::Held;
use crate::record::{Epoch, Record, Stage};
use crate::system::Millis;
use crate::verdict::Verdict;
use crate::{Error, JobRequest, JobState, Phase, Reason, Sighting, Status, Submission, job};

/// How much of a job's own log is quoted when it did not come up.
const LOG_TAIL: usize = 1500;

/// How long a retry that is refused is asked for again. The same job was accepted before, so the
/// likely cause is the maintenance that ended it.
const RETRY_PATIENCE: Millis = 24 * 3600 * 1000;

#[derive(Debug)]
pub(crate) struct Progress {
    pub(crate) status: Status,
    /// The answer, if a job was asked for.
    pub(crate) submission: Option<Submission>,
    /// Jobs were asked to end, so another lookup will soon have news.
    pub(crate) cancelled: bool,
    /// Whether its job is suspended, if the scheduler said.
    pub(crate) suspended: Option<bool>,
}

impl From<Status> for Progress {
    fn from(status: Status) -> Self {
        Self { status, submission: None, cancelled: false, suspended: None }
    }
}

impl Engine {
    /// Looks a run up and advances it, as its owner.
    pub(crate) fn advance_now(&self, held: &mut Held, cancel: &Cancel) -> Result<Progress, Error> {
        let look = self.look(&[&held.record], cancel).pop().unwrap_or_else(|| self.empty_look());
        self.advance(held, look, false)
    }

    /// `look` must be no older than the record.
    pub(crate) fn advance(
        &self,
        held: &mut Held,
        mut look: Look,
        orphaned: bool,
    ) -> Result<Progress, Error> {
        let system = &*self.system;
        let (mut submission, mut cancelled, mut trouble) = (None, false, None);
        while held.record.verdict().is_none() {
            let folder = held.record.attempt_folder();
            if held.record.is_over() {
                self.journal.save(held)?;
                self.void_credentials(&held.record, false);
                if held.record.epoch.winner.is_none() {
                    folder.close(system)?;
                }
            }
            let (dependency, parent) = self.dependency(&held.record)?;
            let facts = Facts {
                traces: folder.traces(system)?,
                cancel_requested: self.journal.cancel_requested(&held.record.run)?,
                now: system.now(),
                look: &look,
                orphaned,
                dependency,
            };
            let action = decide(&mut held.record, &facts);
            match action {
                Action::Close => continue,
                Action::Wait => {}
                Action::WaitStale => {
                    if let Sighting::Unanswered(error) | Sighting::NotQueued(error) = &look.sighting
                    {
                        trouble = Some(error.clone());
                    }
                }
                Action::Submit if self.lacks_secrets(&held.record)? => {
                    // Nothing was submitted, so the same key may be tried again.
                    self.journal.free_key(&held.record)?;
                    let verdict = Verdict::saying(
                        Reason::BootstrapFailed,
                        "its secrets were never stored; submit it again",
                    );
                    held.record.begin_release(Some(verdict), system.now());
                    continue;
                }
                Action::Submit => {
                    let answer = submission.insert(self.ask(held, parent.as_ref())?);
                    if let Submission::Unavailable(error) | Submission::Unknown(error) = answer {
                        trouble = Some(error.clone());
                    } else if held.record.is_over() {
                        continue;
                    }
                }
                Action::Cancel(jobs) => {
                    self.journal.save(held)?;
                    tracing::info!(run = %held.record.run, ?jobs, "cancelling");
                    let backend = self.backend(&held.record.terms.placement)?;
                    trouble = backend.cancel(&held.record.attempt(), &jobs).err();
                    cancelled = trouble.is_none();
                }
                Action::Again { retry } => {
                    let record = &mut held.record;
                    system.remove_if_there(&folder.credentials())?;
                    record.retries_used += u32::from(retry);
                    record.epoch =
                        Epoch::new(record.epoch.number + 1, self.random()?, system.now());
                    record.stage = Stage::Submitting;
                    tracing::info!(run = %record.run, epoch = record.epoch.number, "starting again");
                    // An attached run's controller must first open a gate for the new epoch.
                    if !record.attached {
                        look = self.empty_look();
                        continue;
                    }
                }
                Action::End(verdict) => self.end(&mut held.record, verdict)?,
            }
            break;
        }
        self.journal.save(held)?;
        let mut status = with_news(held.record.status(), &look);
        if status.phase.is_terminal() {
            self.journal.shelve(&status.run)?;
        } else {
            status.stale = trouble.is_some();
            status.message = trouble.map(|error| error.to_string()).or(status.message);
        }
        let suspended = match &look.sighting {
            Sighting::Jobs(jobs) => {
                Some(jobs.iter().any(|(_, state)| *state == JobState::Suspended))
            }
            _ => None,
        };
        Ok(Progress { status, submission, cancelled, suspended })
    }

    /// Whether the process that recorded the run died before it stored the secrets.
    fn lacks_secrets(&self, record: &Record) -> Result<bool, Error> {
        let is_new = record.epoch.number == 0 && record.epoch.asked == 0;
        Ok(is_new && record.terms.gang.has_secrets && !record.folder.has_secrets(&*self.system)?)
    }

    /// Asks for a job. The journal knows of the request before the scheduler can.
    fn ask(&self, held: &mut Held, parent: Option<&Record>) -> Result<Submission, Error> {
        let backend = self.backend(&held.record.terms.placement)?;
        if held.record.epoch.asked == 0 {
            self.write_brief(&held.record, parent)?;
        }
        held.record.epoch.asked += 1;
        held.record.epoch.missing_since = None;
        held.record.stage = Stage::Submitting;
        self.journal.save(held)?;

        let answer = backend.submit(&job_request(&held.record, parent));
        let record = &mut held.record;
        let is_early = self.system.now().saturating_sub(record.epoch.since) < RETRY_PATIENCE;
        let follows = record.epoch.number > 0 || record.terms.after.is_some();
        let submission = match answer {
            Submission::NotNow(error) if follows => Submission::Unavailable(error),
            Submission::NotNow(error) => Submission::Rejected(error),
            Submission::Rejected(error) if record.retries_used > 0 && is_early => {
                Submission::Unavailable(error)
            }
            answer => answer,
        };
        tracing::info!(run = %record.run, epoch = record.epoch.number, ?submission, "submitted");
        match &submission {
            Submission::Created(job) => {
                record.epoch.job(job);
                record.stage = Stage::Pending;
            }
            Submission::Unknown(error) => record.epoch.unanswered = Some(error.to_string()),
            Submission::Unavailable(_) => record.epoch.asked -= 1,
            Submission::Rejected(error) | Submission::NotNow(error) => {
                record.epoch.asked -= 1;
                record.begin_release(
                    Some(Verdict::saying(Reason::Rejected, error)),
                    self.system.now(),
                );
            }
        }
        Ok(submission)
    }

    fn write_brief(&self, record: &Record, parent: Option<&Record>) -> Result<(), Error> {
        let (folder, placement) = (record.attempt_folder(), &record.terms.placement);
        let backend = self.backend(placement)?;
        let needs_route = !record.attached && record.terms.gang.nodes.get() > 1;
        let brief = Brief {
            run: record.run.clone(),
            epoch: record.epoch.number,
            folder: record.folder.clone(),
            gang: record.terms.gang.clone(),
            detached: !record.attached,
            // Without one, the first node goes by its own name.
            landmark: if needs_route { backend.landmark(placement).ok() } else { None },
            rank_variable: backend.rank_variable().to_owned(),
            after: parent.map(Record::attempt_folder),
            may_retry: record.has_retries_left(),
        };
        folder.create(&*self.system)?;
        folder.write_brief(&*self.system, &brief)
    }

    /// Also gives the run that this one waits for, if that has not ended.
    fn dependency(&self, record: &Record) -> Result<(Dependency, Option<Record>), Error> {
        let Some(after) = &record.terms.after else { return Ok((Dependency::Clear, None)) };
        let parent = match self.journal.find(after) {
            Ok(Some(parent)) => parent,
            Ok(None) => return Ok((Dependency::Failed, None)),
            // Its damage must not stop this run from being followed or cancelled.
            Err(Error::Damaged { .. } | Error::TooNew { .. }) => {
                return Ok((Dependency::Blocking, None));
            }
            Err(error) => return Err(error),
        };
        let (ours, theirs) = (&record.terms.placement, &parent.terms.placement);
        let same_queue = (&ours.backend, &ours.site) == (&theirs.backend, &theirs.site);
        let has_job = parent.epoch.main_job().is_some_and(|job| job.end.is_none());
        Ok(match parent.verdict().map(Verdict::phase) {
            Some(Phase::Completed) => (Dependency::Clear, None),
            Some(_) => (Dependency::Failed, None),
            None if same_queue && has_job && !parent.is_over() => (Dependency::Clear, Some(parent)),
            None => (Dependency::Blocking, None),
        })
    }

    fn end(&self, record: &mut Record, mut verdict: Verdict) -> Result<(), Error> {
        let folder = record.attempt_folder();
        self.void_credentials(record, true);
        record.folder.remove_secrets(&*self.system)?;
        self.system.remove_if_there(&folder.credentials())?;
        let unexplained =
            matches!(verdict.reason, None | Some(Reason::BootstrapFailed | Reason::WorkerLost));
        if let (true, None, Some(message)) = (unexplained, verdict.exit_code, &mut verdict.message)
        {
            let log = self.system.read(&folder.job_log()).unwrap_or_default();
            let tail = String::from_utf8_lossy(&log[log.len().saturating_sub(LOG_TAIL)..]);
            if !tail.trim().is_empty() {
                *message += &format!("\n{} ends:\n{}", folder.job_log().display(), tail.trim());
            }
        }
        tracing::info!(run = %record.run, phase = %verdict.phase(), reason = ?verdict.reason, "ended");
        record.stage = Stage::Ended { at: self.system.now(), verdict };
        Ok(())
    }

    /// Voids the credentials of this epoch, or of the whole run. A detached run's die with its job.
    fn void_credentials(&self, record: &Record, for_good: bool) {
        let void = || -> Result<(), Error> {
            let (authority, allocation) = (self.authority()?, allocation(&record.run)?);
            if for_good {
                authority.revoke(&allocation)?;
            } else {
                authority.fence(&allocation, record.epoch.number + 1)?;
            }
            Ok(())
        };
        // A fence that cannot be used admits nobody, and must not keep the allocation.
        if record.attached
            && let Err(error) = void()
        {
            tracing::warn!(run = %record.run, %error, "cannot void the credentials");
        }
    }
}

pub(crate) fn job_request<'a>(record: &'a Record, parent: Option<&'a Record>) -> JobRequest<'a> {
    let folder = record.attempt_folder();
    JobRequest {
        attempt: record.attempt(),
        nodes: record.terms.gang.nodes,
        procs_per_node: record.terms.gang.plan.procs_per_node(),
        name: record.terms.name.as_ref().map(AsRef::as_ref),
        time_limit: record.terms.gang.time_limit,
        program: &record.program,
        job_args: job::args(&folder),
        log: folder.job_log(),
        after: parent.map(Record::attempt),
    }
}

/// Adds to a live run's status what the journal does not keep: why it waits, or that it is stale.
pub(super) fn with_news(mut status: Status, look: &Look) -> Status {
    match &look.sighting {
        _ if status.phase.is_terminal() => {}
        Sighting::Unanswered(error) => {
            (status.stale, status.message) = (true, Some(error.to_string()))
        }
        Sighting::Jobs(jobs) if status.phase == Phase::Pending && !jobs.is_empty() => {
            status.message = jobs.iter().find_map(|(_, state)| match state {
                JobState::Pending(reason) => reason.clone(),
                _ => None,
            });
        }
        _ => {}
    }
    status
}
