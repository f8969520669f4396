//! `status`, and how a run's status is printed.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::ValueHint;
use openai4s_cluster::{Phase, RunName, Status, StatusFilter, TaskCounts};

use super::values::{duration, phases};
use crate::failure::Failure;
use crate::global::Global;
use crate::table::or_dash;
use crate::target::Target;
use crate::{hints, print, table};

#[derive(Debug, clap::Args)]
pub(crate) struct StatusArgs {
    /// Add the scheduler's job id, and why the run waits or ended
    #[arg(long, short)]
    verbose: bool,
    /// Only runs in this phase; may be repeated
    #[arg(long, value_parser = phases(), value_delimiter = ',')]
    phase: Vec<Phase>,
    /// Only runs with exactly this name
    #[arg(long, value_name = "TEXT", value_hint = ValueHint::Other)]
    name: Option<RunName>,
    /// Only runs that were submitted within this time, such as 12h or 7d
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    since: Option<Duration>,
    /// The runs to show, each by its id, the start of its id, or its key [default: all, oldest first]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
}

pub(super) fn list(
    args: &StatusArgs,
    target: &Target,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let all = args.runs.is_empty();
    let results = if all {
        target.list_statuses()?
    } else {
        target.status_all(&target.run_ids(&args.runs)?)?
    };
    let filter = StatusFilter::default()
        .phases(args.phase.iter().copied())
        .name(args.name.clone())
        .since(args.since.and_then(|age| SystemTime::now().checked_sub(age)));
    let (mut statuses, mut failures) = (Vec::with_capacity(results.len()), Vec::new());
    for found in results {
        match found {
            Ok(status) => statuses.push(status),
            Err(error) => failures.push(error),
        }
    }
    let has_runs = !statuses.is_empty();
    statuses.retain(|status| filter.matches(status));
    if all {
        statuses.sort_by_cached_key(|status| status.created);
    }
    if global.json && args.verbose {
        for status in &mut statuses {
            status.message = hints::status_message(status);
        }
        print::json_lines(statuses.iter().map(Status::verbose))?;
    } else if global.json {
        print::json_lines(&statuses)?;
    } else if !statuses.is_empty() {
        print_table(&statuses, args.verbose)?;
    } else if has_runs {
        print::note("no run matches the filters");
    } else if failures.is_empty() {
        print::note("there are no runs; start one with `run` or `submit`");
    }
    let last = failures.pop();
    for failure in failures {
        failure.report(global.json);
    }
    last.map_or(Ok(ExitCode::SUCCESS), Err)
}

/// Returns a short form of a sweep's counts, such as `97/100, 3 failed`.
fn completed_of_total(counts: TaskCounts) -> String {
    let problems = [(counts.failed, "failed"), (counts.lost, "lost")].into_iter();
    let problems =
        problems.filter(|it| it.0 > 0).map(|(count, state)| format!(", {count} {state}"));
    format!("{}/{}{}", counts.completed, counts.total(), String::from_iter(problems))
}

fn print_table(statuses: &[Status], verbose: bool) -> Result<(), Failure> {
    let has_names = statuses.iter().any(|status| status.name.is_some());
    let header = [
        Some("RUN"),
        verbose.then_some("JOB"),
        Some("PHASE"),
        Some("EXIT"),
        Some("REASON"),
        statuses.iter().any(|status| status.tasks.is_some()).then_some("TASKS"),
        has_names.then_some("NAME"),
        Some("PROFILE"),
        Some("EPOCH"),
        Some("KEY"),
    ];
    let rows = statuses.iter().map(|status| {
        let waits_for =
            status.message.clone().filter(|_| status.phase == Phase::Pending && !status.stale);
        let cells = [
            status.run.to_string(),
            or_dash(status.backend_id.as_ref()),
            format!("{}{}", status.phase, if status.stale { " (stale)" } else { "" }),
            or_dash(status.exit_code),
            or_dash(status.reason.map(|reason| reason.to_string()).or(waits_for)),
            or_dash(status.tasks.map(completed_of_total)),
            or_dash(status.name.as_ref()),
            status.profile.clone(),
            status.epoch.to_string(),
            or_dash(status.key.as_ref()),
        ];
        cells
            .into_iter()
            .zip(header)
            .filter_map(|(cell, title)| title.map(|_| cell))
            .collect::<Vec<_>>()
    });
    table::print(header.into_iter().flatten(), rows)?;
    for status in statuses {
        if verbose
            && status.phase != Phase::Pending
            && !status.stale
            && let Some(message) = hints::status_message(status)
        {
            print::note(format_args!("{}: {message}", status.run));
        }
    }
    if let Some(message) =
        statuses.iter().find(|status| status.stale).and_then(|status| status.message.as_ref())
    {
        print::note(format_args!("stale, because the scheduler could not be asked: {message}"));
    }
    Ok(())
}
