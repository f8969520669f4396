//! The lines that a client and a server exchange.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use openai4s_cluster::portable::OsText;
use openai4s_cluster::{LogQuery, Stream, WindowSize};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::error::{Error, ErrorReport};

/// The client's number for one call on one connection.
pub(crate) type CallId = u64;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ToServer {
    Hello {
        protocol: u32,
        data_dir: Option<OsText>,
        config: Option<OsText>,
    },
    /// `call` is read later, so that a method which the server lacks fails only that call.
    Call {
        id: CallId,
        call: Value,
    },
    Input {
        id: CallId,
        input: CallInput,
    },
    /// One item has been used, so the server may send another.
    Ack {
        id: CallId,
    },
    /// Cancels the call's token. Its remaining items and its result are still wanted.
    Stop {
        id: CallId,
    },
    /// Kills the ranks of an attached run at once.
    Kill {
        id: CallId,
    },
    /// Does to one call what the end of the connection does to all.
    Abandon {
        id: CallId,
    },
    Ping,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum ToClient {
    /// Its keys must stay the same in every version of the protocol.
    Hello {
        protocol: u32,
        version: String,
    },
    /// Answers the client's hello.
    Ready {
        config_error: Option<ErrorReport>,
    },
    /// The server is ending the connection.
    Fatal {
        error: ErrorReport,
    },
    Item {
        id: CallId,
        item: Item,
    },
    /// One input has been used, so the client may send another.
    Ack {
        id: CallId,
    },
    Result {
        id: CallId,
        result: Value,
    },
    Error {
        id: CallId,
        error: ErrorReport,
    },
    Ping,
}

/// What a call sends before its result.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Stdout(Bytes),
    Stderr(Bytes),
    Event(Value),
    /// The next part of a list.
    Rows(Vec<Value>),
    /// A query for the same log that starts at the same place, however much the log grows.
    Query(LogQuery),
    /// A command that has a standard input has started.
    Started,
}

impl Item {
    pub(crate) fn output(stream: Stream, bytes: &[u8]) -> Self {
        match stream {
            Stream::Stdout => Self::Stdout(Bytes(bytes.to_vec())),
            Stream::Stderr => Self::Stderr(Bytes(bytes.to_vec())),
        }
    }
}

/// What a client sends after its call: streams of bytes, one after another.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallInput {
    Data(Bytes),
    /// The stream is complete. Without this, the end of the connection is an error.
    End,
    Resize(WindowSize),
}

/// A row of a list in which each entry can fail by itself.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Row<T> {
    Ok(T),
    Error(ErrorReport),
}

impl<T> Row<T> {
    pub(crate) fn new(result: Result<T, impl Into<Error>>) -> Self {
        result.map_or_else(|error| Self::Error(error.into().into()), Self::Ok)
    }

    pub(crate) fn into_result(self) -> Result<T, Error> {
        match self {
            Self::Ok(value) => Ok(value),
            Self::Error(report) => Err(report.into()),
        }
    }
}

/// Bytes, which are written in Base64.
#[derive(Debug)]
pub(crate) struct Bytes(pub(crate) Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        STANDARD.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}

pub(crate) fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, Error> {
    serde_json::from_value(value).map_err(Error::protocol)
}

pub(crate) fn to_value(value: impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(value).map_err(Error::protocol)
}
