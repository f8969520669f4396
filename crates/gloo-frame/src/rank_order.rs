//! Checks that gathered records are in rank order.

use crate::error::Error;

/// Checks that the ranks named in a list of records are exactly 0 to `world_size - 1`, in order.
///
/// ```
/// # use gloo_frame::check_rank_order;
/// assert!(check_rank_order([0, 1, 2], 3).is_ok());
/// assert_eq!(check_rank_order([0, 2, 1], 3).unwrap_err().code(), "rank_order");
/// ```
///
/// # Errors
/// [`Error::RecordCount`] if there are too few or too many, and otherwise [`Error::RankOrder`] for
/// the first one that is out of place.
pub fn check_rank_order(
    ranks: impl IntoIterator<Item = usize>,
    world_size: usize,
) -> Result<(), Error> {
    let (mut count, mut misplaced) = (0, None);
    for found in ranks {
        if found != count {
            misplaced.get_or_insert(Error::RankOrder { position: count, found });
        }
        count += 1;
    }
    if count != world_size {
        return Err(Error::RecordCount { count, world_size });
    }
    misplaced.map_or(Ok(()), Err)
}
