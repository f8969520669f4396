//! Entry points for the fuzz targets.

use std::path::Path;

use crate::protocol::exact;
use crate::protocol::lines::{LineBuffer, decode, decode_amid_noise, encode};
use crate::protocol::message::{Item, ToClient, ToServer, from_value};
use crate::protocol::method::Method;

/// Reads a stream that arrives in pieces of `step` bytes, as a server and as a client would. Returns
/// each message that was understood, written again.
pub fn rewrite_messages(bytes: &[u8], step: usize) -> Vec<Vec<u8>> {
    let (mut buffer, mut messages) = (LineBuffer::default(), Vec::new());
    for piece in bytes.chunks(step) {
        buffer.push(piece);
        while let Ok(Some(line)) = buffer.next_line() {
            if let Ok(message) = decode::<ToServer>(&line) {
                messages.extend(encode(&message));
                if let ToServer::Call { call, .. } = message
                    && let Ok(Method::Submit { request }) = from_value(call)
                {
                    drop(openai4s_cluster::Request::from(*request.options));
                }
            }
            if let Ok(Some(message)) = decode_amid_noise::<ToClient>(&line) {
                messages.extend(encode(&message));
                match message {
                    ToClient::Item { item: Item::Event(event), .. } => {
                        drop(from_value(event).map(|event| exact::event(&event)));
                    }
                    ToClient::Result { result, .. } => {
                        drop(from_value(result.clone()).map(|status| exact::status(&status)));
                        drop(from_value(result).map(|details| exact::details(&details)));
                    }
                    _ => {}
                }
            }
        }
    }
    messages
}

/// Unpacks an uploaded archive into the empty folder `root`, and returns whether it was accepted.
pub fn unpack(archive: &[u8], root: &Path) -> bool {
    crate::upload::unpack::unpack(archive, root).is_ok()
}
