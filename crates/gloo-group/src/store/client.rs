//! The few requests that a rank needs in order to join.

use std::io::{self, ErrorKind};

use mio::net::TcpStream;

use super::request::Request;
use crate::card::MAX_CARD_LEN;
use crate::net::Patience;
use crate::wire::Reader;

pub(crate) struct Client<'a> {
    stream: TcpStream,
    patience: Patience<'a>,
}

impl<'a> Client<'a> {
    pub(crate) fn new(stream: TcpStream, patience: Patience<'a>) -> Self {
        Self { stream, patience }
    }

    /// This must be the first request.
    pub(crate) fn validate(&self) -> io::Result<()> {
        self.send(&Request::Validate)
    }

    pub(crate) fn set(&self, key: &str, card: &[u8]) -> io::Result<()> {
        self.send(&Request::Set(key.as_bytes(), card))
    }

    /// Sets a key unless it is set, and says whether it did.
    pub(crate) fn claim(&self, key: &str, card: &[u8]) -> io::Result<bool> {
        self.send(&Request::CompareSet { key: key.as_bytes(), expected: &[], desired: card })?;
        Ok(self.read_card()? == card)
    }

    pub(crate) fn increment(&self, key: &str) -> io::Result<()> {
        self.send(&Request::Add(key.as_bytes(), 1))?;
        self.read::<8>().map(drop)
    }

    pub(crate) fn contains(&self, key: &str) -> io::Result<bool> {
        self.send(&Request::Check(vec![key.as_bytes()]))?;
        match self.read()? {
            [0] => Ok(true),
            [1] => Ok(false),
            _ => Err(malformed()),
        }
    }

    pub(crate) fn get(&self, key: &str) -> io::Result<Vec<u8>> {
        self.send(&Request::Get(key.as_bytes()))?;
        self.read_card()
    }

    fn send(&self, request: &Request<'_>) -> io::Result<()> {
        self.patience.write_all(&self.stream, &request.encode())
    }

    fn read<const LEN: usize>(&self) -> io::Result<[u8; LEN]> {
        let mut bytes = [0; LEN];
        self.patience.read_exact(&self.stream, &mut bytes).map(|()| bytes)
    }

    fn read_card(&self) -> io::Result<Vec<u8>> {
        let len = Reader::new(&self.read::<8>()?).length(MAX_CARD_LEN).map_err(|_| malformed())?;
        let mut card = vec![0; len];
        self.patience.read_exact(&self.stream, &mut card).map(|()| card)
    }
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the reply is not that of a PyTorch store")
}
