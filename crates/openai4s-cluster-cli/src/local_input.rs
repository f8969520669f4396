//! `--stdin` and `--tty`: forwards this process's standard input and window size to a command.

use std::any::Any;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use openai4s_cluster::{Cancel, Input, InputMessage, Terminal, WindowSize};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::termios::tcgetwinsize;
use signal_hook::consts::{SIGCONT, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::failure::Failure;
use crate::raw_mode::RawMode;

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct InputArgs {
    /// Forward standard input to the command; in a run, to rank 0 [default: it is empty]
    #[arg(long, short = 'i')]
    pub(crate) stdin: bool,
    /// Give the command a terminal; in a run, rank 0. `-it -- bash` is an interactive shell
    #[arg(long, short = 't')]
    pub(crate) tty: bool,
}

impl InputArgs {
    /// Describes the user's terminal, if the command is to have one.
    pub(crate) fn terminal(self) -> Option<Terminal> {
        let term = std::env::var("TERM").into_iter();
        self.tty.then(|| term.fold(Terminal::new(window_size()), Terminal::term))
    }
}

/// The user's end of a command's input. It touches neither stdin nor the terminal until the command
/// starts, so Ctrl-C still stops a run that waits in the queue. Dropping it restores the terminal.
#[derive(Debug)]
pub(crate) struct LocalInput(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    args: InputArgs,
    /// Cancelled if the input fails, so that the command does not take a part of it for the whole.
    cancel: Cancel,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    is_stopped: bool,
    raw_mode: Option<RawMode>,
    error: Option<io::Error>,
    /// Dropping the last clone of `send` may end the input, which only the end of stdin should do.
    _send: Option<Box<dyn Any + Send>>,
}

impl LocalInput {
    pub(crate) fn new(args: InputArgs, cancel: &Cancel) -> Self {
        Self(Arc::new(Shared { args, cancel: cancel.clone(), state: Mutex::default() }))
    }

    /// Returns the input for a command that this process runs, if either option was given.
    pub(crate) fn input(&self) -> Option<Input> {
        let (input, writer) = match (self.0.args.stdin, self.0.args.terminal()) {
            (true, None) => Input::pipe(),
            (true, Some(terminal)) => Input::terminal(terminal),
            (false, terminal) => Input::read_only_terminal(terminal?),
        };
        Some(input.on_start(self.starter(move |message| writer.send(message))))
    }

    /// Returns the function to call when the command starts. From then on, other threads pass the
    /// input and each new window size to `send`, until it fails.
    pub(crate) fn starter<S>(&self, send: S) -> impl FnOnce() + Send + use<S>
    where
        S: Fn(InputMessage) -> io::Result<()> + Clone + Send + 'static,
    {
        let shared = self.0.clone();
        move || shared.start(send).unwrap_or_else(|error| shared.fail(error))
    }

    /// Stops reading, and restores the terminal.
    pub(crate) fn stop(&self) {
        let mut state = self.0.lock();
        (state.is_stopped, state.raw_mode) = (true, None);
    }

    /// Stops, and fails if the input could not be read.
    pub(crate) fn finish(&self) -> Result<(), Failure> {
        self.stop();
        self.0.lock().error.take().map_or(Ok(()), |error| {
            let message =
                format!("cannot read standard input, so the command was stopped: {error}");
            Err(Failure::new("input_unreadable", message))
        })
    }
}

impl Drop for LocalInput {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fail(&self, error: io::Error) {
        self.lock().error = Some(error);
        self.cancel.cancel();
    }

    fn start(
        self: &Arc<Self>,
        send: impl Fn(InputMessage) -> io::Result<()> + Clone + Send + 'static,
    ) -> io::Result<()> {
        let mut state = self.lock();
        state._send = Some(Box::new(send.clone()));
        if state.is_stopped {
            return Ok(());
        } else if self.args.tty && self.args.stdin && io::stdin().is_terminal() {
            state.raw_mode = Some(RawMode::enter()?);
        }
        if self.args.tty {
            let (this, send, signals) =
                (self.clone(), send.clone(), Signals::new([SIGWINCH, SIGCONT])?);
            thread::Builder::new().spawn(move || this.follow_window(signals, send))?;
        }
        if self.args.stdin {
            let this = self.clone();
            thread::Builder::new().spawn(move || this.forward_stdin(send))?;
        }
        Ok(())
    }

    fn follow_window(&self, mut signals: Signals, send: impl Fn(InputMessage) -> io::Result<()>) {
        while send(InputMessage::Resize(window_size())).is_ok() {
            if signals.forever().next() == Some(SIGCONT) {
                self.lock().raw_mode.as_ref().map(RawMode::apply);
            }
        }
    }

    fn forward_stdin(&self, send: impl Fn(InputMessage) -> io::Result<()>) {
        let (stdin, mut buffer) = (io::stdin(), vec![0; 64 << 10]);
        loop {
            // Waiting here, and not in the read, leaves what is typed later to the user's shell.
            let is_ready = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None).is_ok();
            if self.lock().is_stopped {
                return;
            }
            match if is_ready { rustix::io::read(&stdin, &mut buffer) } else { Err(Errno::INTR) } {
                Ok(0) => return drop(send(InputMessage::End)),
                Ok(read) if send(InputMessage::Bytes(buffer[..read].to_vec())).is_err() => return,
                Ok(_) | Err(Errno::INTR | Errno::AGAIN) => {}
                Err(error) => return self.fail(error.into()),
            }
        }
    }
}

/// Returns the size of the first of our streams that is a terminal and knows its size.
fn window_size() -> WindowSize {
    let streams: [&dyn AsFd; 3] = [&io::stdin(), &io::stdout(), &io::stderr()];
    let sizes = streams.into_iter().filter_map(|stream| tcgetwinsize(stream).ok());
    let mut sizes = sizes.map(|size| WindowSize::new(size.ws_row, size.ws_col));
    sizes.find(|size| size.rows > 0 && size.columns > 0).unwrap_or_default()
}
