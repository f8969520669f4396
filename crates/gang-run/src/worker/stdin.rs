//! The two ends of a command's standard input on the node.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};

use super::pty::PseudoTerminal;
use crate::input::InputMessage;
use crate::terminal::Terminal;

/// What a command reads.
#[derive(Default)]
pub(super) enum Stdin {
    #[default]
    Empty,
    Pipe(PipeReader),
    Terminal(Arc<PseudoTerminal>),
}

impl Stdin {
    /// Returns the variable `TERM`, if this is a terminal whose type is known.
    pub(super) fn term_variable(&self) -> Option<(OsString, OsString)> {
        let Self::Terminal(terminal) = self else { return None };
        Some(("TERM".into(), terminal.term.as_ref()?.into()))
    }
}

/// Writes to a command's [`Stdin`].
pub(super) struct StdinWriter {
    /// It is `None` after the end of the input.
    file: Option<File>,
    pub(super) terminal: Option<Arc<PseudoTerminal>>,
}

impl StdinWriter {
    /// Creates a pseudo-terminal, or a pipe if `terminal` is `None`.
    pub(super) fn open(terminal: Option<Terminal>) -> io::Result<(Self, Stdin)> {
        let Some(terminal) = terminal else {
            let (reader, writer) = io::pipe()?;
            let file = Some(OwnedFd::from(writer).into());
            return Ok((Self { file, terminal: None }, Stdin::Pipe(reader)));
        };
        let terminal = Arc::new(PseudoTerminal::open(terminal)?);
        let file = Some(terminal.master.try_clone()?);
        Ok((Self { file, terminal: Some(terminal.clone()) }, Stdin::Terminal(terminal)))
    }

    /// Blocks until the pipe or the terminal has taken the message.
    pub(super) fn deliver(&mut self, message: &InputMessage) -> io::Result<()> {
        match (message, &self.terminal) {
            (InputMessage::Bytes(bytes), _) => self.write_all(bytes),
            (InputMessage::Resize(size), Some(terminal)) => terminal.resize(*size),
            (InputMessage::Resize(_), None) => Ok(()),
            (InputMessage::End, terminal) => {
                let Some((_, terminal)) = self.file.take().zip(terminal.as_ref()) else {
                    return Ok(());
                };
                let terminal = Arc::downgrade(terminal);
                let repeat = move || PseudoTerminal::repeat_end_of_input(&terminal);
                thread::Builder::new().name("end-of-input".into()).spawn(repeat).map(drop)
            }
        }
    }

    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        let mut file = self.file.as_ref().ok_or(ErrorKind::BrokenPipe)?;
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
