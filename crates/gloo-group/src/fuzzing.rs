//! The properties that the fuzz targets check of this crate's private readers.
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

use std::collections::BTreeMap;

use crate::peer_address;
use crate::ring::header::{HEADER_LEN, Header, Kind, Slot};
use crate::ring::round::{EarlyHeaders, RingPosition, Round};
use crate::store::request::StoreRequest;
use crate::store::table::Table;
use crate::wire::{DecodeError, Decoder};

/// Takes `input` as requests from three clients in turn.
pub fn store(mut input: &[u8]) {
    let mut table = Table::default();
    let mut model = BTreeMap::<&[u8], Vec<u8>>::new();
    for client in (0..3).cycle() {
        let Ok((request, len)) = StoreRequest::decode(input) else { return };
        let bytes = input.split_off(..len).unwrap();
        assert_eq!(request.encode(), bytes);
        assert_eq!(StoreRequest::decode(&bytes[..len - 1]), Err(DecodeError::Incomplete));

        let mut reply = Vec::new();
        if table.apply(client, request.clone(), &mut reply).is_err() {
            return;
        }
        let mut reply = Decoder::new(&reply);
        let value = |key: &[u8]| model.get(key).cloned().unwrap_or_default();
        let sum = |key, amount: i64| {
            let count = String::from_utf8(value(key)).unwrap().parse().unwrap_or(0_i64);
            (count + amount).to_string().into_bytes()
        };
        match request {
            StoreRequest::Get(key) => assert_eq!(reply.blob(usize::MAX).unwrap(), value(key)),
            StoreRequest::CountKeys => assert_eq!(reply.length(usize::MAX), Ok(model.len())),
            StoreRequest::Delete(key) => {
                assert_eq!(reply.length(1), Ok(model.remove(key).iter().len()))
            }
            StoreRequest::Set(key, value) => _ = model.insert(key, value.to_vec()),
            StoreRequest::MultiSet(pairs) => {
                model.extend(pairs.iter().map(|&(k, v)| (k, v.to_vec())))
            }
            StoreRequest::Append(key, more) => model.entry(key).or_default().extend(more),
            StoreRequest::Add(key, amount) => _ = model.insert(key, sum(key, amount)),
            StoreRequest::Barrier(key, _) => _ = model.insert(key, sum(key, 1)),
            StoreRequest::CompareSet { key, expected, desired } if value(key) == expected => {
                model.insert(key, desired.to_vec());
            }
            StoreRequest::Wait(keys) if keys.iter().all(|key| model.contains_key(key)) => {
                assert_eq!(table.woken, [client]);
            }
            _ => {}
        }
        table.woken.clear();
    }
}

/// Takes `input` as a rank's address entry, and as what rank 0's left neighbour sends it.
pub fn message(input: &[u8]) {
    if let Ok(read) = peer_address::decode(input) {
        let written = peer_address::encode(b"host", read.address, read.tokens.len());
        let again = peer_address::decode(&written).unwrap();
        assert_eq!((again.address, again.tokens.len()), (read.address, read.tokens.len()));
    }
    for world_size in [2, 3] {
        let whole = gather(world_size, input, input.len().max(1));
        assert_eq!(gather(world_size, input, 7), whole);
        if let Ok(Some(gathered)) = whole {
            // Blocks come from the left, so the last rank's is first.
            let received = Vec::from_iter(gathered[BLOCK_LEN..].rchunks(BLOCK_LEN)).concat();
            assert_eq!((&gathered[..BLOCK_LEN], received), (&[0; BLOCK_LEN][..], data_in(input)));
        }
    }
}

const BLOCK_LEN: usize = 5;

/// What was gathered, if all of it came, when `input` arrives in pieces.
fn gather(world_size: usize, input: &[u8], piece: usize) -> Result<Option<Vec<u8>>, &'static str> {
    let position = RingPosition { rank: 0, world_size, tag: 0 };
    let mut gathered = vec![0; BLOCK_LEN * world_size];
    let mut round = Round::new(position, &mut gathered);
    let (mut read_buffer, mut early) = (Vec::new(), EarlyHeaders::new());
    for piece in input.chunks(piece) {
        read_buffer.extend_from_slice(piece);
        read_buffer = round
            .receive(position.left(), &read_buffer, &mut early)
            .map_err(|e| e.code())?
            .to_vec();
        assert!(read_buffer.len() < HEADER_LEN);
        round.send(&mut Vec::new());
    }
    Ok((!round.needs(position.left())).then_some(gathered))
}

/// A second reader of an accepted stream, which only strips the headers.
fn data_in(mut input: &[u8]) -> Vec<u8> {
    let mut data = Vec::new();
    while let Some((bytes, rest)) = input.split_first_chunk() {
        let header = Header::decode(bytes).unwrap();
        let mut written = Vec::new();
        header.encode(&mut written);
        assert_eq!(Header::decode(written.first_chunk().unwrap()), Some(header));
        input = rest;
        if header.kind == Kind::Data {
            assert_eq!(header.slot, Slot::all_gather(0));
            data.extend(input.split_off(..header.length as usize).unwrap());
        }
    }
    data
}
