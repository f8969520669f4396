//! The readers of outside bytes, without sockets or files, for the fuzz targets.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::{StreamState, WINDOW};
use crate::store::position::Position;
use crate::store::shared_folder::ServiceAddress;
use crate::store::state_folder::{SessionRecord, StoredIdentity};
use crate::store::{decode, encode};

/// Gives one connection's bytes to a worker's end and to a service's, whole and in small pieces.
pub fn frames(input: &[u8]) {
    let worker = || {
        let mut worker = StreamState::default();
        worker.write(b"what the worker wrote before");
        worker
    };
    for new in [worker, || StreamState::adopting(0)] {
        assert_eq!(receive(new(), input, 1), receive(new(), input, 7));
    }
}

/// Returns what was read, or `None` after a violation.
fn receive(mut stream: StreamState, input: &[u8], piece: usize) -> Option<(Vec<u8>, bool)> {
    // The answer to a RESUME frame must be sent before any more is received.
    let (first, rest) = input.split_at(input.len().min(43));
    while stream.next_frame(|| 0).is_some() {}
    for bytes in first.chunks(piece).chain(rest.chunks(piece)) {
        stream.receive(bytes).ok()?;
        while stream.next_frame(|| 0).is_some() {}
        assert!(stream.unread() <= WINDOW.min(input.len()));
    }
    let mut bytes = vec![0; stream.unread()];
    assert_eq!(stream.read(&mut bytes), bytes.len());
    assert!(stream.write(&bytes) <= bytes.len());
    while stream.next_frame(|| 0).is_some() {}
    Some((bytes, stream.has_end()))
}

/// Reads the bytes as each of a server's files. Whatever is accepted survives being written again.
pub fn files(input: &[u8]) {
    fn round_trip<T: Serialize + DeserializeOwned>(input: &[u8]) {
        let rewrite = |bytes: &[u8]| encode(&decode::<T>(bytes).ok()?).ok();
        if let Some(once) = rewrite(input) {
            assert_eq!(rewrite(&once), Some(once));
        }
    }
    round_trip::<ServiceAddress>(input);
    round_trip::<SessionRecord>(input);
    round_trip::<StoredIdentity>(input);
    assert!(Position::decode(input, 0).is_none_or(|position| position.encode(0) == input));
}
