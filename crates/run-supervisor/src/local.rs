//! The backend that runs jobs on this machine.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use bounded_command::Error::{NotFound, Spawn};
use bounded_command::{Cancel, Ending, Stream};
use nix::sys::signal::SigmaskHow;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::backend::{
    Attempt, Backend, BackendError, JobEnd, JobRequest, JobState, Placement, Sighting, Step,
    StepOptions, Submission,
};
use crate::id::JobId;
use crate::node::local_job::{
    JOB_PREFIX, RANK_VARIABLE, after_variable, job_files, terminal_signals,
};
use crate::store::system::{OS, private};
use crate::sync::lock;

pub(crate) const NAME: &str = "local";
const MAX_NODES: u32 = 256;
const REAP_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct LocalBackend;

impl Placement {
    /// Returns the placement that runs each node's worker as a process on this machine. A run can
    /// have up to 256 of them.
    #[must_use]
    pub fn local() -> Self {
        Self { site: Some(OS.host_name()), ..Self::new(NAME, serde_json::Value::Null) }
    }
}

fn failed(error: io::Error) -> BackendError {
    BackendError::new("local_job_failed", &error).with_source(error)
}

/// Login nodes share their folders, but not their processes.
fn check_host(placement: &Placement) -> Result<(), BackendError> {
    match &placement.site {
        Some(host) if *host != OS.host_name() => Err(BackendError::new(
            "other_host",
            format!("the run is on the machine {host}; ask about it there"),
        )),
        _ => Ok(()),
    }
}

/// What a job that has not ended wrote in its file: its process id, and then that it has started.
fn lines_if_alive(file: &Path) -> io::Result<Option<Vec<String>>> {
    let mut file = File::open(file)?;
    match file.try_lock_shared() {
        Ok(()) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
        Err(TryLockError::WouldBlock) => {
            let mut text = String::new();
            file.read_to_string(&mut text)?;
            Ok(Some(
                text.split_inclusive('\n')
                    .filter_map(|line| line.strip_suffix('\n'))
                    .map(str::to_owned)
                    .collect(),
            ))
        }
    }
}

fn spawn(request: &JobRequest<'_>) -> io::Result<JobId> {
    let folder = &request.attempt.folder;
    let id = format!("{JOB_PREFIX}{:08x}", OS.random()? >> 96);
    let file = private().append(true).create_new(true).open(folder.join(&id))?;
    file.lock()?;
    let log = private().append(true).create(true).open(&request.log)?;
    let mut command = Command::new(request.program);
    command.args(&request.job_args).arg(&id).env_clear().current_dir("/");
    let parents = request.after.iter().chain(&request.also_after).enumerate();
    command.envs(parents.map(|(index, parent)| (after_variable(index), &parent.folder)));
    command.stdin(file).stdout(Stdio::from(log.try_clone()?)).stderr(log);
    let mut tries = 0;
    let child = loop {
        let mask = terminal_signals().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let spawned = command.spawn();
        let _ = mask.thread_set_mask();
        match spawned {
            // A child that another thread forked may still hold the new program open for writing.
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && tries < 100 => {
                tries += 1
            }
            spawned => break spawned.inspect_err(|_| drop(fs::remove_file(folder.join(&id))))?,
        }
        thread::sleep(Duration::from_millis(20));
    };
    reap_later(child);
    id.parse().map_err(io::Error::other)
}

/// Waits for a job's process on the one thread that waits for them all, so that a service which
/// lives on collects no zombies.
fn reap_later(child: Child) {
    /// The processes that have not exited. It is `None` while there is no thread.
    static CHILDREN: Mutex<Option<Vec<Child>>> = Mutex::new(None);
    let reap = || loop {
        thread::sleep(REAP_INTERVAL);
        let mut children = lock(&CHILDREN);
        let live = children.get_or_insert_default();
        live.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        if live.is_empty() {
            *children = None;
            break;
        }
    };
    let mut children = lock(&CHILDREN);
    // Without the thread, the job still runs.
    if children.is_some() || thread::Builder::new().name("run-reaper".into()).spawn(reap).is_ok() {
        children.get_or_insert_default().push(child);
    }
}

