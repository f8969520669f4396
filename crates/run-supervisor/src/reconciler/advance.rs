//! Moves one run, whose lock we hold, as far as one lookup allows.

use bounded_command::Cancel;

use super::engine::{Engine, allocation};
use crate::model::decide::{Decision, Inputs, Observation, ParentState, decide};
use crate::model::record::{AttemptRecord, Lifecycle, RunRecord};
use crate::model::verdict::RunEnd;
use crate::store::journal::LockedRun;
use crate::store::system::Millis;
use crate::store::work_folder::JobManifest;
use crate::{Error, JobRequest, JobState, Phase, Reason, Sighting, Status, Submission, node::job};

/// How much of a job's own log is quoted when it did not come up.
const LOG_TAIL: usize = 1500;

/// How long a retry that is refused is asked for again. The same job was accepted before, so the
/// likely cause is the maintenance that ended it.
const REFUSAL_TIMEOUT: Millis = 24 * 3600 * 1000;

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
    pub(crate) fn advance_now(
        &self,
        locked: &mut LockedRun,
        cancel: &Cancel,
    ) -> Result<Progress, Error> {
        let look = self.look(&[&locked.record], cancel).pop().unwrap_or_else(|| self.empty_look());
        self.advance(locked, look, false)
    }

    /// `look` must be no older than the record.
    pub(crate) fn advance(
        &self,
        locked: &mut LockedRun,
        mut look: Observation,
        orphaned: bool,
    ) -> Result<Progress, Error> {
        let system = &*self.system;
        let (mut submission, mut cancelled, mut trouble) = (None, false, None);
        while locked.record.verdict().is_none() {
            let folder = locked.record.attempt_folder();
            if locked.record.is_over() {
                self.journal.save(locked)?;
                self.void_credentials(&locked.record, false);
                if locked.record.epoch.winner.is_none() {
                    folder.close(system)?;
                }
            }
            let (dependency, parent) = self.dependency(&locked.record)?;
            let inputs = Inputs {
                files: folder.files(system)?,
                cancel_requested: self.journal.cancel_requested(&locked.record.run)?,
                now: system.now(),
                look: &look,
                orphaned,
                dependency,
            };
            let action = decide(&mut locked.record, &inputs);
            match action {
                Decision::Close => continue,
                Decision::Wait => {}
                Decision::WaitStale => {
                    if let Sighting::Unanswered(error) | Sighting::NotQueued(error) = &look.sighting
                    {
                        trouble = Some(error.clone());
                    }
                }
                Decision::Submit if self.lacks_secrets(&locked.record)? => {
                    // Nothing was submitted, so the same key may be tried again.
                    self.journal.free_key(&locked.record)?;
                    let verdict = RunEnd::saying(
                        Reason::BootstrapFailed,
                        "its secrets were never stored; submit it again",
                    );
                    locked.record.begin_release(Some(verdict), system.now());
                    continue;
                }
                Decision::Submit => {
                    let answer = submission.insert(self.ask(locked, parent.as_ref())?);
                    if let Submission::Unavailable(error) | Submission::Unknown(error) = answer {
                        trouble = Some(error.clone());
                    } else if locked.record.is_over() {
                        continue;
                    }
                }
                Decision::Cancel(jobs) => {
                    self.journal.save(locked)?;
                    tracing::info!(run = %locked.record.run, ?jobs, "cancelling");
                    let backend = self.backend(&locked.record.terms.placement)?;
                    trouble = backend.cancel(&locked.record.attempt(), &jobs).err();
                    cancelled = trouble.is_none();
                }
                Decision::Again { retry } => {
                    let record = &mut locked.record;
                    system.remove_if_there(&folder.credentials())?;
                    record.retries_used += u32::from(retry);
                    record.epoch =
                        AttemptRecord::new(record.epoch.number + 1, self.random()?, system.now());
                    record.stage = Lifecycle::Submitting;
                    tracing::info!(run = %record.run, epoch = record.epoch.number, "starting again");
                    // An attached run's controller must first open a gate for the new epoch.
                    if !record.attached {
                        look = self.empty_look();
                        continue;
                    }
                }
                Decision::End(verdict) => self.end(&mut locked.record, verdict)?,
            }
            break;
        }
        self.journal.save(locked)?;
        let mut status = with_news(locked.record.status(), &look);
        if status.phase.is_terminal() {
            self.journal.archive(&status.run)?;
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
    fn lacks_secrets(&self, record: &RunRecord) -> Result<bool, Error> {
        let is_new = record.epoch.number == 0 && record.epoch.asked == 0;
        Ok(is_new && record.terms.gang.has_secrets && !record.folder.has_secrets(&*self.system)?)
    }

    /// Asks for a job. The journal knows of the request before the scheduler can.
    fn ask(&self, locked: &mut LockedRun, parent: Option<&RunRecord>) -> Result<Submission, Error> {
        let backend = self.backend(&locked.record.terms.placement)?;
        if locked.record.epoch.asked == 0 {
            self.write_manifest(&locked.record, parent)?;
        }
        locked.record.epoch.asked += 1;
        locked.record.epoch.missing_since = None;
        locked.record.stage = Lifecycle::Submitting;
        self.journal.save(locked)?;

        let answer = backend.submit(&job_request(&locked.record, parent));
        let record = &mut locked.record;
        let is_early = self.system.now().saturating_sub(record.epoch.since) < REFUSAL_TIMEOUT;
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
                record.stage = Lifecycle::Pending;
            }
            Submission::Unknown(error) => record.epoch.unanswered = Some(error.to_string()),
            Submission::Unavailable(_) => record.epoch.asked -= 1,
            Submission::Rejected(error) | Submission::NotNow(error) => {
                record.epoch.asked -= 1;
                record.begin_release(
                    Some(RunEnd::saying(Reason::Rejected, error)),
                    self.system.now(),
                );
            }
        }
        Ok(submission)
    }

    fn write_manifest(&self, record: &RunRecord, parent: Option<&RunRecord>) -> Result<(), Error> {
        let (folder, placement) = (record.attempt_folder(), &record.terms.placement);
        let backend = self.backend(placement)?;
        let needs_route = !record.attached && record.terms.gang.nodes.get() > 1;
        let manifest = JobManifest {
            run: record.run.clone(),
            epoch: record.epoch.number,
            folder: record.folder.clone(),
            gang: record.terms.gang.clone(),
            detached: !record.attached,
            // Without one, the first node goes by its own name.
            landmark: if needs_route { backend.landmark(placement).ok() } else { None },
            rank_variable: backend.rank_variable().to_owned(),
            after: parent.map(RunRecord::attempt_folder),
            may_retry: record.has_retries_left(),
        };
        folder.create(&*self.system)?;
        folder.write_manifest(&*self.system, &manifest)
    }

    /// Also gives the run that this one waits for, if that has not ended.
    fn dependency(&self, record: &RunRecord) -> Result<(ParentState, Option<RunRecord>), Error> {
        let Some(after) = &record.terms.after else { return Ok((ParentState::Clear, None)) };
        let parent = match self.journal.find(after) {
            Ok(Some(parent)) => parent,
            Ok(None) => return Ok((ParentState::Failed, None)),
            // Its damage must not stop this run from being followed or cancelled.
            Err(Error::Damaged { .. } | Error::TooNew { .. }) => {
                return Ok((ParentState::Blocking, None));
            }
            Err(error) => return Err(error),
        };
        let (ours, theirs) = (&record.terms.placement, &parent.terms.placement);
        let same_queue = (&ours.backend, &ours.site) == (&theirs.backend, &theirs.site);
        let has_job = parent.epoch.main_job().is_some_and(|job| job.end.is_none());
        Ok(match parent.verdict().map(RunEnd::phase) {
            Some(Phase::Completed) => (ParentState::Clear, None),
            Some(_) => (ParentState::Failed, None),
            None if same_queue && has_job && !parent.is_over() => {
                (ParentState::Clear, Some(parent))
            }
            None => (ParentState::Blocking, None),
        })
    }

    fn end(&self, record: &mut RunRecord, mut verdict: RunEnd) -> Result<(), Error> {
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
        record.stage = Lifecycle::Ended { at: self.system.now(), verdict };
        Ok(())
    }

    /// Voids the credentials of this epoch, or of the whole run. A detached run's die with its job.
    fn void_credentials(&self, record: &RunRecord, for_good: bool) {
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

pub(crate) fn job_request<'a>(
    record: &'a RunRecord,
    parent: Option<&'a RunRecord>,
) -> JobRequest<'a> {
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
        after: parent.map(RunRecord::attempt),
    }
}

/// Adds to a live run's status what the journal does not keep: why it waits, or that it is stale.
pub(super) fn with_news(mut status: Status, look: &Observation) -> Status {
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
