//! The few requests that a rank needs in order to join.

use std::io::{self, ErrorKind};

use mio::net::TcpStream;

use super::request::StoreRequest;
use crate::net::Deadline;
use crate::peer_address::MAX_PEER_ADDRESS_LEN;
use crate::wire::Decoder;

pub(crate) struct Client<'a> {
    stream: TcpStream,
    deadline: Deadline<'a>,
}

impl<'a> Client<'a> {
    pub(crate) fn new(stream: TcpStream, deadline: Deadline<'a>) -> Self {
        Self { stream, deadline }
    }

    /// This must be the first request.
    pub(crate) fn validate(&self) -> io::Result<()> {
        self.send(&StoreRequest::Validate)
    }

    pub(crate) fn set(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.send(&StoreRequest::Set(key.as_bytes(), value))
    }

    /// Sets a key unless it is set, and says whether it did.
    pub(crate) fn claim(&self, key: &str, value: &[u8]) -> io::Result<bool> {
        self.send(&StoreRequest::CompareSet {
            key: key.as_bytes(),
            expected: &[],
            desired: value,
        })?;
        Ok(self.read_value()? == value)
    }

    pub(crate) fn increment(&self, key: &str) -> io::Result<()> {
        self.send(&StoreRequest::Add(key.as_bytes(), 1))?;
        self.read::<8>().map(drop)
    }

    pub(crate) fn contains(&self, key: &str) -> io::Result<bool> {
        self.send(&StoreRequest::Check(vec![key.as_bytes()]))?;
        match self.read()? {
            [0] => Ok(true),
            [1] => Ok(false),
            _ => Err(malformed()),
        }
    }

    pub(crate) fn get(&self, key: &str) -> io::Result<Vec<u8>> {
        self.send(&StoreRequest::Get(key.as_bytes()))?;
        self.read_value()
    }

    fn send(&self, request: &StoreRequest<'_>) -> io::Result<()> {
        self.deadline.write_all(&self.stream, &request.encode())
    }

    fn read<const LEN: usize>(&self) -> io::Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.deadline.read_exact(&self.stream, &mut bytes).map(|()| bytes)
    }

    fn read_value(&self) -> io::Result<Vec<u8>> {
        let len = Decoder::new(&self.read::<8>()?)
            .length(MAX_PEER_ADDRESS_LEN)
            .map_err(|_| malformed())?;
        let mut value = vec![0; len];
        self.deadline.read_exact(&self.stream, &mut value).map(|()| value)
    }
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the reply is not that of a PyTorch store")
}