impl Backend for LocalBackend {
    fn name(&self) -> &'static str {
        NAME
    }

    fn rank_variable(&self) -> &'static str {
        RANK_VARIABLE
    }

    fn describe(&self, request: &JobRequest<'_>) -> Result<String, BackendError> {
        if request.nodes.get() > MAX_NODES {
            return Err(BackendError::new(
                "too_many_nodes",
                format!("this machine runs at most {MAX_NODES} workers; ask for fewer"),
            ));
        }
        Ok(format!("# {} worker(s) on this machine, from {:?}\n", request.nodes, request.program))
    }

    fn submit(&self, request: &JobRequest<'_>) -> Submission {
        if let Err(error) = check_host(request.attempt.placement) {
            return Submission::Unavailable(error);
        }
        spawn(request).map_or_else(
            |error| {
                let message = format!("cannot start {}: {error}", request.program.display());
                Submission::Rejected(failed(io::Error::new(error.kind(), message)))
            },
            Submission::Created,
        )
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        let state = |(id, file): (JobId, PathBuf)| -> io::Result<_> {
            Ok(match lines_if_alive(&file)? {
                None => (id, JobState::Ended(JobEnd::Exited)),
                Some(words) if words.len() < 2 => (id, JobState::Pending(None)),
                Some(_) => (id, JobState::Running),
            })
        };
        let jobs = |attempt: &Attempt<'_>| {
            check_host(attempt.placement)?;
            // A job starts before its submission returns, so a known job is the only one.
            if let [id] = &attempt.jobs[..]
                && let Ok(known) = state((id.clone(), attempt.folder.join(id.as_str())))
            {
                return Ok(vec![known]);
            }
            job_files(&attempt.folder)
                .and_then(|files| files.into_iter().map(state).collect::<io::Result<_>>())
                .map_err(failed)
        };
        attempts
            .iter()
            .map(|attempt| jobs(attempt).map_or_else(Sighting::Unanswered, Sighting::Jobs))
            .collect()
    }

    fn cancel(&self, attempt: &Attempt<'_>, jobs: &[JobId]) -> Result<(), BackendError> {
        check_host(attempt.placement)?;
        for job in jobs {
            let words = lines_if_alive(&attempt.folder.join(job.as_str())).map_err(failed)?;
            let leader = words.and_then(|words| words.first()?.parse().ok().filter(|pid| *pid > 1));
            // A job that has not yet said who it is gets the next request.
            if let Some(group) = leader.and_then(Pid::from_raw) {
                let _ = kill_process_group(group, Signal::TERM);
                let _ = kill_process_group(group, Signal::CONT);
            }
        }
        Ok(())
    }

    fn exec(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        self.exec_with(attempt, step, StepOptions::default(), sink, cancel)
    }

    fn exec_with(
        &self,
        attempt: &Attempt<'_>,
        step: &Step<'_>,
        options: StepOptions,
        sink: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
        cancel: &Cancel,
    ) -> Result<u8, BackendError> {
        let (file, over) = (attempt.folder.join(step.job.as_str()), Cancel::new());
        let command = bounded_command::Command::new(&step.command[0])
            .args(&step.command[1..])
            .envs(step.env)
            .current_dir(step.folder)
            .cancel_on(&over);
        let command = options.stdin.into_iter().fold(command, bounded_command::Command::stdin_from);
        let ending = thread::scope(|scope| {
            scope.spawn(|| {
                while !over.sleep(Duration::from_millis(50)) {
                    if cancel.is_cancelled() || !matches!(lines_if_alive(&file), Ok(Some(_))) {
                        over.cancel();
                    }
                }
            });
            let ending = command.stream(&mut *sink);
            over.cancel();
            ending
        });
        if let Err(error @ (NotFound { .. } | Spawn { .. })) = &ending {
            let code = if matches!(error, NotFound { .. }) { 127 } else { 126 };
            // As a shell does, and as a step on a cluster does.
            return sink(Stream::Stderr, format!("{error}\n").as_bytes())
                .map(|()| code)
                .map_err(failed);
        }
        match ending.map_err(|error| BackendError::new(error.code(), &error).with_source(error))? {
            Ending::Exited(code) => Ok(code),
            Ending::Signalled(signal) => Ok(128 + signal),
            _ if cancel.is_cancelled() => Err(BackendError::new("interrupted", "interrupted")),
            _ => Err(BackendError::new("not_running", "the run ended before the step did")),
        }
    }

    fn landmark(&self, _: &Placement) -> Result<String, BackendError> {
        Ok("127.0.0.1".to_owned())
    }

    fn nodes_are_this_host(&self, _: &Placement) -> Result<bool, BackendError> {
        Ok(true)
    }
}
