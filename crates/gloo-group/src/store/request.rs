//! The store's requests: a byte that says which, and its arguments.

use crate::wire::{DecodeError, Decoder, put_blob, put_length};

const MAGIC: u32 = 0x3C85_F7CE;
const MAX_KEY_LEN: usize = 8 << 10;
const MAX_KEYS: usize = 128 << 10;
pub(crate) const MAX_VALUE_LEN: usize = 8 << 20;
/// The longest request or reply.
pub(crate) const MAX_MESSAGE_LEN: usize = 32 << 20;

type Key<'a> = &'a [u8];
type Value<'a> = &'a [u8];

/// In the order of their first bytes, from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StoreRequest<'a> {
    Validate,
    Set(Key<'a>, Value<'a>),
    CompareSet { key: Key<'a>, expected: Value<'a>, desired: Value<'a> },
    Get(Key<'a>),
    Add(Key<'a>, i64),
    Check(Vec<Key<'a>>),
    Wait(Vec<Key<'a>>),
    CountKeys,
    Delete(Key<'a>),
    Append(Key<'a>, Value<'a>),
    MultiGet(Vec<Key<'a>>),
    MultiSet(Vec<(Key<'a>, Value<'a>)>),
    CancelWait,
    Ping([u8; 4]),
    QueuePush(Key<'a>, Value<'a>),
    QueuePop(Key<'a>),
    QueueLen(Key<'a>),
    ListKeys,
    Barrier(Key<'a>, i64),
}

impl<'a> StoreRequest<'a> {
    /// Reads the first request, and returns it with its length.
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<(Self, usize), DecodeError> {
        let allowed = &bytes[..bytes.len().min(MAX_MESSAGE_LEN)];
        let mut reader = Decoder::new(allowed);
        match Self::read(&mut reader) {
            Ok(request) => Ok((request, allowed.len() - reader.rest().len())),
            Err(_) if allowed.len() == MAX_MESSAGE_LEN => Err(DecodeError::Invalid),
            Err(unreadable) => Err(unreadable),
        }
    }

    /// Whether these bytes could begin a `Validate`, which must be a client's first request.
    pub(crate) fn may_be_validate(bytes: &[u8]) -> bool {
        matches!(bytes, [] | [0, ..])
    }

    fn read(from: &mut Decoder<'a>) -> Result<Self, DecodeError> {
        let key = |from: &mut Decoder<'a>| from.blob(MAX_KEY_LEN);
        let value = |from: &mut Decoder<'a>| from.blob(MAX_VALUE_LEN);
        let [kind] = from.array()?;
        Ok(match kind {
            0 if from.array()? == MAGIC.to_ne_bytes() => Self::Validate,
            1 => Self::Set(key(from)?, value(from)?),
            2 => {
                Self::CompareSet { key: key(from)?, expected: value(from)?, desired: value(from)? }
            }
            3 => Self::Get(key(from)?),
            4 => Self::Add(key(from)?, from.integer()?),
            5 => Self::Check(list(from, key)?),
            6 => Self::Wait(list(from, key)?),
            7 => Self::CountKeys,
            8 => Self::Delete(key(from)?),
            9 => Self::Append(key(from)?, value(from)?),
            10 => Self::MultiGet(list(from, key)?),
            11 => Self::MultiSet(list(from, |from| Ok((key(from)?, value(from)?)))?),
            12 => Self::CancelWait,
            13 => Self::Ping(from.array()?),
            14 => Self::QueuePush(key(from)?, value(from)?),
            15 => Self::QueuePop(key(from)?),
            16 => Self::QueueLen(key(from)?),
            17 => Self::ListKeys,
            18 => Self::Barrier(key(from)?, from.integer()?),
            _ => return Err(DecodeError::Invalid),
        })
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let message = |kind: u8, count: Option<usize>, blobs: &[&[u8]], tail: &[u8]| {
            let mut out = vec![kind];
            count.into_iter().for_each(|count| put_length(&mut out, count));
            blobs.iter().for_each(|blob| put_blob(&mut out, blob));
            out.extend_from_slice(tail);
            out
        };
        match self {
            Self::Validate => message(0, None, &[], &MAGIC.to_ne_bytes()),
            Self::Set(key, value) => message(1, None, &[key, value], &[]),
            Self::CompareSet { key, expected, desired } => {
                message(2, None, &[key, expected, desired], &[])
            }
            Self::Get(key) => message(3, None, &[key], &[]),
            Self::Add(key, amount) => message(4, None, &[key], &amount.to_ne_bytes()),
            Self::Check(keys) => message(5, Some(keys.len()), keys, &[]),
            Self::Wait(keys) => message(6, Some(keys.len()), keys, &[]),
            Self::CountKeys => vec![7],
            Self::Delete(key) => message(8, None, &[key], &[]),
            Self::Append(key, value) => message(9, None, &[key, value], &[]),
            Self::MultiGet(keys) => message(10, Some(keys.len()), keys, &[]),
            Self::MultiSet(pairs) => {
                let blobs = Vec::from_iter(pairs.iter().flat_map(|&(key, value)| [key, value]));
                message(11, Some(pairs.len()), &blobs, &[])
            }
            Self::CancelWait => vec![12],
            Self::Ping(nonce) => message(13, None, &[], nonce),
            Self::QueuePush(key, value) => message(14, None, &[key, value], &[]),
            Self::QueuePop(key) => message(15, None, &[key], &[]),
            Self::QueueLen(key) => message(16, None, &[key], &[]),
            Self::ListKeys => vec![17],
            Self::Barrier(key, count) => message(18, None, &[key], &count.to_ne_bytes()),
        }
    }
}

/// The list grows with the items that have arrived, not with the count that is claimed.
fn list<'a, T>(
    from: &mut Decoder<'a>,
    item: impl Fn(&mut Decoder<'a>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    (0..from.length(MAX_KEYS)?).map(|_| item(from)).collect()
}
