//! `completions` and `man`, both made from the definition of the arguments.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::failure::Failure;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Print a shell's completions
    #[command(
        after_help = "Example:\n  openai4s-cluster completions fish > ~/.config/fish/conf.d/openai4s.fish"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    #[command(after_help = "Example:\n  openai4s-cluster man --out ~/.local/share/man/man1")]
    Man {
        /// Write it to this folder, with a page for each command
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

impl Command {
    pub(crate) fn run(self, mut program: clap::Command) -> Result<ExitCode, Failure> {
        // Into memory first, because the generator of completions panics on a closed pipe.
        let mut text = Vec::new();
        match self {
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut program, "openai4s-cluster", &mut text)
            }
            Self::Man { out: None } => {
                clap_mangen::Man::new(program).render(&mut text).map_err(Failure::output)?
            }
            Self::Man { out: Some(folder) } => std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(program, &folder))
                .map_err(|error| {
                    Failure::new(
                        "io",
                        format_args!("cannot write to {}: {error}", folder.display()),
                    )
                })?,
        }
        io::stdout().write_all(&text).map_err(Failure::output)?;
        Ok(ExitCode::SUCCESS)
    }
}
