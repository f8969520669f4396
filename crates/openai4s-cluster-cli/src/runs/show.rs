//! `show`: everything about one run.

use std::ffi::OsStr;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use console::measure_text_width;
use jiff::tz::TimeZone;
use openai4s_cluster::run_supervisor::{
    AttemptDetails, RankDetails, RankState, ResourceUsage, RunDetails,
};

use crate::failure::Failure;
use crate::global::Global;
use crate::table::or_dash;
use crate::target::Target;
use crate::{hints, print, table};

/// The width of the column of labels.
const INDENT: usize = 10;
/// The most rows that the table of attempts, or of ranks, gets.
const MAX_ROWS: usize = 32;

#[derive(Debug, clap::Args)]
pub(crate) struct ShowArgs {
    /// The run's id, the start of its id, or its key
    run: String,
}

pub(super) fn show(args: &ShowArgs, target: &Target, global: &Global) -> Result<ExitCode, Failure> {
    let mut details = target.details(&target.run_id(&args.run)?)?;
    details.status.message = hints::status_message(&details.status);
    if global.json {
        print::json(&details)?;
        return Ok(ExitCode::SUCCESS);
    }
    let room = table::terminal_width().map_or(usize::MAX, |width| width.saturating_sub(INDENT));
    for (label, value) in summary(&details) {
        for (index, line) in wrap(&print::escape(&value), room).iter().enumerate() {
            print::line(format_args!("{:INDENT$}{line}", if index == 0 { label } else { "" }))?;
        }
    }
    print_attempts(&details.attempts)?;
    details.ranks.map(print_ranks).transpose()?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the labels and values of those facts that are known.
fn summary(details: &RunDetails) -> impl Iterator<Item = (&'static str, String)> {
    let RunDetails { status, usage, .. } = details;
    let phase = [
        Some(status.phase.to_string()),
        status.stale.then(|| "stale".to_owned()),
        status.reason.map(|reason| reason.to_string()),
        status.exit_code.map(|code| format!("exit code {code}")),
    ];
    let command: Vec<_> = details.command.iter().map(|word| quote(word)).collect();
    let mut nodes = details.nodes.clone();
    nodes.iter_mut().for_each(Vec::dedup);
    let facts = [
        ("Run", Some(status.run.to_string())),
        ("Name", status.name.as_ref().map(ToString::to_string)),
        ("Key", status.key.as_ref().map(ToString::to_string)),
        ("Phase", Some(Vec::from_iter(phase.into_iter().flatten()).join(", "))),
        ("Tasks", status.tasks.map(|counts| counts.to_string())),
        ("Waiting", details.waiting_for.clone()),
        ("Message", status.message.clone().filter(|_| details.waiting_for.is_none())),
        ("Profile", Some(status.profile.clone())),
        ("Command", Some(command.join(" "))),
        ("Folder", Some(details.folder.display().to_string())),
        ("Created", Some(local_time(status.created))),
        ("Expected", details.estimated_start.map(|it| format!("to start at {}", local_time(it)))),
        ("Started", details.started.map(local_time)),
        ("Ended", details.ended.map(local_time)),
        ("Nodes", nodes.map(|nodes| nodes.join(" "))),
        ("Elapsed", usage.as_ref().map(|usage| span(usage.wall_time))),
        ("CPU", usage.as_ref().and_then(cpu)),
        ("Memory", usage.as_ref().and_then(memory)),
    ];
    facts.into_iter().filter_map(|(label, value)| Some((label, value?)))
}

fn cpu(usage: &ResourceUsage) -> Option<String> {
    Some(span(usage.cpu_time?) + &share_of_request(usage.cpu_efficiency))
}

fn memory(usage: &ResourceUsage) -> Option<String> {
    let share = share_of_request(usage.memory_efficiency);
    Some(format!("{} MiB on the fullest node{share}", usage.max_rss_mib?))
}

fn share_of_request(share: Option<f64>) -> String {
    share.map(|share| format!(", {:.0}% of the request", share * 100.0)).unwrap_or_default()
}

fn print_attempts(attempts: &[AttemptDetails]) -> Result<(), Failure> {
    let (earlier, latest) = attempts.split_at(attempts.len().saturating_sub(MAX_ROWS));
    let rows = latest.iter().map(|attempt| {
        let elapsed = attempt.ended.zip(attempt.started);
        [
            attempt.epoch.to_string(),
            or_dash(attempt.backend_id.as_ref()),
            or_dash(attempt.started.map(local_time)),
            or_dash(elapsed.and_then(|(end, start)| end.duration_since(start).ok()).map(span)),
            or_dash(attempt.restarts),
            or_dash(attempt.reason),
        ]
    });
    print::line("")?;
    table::print(["EPOCH", "JOB", "STARTED", "TOOK", "RESTARTS", "REASON"], rows)?;
    print_omitted(earlier.len(), "earlier attempts")
}

fn print_ranks(mut ranks: Vec<RankDetails>) -> Result<(), Failure> {
    // Of many ranks, those that failed or have been silent longest are the ones to look at.
    ranks.sort_by_key(|rank| (rank.exit_code.is_none_or(|code| code == 0), rank.last_output));
    let omitted = ranks.len().saturating_sub(MAX_ROWS);
    ranks.truncate(MAX_ROWS);
    ranks.sort_by_key(|rank| rank.rank);
    let rows = ranks.into_iter().map(|rank| {
        [
            rank.rank.to_string(),
            or_dash(rank.node),
            if rank.state == RankState::Running { "running" } else { "exited" }.to_owned(),
            or_dash(rank.exit_code),
            or_dash(rank.last_output.map(local_time)),
        ]
    });
    print::line("")?;
    table::print(["RANK", "NODE", "STATE", "EXIT", "LAST OUTPUT"], rows)?;
    print_omitted(omitted, "more ranks")
}

fn print_omitted(count: usize, what: &str) -> Result<(), Failure> {
    if count == 0 { Ok(()) } else { print::line(format_args!("--json has {count} {what}")) }
}

fn local_time(time: SystemTime) -> String {
    let local = jiff::Timestamp::try_from(time).map(|time| TimeZone::system().to_datetime(time));
    or_dash(local.ok().map(|time| time.strftime("%Y-%m-%d %H:%M:%S").to_string()))
}

pub(super) fn span(span: Duration) -> String {
    match span.as_secs() {
        ..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Quotes a word as a shell would need it.
pub(super) fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:=,@%+".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Breaks text at spaces. A word that is too long stays whole, so that a path can be copied.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<(String, usize)> = Vec::new();
    for word in text.split(' ') {
        let needed = measure_text_width(word);
        match lines.last_mut() {
            Some((line, used)) if *used + 1 + needed <= width => {
                line.extend([" ", word]);
                *used += 1 + needed;
            }
            _ => lines.push((word.to_owned(), needed)),
        }
    }
    lines.into_iter().map(|(line, _)| line).collect()
}

#[cfg(test)]
mod tests {
    use super::wrap;

    #[test]
    fn long_values_break_at_spaces_only() {
        assert_eq!(
            wrap("one two three /a/long/path x", 7),
            ["one two", "three", "/a/long/path", "x"]
        );
    }
}
