//! A rank that has joined.

use std::fmt;
use std::time::Duration;

use bounded_command::Cancel;
use gloo_frame::{AllGather, GatherError};

use crate::error::Error;
use crate::mesh;
use crate::net::Deadline;
use crate::rendezvous;
use crate::ring::{Ring, RingPosition};
use crate::settings::Settings;
use crate::store::Server;

/// How long a dropped rank 0 keeps its store for ranks that may still be joining.
const STORE_LINGER: Duration = Duration::from_secs(5);

/// This process's rank in a Gloo process group. Use it through [`AllGather`], or give it to
/// [`Consensus`](gloo_frame::Consensus).
///
/// Dropping it leaves the group, and on rank 0 also closes the store. If no all-gather was
/// attempted, other ranks may still be joining, so the store first waits up to five seconds for its
/// clients to disconnect.
///
/// ```
/// use gloo_group::{Group, gloo_frame::AllGather};
///
/// let mut group = Group::builder(0, 1, "127.0.0.1", 29500).join()?;
/// let mut gathered = [0; 2];
/// group.all_gather(b"ab", &mut gathered)?;
/// assert_eq!(&gathered, b"ab");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The [crate documentation](crate) shows a group of two ranks.
pub struct Group {
    rank: usize,
    world_size: usize,
    timeout: Duration,
    cancel: Cancel,
    /// The number of the next collective.
    tag: u32,
    broken: bool,
    /// A group of one has none.
    ring: Option<Ring>,
    server: Option<Server>,
}

impl Group {
    /// Sets the timeout for each later all-gather.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    pub(crate) fn join(settings: Settings) -> Result<Self, Error> {
        let Settings { rank, world_size, timeout, .. } = settings;
        let (mut ring, mut server) = (None, None);
        if world_size > 1 {
            let deadline = Deadline::new(timeout, &settings.cancel);
            let failed = |error| deadline.unless_cancelled(error);
            let rendezvous = rendezvous::exchange_addresses(&settings, deadline).map_err(failed)?;
            let streams = mesh::connect(&rendezvous, deadline).map_err(failed)?;
            ring = Some(Ring::new(rank, world_size, streams).map_err(Error::io)?);
            server = rendezvous.server;
        }
        let cancel = settings.cancel;
        Ok(Self { rank, world_size, timeout, cancel, tag: 0, broken: false, ring, server })
    }
}

impl AllGather for Group {
    fn rank(&self) -> usize {
        self.rank
    }

    fn world_size(&self) -> usize {
        self.world_size
    }

    /// Runs an all-gather with blocks of any length. A failure contains an [`Error`], and makes the
    /// group unusable.
    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
        if self.broken {
            return Err(Error::Broken.into());
        }
        if block.len().checked_mul(self.world_size) != Some(gathered.len()) {
            return Err(Error::InvalidBuffer.into());
        }
        gathered[self.rank * block.len()..][..block.len()].copy_from_slice(block);
        let position = RingPosition { rank: self.rank, world_size: self.world_size, tag: self.tag };
        // As in Gloo, an empty all-gather sends nothing but still takes a number.
        self.tag = self.tag.wrapping_add(1);
        let Some(ring) = self.ring.as_mut().filter(|_| !block.is_empty()) else { return Ok(()) };
        let result = ring.all_gather(position, gathered, Deadline::new(self.timeout, &self.cancel));
        self.broken = result.is_err();
        Ok(result?)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.ring = None;
        if let Some(server) = self.server.take().filter(|_| self.tag == 0) {
            server.linger(Deadline::new(STORE_LINGER, &self.cancel));
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Group").field("rank", &self.rank).field("world_size", &self.world_size))
            .field("hosts_store", &self.server.is_some())
            .field("broken", &self.broken)
            .finish_non_exhaustive()
    }
}
