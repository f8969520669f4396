//! An all-gather between the threads of one process.

use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::gather::{AllGather, GatherError};
use crate::ranks::{Ranks, Sides, all_equal};

/// One rank of a group of threads, for testing code that takes an [`AllGather`].
///
/// An all-gather fails with `peer_lost` if a rank is dropped, for example because its thread
/// panicked. It fails with `peer_timeout` if a rank does not take part in time, and with
/// `length_mismatch` if the blocks differ in length. As on a network, the group is then unusable.
///
/// ```
/// use gloo_frame::{AllGather, ThreadRank};
/// use std::time::Duration;
///
/// let mut ranks = ThreadRank::group(2, Duration::from_secs(60));
/// drop(ranks.pop());
/// let error = ranks[0].all_gather(b"a", &mut [0; 2]).unwrap_err();
/// assert_eq!(error.code(), "peer_lost");
/// ```
pub struct ThreadRank {
    rank: usize,
    world_size: usize,
    timeout: Duration,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<RoundState>,
    changed: Condvar,
}

#[derive(Default)]
struct RoundState {
    /// The blocks of the round under way, by rank.
    blocks: Vec<Option<Vec<u8>>>,
    arrived: usize,
    rounds: u64,
    /// The last whole round. The next cannot replace it until every rank has read it and is back.
    result: Vec<u8>,
    failure: Option<RoundError>,
}

#[derive(Clone, Debug, thiserror::Error)]
enum RoundError {
    #[error("rank {0} left the group; see the error reported there")]
    Lost(usize),
    #[error("{0} did not take part in time; make the same calls on every rank")]
    TimedOut(Ranks),
    #[error("the blocks differ in length: {0}; make the same calls on every rank")]
    Lengths(Sides<usize>),
}

impl From<RoundError> for GatherError {
    fn from(failure: RoundError) -> Self {
        let (code, ranks) = match &failure {
            RoundError::Lost(rank) => ("peer_lost", vec![*rank]),
            RoundError::TimedOut(ranks) => ("peer_timeout", ranks.as_slice().to_vec()),
            RoundError::Lengths(_) => ("length_mismatch", Vec::new()),
        };
        Self::new(code, failure).blaming(ranks)
    }
}

impl ThreadRank {
    /// Creates a group and returns its ranks in order. `timeout` applies to each all-gather.
    #[must_use]
    pub fn group(world_size: usize, timeout: Duration) -> Vec<Self> {
        let shared = Arc::new(Shared::default());
        shared.lock().blocks.resize(world_size, None);
        (0..world_size)
            .map(|rank| Self { rank, world_size, timeout, shared: Arc::clone(&shared) })
            .collect()
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, RoundState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RoundState {
    fn finish_round(&mut self) {
        if let Err(sides) = all_equal(self.blocks.iter().flatten().map(Vec::len)) {
            self.failure = Some(RoundError::Lengths(sides));
            return;
        }
        self.result.clear();
        self.result.extend(self.blocks.iter_mut().filter_map(Option::take).flatten());
        self.arrived = 0;
        self.rounds += 1;
    }
}

impl AllGather for ThreadRank {
    fn rank(&self) -> usize {
        self.rank
    }

    fn world_size(&self) -> usize {
        self.world_size
    }

    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
        if block.len().checked_mul(self.world_size) != Some(gathered.len()) {
            let message =
                "the buffer has the wrong length; it must hold exactly one block per rank";
            return Err(GatherError::new("invalid_buffer", message));
        }
        let mut state = self.shared.lock();
        let round = state.rounds;
        if state.failure.is_none() {
            state.blocks[self.rank] = Some(block.to_vec());
            state.arrived += 1;
            if state.arrived == self.world_size {
                state.finish_round();
                self.shared.changed.notify_all();
            }
        }
        let waiting = |state: &mut RoundState| state.rounds == round && state.failure.is_none();
        let (mut state, _) = (self.shared.changed.wait_timeout_while(state, self.timeout, waiting))
            .unwrap_or_else(PoisonError::into_inner);
        if state.rounds != round {
            gathered.copy_from_slice(&state.result);
            return Ok(());
        }
        let absent = (0..self.world_size).filter(|&rank| state.blocks[rank].is_none()).collect();
        let failure = state.failure.get_or_insert(RoundError::TimedOut(absent)).clone();
        self.shared.changed.notify_all();
        Err(failure.into())
    }
}

impl Drop for ThreadRank {
    fn drop(&mut self) {
        self.shared.lock().failure.get_or_insert(RoundError::Lost(self.rank));
        self.shared.changed.notify_all();
    }
}

impl fmt::Debug for ThreadRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("ThreadRank").field("rank", &self.rank))
            .field("world_size", &self.world_size)
            .finish_non_exhaustive()
    }
}
