//! `exec`: a command inside an active run.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use openai4s_cluster::{Cancel, ExecOptions, Stream};

use crate::failure::Failure;
use crate::global::Global;
use crate::local_input::{InputArgs, LocalInput};
use crate::target::Target;
use crate::{print, terminal};

#[derive(Debug, clap::Args)]
pub(crate) struct ExecArgs {
    /// The node to run on, counted from 0 as in NODE_RANK
    #[arg(long, value_name = "N", default_value_t = 0)]
    node: u32,
    #[command(flatten)]
    input: InputArgs,
    /// An active run
    run: String,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) fn exec(
    args: &ExecArgs,
    target: &Target,
    global: &Global,
    cancel: &Cancel,
) -> Result<ExitCode, Failure> {
    let (run, input) = (target.run_id(&args.run)?, LocalInput::new(args.input, cancel));
    let options = ExecOptions::new().node(args.node).input(input.input());
    let code = target.exec(&run, &args.command, &options, cancel, print_output);
    input.finish()?;
    let code = code?;
    if global.json && code != 0 {
        // The command may have left its last line open.
        print::note("");
        return Err(Failure::new(
            "command_failed",
            format_args!("the command exited with code {code}"),
        )
        .exit(code));
    }
    Ok(code.into())
}

fn print_output(stream: Stream, bytes: &[u8]) -> io::Result<()> {
    match stream {
        Stream::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
        Stream::Stderr => io::stderr().write_all(&terminal::for_stderr(bytes)),
    }
}
