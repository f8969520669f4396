//! `submit`, and the commands that act on runs by their ids.

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use openai4s_cluster::{
    Cancel, Cluster, Event, Key, LogQuery, Order, Request, RunId, Stream, SubmitOutcome,
};

use super::outcome::conclude;
use super::request::{RequestArgs, check_secret_names, dry_run, order};
use super::tasks;
use super::values::{duration, run_id, run_ids};
use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::{Interrupt, on_stdout_closed};
use crate::print;
use crate::progress::Progress;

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
    pub(super) fn request(&self, cluster: &Cluster) -> Result<Request, Failure> {
        let request = self.key.iter().cloned().fold(self.request.request()?, Request::key);
        Ok(request.after_all(run_ids(&self.after, cluster)?))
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
    cluster: &Cluster,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let order = order(&args.request(cluster)?, cluster, global)?;
    if args.request.dry_run {
        return dry_run(cluster, &order, global);
    }
    submit_order(&order, cluster, global).map(|_| ExitCode::SUCCESS)
}

pub(super) fn rerun(
    args: RerunArgs,
    cluster: &Cluster,
    global: &Global,
) -> Result<ExitCode, Failure> {
    check_secret_names(&args.secret)?;
    let mut order = cluster.rerun_order(&run_id(&args.run, cluster)?, &args.secret)?.key(args.key);
    if !args.after.is_empty() {
        order = order.after_all(run_ids(&args.after, cluster)?);
    }
    submit_order(&order.build()?, cluster, global).map(|_| ExitCode::SUCCESS)
}

/// Submits the order, and prints the run's id.
pub(super) fn submit_order(
    order: &Order,
    cluster: &Cluster,
    global: &Global,
) -> Result<RunId, Failure> {
    // Once sbatch has started, the caller needs the run's id, signal or not.
    let interrupt = Interrupt::catch()?;
    let submitted = cluster.runs().submit(order, &interrupt.cancel);
    let submitted = submitted.map_err(|error| interrupt.apply_exit_code(error.into()))?;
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
    cluster: &Cluster,
    global: &Global,
    cancel: &Cancel,
) -> Result<ExitCode, Failure> {
    wait_for(&run_ids(&args.runs, cluster)?, cluster, global, cancel)
}

pub(super) fn wait_for(
    runs: &[RunId],
    cluster: &Cluster,
    global: &Global,
    cancel: &Cancel,
) -> Result<ExitCode, Failure> {
    let progress = Progress::default();
    let ended = cluster.runs().wait_all(runs, None, cancel, |event| match event {
        Event::Status(status) if !status.phase.is_terminal() => progress.show(&status),
        _ => {}
    });
    progress.clear();
    let ended = ended?;
    if global.json {
        print::json_lines(&ended)?;
    } else {
        ended.iter().for_each(|status| tasks::summarize(status, cluster, &progress));
    }
    ended.iter().try_fold(ExitCode::SUCCESS, |_, status| conclude(status))
}

pub(super) fn cancel(
    args: &RunIds,
    cluster: &Cluster,
    global: &Global,
) -> Result<ExitCode, Failure> {
    for status in cluster.runs().cancel_all(&run_ids(&args.runs, cluster)?, &Cancel::new())? {
        if global.json {
            print::json(&status)?;
        } else {
            print::line(format_args!("{} {}", status.run, status.phase))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) fn logs(args: &LogsArgs, cluster: &Cluster) -> Result<ExitCode, Failure> {
    let stream = if args.stderr { Stream::Stderr } else { Stream::Stdout };
    let (run, unread) = (run_id(&args.run, cluster)?, Cancel::new());
    let raise = unread.clone();
    on_stdout_closed(move || raise.cancel());
    let query =
        LogQuery::new(stream).rank(args.rank).task(args.task).tail(args.tail).follow(args.follow);
    match cluster.runs().read_logs(&run, query, &unread, io::stdout()) {
        Err(_) if unread.is_cancelled() => Err(Failure::output(io::ErrorKind::BrokenPipe.into())),
        copied => Ok(copied.map(|()| ExitCode::SUCCESS)?),
    }
}

pub(super) fn prune(
    args: &PruneArgs,
    cluster: &Cluster,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let pruned = cluster.runs().prune(args.older_than)?;
    if global.json {
        pruned.iter().try_for_each(|run| print::json(&serde_json::json!({ "run": run })))?;
    } else {
        print::line(format_args!("pruned {} run(s)", pruned.len()))?;
    }
    Ok(ExitCode::SUCCESS)
}
