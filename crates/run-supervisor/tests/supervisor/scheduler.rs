//! A backend as a user would write one. It counts its calls, and can hold jobs or stage an outage.

use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use run_supervisor::{
    Attempt, Backend, BackendError, Cancel, JobEnd, JobId, JobRequest, JobState, PendingLookup,
    Placement, Reason, Sighting, Step, Stream, Submission,
};

/// Starts the words after its first argument that many times, each with its own `NODE`.
const LAUNCHER: &str = r#"n=$1; shift; while [ $((n -= 1)) -ge 0 ]; do NODE=$n "$@" & done; wait"#;

#[derive(Debug)]
enum Job {
    Held,
    Started(Child),
    Cancelled,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Each job's token and state. Its index is its id.
    jobs: Vec<(String, Job)>,
    pub(crate) holds_jobs: bool,
    pub(crate) is_down: bool,
    pub(crate) panics: bool,
    pub(crate) hangs: bool,
    /// Whether a lookup that is begun early comes before the newest job is in the queue.
    pub(crate) misses_newest_job_early: bool,
    pub(crate) lookups: u32,
    pub(crate) cancellations: u32,
}

impl Queue {
    pub(crate) fn cancel_job(&mut self, id: usize) {
        self.jobs[id].1 = Job::Cancelled;
    }

    pub(crate) fn cancel_every_job(&mut self) {
        self.jobs.iter_mut().for_each(|(_, job)| *job = Job::Cancelled);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler(Mutex<Queue>);

impl Scheduler {
    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap()
    }
}

impl Backend for Scheduler {
    fn name(&self) -> &'static str {
        "test"
    }

    fn rank_variable(&self) -> &'static str {
        "NODE"
    }

    fn describe(&self, _: &JobRequest<'_>) -> Result<String, BackendError> {
        Ok(String::new())
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        let mut queue = self.queue();
        let id = queue.jobs.len().to_string();
        let mut command = Command::new(request.program);
        command.args(&request.job_args).args([&id, "sh", "-c", LAUNCHER, "sh"]);
        command.arg(request.nodes.to_string());
        let job = if queue.holds_jobs { Job::Held } else { Job::Started(command.spawn().unwrap()) };
        queue.jobs.push((request.attempt.token.to_owned(), job));
        Submission::Created(id.parse().unwrap())
    }

    fn observe(&self, attempts: &[Attempt<'_>], cancel: &Cancel) -> Vec<Sighting> {
        self.queue().lookups += 1;
        while self.queue().hangs && !cancel.sleep(Duration::from_millis(10)) {}
        let panics = std::mem::take(&mut self.queue().panics);
        assert!(!panics, "this panic is staged");
        let mut queue = self.queue();
        if queue.is_down {
            return vec![
                Sighting::Unanswered(BackendError::new("down", "it is down"));
                attempts.len()
            ];
        }
        let state = |job: &mut Job| match job {
            Job::Held => JobState::Pending(Some("held".to_owned())),
            Job::Started(child) => match child.try_wait().unwrap() {
                Some(_) => JobState::Ended(JobEnd::Exited),
                None => JobState::Running,
            },
            Job::Cancelled => JobState::Ended(JobEnd::Because(Reason::UserCancelled)),
        };
        let sighting = |attempt: &Attempt<'_>| {
            let ours = queue.jobs.iter_mut().enumerate().filter(|(_, it)| it.0 == attempt.token);
            Sighting::Jobs(
                ours.map(|(id, it)| (id.to_string().parse().unwrap(), state(&mut it.1))).collect(),
            )
        };
        attempts.iter().map(sighting).collect()
    }

    fn begin_lookup(&self, _: &Placement, cancel: &Cancel) -> Option<PendingLookup<'_>> {
        let (queue, cancel) = (self.queue(), cancel.clone());
        let missed = queue.jobs.last().filter(|_| queue.misses_newest_job_early)?.0.clone();
        Some(Box::new(move |attempts| {
            let mut sightings = self.observe(attempts, &cancel);
            let index = attempts.iter().position(|attempt| attempt.token == missed).unwrap();
            sightings[index] = Sighting::NotQueued(BackendError::new("behind", "it is behind"));
            sightings
        }))
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        self.cancel_all(&[(attempt.clone(), jobs.to_vec())]).remove(0)
    }

    fn cancel_all(&self, targets: &[(Attempt<'_>, Vec<JobId>)]) -> Vec<Result<(), BackendError>> {
        let mut queue = self.queue();
        queue.cancellations += 1;
        for id in targets.iter().flat_map(|(_, jobs)| jobs) {
            queue.jobs[id.as_str().parse::<usize>().unwrap()].1 = Job::Cancelled;
        }
        vec![Ok(()); targets.len()]
    }

    fn exec(
        &self,
        _: &Attempt<'_>,
        _: &Step<'_>,
        _: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        _: &Cancel,
    ) -> Result<u8, BackendError> {
        Err(BackendError::new("unsupported", "this scheduler runs no steps"))
    }

    /// This is what a site shows whose controller's name resolves to loopback on this host.
    fn landmark(&self, _: &Placement) -> Result<String, BackendError> {
        Ok("127.0.1.1".to_owned())
    }

    fn nodes_are_this_host(&self, _: &Placement) -> Result<bool, BackendError> {
        Ok(false)
    }
}
