//! The commands that start and follow runs.

mod attached;
mod detached;
mod progress;
mod report;
mod request;

use std::process::ExitCode;

use openai4s_cluster::{Cancel, Status, run_supervisor};

pub(crate) use self::progress::Progress;
use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::Interrupt;

/// The exit code of `run`, `exec` and `wait` when the fault is not the command's.
const NOT_THE_COMMANDS: u8 = 125;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Run a command on every node, stream its output, and always release the nodes
    #[command(
        after_help = "Example:\n  openai4s-cluster run --nodes 4 -- sh -c 'echo \"rank $RANK of $WORLD_SIZE\"'"
    )]
    Run(attached::Run),
    /// Start a run that needs no process here, and print its id
    #[command(
        after_help = "Example:\n  openai4s-cluster submit --profile gpu --key nightly-42 --retries 3 -- python train.py"
    )]
    Submit(detached::Submit),
    /// Bring runs up to date, and show them
    #[command(
        after_help = "Example:\n  openai4s-cluster status --json | jq -r 'select(.phase == \"failed\").run'"
    )]
    Status(report::Show),
    /// Wait until runs have ended, and exit with the code of the first that failed
    #[command(after_help = "Example:\n  openai4s-cluster wait run_5d41402abc4b run_7215ee9c7d9d")]
    Wait(detached::Runs),
    /// Print a submitted run's output
    #[command(after_help = "Example:\n  openai4s-cluster logs --follow run_5d41402abc4b")]
    Logs(detached::Logs),
    /// End runs, and wait until their nodes are given back
    #[command(after_help = "Example:\n  openai4s-cluster cancel run_5d41402abc4b")]
    Cancel(detached::Runs),
    /// Run a command inside an active run, on one of its nodes
    #[command(after_help = "Example:\n  openai4s-cluster exec run_5d41402abc4b -- nvidia-smi")]
    Exec(detached::Exec),
    /// Forget old runs that have ended, with their logs and keys
    #[command(after_help = "Example:\n  openai4s-cluster prune --older-than 30d")]
    Prune(detached::Prune),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<ExitCode, Failure> {
        let runs_a_command = matches!(self, Self::Run(_) | Self::Wait(_) | Self::Exec(_));
        let cluster = match self {
            Self::Run(_) | Self::Submit(_) | Self::Prune(_) => global.cluster(),
            _ => global.cluster_despite_config(),
        };
        let done = cluster.and_then(|cluster| match self {
            Self::Run(args) => attached::run(&args, &cluster, global),
            Self::Submit(args) => detached::submit(args, &cluster, global),
            Self::Status(args) => report::show(&args, &cluster, global),
            Self::Wait(args) => {
                interruptible(|cancel| detached::wait(&args, &cluster, global, cancel))
            }
            Self::Logs(args) => detached::logs(&args, &cluster),
            Self::Cancel(args) => detached::cancel(&args, &cluster, global),
            Self::Exec(args) => {
                interruptible(|cancel| detached::exec(&args, &cluster, global, cancel))
            }
            Self::Prune(args) => detached::prune(&args, &cluster, global),
        });
        done.map_err(|failure| {
            if runs_a_command { failure.exit_by_default(NOT_THE_COMMANDS) } else { failure }
        })
    }
}

/// Lets `work` clean up after a signal. If it then fails, the exit code is the signal's.
fn interruptible(
    work: impl FnOnce(&Cancel) -> Result<ExitCode, Failure>,
) -> Result<ExitCode, Failure> {
    let interrupt = Interrupt::catch()?;
    work(&interrupt.cancel)
        .map_err(|failure| interrupt.exit_code().into_iter().fold(failure, Failure::exit))
}

/// A run that did not complete, as this program's own failure.
fn conclude(status: &Status) -> Result<ExitCode, Failure> {
    let exit = status.process_exit_code();
    if exit == 0 {
        return Ok(ExitCode::SUCCESS);
    }
    let otherwise = if status.exit_code.is_some() { "command_failed" } else { "job_failed" };
    let code = status.reason.map_or(otherwise, |reason| reason.as_str());
    let message = status.message.as_deref().unwrap_or(code);
    Err(Failure::new(code, format_args!("{} {}: {message}", status.run, status.phase)).exit(exit))
}

impl From<openai4s_cluster::Error> for Failure {
    fn from(error: openai4s_cluster::Error) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<run_supervisor::Error> for Failure {
    fn from(error: run_supervisor::Error) -> Self {
        match error {
            run_supervisor::Error::Output { cause, .. } => Self::output(cause),
            error => Self::new(error.code(), error),
        }
    }
}
