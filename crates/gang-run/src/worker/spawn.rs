//! Starts a user's command, on pipes or on a pseudo-terminal.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::io::Errno;

use super::stdin::Stdin;
use crate::program::{ON_TERMINAL, WORKER, own_program};

pub(super) struct Spawned {
    pub(super) child: Child,
    /// Its stdout and its stderr. A terminal is the first, and has both.
    pub(super) outputs: [Option<File>; 2],
}

/// Starts `words`, which must not be empty, in a process group of its own. `configure` sets its
/// directory and its variables.
pub(super) fn spawn(
    words: &[OsString],
    stdin: &Stdin,
    configure: impl Fn(&mut Command),
) -> io::Result<Spawned> {
    let pipe = match stdin {
        Stdin::Empty => None,
        Stdin::Pipe(pipe) => Some(pipe),
        Stdin::Terminal(terminal) => {
            // Only the child can take a controlling terminal, and code that runs between fork and
            // exec is unsafe. So this program is started first, and then becomes the command.
            let mut command = Command::new(own_program());
            configure(command.args([WORKER, ON_TERMINAL]).args(words));
            let slave = || terminal.slave.try_clone();
            command.stdin(slave()?).stdout(slave()?).stderr(slave()?);
            let outputs = [Some(terminal.master.try_clone()?), None];
            return Ok(Spawned { child: command.spawn()?, outputs });
        }
    };
    let mut child = with_shell_fallback(words, |command| {
        configure(command);
        let stdin = pipe.map_or(Ok(Stdio::null()), |pipe| pipe.try_clone().map(Stdio::from))?;
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        // So that a script's `kill 0` reaches neither the worker nor another rank.
        command.process_group(0).spawn()
    })?;
    let outputs = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    Ok(Spawned { child, outputs: outputs.map(|pipe| pipe.map(File::from)) })
}

/// Makes stdin the controlling terminal of a new session, and executes `words`. If that fails, it
/// returns the code to exit with.
pub(super) fn exec_on_terminal(words: &[OsString]) -> io::Result<u8> {
    rustix::process::setsid()?;
    rustix::process::ioctl_tiocsctty(io::stdin())?;
    let Err(error) =
        with_shell_fallback(words, |command| Err::<std::convert::Infallible, _>(command.exec()));
    let (code, message) = describe_failure(words, &error);
    io::stderr().write_all(message.as_bytes()).map(|()| code)
}

/// Returns the exit code that a shell gives a command that it cannot start, and a line for stderr.
pub(super) fn describe_failure(words: &[OsString], error: &io::Error) -> (u8, String) {
    let (code, remedy) = match error.kind() {
        ErrorKind::NotFound => (127, "check its name, and that PATH finds it on this node"),
        _ => (126, "check that it is a program that you may run"),
    };
    (code, format!("cannot run {:?}: {error}; {remedy}\n", words[0]))
}

fn with_shell_fallback<T>(
    words: &[OsString],
    start: impl Fn(&mut Command) -> io::Result<T>,
) -> io::Result<T> {
    start(Command::new(&words[0]).args(&words[1..])).or_else(|error| {
        if Errno::from_io_error(&error) != Some(Errno::NOEXEC) {
            return Err(error);
        }
        // A script without `#!`, which every shell and `execvp` would run.
        start(Command::new("/bin/sh").arg("--").args(words))
    })
}
