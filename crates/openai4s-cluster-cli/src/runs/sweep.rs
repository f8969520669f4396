//! `sweep`: runs one command over many inputs.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;
use std::slice;
use std::time::Duration;

use clap::{Arg, ValueHint};
use openai4s_cluster::{Slots, Sweep, TaskList};

use super::detached::{SubmitArgs, submit_and_print, wait_for};
use super::request::{dry_run, prepare};
use super::values::{count, duration};
use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::interruptible;
use crate::target::Target;

pub(super) const HELP: &str = "In the command, {} is a task's number or line, {NAME} its value in \
    a grid, and {index} its index.\n\n\
    Example:\n  openai4s-cluster sweep --array 0-999 --jobs 4 --wait -- python simulate.py --seed {}\n  \
    openai4s-cluster sweep --grid lr=0.1,0.01 --grid seed=1,2,3 -- python train.py {lr} {seed}";

#[derive(Debug, clap::Args)]
pub(crate) struct SweepArgs {
    #[command(flatten)]
    tasks: TaskListArgs,
    /// The most jobs that run at once
    #[arg(long, value_name = "N", value_parser = count, default_value = "1")]
    jobs: NonZeroU32,
    /// Tasks at once in each job; `gpu` gives each task one GPU [default: one for each CPU]
    #[arg(long, value_name = "N|gpu", value_parser = slots)]
    slots: Option<Slots>,
    /// Start no task when a job has less time than this left [default: the longest task so far]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    task_time: Option<Duration>,
    /// Wait for the sweep, and exit with the code of the first task that did not complete
    #[arg(long)]
    pub(super) wait: bool,
    #[command(flatten)]
    submit: SubmitArgs,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct TaskListArgs {
    /// One task for each number, such as 0-99,200 or 0-100:10
    #[arg(long, value_name = "RANGES", value_hint = ValueHint::Other)]
    array: Option<String>,
    /// One task for each line of this file; `-` is standard input
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    args_from: Option<PathBuf>,
    /// One task for each combination of values; repeat the option for each name
    #[arg(long, value_name = "NAME=A,B,C", value_parser = axis, value_hint = ValueHint::Other)]
    grid: Vec<(String, Vec<String>)>,
}

/// Fits the help for the options that a sweep shares with `submit`.
pub(super) fn adapt_option(option: Arg) -> Arg {
    match option.get_id().as_str() {
        // They are still parsed, so that the error can say what a sweep has in their place.
        "nodes" | "procs_per_node" | "mpi" | "warn_before" | "resumes" | "restarts"
        | "hang_timeout" => option.hide(true),
        "cpus" => {
            option.help("CPUs for each job, up to the profile's max_cpus [default: the profile's]")
        }
        "time" => {
            option.help("Each job's time limit, such as 90s, 10m or 4h [default: the profile's]")
        }
        "retries" => option.help("How many times a task that lost its job is started again"),
        _ => option,
    }
}

fn slots(text: &str) -> Result<Slots, &'static str> {
    if text == "gpu" {
        return Ok(Slots::PerGpu);
    }
    text.parse().map(Slots::Count).map_err(|_| "give a number from 1, or `gpu`")
}

fn axis(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let parts = text.split_once('=').filter(|(_, values)| !values.is_empty());
    let (name, values) = parts.ok_or("write a name and its values, as in lr=0.1,0.01")?;
    Ok((name.to_owned(), values.split(',').map(str::to_owned).collect()))
}

impl TaskListArgs {
    fn read(self) -> Result<TaskList, Failure> {
        Ok(match (self.array, self.args_from) {
            (Some(ranges), _) => TaskList::array(&ranges)?,
            (_, Some(path)) if path.as_os_str() == "-" => TaskList::read_lines(io::stdin())?,
            (_, Some(path)) => {
                let file = File::open(&path).map_err(|error| {
                    let message =
                        format!("cannot read {}: {error}; check the path", path.display());
                    Failure::new("tasks_unreadable", message)
                })?;
                TaskList::read_lines(file)?
            }
            (None, None) => TaskList::grid(self.grid)?,
        })
    }
}

pub(super) fn submit(
    args: SweepArgs,
    target: &Target,
    global: &Global,
) -> Result<ExitCode, Failure> {
    let request = args.submit.request(target)?;
    let tasks = args.tasks.read()?;
    if let Some(index) = tasks.first_with_trailing_space() {
        let message = format!(
            "the line of task {index} ends in a space or a tab, which stays in its argument; later lines may too"
        );
        global.warn("trailing_space", message);
    }
    let sweep = Sweep::new(tasks).jobs(args.jobs).task_time(args.task_time);
    let prepared =
        prepare(&request.sweep(sweep.slots(args.slots.unwrap_or_default())), target, global)?;
    if args.submit.request.dry_run {
        return dry_run(&prepared, global);
    }
    let run = submit_and_print(global, |cancel| prepared.submit(cancel))?;
    drop(prepared);
    if args.wait {
        interruptible(|cancel| match wait_for(slice::from_ref(&run), target, global, cancel) {
            Err(_) if cancel.is_cancelled() => Err(Failure::new(
                "interrupted",
                format_args!("the wait was interrupted, and {run} goes on; `cancel {run}` ends it"),
            )),
            waited => waited,
        })
    } else {
        Ok(ExitCode::SUCCESS)
    }
}
