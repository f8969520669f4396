//! What the store holds, and how it answers. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::request::{MAX_MESSAGE_LEN, MAX_VALUE_LEN, StoreRequest};
use crate::wire::{put_blob, put_length};

/// The address entries of 4,096 ranks take 129 MiB.
const MAX_STORED: usize = 512 << 20;
/// Charged for each entry, so that empty ones are limited too.
const OVERHEAD: usize = 128;

const READY: u8 = 0;
const NOT_READY: u8 = 1;
pub(crate) const STOP_WAITING: u8 = 0;
const WAIT_CANCELLED: u8 = 1;

pub(crate) type ClientId = usize;

/// The protocol has no error reply: a client whose request is refused is disconnected.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Refused;

#[derive(Default)]
pub(crate) struct Table {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    /// No queue in here is empty.
    queues: HashMap<Vec<u8>, VecDeque<Vec<u8>>>,
    stored: usize,
    waits: HashMap<ClientId, Wait>,
    /// Each waiting client, under the last of the keys that it still waits for.
    waiters: HashMap<Vec<u8>, BTreeSet<ClientId>>,
    /// Clients that are owed a [`STOP_WAITING`].
    pub(crate) woken: Vec<ClientId>,
}

struct Wait {
    keys: Vec<Vec<u8>>,
    /// For a barrier, the count that its key must reach.
    count: Option<i64>,
}

impl Table {
    pub(crate) fn apply(
        &mut self,
        client: ClientId,
        request: StoreRequest<'_>,
        reply: &mut Vec<u8>,
    ) -> Result<(), Refused> {
        match request {
            StoreRequest::Validate => {}
            StoreRequest::Ping(nonce) => reply.extend(nonce),
            StoreRequest::Set(key, value) => self.set(key, value.to_vec())?,
            StoreRequest::MultiSet(pairs) => {
                pairs.into_iter().try_for_each(|(key, value)| self.set(key, value.to_vec()))?;
            }
            StoreRequest::Append(key, more) => self.set(key, [self.get(key), more].concat())?,
            StoreRequest::CompareSet { key, expected, desired } => {
                if self.get(key) == expected {
                    self.set(key, desired.to_vec())?;
                }
                // For a key that is still absent, PyTorch answers with what was expected.
                put_blob(reply, self.values.get(key).map_or(expected, Vec::as_slice));
            }
            StoreRequest::Add(key, amount) => reply.extend(self.add(key, amount)?.to_ne_bytes()),
            StoreRequest::Delete(key) => {
                let removed = self.values.remove(key);
                self.stored -= removed.as_ref().map_or(0, |value| cost(key, value));
                put_length(reply, removed.iter().len());
            }
            StoreRequest::Get(key) => put_blob(reply, self.get(key)),
            StoreRequest::MultiGet(keys) => put_blobs(reply, keys.iter().map(|key| self.get(key)))?,
            StoreRequest::CountKeys => put_length(reply, self.values.len()),
            StoreRequest::ListKeys => {
                put_length(reply, self.values.len());
                put_blobs(reply, self.values.keys().map(Vec::as_slice))?;
            }
            StoreRequest::Check(keys) => {
                reply.push(if keys.iter().all(|key| self.has(key)) { READY } else { NOT_READY });
            }
            StoreRequest::Wait(keys) => {
                let keys = keys.into_iter().map(<[u8]>::to_vec).collect();
                self.wait(client, Wait { keys, count: None });
            }
            StoreRequest::Barrier(key, count) => {
                self.add(key, 1)?;
                self.wait(client, Wait { keys: vec![key.to_vec()], count: Some(count) });
            }
            StoreRequest::CancelWait => {
                self.forget(client);
                reply.push(WAIT_CANCELLED);
            }
            StoreRequest::QueuePush(key, value) => {
                self.charge(cost(key, value), 0)?;
                self.queues.entry(key.to_vec()).or_default().push_back(value.to_vec());
                self.wake(key);
            }
            StoreRequest::QueueLen(key) => put_length(reply, self.queue_len(key)),
            StoreRequest::QueuePop(key) => {
                put_length(reply, self.queue_len(key));
                self.pop(key).inspect(|value| put_blob(reply, value));
            }
        }
        Ok(())
    }

