//! Votes, agreements and gathers of records, over any [`AllGather`].

use std::fmt;

use serde::Serialize;

use crate::digest::Digest;
use crate::error::Error;
use crate::frame::{Capacity, decode_frame, encode_frame};
use crate::gather::{AllGather, MAX_WORLD_SIZE};
use crate::ranks::{Ranks, all_equal};
use crate::record::Record;
use crate::tag::{TAG_LEN, Tag, Vote};

/// The outcome of a vote.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a vote that is lost is not an error"]
pub struct Tally {
    against: Ranks,
}

impl Tally {
    /// Returns `true` if every rank voted yes.
    #[must_use]
    pub fn is_unanimous(&self) -> bool {
        self.against.is_empty()
    }

    /// Returns the ranks that voted no.
    #[must_use]
    pub fn against(&self) -> &Ranks {
        &self.against
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Compatible,
    Tagged,
}

/// Runs votes, agreements and gathers of records for one rank of a group.
///
/// Every rank must use the same mode, and make the same calls in the same order. Each call blocks
/// until all ranks have made it. To use the transport again afterwards, pass `&mut transport`.
///
/// ```
/// use gloo_frame::{Consensus, ThreadRank};
/// use std::{thread, time::Duration};
///
/// let mut ranks = ThreadRank::group(2, Duration::from_secs(60));
/// let second = ranks.remove(1);
/// let other = thread::spawn(move || Consensus::tagged(second)?.vote(0, false));
/// let tally = Consensus::tagged(ranks.remove(0))?.vote(0, true)?;
/// assert_eq!(tally.against().as_slice(), [1]);
/// assert_eq!(other.join().unwrap()?, tally);
/// # Ok::<(), gloo_frame::Error>(())
/// ```
pub struct Consensus<G> {
    group: G,
    world_size: usize,
    mode: Mode,
    // Kept between calls, so that a gather of full frames does not allocate them again.
    frame: Vec<u8>,
    gathered: Vec<u8>,
}

impl<G: AllGather> Consensus<G> {
    /// Creates a `Consensus` in compatible mode. It sends the same bytes as the Python consensus
    /// module, so the group may include Python ranks.
    ///
    /// # Errors
    /// [`Error::InvalidGroup`] if the transport's rank or world size is out of range.
    pub fn compatible(group: G) -> Result<Self, Error> {
        Self::new(group, Mode::Compatible)
    }

    /// Creates a `Consensus` in tagged mode, in which each message says which operation it belongs
    /// to. Every rank must use this crate.
    ///
    /// If one rank's input is invalid, or the ranks call different operations, every rank gets an
    /// error instead of waiting. A vote or an agreement takes one all-gather, and a gather of
    /// records takes two.
    ///
    /// # Errors
    /// [`Error::InvalidGroup`] if the transport's rank or world size is out of range.
    pub fn tagged(group: G) -> Result<Self, Error> {
        Self::new(group, Mode::Tagged)
    }

    fn new(group: G, mode: Mode) -> Result<Self, Error> {
        let (rank, world_size) = (group.rank(), group.world_size());
        if rank >= world_size || world_size > MAX_WORLD_SIZE {
            return Err(Error::InvalidGroup { rank, world_size });
        }
        Ok(Self { group, world_size, mode, frame: Vec::new(), gathered: Vec::new() })
    }

    /// Returns a reference to the transport.
    pub fn group(&self) -> &G {
        &self.group
    }

    /// Consumes `self` and returns the transport.
    pub fn into_group(self) -> G {
        self.group
    }

    /// Votes yes or no on the question numbered `sequence`.
    ///
    /// # Errors
    /// [`Error::SequencesDisagree`] if the ranks voted on different questions, and
    /// [`Error::InvalidSequence`] if `sequence` exceeds `i64::MAX`.
    pub fn vote(&mut self, sequence: u64, accepted: bool) -> Result<Tally, Error> {
        let vote = Vote::from_words(sequence, accepted.into());
        let vote = self.own_input(vote.ok_or(Error::InvalidSequence { sequence }))?;
        let votes = match self.mode {
            Mode::Compatible => {
                let words = [sequence, accepted.into()].map(u64::to_ne_bytes);
                decode_each(self.exchange(words.as_flattened())?, |block: &[u8; 16]| {
                    let (words, _) = block.as_chunks();
                    Vote::from_words(u64::from_ne_bytes(words[0]), u64::from_ne_bytes(words[1]))
                })?
            }
            Mode::Tagged => self.exchange_tags(Tag::Vote(vote), |tag| match tag {
                Tag::Vote(vote) => Some(vote),
                _ => None,
            })?,
        };
        all_equal(votes.iter().map(|vote| vote.sequence))
            .map_err(|sides| Error::SequencesDisagree { sides })?;
        Ok(Tally { against: ranks_where(&votes, |vote| !vote.accepted) })
    }

    /// Checks that every rank passes the same digest.
    ///
    /// # Errors
    /// [`Error::DigestsDisagree`], with the ranks that gave each digest.
    pub fn agree_on_digest(&mut self, digest: Digest) -> Result<(), Error> {
        let digests = match self.mode {
            Mode::Compatible => {
                decode_each(self.exchange(digest.as_bytes())?, |block| Some(Digest::from(*block)))?
            }
            Mode::Tagged => self.exchange_tags(Tag::Agreement(digest), |tag| match tag {
                Tag::Agreement(digest) => Some(digest),
                _ => None,
            })?,
        };
        all_equal(digests.iter().copied()).map_err(|sides| Error::DigestsDisagree { sides })
    }

