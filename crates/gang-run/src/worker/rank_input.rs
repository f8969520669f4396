//! Passes the controller's input on to rank 0, on a thread that may block on it.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::{io, thread};

use super::message::DriverMessage;
use super::pty::PseudoTerminal;
use super::stdin::{Stdin, StdinWriter};
use crate::input::InputMessage;
use crate::mailbox::Mailbox;
use crate::message::FromWorker;
use crate::terminal::Terminal;

pub(super) struct RankInput {
    /// The controller's credit bounds what waits here.
    messages: Sender<InputMessage>,
    terminal: Option<Arc<PseudoTerminal>>,
    /// The rank's end, until the rank is started.
    pub(super) stdin: Stdin,
}

impl RankInput {
    pub(super) fn open(
        terminal: Option<Terminal>,
        driver: Mailbox<DriverMessage>,
    ) -> io::Result<Self> {
        let (mut writer, stdin) = StdinWriter::open(terminal)?;
        let (messages, queue) = mpsc::channel();
        let terminal = writer.terminal.clone();
        thread::Builder::new().name("input".into()).spawn(move || {
            for message in queue {
                // A rank that has closed its stdin earns no credit, so the controller stops sending.
                if let (Ok(()), InputMessage::Bytes(bytes)) = (writer.deliver(&message), &message) {
                    let bytes = bytes.len() as u32;
                    driver.post(DriverMessage::Report(FromWorker::InputCredit { bytes }));
                }
            }
        })?;
        Ok(Self { messages, terminal, stdin })
    }

    pub(super) fn send(&self, message: InputMessage) {
        match (&message, &self.terminal) {
            // It must not wait behind bytes that the rank is not reading.
            (InputMessage::Resize(size), Some(terminal)) => drop(terminal.resize(*size)),
            _ => drop(self.messages.send(message)),
        }
    }
}
