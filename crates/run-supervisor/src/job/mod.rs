//! The process that a job runs. It claims the attempt, starts a worker on each node, and for a
//! detached run hosts the gang and writes the result.

mod launch;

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

use self::launch::{Launcher, Workers};
use crate::attached::DISMISSAL;
use crate::decide::LINGER_FOR_DEAD_NODE;
use crate::error::At;
use crate::folder::{AttemptFolder, Brief, Report};
use crate::host::{CREDENTIAL_LIFETIME, Host};
use crate::network::Endpoint;
use crate::system::{OS, private};
use crate::{Error, JobId, local, verdict};

const MARK: &str = "__openai4s-job";
/// The exit code of a job that ran no command, or cannot say how the command ended.
const NOT_THE_COMMANDS: u8 = 125;
/// How long a shared file system may take to show the brief on this node.
const FILE_LAG: Duration = Duration::from_secs(60);
/// How long workers that were dismissed get to exit.
const LAST_CALL: Duration = Duration::from_secs(30);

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
        NOT_THE_COMMANDS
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
        Launcher::Here
    } else {
        Launcher::Through(launcher)
    };
    let began = Instant::now();
    let brief = loop {
        match folder.read_brief(OS) {
            // The folder holds this job's log, so it is there, unless the run was pruned.
            Err(_) if folder.0.is_dir() && began.elapsed() < FILE_LAG => {
                thread::sleep(Duration::from_millis(200))
            }
            brief => break brief?,
        }
    };
    if let Some(umask) = brief.gang.umask {
        rustix::process::umask(Mode::from_bits_truncate(umask));
    }
    let mut workers = Workers::new().at(&folder.0)?;
    if !folder.claim(OS, &job)? {
        log(&format_args!(
            "job {job} runs nothing: another job has the attempt, or it was released"
        ));
        return Ok(NOT_THE_COMMANDS);
    }
    let report = work(folder, &brief, &launcher, &mut workers).unwrap_or_else(|error| {
        log(&error);
        Some(record(folder, Report::Broken(error.to_string())))
    });
    drop(workers);
    let code = report.as_ref().and_then(verdict::reported).and_then(|verdict| verdict.exit_code);
    // With no daemon, the release may be a long time coming.
    if code == Some(0) || !(brief.may_retry || report == Some(Report::TooEarly)) {
        brief.folder.remove_secrets(OS)?;
    }
    folder.mark_left(OS).unwrap_or_else(|error| log(&error));
    Ok(code.unwrap_or(NOT_THE_COMMANDS))
}

/// If the disk has no room for the result, the job's exit code still tells the scheduler.
fn record(folder: &AttemptFolder, report: Report) -> Report {
    folder.write_report(OS, &report).unwrap_or_else(|error| log(&error));
    report
}

fn work(
    folder: &AttemptFolder,
    brief: &Brief,
    launcher: &Launcher,
    workers: &mut Workers,
) -> Result<Option<Report>, Error> {
    if !brief.is_due(OS)? {
        return Ok(Some(record(folder, Report::TooEarly)));
    }
    let gang = brief.detached.then(|| host(brief)).transpose()?;
    workers.start(launcher, brief.gang.nodes.get(), &gang_run::worker_args(folder.ticket()))?;
    let Some(gang) = gang else {
        workers.wait(None);
        return Ok(folder.traces(OS)?.report);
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
    let node_may_be_down = brief.may_retry && matches!(outcome, Outcome::WorkerLost { .. });
    let patience =
        if node_may_be_down { Duration::from_millis(LINGER_FOR_DEAD_NODE) } else { LAST_CALL };
    let report = record(folder, Report::Gang(outcome));
    gang.dismiss(Instant::now() + DISMISSAL);
    workers.wait(Some(Instant::now() + patience));
    Ok(Some(report))
}

fn host(brief: &Brief) -> Result<Gang, Error> {
    let open = |stream| {
        let path = brief.folder.log(stream);
        private().append(true).create(true).open(&path).at(&path)
    };
    let output = Output::new(open(Stream::Stdout)?, open(Stream::Stderr)?);
    let endpoint = Endpoint::of_first_node(&brief.gang, brief.landmark.as_deref())?;
    // The secret dies with this process, so its fence need not outlive it either.
    let authority = Arc::new(Authority::in_memory());
    let host = Host {
        authority,
        run: &brief.run,
        epoch: brief.epoch,
        folder: &brief.folder,
        spec: &brief.gang,
        lifetime: CREDENTIAL_LIFETIME,
    };
    let gang = host.open(&endpoint, &brief.rank_variable, output)?;
    gang.job_started();
    Ok(gang)
}
