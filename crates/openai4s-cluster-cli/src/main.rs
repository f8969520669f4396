//! The `openai4s-cluster` program: arguments, progress and printing.

// Output and errors.
mod hints;
mod terminal;

mod failure;

mod print;

mod progress;
mod table;

// What every command shares.
mod interrupt;
mod raw_mode;
mod target;

mod global;
mod local_input;

// The commands.
mod cred;
mod det;
mod manual;
mod parse;
mod runs;
mod site;

mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::Failure;
use crate::global::Global;

/// Run a gang of workers on a Slurm cluster, or on this machine
#[derive(Debug, Parser)]
#[command(name = "openai4s-cluster", version, max_term_width = 100)]
#[command(after_help = "Example:\n  openai4s-cluster run --nodes 4 -- printenv RANK")]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Runs(Box<runs::Command>),
    #[command(flatten)]
    Site(site::Command),
    /// Issue, spend and withdraw worker credentials
    Cred(cred::Args),
    /// Run a pinned payload in an existing Determined shell
    Det(det::Args),
    /// Read Slurm's output as JSON Lines
    #[command(subcommand, after_help = "Example:\n  sacct -P | openai4s-cluster parse sacct | jq")]
    Parse(parse::Parse),
    /// Answer a client on another host; --remote starts this over ssh
    Serve(serve::Args),
    #[command(flatten)]
    Manual(manual::Command),
}

fn dispatch(command: Command, global: &Global) -> Result<ExitCode, Failure> {
    if !matches!(command, Command::Runs(_) | Command::Site(_)) {
        global.refuse_remote()?;
    }
    match command {
        Command::Serve(_) => serve::run(global),
        Command::Manual(command) => command.run(Cli::command()),
        Command::Runs(command) => command.run(global),
        Command::Site(command) => command.run(global),
        Command::Cred(args) => cred::run(args, global),
        Command::Det(args) => det::run(args, global),
        Command::Parse(command) => command.run(global),
    }
}

fn main() -> ExitCode {
    if let Some(code) = openai4s_cluster::worker_entry().or_else(raw_mode::restorer_entry) {
        return code;
    }
    interrupt::reset_sigchld();
    print::choose_colours();
    match Cli::try_parse() {
        Ok(Cli { global, command }) => {
            let ended = dispatch(command, &global);
            interrupt::yield_to_signal();
            ended.unwrap_or_else(|failure| failure.report(global.json))
        }
        Err(error) => failure::report_usage(&error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manual::leaves;

    /// The arguments of each call of this program in a piece of shell.
    fn calls(text: &str) -> Vec<Vec<String>> {
        // In Cargo's commands, the name is that of a package.
        let text = text.replace("\\\n", " ").replace("-p openai4s-cluster ", "");
        let ends = ["|", "&&", ">", "<", ";", "2>&1", ">/dev/null"];
        // This will do for whatever the shell would substitute.
        let any_id = "0b0c6d3e-1c1f-4d5a-9f3e-2a7b8c9d0e1f";
        let call = |rest: &str| {
            let line = rest.lines().next().unwrap();
            let words = shlex::split(line)
                .expect(line)
                .into_iter()
                .take_while(|word| !ends.contains(&word.as_str()));
            words.map(|word| if word.starts_with('$') { any_id.to_owned() } else { word }).collect()
        };
        text.split("openai4s-cluster ").skip(1).map(call).collect()
    }

    fn assert_parse(calls: Vec<Vec<String>>) {
        for call in calls {
            let parsed =
                Cli::try_parse_from([&["openai4s-cluster".to_owned()], &call[..]].concat());
            assert!(parsed.is_ok(), "{call:?}: {parsed:?}");
        }
    }

    #[test]
    fn each_commands_help_has_an_example_that_parses() {
        let program = Cli::command();
        for command in leaves(&program).into_iter().chain([&program]) {
            let calls =
                calls(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
            assert!(!calls.is_empty(), "{} has no example", command.get_name());
            assert_parse(calls);
        }
    }

    #[test]
    fn each_example_in_the_manual_parses() {
        // `docs` is a link to the workspace's, whose README lies above it.
        let pages = std::fs::read_dir("docs").unwrap().map(|page| page.unwrap().path());
        let pages = pages.chain(["docs/../README.md".into(), "README.md".into()]);
        let pages: Vec<String> = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
        let blocks = pages.iter().flat_map(|page| page.split("```sh\n").skip(1));
        let calls: Vec<_> =
            blocks.flat_map(|block| calls(block.split("```").next().unwrap())).collect();
        assert!(calls.len() >= 10);
        assert_parse(calls);
    }
}
