//! Gives an [`Input`] to a command that is not part of a gang.

use std::ffi::{OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use crate::input::{Input, InputReader};
use crate::program::{RELAY, WORKER};
use crate::relay_protocol::{GreetingFilter, MAX_PAYLOAD, encode};
use crate::terminal::Terminal;

/// Carries an [`Input`] to one command through any launcher that forwards standard input and
/// output, such as `srun --unbuffered`.
///
/// The launcher starts the worker program with [`args`](Self::args). That program starts the
/// command, on a pseudo-terminal if the input has one, and exits with the command's code. It ends
/// the command if its own stdin is closed, so a caller that is killed leaves no shell behind.
/// Dropping the relay [closes](Input::close) the input.
///
/// ```standalone_crate
/// use gang_run::{Input, Relay, Terminal, WindowSize};
/// use std::process::{Command, ExitCode};
///
/// fn main() -> std::io::Result<ExitCode> {
///     if let Some(code) = gang_run::worker_entry() {
///         return Ok(code);
///     }
///     let (input, _writer) = Input::terminal(Terminal::new(WindowSize::new(30, 100)));
///     let (mut relay, stdin) = Relay::start(input)?;
///     let mut worker = Command::new(std::env::current_exe()?);
///     let output = worker.args(relay.args(["stty", "size"])).stdin(stdin).output()?;
///     assert_eq!(relay.filter_stdout(&output.stdout), b"30 100\r\n");
///     Ok(ExitCode::SUCCESS)
/// }
/// ```
#[derive(Debug)]
pub struct Relay {
    input: Input,
    terminal: Option<Terminal>,
    greeting: GreetingFilter,
}

impl Relay {
    /// Starts a thread that reads `input`, and returns the pipe that must be the launcher's stdin.
    ///
    /// # Errors
    /// Fails if the system cannot create a pipe or a thread.
    pub fn start(input: Input) -> io::Result<(Self, PipeReader)> {
        let (stdin, frames) = io::pipe()?;
        let (notify, changes) = mpsc::sync_channel(1);
        let reader = input.reader(move || notify.try_send(()).unwrap_or_default());
        let terminal = reader.terminal.clone();
        thread::Builder::new()
            .name("relay-input".into())
            .spawn(move || forward(reader, &changes, frames))?;
        Ok((Self { input, terminal, greeting: GreetingFilter::default() }, stdin))
    }

    /// Returns the arguments that make a worker program run `command` for this relay. The program
    /// must call [`worker_entry`](crate::worker_entry).
    pub fn args(&self, command: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
        let terminal = serde_json::json!(self.terminal).to_string();
        let command = command.into_iter().map(|word| word.as_ref().to_owned());
        [WORKER, RELAY, &terminal].map(OsString::from).into_iter().chain(command).collect()
    }

    /// Takes the next piece of the launcher's stdout, and returns the bytes to pass on.
    pub fn filter_stdout(&mut self, piece: &[u8]) -> Vec<u8> {
        let bytes = self.greeting.strip(piece);
        if self.has_started() {
            self.input.notify_start();
        }
        bytes
    }

    /// Returns `true` once the worker program has answered. If the launcher exits before that, the
    /// command did not run, and the exit code is not the command's.
    #[must_use]
    pub fn has_started(&self) -> bool {
        self.greeting.was_seen
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.input.close();
    }
}

fn forward(mut reader: InputReader, changes: &Receiver<()>, mut to: PipeWriter) -> io::Result<()> {
    while !reader.is_closed() {
        match reader.next(MAX_PAYLOAD) {
            Some(message) => to.write_all(&encode(&message))?,
            None => changes.recv().map_err(io::Error::other)?,
        }
    }
    Ok(())
}
