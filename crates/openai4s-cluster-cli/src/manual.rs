//! `completions` and `man`, both made from the definition of the arguments.

use std::io::{self, Write};
use std::process::ExitCode;

use clap_complete::Shell;
use roff::{Roff, bold, italic, roman};

use crate::failure::Failure;

const EXIT_STATUS: [(&str, &str); 6] = [
    ("0", "Success."),
    ("1", "A refusal or a failure. run, exec and wait give the command's own code instead."),
    ("2", "A mistake in usage."),
    ("124", "The run reached its time limit."),
    ("125", "run, exec or wait failed, or the run was refused, lost or cancelled."),
    ("128+SIGNAL", "This program was interrupted, or a rank was killed."),
];
const ENVIRONMENT: [(&str, &str); 2] = [
    ("OPENAI4S_DATA_DIR", "The data folder, in place of ~/.openai4s."),
    ("NO_COLOR", "Unless it is empty, nothing is coloured."),
];
const FILES: [(&str, &str); 3] = [
    ("~/.openai4s/cluster.toml", "The profiles. Without it, runs go to this machine."),
    ("~/.openai4s/cluster/", "The secret, the fence and the journal of runs. No job reads it."),
    (
        "~/.openai4s/cluster-work/",
        "Logs and results, unless work_dir is set. The nodes must see it.",
    ),
];

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  openai4s-cluster completions fish > ~/.config/fish/conf.d/openai4s.fish"
    )]
    Completions {
        /// The shell
        shell: Shell,
    },
    /// Print the manual page
    #[command(after_help = "Example:\n  openai4s-cluster man | man -l -")]
    Man,
}

impl Command {
    pub(crate) fn run(self, program: clap::Command) -> Result<ExitCode, Failure> {
        let text = match self {
            Self::Completions { shell } => completions(shell, program),
            Self::Man => page(program),
        };
        io::stdout().write_all(text.as_bytes()).map_err(Failure::output)?;
        Ok(ExitCode::SUCCESS)
    }
}

fn completions(shell: Shell, mut program: clap::Command) -> String {
    let name = program.get_name().to_owned();
    // For bash, clap_complete spells a `-` in the program's name in two ways that never match.
    let alias = if shell == Shell::Bash { name.replace('-', "_") } else { name.clone() };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, &alias, &mut script);
    String::from_utf8_lossy(&script).replace(&format!(" {alias}\n"), &format!(" {name}\n"))
}

/// One page for the whole program, so that there is one file to install.
fn page(program: clap::Command) -> String {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let (name, about) = (program.get_name(), text(program.get_about()));
    let mut page = Roff::new();
    page.control("TH", [&name.to_uppercase(), "1", "\"\"", env!("CARGO_PKG_VERSION"), "\"\""]);
    // A hyphenated or justified option could not be copied.
    page.control("nh", []).control("ad", ["l"]);
    page.control("SH", ["NAME"]).text([roman(format!("{name} - {about}"))]);
    page.control("SH", ["SYNOPSIS"]).text([roman(usage(&program))]);
    page.control("SH", ["OPTIONS"]);
    program.get_arguments().for_each(|arg| argument(&mut page, arg));
    page.control("SH", ["COMMANDS"]);
    leaves(&program).into_iter().for_each(|command| section(&mut page, command));
    for (title, items) in
        [("EXIT STATUS", &EXIT_STATUS[..]), ("ENVIRONMENT", &ENVIRONMENT), ("FILES", &FILES)]
    {
        page.control("SH", [title]);
        for (term, meaning) in items {
            page.control("TP", []).text([bold(*term)]).text([roman(*meaning)]);
        }
    }
    page.render()
}

/// The commands that can be run, and are not hidden.
pub(crate) fn leaves(command: &clap::Command) -> Vec<&clap::Command> {
    let shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    if command.has_subcommands() { shown.flat_map(leaves).collect() } else { vec![command] }
}

fn section(page: &mut Roff, command: &clap::Command) {
    page.control("SS", command.get_bin_name()).text([roman(usage(command))]);
    for paragraph in text(command.get_long_about().or(command.get_about())).split("\n\n") {
        page.control("PP", []).text([roman(paragraph)]);
    }
    let own = command.get_arguments().filter(|arg| !arg.is_global_set() && arg.get_id() != "help");
    own.filter(|arg| !arg.is_hide_set()).for_each(|arg| argument(page, arg));
    page.control("PP", []).control("nf", []);
    page.text([roman(text(command.get_after_help()))]).control("fi", []);
}

fn argument(page: &mut Roff, arg: &clap::Arg) {
    let short = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    let style = if arg.is_positional() { italic } else { bold };
    let mut help = text(arg.get_long_help().or(arg.get_help()));
    if arg.get_action().takes_values() {
        let choices: Vec<_> = arg.get_possible_values();
        let choices: Vec<_> = choices.iter().map(|choice| choice.get_name()).collect();
        if !choices.is_empty() {
            help += &format!(" [one of: {}]", choices.join(", "));
        }
        if let [default] = arg.get_default_values() {
            help += &format!(" [default: {}]", default.display());
        }
    }
    page.control("TP", []).text([style(format!("{short}{arg}"))]).text([roman(help)]);
}

fn usage(command: &clap::Command) -> String {
    command.clone().render_usage().to_string().trim_start_matches("Usage: ").to_owned()
}

fn text(styled: Option<&clap::builder::StyledStr>) -> String {
    styled.map(ToString::to_string).unwrap_or_default()
}
