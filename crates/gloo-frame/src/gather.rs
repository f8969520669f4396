//! What consensus needs from a transport.

use std::error::Error;
use std::{fmt, io};

use crate::ranks::Ranks;

/// The most ranks that a group may have.
pub const MAX_WORLD_SIZE: usize = 4096;

/// One rank's end of a group, in which every rank can give a block of bytes and get all of them.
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
    /// This rank, from 0. It never changes.
    fn rank(&self) -> usize;

    /// The number of ranks. It never changes.
    fn world_size(&self) -> usize;

    /// Gives `block`, waits for every rank's, and fills `gathered` with them in rank order, this
    /// rank's included. `gathered` is `world_size()` times as long as `block`.
    ///
    /// [`Consensus`](crate::Consensus) gives blocks of 5 to 65,540 bytes.
    ///
    /// # Errors
    /// An implementation must fail, rather than pad or cut, if a rank's block has another length.
    /// It should bound its wait, and name the ranks that are gone or silent.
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

/// Why an all-gather failed: a transport's own error, its code, and the ranks that it blames.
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

    /// Records which ranks are gone, silent or at fault. The message is not changed.
    #[must_use]
    pub fn blaming(mut self, ranks: impl IntoIterator<Item = usize>) -> Self {
        self.ranks = ranks.into_iter().collect();
        self
    }

    /// An identifier for programs to match on, chosen by the transport.
    #[must_use]
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The ranks that the transport blames, if any.
    #[must_use]
    pub fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// The transport's own error, if it is an `E`.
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
