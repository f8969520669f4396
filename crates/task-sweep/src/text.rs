//! Unix text in JSON: a string if it is UTF-8, and a list of bytes if not.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "text, or a list of bytes")]
pub(crate) enum UnixText {
    Utf8(String),
    Bytes(Vec<u8>),
}

impl UnixText {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::Bytes(bytes.into()), |it| Self::Utf8(it.into()))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Utf8(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}
