//! The commands that start and follow runs.

// Shared parts.
mod outcome;
mod units;
mod values;

mod request;
mod show;
mod status;
mod tasks;

// The commands that start runs and act on them.
mod attached;
mod detached;
mod exec;
mod sweep;

use std::process::ExitCode;

use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::interruptible;

/// The exit code of `run`, `exec` and `wait` for a failure that is not the command's own.
const EXIT_INTERNAL: u8 = 125;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run a command on every node, stream its output, and always release the nodes
    #[command(
        after_help = "Example:\n  openai4s-cluster run --nodes 4 -- sh -c 'echo \"rank $RANK of $WORLD_SIZE\"'"
    )]
    Run(attached::RunArgs),
    /// Start a run that goes on in the background, and print its id
    #[command(
        after_help = "Example:\n  openai4s-cluster submit --profile gpu --key nightly-42 --retries 3 -- python train.py"
    )]
    Submit(detached::SubmitArgs),
    /// Run a command once for each of many tasks, in a few jobs, and print the sweep's id
    #[command(after_help = sweep::HELP, mut_args = sweep::adapt_option)]
    Sweep(sweep::SweepArgs),
    /// List the tasks of a sweep
    #[command(after_help = "Example:\n  openai4s-cluster tasks run_5d41402abc4b --state failed")]
    Tasks(tasks::TasksArgs),
    /// Submit an earlier run's request, or a sweep's tasks that did not complete, as a new run
    #[command(after_help = "Example:\n  openai4s-cluster rerun run_5d41402abc4b")]
    Rerun(detached::RerunArgs),
    /// Bring runs up to date, and list them
    #[command(
        after_help = "Example:\n  openai4s-cluster status --json | jq -r 'select(.phase == \"failed\").run'"
    )]
    Status(status::StatusArgs),
    /// Show everything about one run: its attempts, its ranks, why it waits, and what it used
    #[command(after_help = "Example:\n  openai4s-cluster show run_5d41")]
    Show(show::ShowArgs),
    /// Wait until runs have ended, and exit with the code of the first that failed
    #[command(after_help = "Example:\n  openai4s-cluster wait run_5d41402abc4b run_7215ee9c7d9d")]
    Wait(detached::RunIds),
    /// Print a submitted run's output
    #[command(after_help = "Example:\n  openai4s-cluster logs --follow run_5d41402abc4b")]
    Logs(detached::LogsArgs),
    /// Cancel runs, and wait until their nodes are released
    #[command(after_help = "Example:\n  openai4s-cluster cancel run_5d41402abc4b")]
    Cancel(detached::RunIds),
    /// Run a command inside an active run, on one of its nodes
    #[command(
        after_help = "Example:\n  openai4s-cluster exec run_5d41402abc4b -- nvidia-smi\n  openai4s-cluster exec run_5d41402abc4b --node 1 -it -- bash"
    )]
    Exec(exec::ExecArgs),
    /// Delete the records, logs, keys and snapshots of old runs that have ended
    #[command(after_help = "Example:\n  openai4s-cluster prune --older-than 30d")]
    Prune(detached::PruneArgs),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<ExitCode, Failure> {
        let runs_a_command = matches!(self, Self::Run(_) | Self::Wait(_) | Self::Exec(_));
        let runs_a_command = runs_a_command || matches!(&self, Self::Sweep(args) if args.wait);
        let target = match self {
            Self::Run(_) | Self::Submit(_) | Self::Sweep(_) | Self::Rerun(_) | Self::Prune(_) => {
                global.target()
            }
            _ => global.target_for_existing_runs(),
        };
        let done = target.and_then(|target| match self {
            Self::Run(args) => attached::run(&args, &target, global),
            Self::Submit(args) => detached::submit(args, &target, global),
            Self::Sweep(args) => sweep::submit(args, &target, global),
            Self::Tasks(args) => tasks::list(&args, &target, global),
            Self::Rerun(args) => detached::rerun(args, &target, global),
            Self::Show(args) => show::show(&args, &target, global),
            Self::Status(args) => status::list(&args, &target, global),
            Self::Wait(args) => {
                interruptible(|cancel| detached::wait(&args, &target, global, cancel))
            }
            Self::Logs(args) => detached::logs(&args, &target),
            Self::Cancel(args) => detached::cancel(&args, &target, global),
            Self::Exec(args) => interruptible(|cancel| exec::exec(&args, &target, global, cancel)),
            Self::Prune(args) => detached::prune(&args, &target, global),
        });
        done.map_err(
            |failure| {
                if runs_a_command { failure.exit_by_default(EXIT_INTERNAL) } else { failure }
            },
        )
    }
}
