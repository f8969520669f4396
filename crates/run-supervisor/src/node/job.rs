//! The process that a job runs. It claims the attempt and starts a worker on each node. For a
//! detached run it also hosts the gang and writes the result.

use std::ffi::OsString;
use std::fs::File;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use bootstrap_cred::Authority;
use bounded_command::Stream;
use gang_run::{Event, Outcome, Output};
use rustix::fs::Mode;

use super::gang_host::{
    CREDENTIAL_LIFETIME, FILE_INTERVAL, GangHost, HostedGang, with_log_indexes,
};
use super::job_log::log;
use super::launch::{WorkerLauncher, Workers};
use super::network::Endpoint;
use super::requeue::Requeuer;
use super::{epilog, local_job, sweep_job, time_limit};
use crate::error::{At, Error};
use crate::id::JobId;
use crate::model::decide::DEAD_NODE_TIMEOUT;
use crate::model::manifest::{JOB_MARKER, JobManifest};
use crate::model::paths::{AttemptFolder, RunFolder};
use crate::model::result::{AttemptResult, EXIT_INTERNAL, Interruption, LogSizes, NextAttempt};
use crate::model::run_end;
use crate::model::spec::DEFAULT_STOP_GRACE;
use crate::model::sweep::TASKS_MARKER;
use crate::model::time::FILE_LAG;
use crate::store::job_attempts::ClaimedAttempt;
use crate::store::resource_limits;
use crate::store::system::{OS, private};

/// How long workers that were dismissed have to exit.
const WORKER_EXIT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a job that was asked to stop waits to be cancelled, so that the scheduler records a
/// cancellation and not a failure.
const CANCELLATION_TIMEOUT: Duration = Duration::from_secs(8);
/// How long after its workers a job may get the scheduler's `SIGTERM`.
const SIGNAL_DELAY: Duration = Duration::from_secs(1);

static ENTERED: AtomicBool = AtomicBool::new(false);

/// Returns `true` if this program would act as a job if it were started as one.
pub(crate) fn has_entry() -> bool {
    ENTERED.load(Ordering::Relaxed)
}

/// Runs this process as a job or a worker if it was started as one, and returns its exit code.
///
/// Jobs run your own program on the nodes, unless you name another
/// [worker program](crate::SupervisorBuilder::worker_program). So call this first in `main`, before
/// you start any thread. It returns `None` at once if the process was started in any other way.
///
/// ```
/// use std::process::ExitCode;
///
/// fn main() -> ExitCode {
///     if let Some(code) = run_supervisor::worker_entry() {
///         return code;
///     }
///     println!("this is the service itself");
///     ExitCode::SUCCESS
/// }
/// ```
#[must_use]
pub fn worker_entry() -> Option<ExitCode> {
    ENTERED.store(true, Ordering::Relaxed);
    let mut args = env::args_os().skip(1);
    let marker = args.next()?;
    if marker == TASKS_MARKER {
        let code = sweep_job::run(&RunFolder(args.next()?.into()));
        return Some(ExitCode::from(code.inspect_err(log).unwrap_or(EXIT_INTERNAL)));
    } else if marker == epilog::MARKER {
        return Some(epilog::run(args).map_or(EXIT_INTERNAL, |()| 0).into());
    } else if marker != JOB_MARKER {
        return gang_run::worker_entry();
    }
    let folder = AttemptFolder(args.next()?.into());
    let job = args.next().unwrap_or_default();
    let code = run(&folder, &job.to_string_lossy(), args.collect());
    Some(ExitCode::from(code.inspect_err(log).unwrap_or(EXIT_INTERNAL)))
}

