//! Sends the standard input of an attached command to the server.

use std::sync::mpsc;

use openai4s_cluster::{Cancel, Input, InputMessage};

use super::connection::CallSender;
use crate::error::Error;
use crate::limits::CHUNK_BYTES;
use crate::protocol::message::{Bytes, CallInput};
use crate::sync::spawn;

/// The input of one call, if it has one. Dropping it closes the input, which frees its writers.
pub(super) struct StdinSender(Option<Input>);

impl StdinSender {
    pub(super) fn new(input: Option<Input>) -> Result<Self, Error> {
        if input.as_ref().is_some_and(Input::is_closed) {
            return Err(Error::invalid("the input has been used or closed; create a new one"));
        }
        Ok(Self(input))
    }

    /// Tells the input that the command has started, and forwards it from now on.
    pub(super) fn start(&self, sender: &CallSender) -> Result<(), Error> {
        let Some(input) = &self.0 else { return Ok(()) };
        let ((notify, changes), sender) = (mpsc::sync_channel(1), sender.clone());
        let mut reader = input.reader(move || notify.try_send(()).unwrap_or_default());
        input.notify_start();
        spawn("remote-stdin", move || {
            while !reader.is_closed() {
                let message = match reader.next(CHUNK_BYTES) {
                    Some(InputMessage::Bytes(bytes)) => CallInput::Data(Bytes(bytes)),
                    Some(InputMessage::End) => CallInput::End,
                    Some(InputMessage::Resize(size)) => CallInput::Resize(size),
                    None if changes.recv().is_err() => return,
                    _ => continue,
                };
                if sender.send(message, &Cancel::new()).is_err() {
                    return;
                }
            }
        })
    }
}

impl Drop for StdinSender {
    fn drop(&mut self) {
        self.0.as_ref().inspect(|input| input.close());
    }
}
