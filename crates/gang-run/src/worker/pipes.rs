//! Reads the ranks' pipes, each no faster than the controller gives it credit.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, IsTerminal, Read};
use std::os::fd::AsRawFd;

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::channel::Frame;
use crate::message::{MAX_CHUNK, StreamId};

/// The most that a pipe or a terminal can hold.
pub(super) const MAX_BUFFERED: usize = 1 << 20;

#[derive(Default)]
pub(super) struct OutputPipes {
    open: BTreeMap<u32, Source>,
    /// Each stream's first credit.
    pub(super) window: u32,
}

struct Source {
    first: Cursor<Vec<u8>>,
    pipe: Option<File>,
    credit: usize,
    /// The poll reports only changes, so this stays set until a read finds nothing.
    readable: bool,
    /// Once no process is left: how much of the pipe is theirs. Whoever else holds it open, such as
    /// a server that a rank passed it to, is not waited for.
    left: Option<usize>,
}

impl OutputPipes {
    /// Adds a stream that carries `first` and then the pipe. Its id is its poll token.
    pub(super) fn add(
        &mut self,
        stream_id: StreamId,
        first: Vec<u8>,
        pipe: Option<File>,
        registry: &Registry,
    ) -> io::Result<()> {
        if let Some(pipe) = &pipe {
            rustix::io::ioctl_fionbio(pipe, true)?;
            let token = Token(stream_id.0 as usize);
            registry.register(&mut SourceFd(&pipe.as_raw_fd()), token, Interest::READABLE)?;
        }
        let (first, credit) = (Cursor::new(first), self.window as usize);
        self.open.insert(stream_id.0, Source { first, pipe, credit, readable: true, left: None });
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn wake(&mut self, token: Token) {
        if let Some(source) = self.open.get_mut(&(token.0 as u32)) {
            source.readable = true;
        }
    }

    pub(super) fn credit(&mut self, stream_id: StreamId, bytes: u32) {
        if let Some(source) = self.open.get_mut(&stream_id.0) {
            source.credit = source.credit.saturating_add(bytes as usize);
        }
    }

    /// Ends each stream after what its pipe holds now.
    pub(super) fn finish(&mut self) {
        for source in self.open.values_mut() {
            let held = match &source.pipe {
                // A terminal counts only the first few kilobytes of what it holds.
                Some(pipe) if pipe.is_terminal() => MAX_BUFFERED,
                Some(pipe) => rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize,
                None => 0,
            };
            (source.left, source.readable) = (Some(held), true);
        }
    }

    /// Passes on all that there is credit for. Returns `true` if there was output, or if some is
    /// held back for lack of credit.
    pub(super) fn forward(&mut self, mut send: impl FnMut(Frame)) -> bool {
        let mut had_output = false;
        let mut buffer = [0; MAX_CHUNK];
        self.open.retain(|&stream_id, source| {
            while source.readable && source.credit > 0 {
                match source.read(&mut buffer[..source.credit.min(MAX_CHUNK)]) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) if error.kind() == ErrorKind::WouldBlock => source.readable = false,
                    Ok(0) | Err(_) => {
                        send(Frame::output(StreamId(stream_id), &[]));
                        return false;
                    }
                    Ok(read) => {
                        source.credit -= read;
                        had_output = true;
                        send(Frame::output(StreamId(stream_id), &buffer[..read]));
                    }
                }
            }
            had_output |= source.credit == 0;
            true
        });
        had_output
    }
}

impl Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let first = self.first.read(buffer)?;
        let Some(pipe) = self.pipe.as_mut().filter(|_| first == 0) else { return Ok(first) };
        let Some(left) = &mut self.left else { return pipe.read(buffer) };
        let read = pipe.take(*left as u64).read(buffer).unwrap_or(0);
        *left -= read;
        Ok(read)
    }
}
