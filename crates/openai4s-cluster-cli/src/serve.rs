//! `serve`: the other end of `--remote`.

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use cluster_remote::Server;

use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::Interrupt;
use crate::site;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  openai4s-cluster serve --stdio")]
pub(crate) struct Args {
    /// Speak the protocol, in JSON Lines, on standard input and output
    #[arg(long, required = true)]
    stdio: bool,
}

pub(crate) fn run(global: &Global) -> Result<ExitCode, Failure> {
    let interrupt = Interrupt::catch()?;
    let stdin = io::stdin().as_fd().try_clone_to_owned();
    let stdin = stdin.map_err(|error| Failure::new("io", format!("cannot read stdin: {error}")))?;
    let server = Server::new(global.data_dir()?).extension(site::answer);
    let server = global.named_config().into_iter().fold(server, Server::config_file);
    server.serve(stdin, io::stdout(), &interrupt.cancel)?;
    Ok(interrupt.exit_code().map_or(ExitCode::SUCCESS, Into::into))
}
