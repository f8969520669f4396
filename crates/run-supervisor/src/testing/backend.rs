//! The fake's queue. Its jobs write the files that a real job would, and run nothing.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use bounded_command::{Cancel, Stream};
use gang_run::Outcome;

use super::system::FakeSystem;
use crate::backend::{
    Attempt, Backend, BackendError, JobEnd, JobRequest, JobState, Placement, Sighting, Step,
    Submission,
};
use crate::error::{At, Error};
use crate::id::{JobId, RunId};
use crate::model::paths::{AttemptFolder, RunFolder};
use crate::model::result::AttemptResult;
use crate::status::Reason;
use crate::store::system::{System, private};
use crate::sync::lock;

#[derive(Debug)]
pub(super) struct FakeJob {
    id: JobId,
    pub(super) run: RunId,
    run_folder: RunFolder,
    folder: AttemptFolder,
    /// `None` once the scheduler has forgotten the job.
    pub(super) state: Option<JobState>,
}

impl FakeJob {
    pub(super) fn is_live(&self) -> bool {
        !matches!(self.state, None | Some(JobState::Ended(_)))
    }

    /// Starts the job, unless it is running.
    pub(super) fn start(&mut self, system: &dyn System) -> Result<(), Error> {
        if self.state == Some(JobState::Running) {
            return Ok(());
        }
        if !self.folder.read_manifest(system)?.may_start(system)? {
            let problem = "cannot start until the run that it waits for has completed";
            return Err(Error::invalid(format!("the job of {} {problem}", self.run)));
        }
        if !self.folder.claim(system, &self.id)? {
            return Err(Error::invalid(format!(
                "{} is being released, and cannot start",
                self.run
            )));
        }
        self.state = Some(JobState::Running);
        Ok(())
    }

    pub(super) fn print(&self, stream: Stream, bytes: &[u8]) -> Result<(), Error> {
        let path = self.run_folder.log(stream);
        private().append(true).create(true).open(&path).at(&path)?.write_all(bytes).at(&path)
    }

    pub(super) fn exit(&mut self, system: &dyn System, code: u8) -> Result<(), Error> {
        let (outcome, end) = match code {
            0 => (Outcome::Completed, JobEnd::Succeeded),
            _ => {
                // Only gang-run can construct this variant, but its stored form is stable.
                let stored =
                    serde_json::json!({ "outcome": "rank_failed", "rank": 0, "exit_code": code });
                (serde_json::from_value(stored).at(&self.folder.0)?, JobEnd::ExitedWith(code))
            }
        };
        self.folder.write_result(system, &AttemptResult::Gang(outcome))?;
        self.folder.mark_exited(system)?;
        self.state = Some(JobState::Ended(end));
        Ok(())
    }

    /// The ranks end as soon as they are asked to, and the job then waits to be cancelled.
    fn obey_stop_request(&self, system: &dyn System) -> Result<(), Error> {
        if self.state == Some(JobState::Running) {
            let files = self.folder.files(system)?;
            if files.stop_requested && files.result.is_none() {
                self.folder.write_result(system, &AttemptResult::Gang(Outcome::Stopped))?;
            }
        }
        Ok(())
    }
}

/// What goes wrong with the next submission.
#[derive(Debug)]
pub(super) enum SubmissionFault {
    Rejected(String),
    ReplyLost,
}

#[derive(Debug, Default)]
pub(super) struct FakeQueue {
    /// Every job that there has been, oldest first.
    pub(super) jobs: Vec<FakeJob>,
    by_token: HashMap<String, Vec<usize>>,
    pub(super) is_down: bool,
    pub(super) next_fault: Option<SubmissionFault>,
}

#[derive(Debug)]
pub(super) struct FakeBackend {
    pub(super) system: Arc<FakeSystem>,
    pub(super) queue: Mutex<FakeQueue>,
}

fn outage() -> BackendError {
    BackendError::new("controller_unreachable", "the fake scheduler has an outage")
}

fn file_error(error: Error) -> BackendError {
    BackendError::new(error.code(), &error).with_source(error)
}

impl FakeBackend {
    fn add_job(&self, queue: &mut FakeQueue, attempt: &Attempt<'_>) -> Result<JobId, Error> {
        let folder = AttemptFolder(attempt.folder.clone());
        let manifest = folder.read_manifest(&*self.system)?;
        let id: JobId = (queue.jobs.len() + 1).to_string().parse()?;
        queue.by_token.entry(attempt.token.to_owned()).or_default().push(queue.jobs.len());
        queue.jobs.push(FakeJob {
            id: id.clone(),
            run: manifest.run,
            run_folder: manifest.folder,
            folder,
            state: Some(JobState::Pending(None)),
        });
        Ok(id)
    }

    fn find(&self, queue: &FakeQueue, token: &str) -> Result<Sighting, BackendError> {
        if queue.is_down {
            return Err(outage());
        }
        let mut found = Vec::new();
        for job in queue.by_token.get(token).into_iter().flatten().map(|&at| &queue.jobs[at]) {
            job.obey_stop_request(&*self.system).map_err(file_error)?;
            found.extend(job.state.clone().map(|state| (job.id.clone(), state)));
        }
        Ok(Sighting::Jobs(found))
    }
}

impl Backend for FakeBackend {
    fn name(&self) -> &'static str {
        "fake"
    }

    fn rank_variable(&self) -> &'static str {
        "FAKE_NODE_RANK"
    }

    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError> {
        Ok(format!("# {} node(s) of a fake scheduler, which runs nothing\n", request.nodes))
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        let mut queue = lock(&self.queue);
        if queue.is_down {
            return Submission::Unavailable(outage());
        }
        let fault = queue.next_fault.take();
        if let Some(SubmissionFault::Rejected(message)) = fault {
            return Submission::Rejected(BackendError::new("rejected", message));
        }
        match (self.add_job(&mut queue, &request.attempt), fault) {
            (Ok(job), None) => Submission::Created(job),
            (Ok(_), Some(_)) => {
                Submission::Unknown(BackendError::new("connection_lost", "the reply was lost"))
            }
            (Err(error), _) => Submission::Unavailable(file_error(error)),
        }
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        let queue = lock(&self.queue);
        let found = attempts.iter().map(|attempt| self.find(&queue, attempt.token));
        found.map(|found| found.unwrap_or_else(Sighting::Unanswered)).collect()
    }

    fn cancel(&self, _: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        let mut queue = lock(&self.queue);
        if queue.is_down {
            return Err(outage());
        }
        for job in queue.jobs.iter_mut().filter(|job| job.is_live() && jobs.contains(&job.id)) {
            job.state = Some(JobState::Ended(JobEnd::Because(Reason::UserCancelled)));
        }
        Ok(())
    }

    fn exec(
        &self,
        _: &Attempt<'_>,
        _: &Step<'_>,
        _: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        _: &Cancel,
    ) -> Result<u8, BackendError> {
        Err(BackendError::new("exec_failed", "a fake scheduler runs no command; use a real one"))
    }

    fn landmark(&self, _: &Placement) -> Result<String, BackendError> {
        Ok("127.0.0.1".to_owned())
    }

    fn nodes_are_this_host(&self, _: &Placement) -> Result<bool, BackendError> {
        Ok(true)
    }
}
