//! The `det` command, which runs a pinned payload in an existing Determined shell.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use openai4s_cluster::det_shell::{
    Config, Error, Event, Launcher, Release, Report, ShellId, Watchdog,
};
use serde_json::json;

use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::Interrupt;
use crate::print;

const TIME_LIMIT: u8 = 124;
const NOT_RUN: u8 = 125;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:
  openai4s-cluster det example > launch.toml    # then edit it
  openai4s-cluster det check launch.toml
  openai4s-cluster det run launch.toml --shell-id \"$(det shell start --detach)\"")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Wait for a shell, run the payload in it, and release it
    #[command(after_help = "Example:
  openai4s-cluster det run launch.toml --shell-id 11111111-2222-4333-8444-555555555555

The exit code is the payload's; 124 if the budget is spent; 125 if the launch was refused or lost,
or the release was not confirmed.")]
    Run {
        /// The launch configuration
        #[arg(value_name = "CONFIG.toml")]
        file: PathBuf,
        /// The shell, which is killed at the end
        #[arg(long, value_name = "UUID")]
        shell_id: ShellId,
    },
    /// Verify the digests, the links and the tools, without contacting the cluster
    #[command(after_help = "Example:\n  openai4s-cluster det check launch.toml")]
    Check {
        /// The launch configuration
        #[arg(value_name = "CONFIG.toml")]
        file: PathBuf,
    },
    /// Print a commented configuration
    #[command(after_help = "Example:\n  openai4s-cluster det example > launch.toml")]
    Example,
    /// Release the shell of a launcher that was killed; `run` starts this itself
    #[command(hide = true)]
    Watchdog,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<ExitCode, Failure> {
    match args.command {
        Command::Run { file, shell_id } => launch(&file, &shell_id, global)?,
        Command::Check { file } => check(&file, global)?,
        Command::Example if global.json => print::json(&json!({ "example": Config::EXAMPLE }))?,
        Command::Example => print::line(Config::EXAMPLE.trim_end())?,
        Command::Watchdog => Watchdog::serve().map_err(|error| failure(&error))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn launch(file: &Path, shell_id: &ShellId, global: &Global) -> Result<(), Failure> {
    let prepare = || Ok((Interrupt::catch()?, load(file)?, global.state_dir()?));
    let (interrupt, config, state_dir) = prepare().map_err(|e: Failure| e.exit(NOT_RUN))?;
    let watchdog = Watchdog::this_program(["det", "watchdog"]);
    let launcher = Launcher::new(config, watchdog).state_dir(state_dir.join("det"));
    let mut last = None;
    let report = launcher.run(shell_id, &interrupt.cancel, |event| {
        if global.json {
            // The status file has it all, so a closed stdout need not end hours of work.
            let _ = print::json(&Line { event: &event, shell_id });
            return;
        }
        // `conclude` reports a failure after the shell has been released.
        let ending = matches!(event, Event::Failed { .. } | Event::Interrupted { .. });
        if !ending && last.as_ref() != Some(&event) {
            print::note(last.insert(event));
        }
    });
    conclude(report, shell_id, &interrupt)
}

fn check(file: &Path, global: &Global) -> Result<(), Failure> {
    let interrupt = Interrupt::catch()?;
    let checked = load(file)?
        .check(&interrupt.cancel)
        .map_err(|error| failure(&error).exit(interrupt.exit_code().unwrap_or(1)))?;
    if global.json {
        print::json(&json!({
            "status": "checked",
            "plan_sha256": checked.plan_sha256,
            "pinned": checked.pinned,
            "cluster_contacted": false,
        }))?;
    } else {
        for path in &checked.pinned {
            print::line(print::escape(&format!("ok  {}", path.display())))?;
        }
    }
    Ok(())
}

#[derive(serde::Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    event: &'a Event,
    shell_id: &'a ShellId,
}

fn load(file: &Path) -> Result<Config, Failure> {
    Config::load(file).map_err(|error| Failure::new(error.code(), error))
}

fn failure(error: &Error) -> Failure {
    Failure::new(error.code(), error)
}

fn conclude(report: Report, shell: &ShellId, interrupt: &Interrupt) -> Result<(), Failure> {
    let ending = match &report.result {
        Ok(code) => format!("the payload exited with code {code}"),
        Err(error) => error.to_string(),
    };
    if let Release::Unconfirmed { cause, .. } = report.release {
        let message = format!(
            "{ending}\nthe release is not confirmed: {cause}\nthe shell may still hold its \
             resources; run `det shell kill {shell}` until `det shell list` shows it TERMINATED"
        );
        return Err(Failure::new("release_unconfirmed", message).exit(NOT_RUN));
    }
    match report.result {
        Ok(0) => Ok(()),
        Ok(code) => Err(Failure::new("payload_failed", ending + "; see the log").exit(code)),
        Err(error) => Err(failure(&error).exit(match error {
            Error::BudgetSpent => TIME_LIMIT,
            Error::Interrupted => interrupt.exit_code().unwrap_or(NOT_RUN),
            _ => NOT_RUN,
        })),
    }
}