fn run(folder: &AttemptFolder, job: &str, launcher: Vec<OsString>) -> Result<u8, Error> {
    let job: JobId = job.parse()?;
    let launcher = if launcher.is_empty() {
        local_job::enter().at(&folder.0)?;
        WorkerLauncher::Here
    } else {
        WorkerLauncher::Through(launcher)
    };
    let manifest = wait_for_manifest(folder)?;
    if let Some(umask) = manifest.gang.umask {
        rustix::process::umask(Mode::from_bits_truncate(umask));
    }
    resource_limits::restore(&manifest.gang.resource_limits, &manifest.submitter_limits);
    let grace = manifest.gang.stop_grace.unwrap_or(DEFAULT_STOP_GRACE);
    let mut workers = Workers::new(launcher, grace).at(&folder.0)?;
    let first_attempt = manifest.epoch;
    let requeuer =
        |manifest: &JobManifest| Requeuer { manifest: manifest.clone(), job_log: folder.job_log() };
    // A job that was requeued without a notice in its log had lost its first node.
    let explain =
        |manifest: &JobManifest| requeuer(manifest).explain().unwrap_or(Interruption::NodeFailed);
    let mut claimed = manifest.claim_attempt(OS, &job, &explain)?;
    loop {
        let manifest = match claimed {
            ClaimedAttempt::Run(manifest) => manifest,
            ClaimedAttempt::Finished(manifest) => {
                log(&"the job was requeued, but the run may have no further attempt");
                return finish(&manifest, None);
            }
            ClaimedAttempt::Lost => {
                log(&format_args!(
                    "job {job} runs nothing: another job has the attempt, or it was released"
                ));
                return Ok(EXIT_INTERNAL);
            }
        };
        let requeuer = requeuer(&manifest);
        requeuer.begin_attempt(manifest.epoch == first_attempt);
        let result = run_attempt(&requeuer, &mut workers);
        // On this machine there is no queue, so the same process goes on.
        let goes_on = workers.are_own_children()
            && manifest.detached
            && manifest.allowance.has_any()
            && !workers.are_cancelled();
        let files = goes_on.then(|| manifest.attempt_folder().files(OS)).transpose()?;
        match files.map(|files| manifest.continue_in_same_job(OS, &files)).transpose()?.flatten() {
            Some(next) => claimed = next.claim_attempt(OS, &job, &explain)?,
            None => return finish(&manifest, result),
        }
    }
}

/// Runs the attempt whose claim the job holds, and has the job requeued if another may follow.
fn run_attempt(requeuer: &Requeuer, workers: &mut Workers) -> Option<AttemptResult> {
    let (manifest, folder) = (&requeuer.manifest, requeuer.manifest.attempt_folder());
    workers.begin_attempt(requeuer.clone());
    let result = run_workers(requeuer, workers).unwrap_or_else(|error| {
        log(&error);
        Some(record(&folder, AttemptResult::Broken(error.to_string())))
    });
    if manifest.allowance.has_any() && manifest.requeue_command.is_some() {
        let may_be_interrupted = run_end::needs_scheduler(result.as_ref());
        if may_be_interrupted {
            workers.wait_for_termination(Instant::now() + SIGNAL_DELAY);
        }
        // A job that has had the signal is dealt with. It may also have been cancelled.
        match (workers.notice_termination(), may_be_interrupted) {
            (true, _) => {}
            (false, true) => requeuer.handle_interruption(),
            (false, false) => requeuer.requeue_if_allowed(),
        }
    }
    workers.end_all();
    result
}

/// Tidies up after the job's last attempt in this process, and returns the job's exit code.
fn finish(manifest: &JobManifest, result: Option<AttemptResult>) -> Result<u8, Error> {
    let folder = manifest.attempt_folder();
    let mut files = folder.files(OS).inspect_err(log).unwrap_or_default();
    files.result = result.or(files.result);
    let result = files.result.as_ref();
    let code = result.and_then(run_end::of_result).and_then(|end| end.exit_code);
    // An attached run has no result yet if its workers never arrived.
    let may_run_again = manifest.allowance.has_any()
        || matches!(result, None | Some(AttemptResult::TooEarly))
        || (run_end::needs_scheduler(result) && files.no_rank_started);
    // With no daemon, the release may be a long time coming.
    if code == Some(0) || !may_run_again {
        manifest.folder.remove_secrets(OS)?;
    }
    let is_requeued =
        manifest.detached && files.interruption.is_some() && manifest.next_cause(&files).is_some();
    if !is_requeued {
        let _ = folder.mark_exited(OS).inspect_err(log);
    }
    Ok(code.unwrap_or(EXIT_INTERNAL))
}

fn wait_for_manifest(folder: &AttemptFolder) -> Result<JobManifest, Error> {
    let deadline = Instant::now() + Duration::from_millis(FILE_LAG);
    loop {
        match folder.read_manifest(OS) {
            // The folder holds this job's log, so it is there, unless the run was pruned.
            Err(_) if folder.0.is_dir() && Instant::now() < deadline => {
                thread::sleep(FILE_INTERVAL)
            }
            manifest => return manifest,
        }
    }
}

/// If the disk has no room for the result, the job's exit code still tells the scheduler.
fn record(folder: &AttemptFolder, result: AttemptResult) -> AttemptResult {
    let _ = folder.write_result(OS, &result).inspect_err(log);
    result
}

