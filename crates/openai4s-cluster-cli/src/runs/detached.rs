//! `submit`, and the commands that act on runs by their ids.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use openai4s_cluster::{
    Cancel, Event, Key, LogQuery, Request, RunId, Stream, SubmitOutcome, Submitted,
};

use super::outcome::conclude;
use super::request::{RequestArgs, check_secret_names, dry_run, prepare};
use super::tasks;
use super::values::duration;
use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::{Interrupt, on_stdout_closed};
use crate::print;
use crate::progress::Progress;
use crate::target::Target;

#[derive(Debug, clap::Args)]
pub(crate) struct SubmitArgs {
    /// Make this safe to repeat: the same key gives the same run
    #[arg(long)]
    key: Option<Key>,
    /// Start only if this run completes; repeat the option to wait for several
    #[arg(long, value_name = "RUN")]
    after: Vec<String>,
    #[command(flatten)]
    pub(super) request: RequestArgs,
}

impl SubmitArgs {
    pub(super) fn request(&self, target: &Target) -> Result<Request, Failure> {
        let request = self.key.iter().cloned().fold(self.request.request()?, Request::key);
        Ok(request.after_all(target.run_ids(&self.after)?))
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct RerunArgs {
    /// Make this safe to repeat: the same key gives the same new run
    #[arg(long)]
    key: Option<Key>,
    /// Wait for this run, in place of those that the earlier run waited for; may be repeated
    #[arg(long, value_name = "RUN")]
    after: Vec<String>,
    /// Pass one more of your variables as a secret, beside those that the earlier run recorded
    #[arg(long, value_name = "NAME")]
    secret: Vec<OsString>,
    /// The earlier run's id, the start of its id, or its key
    run: String,
}

#[derive(Debug, clap::Args)]
pub(crate) struct RunIds {
    /// Each run's id, the start of its id, or its key
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct LogsArgs {
    /// Go on printing until the run, or the task, ends
    #[arg(long, short)]
    follow: bool,
    /// Print its stderr, not its stdout
    #[arg(long)]
    stderr: bool,
    /// Print only this rank's output, byte for byte and without labels
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Print only this task of a sweep [default: every task, in order]
    #[arg(long, value_name = "INDEX", conflicts_with = "rank")]
    task: Option<u64>,
    /// Start with the last LINES lines
    #[arg(long, short = 'n', value_name = "LINES")]
    tail: Option<u64>,
    /// The run's id, the start of its id, or its key
    run: String,
}

#[derive(Debug, clap::Args)]
pub(crate) struct PruneArgs {
    /// Only runs that ended at least this long ago
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = duration)]
    older_than: Duration,
}

pub(super) fn submit(
    args: SubmitArgs,
    target: &Target,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let prepared = prepare(&args.request(target)?, target, global)?;
    if args.request.dry_run {
        return dry_run(&prepared, global);
    }
    submit_and_print(global, |cancel| prepared.submit(cancel)).map(|_| ExitCode::SUCCESS)
}

pub(super) fn rerun(
    args: RerunArgs,
    target: &Target,
    global: &Global,
) -> Result<ExitCode, Failure> {
    check_secret_names(&args.secret)?;
    let (run, after) = (target.run_id(&args.run)?, target.run_ids(&args.after)?);
    submit_and_print(global, |cancel| target.rerun(&run, args.key, after, &args.secret, cancel))?;
    Ok(ExitCode::SUCCESS)
}

/// Calls `submit`, and prints the run's id.
pub(super) fn submit_and_print(
    global: &Global,
    submit: impl FnOnce(&Cancel) -> Result<Submitted, Failure>,
) -> Result<RunId, Failure> {
    // Once sbatch has started, the caller needs the run's id, signal or not.
    let interrupt = Interrupt::catch()?;
    let submitted = submit(&interrupt.cancel).map_err(|error| interrupt.apply_exit_code(error))?;
    let run = &submitted.run;
    let printed = if global.json { print::json(&submitted) } else { print::line(run) };
    printed.map_err(|failure| {
        Failure::new(
            "output_closed",
            format_args!("{run} was submitted, but its id was not printed: {failure}"),
        )
    })?;
    if !global.json {
        submitted.message.iter().for_each(|message| print::note(format_args!("{run}: {message}")));
        if submitted.outcome == SubmitOutcome::Unknown {
            print::note(format_args!(
                "no job is confirmed; `wait {run}` finds it, or submits it if there is none"
            ));
        } else if submitted.message.is_some_and(|it| !it.contains("jobs were accepted")) {
            print::note(format_args!("it has no job yet; `wait {run}` submits one when it can"));
        }
    }
    Ok(submitted.run)
}

pub(super) fn wait(
    args: &RunIds,
    target: &Target,
    global: &Global,
    cancel: &Cancel,
) -> Result<ExitCode, Failure> {
    wait_for(&target.run_ids(&args.runs)?, target, global, cancel)
}

pub(super) fn wait_for(
    runs: &[RunId],
    target: &Target,
    global: &Global,
    cancel: &Cancel,
) -> Result<ExitCode, Failure> {
    let progress = Progress::default();
    let ended = target.wait_all(runs, cancel, |event| match event {
        Event::Status(status) if !status.phase.is_terminal() => progress.show(&status),
        _ => {}
    });
    progress.clear();
    let ended = ended?;
    if global.json {
        print::json_lines(&ended)?;
    } else {
        ended.iter().for_each(|status| tasks::summarize(status, target, &progress));
    }
    ended.iter().try_fold(ExitCode::SUCCESS, |_, status| conclude(status))
}

pub(super) fn cancel(args: &RunIds, target: &Target, global: &Global) -> Result<ExitCode, Failure> {
    for status in target.cancel_all(&target.run_ids(&args.runs)?)? {
        if global.json {
            print::json(&status)?;
        } else {
            print::line(format_args!("{} {}", status.run, status.phase))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn logs(args: &LogsArgs, target: &Target) -> Result<ExitCode, Failure> {
    let stream = if args.stderr { Stream::Stderr } else { Stream::Stdout };
    let (run, unread) = (target.run_id(&args.run)?, Cancel::new());
    let raise = unread.clone();
    on_stdout_closed(move || raise.cancel());
    let query =
        LogQuery::new(stream).rank(args.rank).task(args.task).tail(args.tail).follow(args.follow);
    match target.read_logs(&run, query, &unread, io::stdout()) {
        Err(_) if unread.is_cancelled() => Err(Failure::output(io::ErrorKind::BrokenPipe.into())),
        copied => copied.map(|()| ExitCode::SUCCESS),
    }
}

pub(super) fn prune(
    args: &PruneArgs,
    target: &Target,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let pruned = target.prune(args.older_than)?;
    if global.json {
        pruned.iter().try_for_each(|run| print::json(&serde_json::json!({ "run": run })))?;
    } else {
        print::line(format_args!("pruned {} run(s)", pruned.len()))?;
    }
    Ok(ExitCode::SUCCESS)
}
