//! Puts the user's terminal into raw mode, and restores it however this process ends.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Command, ExitCode, Stdio};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

/// The argument that makes this program the process which restores the terminal.
const RESTORER: &str = "__openai4s-restore-terminal";

/// While it exists, the terminal on stdin passes every key on, Ctrl-C included, and echoes none.
#[derive(Debug)]
pub(crate) struct RawMode {
    saved: Termios,
    /// Restores the terminal if this process is killed.
    restorer: Child,
}

impl RawMode {
    pub(crate) fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut restorer = Command::new("/proc/self/exe")
            .arg(RESTORER)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(io::stdin().as_fd().try_clone_to_owned()?)
            .spawn()?;
        let ready = restorer.stdout.take().map(|mut pipe| pipe.read_exact(&mut [0]));
        let this = Self { saved, restorer };
        ready.transpose().and_then(|_| this.apply()).map(|()| this)
    }

    /// Sets raw mode again, which a shell undoes when it sees its job stop.
    pub(crate) fn apply(&self) -> io::Result<()> {
        Ok(tcsetattr(io::stdin(), OptionalActions::Now, &raw(&self.saved))?)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // A terminal that has been closed has no settings left to restore.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.saved);
        let _ = self.restorer.kill().and_then(|()| self.restorer.wait());
    }
}

fn raw(settings: &Termios) -> Termios {
    let mut raw = settings.clone();
    raw.make_raw();
    raw
}

/// Runs this process as a [`RawMode`]'s restorer if it was started as one.
pub(crate) fn restorer_entry() -> Option<ExitCode> {
    let is_restorer = std::env::args_os().nth(1)? == RESTORER;
    is_restorer.then(|| restore_after_parent().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// The terminal is our stderr, and our stdin ends when the parent dies.
fn restore_after_parent() -> io::Result<()> {
    // Outside the terminal's session, neither job control nor a signal to the job reaches us.
    rustix::process::setsid()?;
    let saved = tcgetattr(io::stderr())?;
    io::stdout().write_all(b"\n")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let modes = |it: Termios| (it.input_modes, it.output_modes, it.local_modes);
    // The user's shell may have been quicker, and has then chosen settings of its own.
    if modes(tcgetattr(io::stderr())?) == modes(raw(&saved)) {
        tcsetattr(io::stderr(), OptionalActions::Now, &saved)?;
    }
    Ok(())
}