    /// Ends a client's wait, if it has one.
    pub(crate) fn forget(&mut self, client: ClientId) {
        self.take_wait(client);
    }

    fn take_wait(&mut self, client: ClientId) -> Option<Wait> {
        let wait = self.waits.remove(&client)?;
        let key = wait.keys.last()?;
        let waiters = self.waiters.get_mut(key)?;
        waiters.remove(&client);
        if waiters.is_empty() {
            self.waiters.remove(key);
        }
        Some(wait)
    }

    fn get(&self, key: &[u8]) -> &[u8] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    fn has(&self, key: &[u8]) -> bool {
        self.values.contains_key(key) || self.queues.contains_key(key)
    }

    /// Counters are kept as decimal text, and one that is absent is zero.
    fn counter(&self, key: &[u8]) -> Option<i64> {
        self.values.get(key).map_or(Some(0), |text| str::from_utf8(text).ok()?.parse().ok())
    }

    fn add(&mut self, key: &[u8], amount: i64) -> Result<i64, Refused> {
        let sum = self.counter(key).and_then(|count| count.checked_add(amount)).ok_or(Refused)?;
        self.set(key, sum.to_string().into_bytes()).map(|()| sum)
    }

    fn set(&mut self, key: &[u8], value: Vec<u8>) -> Result<(), Refused> {
        if value.len() > MAX_VALUE_LEN {
            return Err(Refused);
        }
        self.charge(cost(key, &value), self.values.get(key).map_or(0, |old| cost(key, old)))?;
        self.values.insert(key.to_vec(), value);
        self.wake(key);
        Ok(())
    }

    fn charge(&mut self, added: usize, freed: usize) -> Result<(), Refused> {
        let stored = self.stored + added - freed;
        if stored > MAX_STORED {
            return Err(Refused);
        }
        self.stored = stored;
        Ok(())
    }

    fn queue_len(&self, key: &[u8]) -> usize {
        self.queues.get(key).map_or(0, VecDeque::len)
    }

    fn pop(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        let queue = self.queues.get_mut(key)?;
        let value = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(key);
        }
        self.stored -= cost(key, &value);
        Some(value)
    }

    fn wait(&mut self, client: ClientId, mut wait: Wait) {
        self.forget(client);
        let met = |key: &mut Vec<u8>| match wait.count {
            Some(count) => self.counter(key) >= Some(count),
            None => self.has(key),
        };
        while wait.keys.pop_if(met).is_some() {}
        if let Some(key) = wait.keys.last() {
            self.waiters.entry(key.clone()).or_default().insert(client);
            self.waits.insert(client, wait);
        } else {
            self.woken.push(client);
        }
    }

    fn wake(&mut self, key: &[u8]) {
        // An item in a queue is for one client: a second would find the queue empty.
        let limit = if self.values.contains_key(key) { usize::MAX } else { 1 };
        let waiters = self.waiters.get(key).into_iter().flatten().take(limit);
        for client in waiters.copied().collect::<Vec<_>>() {
            if let Some(wait) = self.take_wait(client) {
                self.wait(client, wait);
            }
        }
    }
}

fn cost(key: &[u8], value: &[u8]) -> usize {
    OVERHEAD + key.len() + value.len()
}

fn put_blobs<'a>(
    reply: &mut Vec<u8>,
    blobs: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<(), Refused> {
    if blobs.clone().map(|blob| 8 + blob.len() as u64).sum::<u64>() > MAX_MESSAGE_LEN as u64 {
        return Err(Refused);
    }
    blobs.for_each(|blob| put_blob(reply, blob));
    Ok(())
}
