//! Feeds an attached command with the standard input that its client sends.

use openai4s_cluster::{Input, InputMessage};

use super::call::ServerCall;
use crate::error::Error;
use crate::protocol::message::{CallInput, Item};
use crate::protocol::method::StdinKind;
use crate::sync::spawn;

/// Returns an input that tells the client when the command starts, and gets the rest of the call's
/// input. Any upload must have been read before.
pub(super) fn receive(kind: StdinKind, call: &ServerCall) -> Result<Input, Error> {
    let (input, writer) = match kind {
        StdinKind::Pipe => Input::pipe(),
        StdinKind::Terminal(terminal) => Input::terminal(terminal),
        StdinKind::ReadOnlyTerminal(terminal) => Input::read_only_terminal(terminal),
    };
    let (fed, source) = (input.clone(), call.clone());
    spawn("remote-stdin", move || {
        while let Some(message) = source.next_input() {
            // A command that has ended needs no more input.
            let _ = writer.send(match message {
                CallInput::Data(bytes) => InputMessage::Bytes(bytes.0),
                CallInput::End => InputMessage::End,
                CallInput::Resize(size) => InputMessage::Resize(size),
            });
        }
        // Dropping the writer first would pass off an input that was cut short as a whole one.
        fed.close();
    })?;
    let call = call.clone();
    Ok(input.on_start(move || drop(call.send_now(Item::Started))))
}
