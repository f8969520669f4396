//! `run`: an attached run, whose output is streamed.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use openai4s_cluster::{Cancel, Event, Output, Phase, Reason, Request};
use rustix::event::{PollFd, PollFlags, poll};

use super::outcome::conclude;
use super::request::{RequestArgs, dry_run, prepare};
use crate::failure::Failure;
use crate::global::Global;
use crate::interrupt::{Interrupt, on_stdout_closed};
use crate::local_input::{InputArgs, LocalInput};
use crate::progress::Progress;
use crate::target::{Prepared, Target};
use crate::{hints, print, terminal};

#[derive(Debug, clap::Args)]
pub(crate) struct RunArgs {
    /// Do not start each line with `[RANK] `
    #[arg(long)]
    no_label: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    request: RequestArgs,
}

/// Writes the ranks' output to our stdout or stderr, without buffering.
struct RankOutput {
    file: File,
    progress: Progress,
    mid_line: Arc<AtomicBool>,
    closed: Arc<AtomicBool>,
}

impl Write for RankOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.progress.clear();
        let written = loop {
            match self.file.write(bytes) {
                // Whoever shares the pipe or the terminal may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None);
                }
                Err(error) => {
                    self.closed
                        .fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
                    return Err(error);
                }
                Ok(written) => break written,
            }
        };
        self.mid_line.store(bytes[..written].last() != Some(&b'\n'), Ordering::Relaxed);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Keeps the lines of stderr at the margin while the terminal is in raw mode.
struct RankErrors(RankOutput);

impl Write for RankErrors {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match terminal::for_stderr(bytes) {
            // A short write shows the controller that a slow reader is still there.
            Cow::Borrowed(bytes) => self.0.write(bytes),
            Cow::Owned(lines) => self.0.write_all(&lines).map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn run(args: &RunArgs, target: &Target, global: &Global) -> Result<ExitCode, Failure> {
    let cancel = Cancel::new();
    let input = LocalInput::new(args.input, &cancel);
    let request = input.input().into_iter().fold(args.request.request()?, Request::input);
    // Hashing can take long, and leaves nothing to clean up, so signals are caught only after it.
    let prepared = prepare(&request, target, global)?;
    if args.request.dry_run {
        return dry_run(&prepared, global);
    }
    let progress = Progress::default();
    let terminal = progress.clone();
    let interrupt = Interrupt::catch_with(cancel, move || {
        terminal.notify("stopping the run; press Ctrl-C again to kill its ranks at once");
    })?;
    stream(args, prepared, &input, global, &progress, &interrupt)
        .map_err(|failure| interrupt.apply_exit_code(failure))
}

fn stream(
    args: &RunArgs,
    prepared: Prepared<'_>,
    input: &LocalInput,
    global: &Global,
    progress: &Progress,
    Interrupt { cancel, kill, .. }: &Interrupt,
) -> Result<ExitCode, Failure> {
    let (closed, mid_line) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
    let stream = |ours: &dyn AsFd, mid_line| -> Result<RankOutput, Failure> {
        let file = ours.as_fd().try_clone_to_owned().map_err(Failure::output)?.into();
        Ok(RankOutput { file, progress: progress.clone(), mid_line, closed: closed.clone() })
    };
    let output = Output::new(
        stream(&io::stdout(), Arc::default())?,
        RankErrors(stream(&io::stderr(), mid_line.clone())?),
    );
    // A command that prints nothing more would otherwise keep its nodes.
    let (stop, noticed) = (cancel.clone(), closed.clone());
    on_stdout_closed(move || {
        noticed.store(true, Ordering::Relaxed);
        stop.cancel();
    });

    let mut ranks = 0;
    let ran = prepared.run(output.labels(!args.no_label), cancel, kill, |event| {
        ranks = if let Event::Started { world_size, .. } = event { world_size } else { ranks };
        // Releasing the nodes may take a while, and Ctrl-C is ours again by then.
        if args.input.stdin && matches!(&event, Event::Status(it) if it.phase == Phase::Releasing) {
            input.stop();
        }
        progress.show_event(&event, cancel);
    });
    progress.clear();
    input.finish()?;
    let mut hint = None;
    let concluded = ran.and_then(|status| match (status.reason, status.exit_code) {
        (Some(Reason::OutputClosed | Reason::UserCancelled), _)
            if closed.load(Ordering::Relaxed) =>
        {
            Err(Failure::output(io::ErrorKind::BrokenPipe.into()))
        }
        // With one rank we stand in for the command, which has reported its own failure.
        (None, Some(code @ ..128)) if ranks == 1 && !global.json => {
            hint = hints::withheld_env(&status);
            Ok(code.into())
        }
        _ => conclude(&status),
    });
    if (concluded.is_err() || hint.is_some()) && mid_line.load(Ordering::Relaxed) {
        print::note("");
    }
    if let Some(hint) = hint {
        print::note(format_args!("note: {hint}"));
    }
    concluded
}
