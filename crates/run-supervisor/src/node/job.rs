//! The process that a job runs. It claims the attempt, starts a worker on each node, and for a
//! detached run hosts the gang and writes the result.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use bootstrap_cred::Authority;
use bounded_command::Stream;
use gang_run::{Event, Gang, Outcome, Output};
use rustix::fs::Mode;

use super::launch::{WorkerLauncher, Workers};
use crate::attached::DISMISS_TIMEOUT;
use crate::error::At;
use crate::model::decide::DEAD_NODE_TIMEOUT;
use crate::node::gang_host::{CREDENTIAL_LIFETIME, GangHost};
use crate::node::network::Endpoint;
use crate::store::system::{OS, private};
use crate::store::work_folder::{AttemptFolder, AttemptResult, JobManifest};
use crate::{Error, JobId, local, model::verdict};

const MARK: &str = "__openai4s-job";
/// The exit code of a job that ran no command, or cannot say how the command ended.
const EXIT_INTERNAL: u8 = 125;
/// How long a shared file system may take to show the manifest on this node.
const FILE_LAG: Duration = Duration::from_secs(60);
/// How long workers that were dismissed get to exit.
const WORKER_EXIT_TIMEOUT: Duration = Duration::from_secs(30);

static ENTERED: AtomicBool = AtomicBool::new(false);

/// Whether this program would act as a job if it were started as one.
pub(crate) fn has_entry() -> bool {
    ENTERED.load(Ordering::Relaxed)
}

pub(crate) fn args(folder: &AttemptFolder) -> Vec<OsString> {
    vec![MARK.into(), folder.0.clone().into()]
}

/// Becomes a job or a worker if this process was started as one, and otherwise returns `None`.
/// The worker program must call this first in `main`, and exit with the code that it returns.
#[must_use]
pub fn worker_entry() -> Option<ExitCode> {
    ENTERED.store(true, Ordering::Relaxed);
    let mut args = env::args_os().skip(1);
    if args.next()? != MARK {
        return gang_run::worker_entry();
    }
    let folder = AttemptFolder(args.next()?.into());
    let job = args.next().unwrap_or_default();
    let code = run(&folder, &job.to_string_lossy(), args.collect()).unwrap_or_else(|error| {
        log(&error);
        EXIT_INTERNAL
    });
    Some(ExitCode::from(code))
}

/// This process's stderr is the job's log.
fn log(message: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "openai4s job: {message}");
}

fn run(folder: &AttemptFolder, job: &str, launcher: Vec<OsString>) -> Result<u8, Error> {
    let job: JobId = job.parse()?;
    let launcher = if launcher.is_empty() {
        local::enter_job().at(&folder.0)?;
        WorkerLauncher::Here
    } else {
        WorkerLauncher::Through(launcher)
    };
    let began = Instant::now();
    let manifest = loop {
        match folder.read_manifest(OS) {
            // The folder holds this job's log, so it is there, unless the run was pruned.
            Err(_) if folder.0.is_dir() && began.elapsed() < FILE_LAG => {
                thread::sleep(Duration::from_millis(200))
            }
            manifest => break manifest?,
        }
    };
    if let Some(umask) = manifest.gang.umask {
        rustix::process::umask(Mode::from_bits_truncate(umask));
    }
    let mut workers = Workers::new().at(&folder.0)?;
    if !folder.claim(OS, &job)? {
        log(&format_args!(
            "job {job} runs nothing: another job has the attempt, or it was released"
        ));
        return Ok(EXIT_INTERNAL);
    }
    let report = work(folder, &manifest, &launcher, &mut workers).unwrap_or_else(|error| {
        log(&error);
        Some(record(folder, AttemptResult::Broken(error.to_string())))
    });
    drop(workers);
    let code = report.as_ref().and_then(verdict::reported).and_then(|verdict| verdict.exit_code);
    // With no daemon, the release may be a long time coming.
    if code == Some(0) || !(manifest.may_retry || report == Some(AttemptResult::TooEarly)) {
        manifest.folder.remove_secrets(OS)?;
    }
    folder.mark_exited(OS).unwrap_or_else(|error| log(&error));
    Ok(code.unwrap_or(EXIT_INTERNAL))
}

/// If the disk has no room for the result, the job's exit code still tells the scheduler.
fn record(folder: &AttemptFolder, report: AttemptResult) -> AttemptResult {
    folder.write_result(OS, &report).unwrap_or_else(|error| log(&error));
    report
}

fn work(
    folder: &AttemptFolder,
    manifest: &JobManifest,
    launcher: &WorkerLauncher,
    workers: &mut Workers,
) -> Result<Option<AttemptResult>, Error> {
    if !manifest.is_due(OS)? {
        return Ok(Some(record(folder, AttemptResult::TooEarly)));
    }
    let gang = manifest.detached.then(|| host(manifest)).transpose()?;
    workers.start(launcher, manifest.gang.nodes.get(), &gang_run::worker_args(folder.ticket()))?;
    let Some(gang) = gang else {
        workers.wait(None);
        return Ok(folder.files(OS)?.report);
    };
    let outcome = loop {
        if let Some(Event::Ended(outcome)) =
            gang.next_event(Instant::now() + Duration::from_millis(100))
        {
            break outcome;
        }
        if workers.are_cancelled() {
            gang.stop();
        }
        if workers.are_gone() {
            gang.workers_gone();
        }
    };
    // If we left at once, the scheduler would record our failure and not the node's.
    let node_may_be_down = manifest.may_retry && matches!(outcome, Outcome::WorkerLost { .. });
    let patience = if node_may_be_down {
        Duration::from_millis(DEAD_NODE_TIMEOUT)
    } else {
        WORKER_EXIT_TIMEOUT
    };
    let report = record(folder, AttemptResult::Gang(outcome));
    gang.dismiss(Instant::now() + DISMISS_TIMEOUT);
    workers.wait(Some(Instant::now() + patience));
    Ok(Some(report))
}

fn host(manifest: &JobManifest) -> Result<Gang, Error> {
    let open = |stream| {
        let path = manifest.folder.log(stream);
        private().append(true).create(true).open(&path).at(&path)
    };
    let output = Output::new(open(Stream::Stdout)?, open(Stream::Stderr)?);
    let endpoint = Endpoint::of_first_node(&manifest.gang, manifest.landmark.as_deref())?;
    // The secret dies with this process, so its fence need not outlive it either.
    let authority = Arc::new(Authority::in_memory());
    let host = GangHost {
        authority,
        run: &manifest.run,
        epoch: manifest.epoch,
        folder: &manifest.folder,
        spec: &manifest.gang,
        lifetime: CREDENTIAL_LIFETIME,
    };
    let gang = host.open(&endpoint, &manifest.rank_variable, output)?;
    gang.job_started();
    Ok(gang)
}
