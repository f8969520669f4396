//! The encoding that the store and Gloo share: native-endian words, and blobs led by their length.

/// Why a message could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DecodeError {
    /// More bytes may complete it.
    Incomplete,
    /// No more bytes can.
    Invalid,
}

/// Reads from the front of a slice. It only borrows, so no length makes it allocate.
pub(crate) struct Decoder<'a>(&'a [u8]);

impl<'a> Decoder<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn array<const LEN: usize>(&mut self) -> Result<[u8; LEN], DecodeError> {
        let (array, rest) = self.0.split_first_chunk().ok_or(DecodeError::Incomplete)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(crate) fn integer(&mut self) -> Result<i64, DecodeError> {
        self.array().map(i64::from_ne_bytes)
    }

    pub(crate) fn length(&mut self, limit: usize) -> Result<usize, DecodeError> {
        let length = usize::try_from(u64::from_ne_bytes(self.array()?));
        length.ok().filter(|&length| length <= limit).ok_or(DecodeError::Invalid)
    }

    pub(crate) fn blob(&mut self, limit: usize) -> Result<&'a [u8], DecodeError> {
        let length = self.length(limit)?;
        let (blob, rest) = self.0.split_at_checked(length).ok_or(DecodeError::Incomplete)?;
        self.0 = rest;
        Ok(blob)
    }
}

pub(crate) fn put_length(out: &mut Vec<u8>, length: usize) {
    out.extend((length as u64).to_ne_bytes());
}

pub(crate) fn put_blob(out: &mut Vec<u8>, blob: &[u8]) {
    put_length(out, blob.len());
    out.extend_from_slice(blob);
}
