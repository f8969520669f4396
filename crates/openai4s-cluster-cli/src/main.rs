//! The `openai4s-cluster` program: arguments, progress and printing.

mod cred;
mod det;
mod failure;
mod global;
mod interrupt;
mod parse;
mod print;
mod runs;
mod site;
mod table;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;
use crate::global::Global;

/// Run a gang of workers on a Slurm cluster, or on this machine
#[derive(Debug, Parser)]
#[command(name = "openai4s-cluster", version, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Runs(runs::Command),
    #[command(flatten)]
    Site(site::Command),
    /// Issue, spend and withdraw worker credentials
    Cred(cred::Args),
    /// Run a pinned payload in an existing Determined shell
    Det(det::Args),
    /// Read Slurm's output as JSON Lines
    #[command(subcommand, after_help = "Example:\n  sacct -P | openai4s-cluster parse sacct | jq")]
    Parse(parse::Parse),
}

fn dispatch(command: Command, global: &Global) -> Result<ExitCode, Failure> {
    match command {
        Command::Runs(command) => command.run(global),
        Command::Site(command) => command.run(global),
        Command::Cred(args) => cred::run(args, global),
        Command::Det(args) => det::run(args, global),
        Command::Parse(command) => command.run(global),
    }
}

fn main() -> ExitCode {
    if let Some(code) = openai4s_cluster::worker_entry() {
        return code;
    }
    match Cli::try_parse() {
        Ok(Cli { global, command }) => {
            dispatch(command, &global).unwrap_or_else(|failure| failure.report(global.json))
        }
        Err(error) => failure::report_usage(&error),
    }
}
