//! What consensus needs from a transport.

use std::error::Error;
use std::{fmt, io};

use crate::ranks::Ranks;

/// The maximum number of ranks in a group.
pub const MAX_WORLD_SIZE: usize = 4096;

/// A transport in which every rank sends one block of bytes and receives the blocks of all ranks.
///
/// ```
/// use gloo_frame::{AllGather, Consensus, GatherError};
///
/// struct Alone;
///
/// impl AllGather for Alone {
///     fn rank(&self) -> usize { 0 }
///     fn world_size(&self) -> usize { 1 }
///     fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
///         gathered.copy_from_slice(block);
///         Ok(())
///     }
/// }
///
/// assert!(Consensus::tagged(Alone)?.vote(0, true)?.is_unanimous());
/// # Ok::<(), gloo_frame::Error>(())
/// ```
pub trait AllGather {
    /// Returns this rank's number, counted from 0. It must never change.
    fn rank(&self) -> usize;

    /// Returns the number of ranks. It must never change.
    fn world_size(&self) -> usize;

    /// Sends `block`, waits for the blocks of all ranks, and writes them to `gathered` in rank
    /// order, including this rank's own. `gathered` is `world_size()` times as long as `block`.
    ///
    /// [`Consensus`](crate::Consensus) sends blocks of 5 to 65,540 bytes.
    ///
    /// # Errors
    /// An implementation must fail if the blocks differ in length, and must not pad or truncate
    /// them. It should have a timeout, and report which ranks disconnected or did not respond.
    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError>;
}

macro_rules! forward_all_gather {
    ($pointer:ty) => {
        impl<G: AllGather + ?Sized> AllGather for $pointer {
            fn rank(&self) -> usize {
                G::rank(self)
            }

            fn world_size(&self) -> usize {
                G::world_size(self)
            }

            fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
                G::all_gather(self, block, gathered)
            }
        }
    };
}

forward_all_gather!(&mut G);
forward_all_gather!(Box<G>);

/// An error from an all-gather. It holds the transport's own error, a code, and the ranks that
/// caused the failure.
#[derive(Debug)]
pub struct GatherError {
    code: &'static str,
    ranks: Ranks,
    cause: Box<dyn Error + Send + Sync>,
}

impl GatherError {
    /// Wraps a transport's error, or a message. `code` is a stable `snake_case` identifier.
    pub fn new(code: &'static str, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { code, ranks: Ranks::default(), cause: cause.into() }
    }

    /// Records which ranks caused the failure. This does not change the message.
    #[must_use]
    pub fn blaming(mut self, ranks: impl IntoIterator<Item = usize>) -> Self {
        self.ranks = ranks.into_iter().collect();
        self
    }

    /// Returns the stable error code that the transport chose.
    #[must_use]
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// Returns the ranks that caused the failure. The set is empty if they are not known.
    #[must_use]
    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// Returns the transport's own error, if it has the type `E`.
    #[must_use]
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }
}

impl From<io::Error> for GatherError {
    fn from(error: io::Error) -> Self {
        Self::new("gather_io", error)
    }
}

impl fmt::Display for GatherError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for GatherError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