    /// Checks that every rank passes the same record, and returns its digest. Only the digest is
    /// sent, so other ranks may call [`agree_on_digest`](Self::agree_on_digest) instead.
    ///
    /// # Errors
    /// [`Error::Record`] if the value has no canonical form, or [`Error::DigestsDisagree`].
    pub fn agree_on_record<T: Serialize + ?Sized>(&mut self, record: &T) -> Result<Digest, Error> {
        let digest = self.own_input(Record::new(record, Capacity::MAX))?.digest();
        self.agree_on_digest(digest)?;
        Ok(digest)
    }

    /// Sends a record, and returns the bytes of every rank's record in rank order. Every rank must
    /// pass the same `capacity`.
    ///
    /// The bytes are borrowed until the next call. They are not checked to be JSON, so parse each
    /// one with `serde_json`:
    ///
    /// ```
    /// # use gloo_frame::{Capacity, Consensus, ThreadRank};
    /// # let rank = ThreadRank::group(1, std::time::Duration::MAX).remove(0);
    /// let mut consensus = Consensus::tagged(rank)?;
    /// let records = consensus.gather_records(&("node1", 8), Capacity::new(256)?)?;
    /// let (host, gpus): (&str, u32) = serde_json::from_slice(records[0])?;
    /// assert_eq!((host, gpus), ("node1", 8));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::Record`] if the value has no canonical form within `capacity`, or
    /// [`Error::MalformedFrame`].
    pub fn gather_records<T: Serialize + ?Sized>(
        &mut self,
        record: &T,
        capacity: Capacity,
    ) -> Result<Vec<&[u8]>, Error> {
        let record = self.own_input(Record::new(record, capacity))?;
        let own_fault = {
            let rank = self.group.rank();
            move |cause| Error::MalformedFrame { rank, cause }
        };
        let capacity = match self.mode {
            Mode::Compatible => capacity,
            Mode::Tagged => {
                let needed = Capacity::new(record.as_bytes().len()).map_err(own_fault)?;
                let needs =
                    self.exchange_tags(Tag::Gather { capacity, needed }, |tag| match tag {
                        Tag::Gather { needed, .. } => Some(needed),
                        _ => None,
                    })?;
                needs.into_iter().fold(needed, Capacity::max)
            }
        };
        let frame = prefix(&mut self.frame, capacity.frame_len());
        encode_frame(record.as_bytes(), frame).map_err(own_fault)?;
        let gathered = prefix(&mut self.gathered, frame.len() * self.world_size);
        self.group.all_gather(frame, gathered)?;
        (gathered.chunks_exact(frame.len()).enumerate())
            .map(|(rank, frame)| {
                decode_frame(frame).map_err(|cause| Error::MalformedFrame { rank, cause })
            })
            .collect()
    }

    /// Tells the other ranks that this rank has no valid input. Call it instead of the next
    /// operation, which then fails on the other ranks with [`Error::PeerRefused`].
    ///
    /// # Errors
    /// [`Error::NotTagged`] in the compatible mode, where nothing is sent.
    pub fn refuse(&mut self) -> Result<(), Error> {
        match self.mode {
            Mode::Compatible => Err(Error::NotTagged),
            Mode::Tagged => self.exchange(&Tag::Refusal.encode()).map(drop),
        }
    }

    /// Passes on this rank's checked input, after telling the others if it is bad.
    fn own_input<T>(&mut self, input: Result<T, impl Into<Error>>) -> Result<T, Error> {
        if input.is_err() {
            // The bad input is the fault to report, whether or not the others could be told.
            let _ = self.refuse();
        }
        input.map_err(Into::into)
    }

    fn exchange(&mut self, block: &[u8]) -> Result<&[u8], Error> {
        let gathered = prefix(&mut self.gathered, block.len() * self.world_size);
        self.group.all_gather(block, gathered)?;
        Ok(gathered)
    }

    /// Returns each rank's `content`, if all ranks are in the same operation. Every rank sees the
    /// same bytes, so either all of them go on to a second all-gather or none does.
    fn exchange_tags<T>(
        &mut self,
        own: Tag,
        content: impl Fn(Tag) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let tags = decode_each::<TAG_LEN, _>(self.exchange(&own.encode())?, Tag::decode)?;
        let ranks = ranks_where(&tags, |tag| matches!(tag, Tag::Refusal));
        if !ranks.is_empty() {
            return Err(Error::PeerRefused { ranks });
        }
        all_equal(tags.iter().filter_map(Tag::operation))
            .map_err(|sides| Error::OperationsDisagree { sides })?;
        all_present(tags.into_iter().map(content).collect())
    }
}

impl<G: fmt::Debug> fmt::Debug for Consensus<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { group, mode, .. } = self;
        f.debug_struct("Consensus")
            .field("group", group)
            .field("mode", mode)
            .finish_non_exhaustive()
    }
}

/// The first `len` bytes of a buffer that only grows.
fn prefix(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    buffer.resize(len.max(buffer.len()), 0);
    &mut buffer[..len]
}

fn decode_each<const LEN: usize, T>(
    gathered: &[u8],
    decode: impl Fn(&[u8; LEN]) -> Option<T>,
) -> Result<Vec<T>, Error> {
    all_present(gathered.as_chunks().0.iter().map(decode).collect())
}

fn all_present<T>(messages: Vec<Option<T>>) -> Result<Vec<T>, Error> {
    let ranks = ranks_where(&messages, Option::is_none);
    messages.into_iter().collect::<Option<_>>().ok_or(Error::MalformedMessage { ranks })
}

fn ranks_where<T>(values: &[T], test: impl Fn(&T) -> bool) -> Ranks {
    (0..values.len()).filter(|&rank| test(&values[rank])).collect()
}