fn run_workers(requeuer: &Requeuer, workers: &mut Workers) -> Result<Option<AttemptResult>, Error> {
    let (manifest, folder) = (&requeuer.manifest, &requeuer.manifest.attempt_folder());
    if !manifest.may_start(OS)? {
        return Ok(Some(record(folder, AttemptResult::TooEarly)));
    }
    let hosted = manifest.detached.then(|| host(manifest)).transpose()?;
    if let Some(query) = manifest.time_limit_query.clone() {
        time_limit::follow(query, manifest.gang.clone(), folder.clone());
    }
    // The tasks can run without it.
    let epilog = epilog::write(requeuer).inspect_err(log).unwrap_or_default();
    let args = gang_run::worker_args(folder.ticket());
    workers.start(manifest.gang.nodes.get(), &args, epilog.as_deref())?;
    let Some((mut hosted, logs)) = hosted else {
        workers.wait(None);
        return Ok(folder.files(OS)?.result);
    };
    let outcome = follow(&mut hosted, folder, workers);
    let was_stopped = outcome == Outcome::Stopped;
    // If we exited at once, the scheduler would record our failure and not the node's.
    let node_may_be_down =
        manifest.allowance.retries > 0 && matches!(outcome, Outcome::WorkerLost { .. });
    // A rank can get the scheduler's `SIGTERM`, save and exit before its worker gets one. Its exit
    // code then says nothing, and the attempt is judged by what the scheduler did.
    let was_interrupted =
        matches!(outcome, Outcome::Completed | Outcome::RankFailed { signal: None, .. })
            && requeuer.has_notice();
    let result = (!was_interrupted).then_some(AttemptResult::Gang(outcome));
    let _ = record_log_sizes(folder, &logs).inspect_err(log);
    let _ = hosted.record_end(result.as_ref()).inspect_err(log);
    if let (Some(path), Some(AttemptResult::Gang(Outcome::Completed))) = (&epilog, &result) {
        epilog::withdraw(path);
    }
    if was_stopped {
        workers.wait_for_termination(Instant::now() + CANCELLATION_TIMEOUT);
    }
    hosted.dismiss();
    let timeout = if node_may_be_down {
        Duration::from_millis(DEAD_NODE_TIMEOUT)
    } else {
        WORKER_EXIT_TIMEOUT
    };
    workers.wait(Some(Instant::now() + timeout));
    Ok(result)
}

fn follow(hosted: &mut HostedGang<'_>, folder: &AttemptFolder, workers: &mut Workers) -> Outcome {
    let mut files_read = Instant::now();
    loop {
        match hosted.next_event(Duration::from_millis(100)) {
            Some(Event::Ended(outcome)) => return outcome,
            Some(Event::Warned) => drop(folder.mark_warned(OS).inspect_err(log)),
            _ => {}
        }
        let mut must_stop = workers.are_cancelled();
        if files_read.elapsed() >= FILE_INTERVAL {
            files_read = Instant::now();
            // A disk that fails for a moment must not end a run of days.
            let files = hosted.read_files().unwrap_or_default();
            // The scheduler may have given this node up, and started the next attempt elsewhere.
            must_stop |=
                files.stop_requested || matches!(files.next, Some(NextAttempt::SameJob(_)));
        }
        if must_stop {
            hosted.gang.stop();
        }
        if workers.are_gone() {
            hosted.gang.workers_gone();
        }
    }
}

/// Opens the gang of a detached run, and also returns its two logs.
fn host(manifest: &JobManifest) -> Result<(HostedGang<'_>, [File; 2]), Error> {
    let open = |stream| -> Result<_, Error> {
        let path = manifest.folder.log(stream);
        let file = private().append(true).create(true).open(&path).at(&path)?;
        Ok((file.try_clone().at(&path)?, file))
    };
    let (stdout, stderr) = (open(Stream::Stdout)?, open(Stream::Stderr)?);
    let host = GangHost {
        // The secret dies with this process, so its fence need not outlive it either.
        authority: Arc::new(Authority::in_memory()),
        run: &manifest.run,
        epoch: manifest.epoch,
        folder: &manifest.folder,
        spec: &manifest.gang,
        credential_lifetime: CREDENTIAL_LIFETIME,
    };
    let (endpoint, output) = (Endpoint::of_first_node(manifest)?, Output::new(stdout.0, stderr.0));
    let output = with_log_indexes(output, &manifest.folder)?;
    let hosted = host.open(&endpoint, &manifest.rank_variable, None, output)?;
    hosted.gang.job_started();
    Ok((hosted, [stdout.1, stderr.1]))
}

fn record_log_sizes(folder: &AttemptFolder, [stdout, stderr]: &[File; 2]) -> Result<(), Error> {
    // A network file system may keep written bytes on this node until they are synced.
    let size = |log: &File| log.sync_data().and_then(|()| Ok(log.metadata()?.len())).at(&folder.0);
    folder.write_log_sizes(OS, LogSizes { stdout: size(stdout)?, stderr: size(stderr)? })
}
