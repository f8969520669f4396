//! `tasks`, and what is said about a sweep's tasks when it has ended.

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use console::truncate_str;
use openai4s_cluster::{Status, Task, TaskState};

use super::show::{quote, span};
use crate::failure::Failure;
use crate::global::Global;
use crate::print;
use crate::progress::Progress;
use crate::table::{or_dash, terminal_width};
use crate::target::Target;

/// How many tasks that failed are named at the end of a sweep.
const NAMED_FAILURES: usize = 5;
/// How much of such a task's command is shown.
const COMMAND_WIDTH: usize = 100;
/// The widths of the columns are chosen for this many tasks at a time, as there may be millions.
const PAGE: usize = 1000;
const HEADER: [&str; 7] = ["INDEX", "STATE", "EXIT", "ATTEMPTS", "NODE", "TOOK", "COMMAND"];

#[derive(Debug, clap::Args)]
pub(crate) struct TasksArgs {
    /// Only tasks in this state; may be repeated
    #[arg(long, value_parser = states(), value_delimiter = ',')]
    state: Vec<TaskState>,
    /// The sweep's id, the start of its id, or its key
    run: String,
}

fn states() -> impl TypedValueParser<Value = TaskState> {
    PossibleValuesParser::new(TaskState::ALL.iter().map(|state| state.as_str()))
        .try_map(|name| serde_json::from_value::<TaskState>(name.into()))
}

pub(super) fn list(
    args: &TasksArgs,
    target: &Target,
    global: &Global,
) -> Result<ExitCode, Failure> {
    print_tasks(target.tasks(&target.run_id(&args.run)?, &args.state)?, global.json)?;
    Ok(ExitCode::SUCCESS)
}

fn print_tasks(
    mut tasks: impl Iterator<Item = Result<Task, Failure>>,
    json: bool,
) -> Result<(), Failure> {
    let (mut widths, mut header) = (HEADER.map(str::len), Some(HEADER.map(str::to_owned)));
    let room = terminal_width();
    loop {
        let page: Vec<Task> = tasks.by_ref().take(PAGE).collect::<Result<_, _>>()?;
        if page.is_empty() {
            break;
        } else if json {
            print::json_lines(&page)?;
            continue;
        }
        let rows = Vec::from_iter(header.take().into_iter().chain(page.iter().map(row)));
        for (column, width) in widths.iter_mut().enumerate() {
            *width = rows.iter().map(|row| row[column].len()).fold(*width, usize::max);
        }
        let mut stdout = BufWriter::new(io::stdout().lock());
        let written = rows.iter().try_for_each(|[cells @ .., command]| {
            let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
            let line = print::escape(&(String::from_iter(cells) + command));
            writeln!(
                stdout,
                "{}",
                room.map_or(line.as_str().into(), |it| truncate_str(&line, it, "…"))
            )
        });
        written.and_then(|()| stdout.flush()).map_err(Failure::output)?;
    }
    if header.is_some() && !json {
        print::note("no task is in that state");
    }
    Ok(())
}

fn row(task: &Task) -> [String; HEADER.len()] {
    [
        task.index.to_string(),
        task.state.to_string(),
        or_dash(task.exit_code),
        task.attempts.to_string(),
        or_dash(task.node.as_ref()),
        or_dash(task.elapsed.map(span)),
        command_line(task),
    ]
}

fn command_line(task: &Task) -> String {
    Vec::from_iter(task.command.iter().map(|word| quote(word))).join(" ")
}

/// If the run is a sweep that has ended, names its first tasks that failed, and says what to type
/// next. If all completed, it says so only on a terminal.
pub(super) fn summarize(status: &Status, target: &Target, progress: &Progress) {
    let (run, Some(counts)) = (&status.run, status.tasks) else { return };
    if counts.completed == counts.total() {
        return progress.notify(&format!("{run}: {counts}"));
    }
    // The run's own message follows, and says so if the tasks cannot be read.
    let Ok(tasks) = target.tasks(run, &[TaskState::Failed, TaskState::Lost]) else { return };
    let failed = Vec::from_iter(tasks.map_while(Result::ok).take(NAMED_FAILURES));
    for task in &failed {
        let how = task.exit_code.map_or("was lost".into(), |code| format!("exited with {code}"));
        let command = print::escape(&command_line(task));
        let command = truncate_str(&command, COMMAND_WIDTH, "…");
        print::note(format_args!("task {} {how}: {command}", task.index));
    }
    let more = (counts.failed + counts.lost).saturating_sub(failed.len() as u64);
    if more > 0 {
        print::note(format_args!("and {more} more, which `tasks {run} --state failed,lost` lists"));
    }
    if let Some(Task { index, .. }) = failed.first() {
        print::note(format_args!(
            "`logs {run} --task {index}` shows a task's output, and with --stderr its errors"
        ));
    }
    print::note(format_args!("`rerun {run}` runs the tasks that did not complete"));
}
