//! Sends rank 0's input to its node, no faster than the node gives it credit.

use super::message::DriverMessage;
use crate::channel::Frame;
use crate::input::{Input, InputMessage, InputReader};
use crate::mailbox::Mailbox;
use crate::message::{MAX_CHUNK, StreamId, ToWorker};

/// How much input the node may hold before rank 0 has read it.
const WINDOW: usize = 512 << 10;

pub(super) struct InputSender {
    reader: InputReader,
    credit: usize,
}

impl InputSender {
    /// Returns the sender for one start of the ranks, and the frame that must come before that start.
    pub(super) fn open(input: &Input, driver: Mailbox<DriverMessage>) -> (Self, Frame) {
        let reader = input.reader(move || driver.wake());
        let open = Frame::control(&ToWorker::OpenInput { terminal: reader.terminal.clone() });
        (Self { reader, credit: WINDOW }, open)
    }

    pub(super) fn add_credit(&mut self, bytes: u32) {
        self.credit = WINDOW.min(self.credit.saturating_add(bytes as usize));
    }

    pub(super) fn next_frame(&mut self) -> Option<Frame> {
        Some(match self.reader.next(self.credit.min(MAX_CHUNK))? {
            InputMessage::Bytes(bytes) => {
                self.credit -= bytes.len();
                Frame::output(StreamId::INPUT, &bytes)
            }
            InputMessage::End => Frame::output(StreamId::INPUT, &[]),
            InputMessage::Resize(size) => Frame::control(&ToWorker::Resize(size)),
        })
    }
}
