//! This machine as a backend.
//!
//! A job is a session of processes that all hold one locked file open as their input. The job has
//! ended when the lock is free, which no reused process id and no reboot can confuse.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use bounded_command::Error::{NotFound, Spawn};
use bounded_command::{Cancel, Ending, Stream};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::node::network::host_name;
use crate::store::system::{OS, private};
use crate::{
    Attempt, Backend, BackendError, JobEnd, JobId, JobRequest, JobState, Placement, Sighting, Step,
    Submission,
};

const NAME: &str = "local";
const MAX_NODES: u32 = 256;
pub(crate) const RANK_VARIABLE: &str = "OPENAI4S_WORKER_NODE";
/// Names the folder of the attempt whose jobs this one waits for.
const AFTER_VARIABLE: &str = "OPENAI4S_WORKER_AFTER";
const JOB_PREFIX: &str = "local-";

#[derive(Debug)]
pub(crate) struct Local;

impl Placement {
    /// On this machine, where each node's worker, up to 256 of them, is a process.
    #[must_use]
    pub fn local() -> Self {
        Self { site: Some(host_name()), ..Self::new(NAME, serde_json::Value::Null) }
    }
}

fn failed(error: impl std::fmt::Display) -> BackendError {
    BackendError::new("local_job_failed", error)
}

/// Login nodes share their folders, but not their processes.
fn check_host(placement: &Placement) -> Result<(), BackendError> {
    match &placement.site {
        Some(host) if *host != host_name() => Err(BackendError::new(
            "other_host",
            format!("the run is on the machine {host}; ask there"),
        )),
        _ => Ok(()),
    }
}

fn job_files(folder: &Path) -> io::Result<Vec<(JobId, PathBuf)>> {
    let names = OS.names_in(folder).map_err(io::Error::other)?;
    let jobs = names.into_iter().filter(|name| name.starts_with(JOB_PREFIX));
    Ok(jobs.filter_map(|name| Some((name.parse().ok()?, folder.join(name)))).collect())
}

/// What a job that has not ended wrote in its file: its process id, and then that it has started.
fn words_if_alive(file: &Path) -> io::Result<Option<Vec<String>>> {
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

/// The first thing that a local job does.
pub(crate) fn enter_job() -> io::Result<()> {
    let pid = rustix::process::setsid()?;
    // The caller's locks and pipes must not be held for as long as the job runs. This process has
    // opened nothing of its own yet.
    let inherited = OS.list("/proc/self/fd".as_ref())?;
    for descriptor in inherited.iter().filter_map(|name| name.parse::<i32>().ok()) {
        if descriptor > 2 {
            let _ = nix::unistd::close(descriptor);
        }
    }
    let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    writeln!(file, "{}", pid.as_raw_nonzero())?;
    if let Some(folder) = env::var_os(AFTER_VARIABLE) {
        for (_, other) in job_files(folder.as_ref())? {
            File::open(other)?.lock_shared()?;
        }
    }
    writeln!(file, "started")
}

/// Whether this job's file was deleted, after which nobody could find or cancel it.
pub(crate) fn job_is_disowned() -> bool {
    rustix::fs::fstat(io::stdin()).is_ok_and(|file| file.st_nlink == 0)
}

fn spawn(request: &JobRequest<'_>) -> io::Result<JobId> {
    let folder = &request.attempt.folder;
    let id = format!("{JOB_PREFIX}{:08x}", OS.random()? >> 96);
    let file = private().append(true).create_new(true).open(folder.join(&id))?;
    file.lock()?;
    let log = private().append(true).create(true).open(&request.log)?;
    let mut command = Command::new(request.program);
    command.args(&request.job_args).arg(&id).env_clear().current_dir("/");
    command.envs(request.after.iter().map(|after| (AFTER_VARIABLE, &after.folder)));
    command.stdin(file).stdout(Stdio::from(log.try_clone()?)).stderr(log);
    let mut tries = 0;
    let mut child = loop {
        match command.spawn() {
            // A child that another thread forked may still hold the new program open for writing.
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy && tries < 100 => {
                tries += 1
            }
            spawned => break spawned.inspect_err(|_| drop(fs::remove_file(folder.join(&id))))?,
        }
        thread::sleep(Duration::from_millis(20));
    };
    // A service that lives on must not collect zombies. Without this thread the job still runs.
    let _ = thread::Builder::new().spawn(move || child.wait());
    id.parse().map_err(io::Error::other)
}

impl Backend for Local {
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
                Submission::Rejected(failed(format_args!(
                    "cannot start {}: {error}",
                    request.program.display()
                )))
            },
            Submission::Created,
        )
    }

    fn observe(&self, attempts: &[Attempt<'_>], _: &Cancel) -> Vec<Sighting> {
        let state = |(id, file): (JobId, PathBuf)| {
            Ok(match words_if_alive(&file)? {
                None => (id, JobState::Ended(JobEnd::Exited)),
                Some(words) if words.len() < 2 => (id, JobState::Pending(None)),
                Some(_) => (id, JobState::Running),
            })
        };
        let jobs = |attempt: &Attempt<'_>| {
            check_host(attempt.placement)?;
            job_files(&attempt.folder)
                .and_then(|files| files.into_iter().map(state).collect())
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
            let words = words_if_alive(&attempt.folder.join(job.as_str())).map_err(failed)?;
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
        let (file, over) = (attempt.folder.join(step.job.as_str()), Cancel::new());
        let command = bounded_command::Command::new(&step.command[0])
            .args(&step.command[1..])
            .envs(step.env)
            .current_dir(step.folder)
            .cancel_on(&over);
        let ending = thread::scope(|scope| {
            scope.spawn(|| {
                while !over.sleep(Duration::from_millis(50)) {
                    if cancel.is_cancelled() || !matches!(words_if_alive(&file), Ok(Some(_))) {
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
        match ending.map_err(|error| BackendError::new(error.code(), error))? {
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
